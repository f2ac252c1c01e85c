"""Telling whether a cell holds a number, nothing or text, and reading the numbers.

A table may have millions of columns, so each test is one regular expression over all the cells.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ABSENT = ["", *"NA N/A #N/A <NA> NaN -NaN Null None ? - -- . .. ... :".split()]  # noqa: SIM905
MISSING = sorted({form for word in _ABSENT for form in (word, word.lower(), word.upper())})
_MISSING = f"^({'|'.join(map(re.escape, MISSING))})$"

# NUMBER matches more than can be read, so that a column of "$1,200" or "5%" is refused rather than
# taken for text.
_MINUS = "\u2212"
_GAPS = " '\u00a0\u202f\u2019"
_DIGITS = rf"(?:\d+|\d{{1,3}}(?:[.,{_GAPS}]\d{{3}})+)(?:\.\d*|,\d+)?|[.,]\d+"
_UNIT = r"(?: ?[%€)]| ?°[cf]?| (?:[kcmµn]?[gm]|m?[ls]))?"
NUMBER = rf"(?i)^[-+{_MINUS}(<>$€£¥]{{0,2}}(?:(?:{_DIGITS})(?:e[-+]?\d+|d[-+]\d+)?|inf){_UNIT}$"
NUMBER = NUMBER.replace(r"\d", "[0-9\uff10-\uff19\u0660-\u0669]")  # also full-width and Arabic


@dataclass(frozen=True)
class Cells:
    """An array of strings that indexes as NumPy's do. In two dimensions, rows come first."""

    strings: Any  # a flat Arrow array
    at: Any  # each cell's position in it
    _matches: dict[str, Any] = field(default_factory=dict)  # by pattern; views share it

    @classmethod
    def of(cls, strings: Any, shape: tuple[int, ...] = (-1,)) -> "Cells":
        return cls(trimmed(strings), np.arange(len(strings), dtype=np.int32).reshape(shape))

    @classmethod
    def of_columns(cls, columns: list[Any], matrix: Any = None) -> "Cells":
        """Arrow columns, followed by those of any NumPy `matrix`."""
        height = len(columns[0] if matrix is None else matrix)
        if matrix is not None:
            columns = [*columns, pa.array(matrix.T.ravel(), from_pandas=True)]
        strings = pa.concat_arrays([column.cast(pa.string()) for column in columns])
        return cls.of(strings, (-1, height)).transpose()

    def among(self, words: list[str]) -> Any:
        return np.asarray(pc.is_in(self.strings, pa.array(words, pa.string())))[self.at]

    def without(self, words: list[str]) -> "Cells":
        """These cells with the usual mark of a gap in place of those words."""
        if not words:  # new strings would have to be matched afresh
            return self
        marked = pc.is_in(self.strings, pa.array(words, pa.string()))
        return Cells(pc.if_else(marked, "NA", self.strings), self.at)

    def transpose(self) -> "Cells":
        return Cells(self.strings, self.at.T, self._matches)

    def __getitem__(self, key: Any) -> "Cells":
        return Cells(self.strings, self.at[key], self._matches)

    def __len__(self) -> int:
        return len(self.at)

    def flat(self) -> Any:
        return self.strings.take(np.ravel(self.at))

    def tolist(self) -> list[str]:
        return self.flat().to_pylist()

    def matching(self, pattern: str) -> Any:
        if pattern not in self._matches:
            self._matches[pattern] = np.asarray(pc.match_substring_regex(self.strings, pattern))
        return self._matches[pattern][self.at]

    @property
    def written(self) -> Any:
        return self.matching(".")

    @property
    def missing(self) -> Any:
        return self.matching(_MISSING)

    @property
    def number(self) -> Any:
        return self.matching(NUMBER)

    @property
    def text(self) -> Any:
        return ~self.missing & ~self.number

    @property
    def numeric(self) -> Any:
        """For each column, whether at least half of its values are numbers."""
        return mostly_numbers(self.number.sum(axis=0), (~self.missing).sum(axis=0))

    @property
    def whole(self) -> Any:
        """For each column, whether it has values and they are all integers."""
        integer = self.matching(r"^-?\d{1,40}([.,]0*)?$")
        return (integer | self.missing).all(axis=0) & integer.any(axis=0)

    def approximate_values(self) -> Any:
        """The values with any comma taken for a decimal mark, and NaN where there is no number."""
        values = to_numbers(pc.replace_substring(self.flat(), ",", "."))
        return np.where(np.isfinite(values), values, np.nan).reshape(self.at.shape)


def mostly_numbers(numbers: Any, values: Any) -> Any:
    return (2 * numbers >= values) & (values > 0)


def trimmed(column: Any) -> Any:
    """An Arrow column of any plain type as strings without padding, and "" for null."""
    return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")


def to_numbers(strings: Any, decimal: str = ".", grouped: bool = False) -> Any:
    """Arrow strings as float64, with NaN where missing and inf where unreadable.

    If `grouped`, thousands may be marked.
    """
    strings = pc.if_else(pc.is_in(strings, pa.array(MISSING)), None, strings)
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return np.asarray(strings.cast(pa.float64()))
    if grouped:
        marks = f"[{_GAPS}{',' if decimal == '.' else '.'}]"
        regular = pc.match_substring_regex(
            strings, rf"^\D?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?$"
        )
        strings = pc.if_else(regular, pc.replace_substring_regex(strings, marks, ""), strings)
    strings = pc.replace_substring(strings, _MINUS, "-")
    fraction = rf"(\d+[{decimal}]\d*|[{decimal}]\d+)([ed][-+]?\d+)?"
    whole = r"\d+(e[-+]?\d+|d[-+]\d+)?"  # Fortran writes 3D+6, but 3d6 is dice
    readable = pc.match_substring_regex(strings, f"(?i)^[-+]?({fraction}|{whole})$")
    strings = pc.replace_substring(
        pc.replace_substring(pc.ascii_lower(strings), "d", "e"), ",", "."
    )
    return np.asarray(pc.if_else(readable, strings, "inf").cast(pa.float64()))


def as_numbers(column: Any) -> Any:
    """An Arrow column of any plain type as float64, with NaN where missing and inf for text."""
    types = pa.types
    if types.is_floating(column.type) or types.is_integer(column.type) or column.type == pa.bool_():
        return np.asarray(column.cast(pa.float64(), safe=False))
    return to_numbers(trimmed(column))


def to_matrix(table: Any) -> Any:
    """An Arrow table of float64 as NumPy rows, with NaN for null."""
    parts = table.to_batches(1024)  # short enough to transpose within the cache
    return np.concatenate([part.to_tensor(null_to_nan=True).to_numpy() for part in parts])
