"""What one cell holds: a number, nothing, or text."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_ABSENT = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "-NaN", "Null", "None", "?", "-", "--", ".")
MISSING = frozenset(form for word in _ABSENT for form in (word, word.lower(), word.upper()))

# Wider than what can be read, so that a column of "$1,200" or "5%" is refused, not taken for text.
_MINUS = "\u2212"
_GAPS = " '\u00a0\u202f\u2019"
_DIGITS = rf"(?:\d+|\d{{1,3}}(?:[.,{_GAPS}]\d{{3}})+)(?:\.\d*|,\d+)?|[.,]\d+"
_UNIT = r"(?: ?[%€)]| ?°[cf]?| (?:[kcmµn]?[gm]|m?[ls]))?"
_NUMBER = rf"(?i)^[-+{_MINUS}(<>$€£¥]{{0,2}}(?:(?:{_DIGITS})(?:e[-+]?\d+|d[-+]\d+)?|inf){_UNIT}$"
_match_number = re.compile(_NUMBER).match
_match_whole = re.compile(r"(-?\d{1,40})(?:[.,]0*)?").fullmatch


def is_number(cell: str) -> bool:
    return bool(_match_number(cell))


def is_text(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def count_numbers(cells: Any) -> tuple[int, int]:
    """How many of an Arrow column's strings look like numbers, and how many are not missing."""
    return (
        pc.sum(pc.match_substring_regex(cells, _NUMBER), min_count=0).as_py(),
        pc.sum(pc.invert(_is_missing(cells)), min_count=0).as_py(),
    )


def mostly_numbers(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if cell not in MISSING]
    return 2 * sum(map(is_number, filled)) >= len(filled) > 0


def whole_numbers(cells: Sequence[str]) -> list[int]:
    """The cells as integers, or nothing unless they all are."""
    found = list(takewhile(bool, map(_match_whole, cells)))
    return [int(match[1]) for match in found if match] if len(found) == len(cells) else []


def to_numbers(cells: Any, decimal: str, grouped: bool) -> Any:
    """An Arrow column of strings as float64, with null where missing and inf where unreadable."""
    missing = _is_missing(cells)
    if grouped:
        marks = f"[{_GAPS}{',' if decimal == '.' else '.'}]"
        regular = pc.match_substring_regex(
            cells, rf"^\D?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?$"
        )
        cells = pc.if_else(regular, pc.replace_substring_regex(cells, marks, ""), cells)
    cells = pc.replace_substring(cells, _MINUS, "-")
    readable = pc.match_substring_regex(
        cells, rf"^[-+]?(\d+[{decimal}]?\d*|[{decimal}]\d+)([eEdD][-+]?\d+)?$"
    )
    cells = pc.replace_substring_regex(pc.replace_substring(cells, ",", "."), "[dD]", "e")
    return pc.if_else(missing, None, pc.if_else(readable, cells, "inf")).cast(pa.float64())


def _is_missing(cells: Any) -> Any:
    return pc.match_substring_regex(cells, f"^({'|'.join(map(re.escape, MISSING))})$")
