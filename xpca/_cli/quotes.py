"""Telling a quotation mark that opens a cell from one that is part of a word.

In CSV, a quoted cell may run over several lines. But files of word vectors quote nothing, and
have words such as `"Go`. If that mark opened a cell, the rows up to the next one would be lost.
So a mark that does not close on its own line is suspect if the next line looks like another row.
"""

import re
from functools import cache

UNQUOTED = " \t"  # the separators of formats that often have no quoting at all


def resolve_quotes(
    data: bytes, sep: str, at: int = 0, *, at_end: bool, as_is: bool
) -> tuple[bytes, int]:
    """Go through `data` from `at`, and quote each word that starts with a stray mark.

    Returns the new text, and the position of the first mark that is still unresolved, or else the
    text's length. `at_end` says that no lines follow. With commas and the like, a cell that takes
    in rows is valid CSV, but it may be a slip. It stays unresolved, unless `as_is`.
    """
    if b'"' not in data:
        return data, len(data)
    beyond_doubt, quoted_cell, plain_cell = _patterns(sep)
    resolved, copied = bytearray(), 0
    while (at := _end_of(beyond_doubt, data, at)) < len(data):
        line, following = _line_and_next(data, at)
        if not (following or at_end):
            break  # the next line decides
        before_row = not following or _are_alike(line, following, sep)
        if before_row and sep in UNQUOTED:
            end = _end_of(plain_cell, data, at)
            resolved += data[copied:at] + b'"' + data[at:end].replace(b'"', b'""') + b'"'
            at = copied = end
            continue
        cell = data[at : _end_of(quoted_cell, data, at)]
        # Doubled marks within the cell show that it was quoted on purpose.
        takes_in_rows = before_row and b"\n" in cell and b'""' not in cell
        if not cell or (takes_in_rows and not as_is):
            break
        at += len(cell)
    return b"".join([resolved, data[copied:]]), len(resolved) + at - copied


def check_quote(data: bytes, sep: str, at: int, line: int, *, at_end: bool) -> None:
    """Refuse the unresolved mark at `at`, on that `line`, unless later lines could close it."""
    _, quoted_cell, _ = _patterns(sep)
    if lines := data.count(b"\n", at, _end_of(quoted_cell, data, at)):
        raise ValueError(
            f"line {line}: a quotation mark opens a cell that runs to line {line + lines}, but "
            "those lines look like rows. Remove the mark, or give --as-is if they are one cell."
        )
    if at_end:
        raise ValueError(f"line {line}: a quotation mark opens a cell but never closes.")


@cache
def _patterns(sep: str) -> list[re.Pattern[bytes]]:
    """They match a run of text whose marks are beyond doubt, a quoted cell, and a plain cell."""
    seps = re.escape(sep) + (r"\t" if sep == " " else "")
    cell_ends = rf"(?=[ {seps}\n])"
    unquoted = rf'[^"]++|(?<=[^{seps}\n])(?<![{seps}] )"'  # the mark in 5" opens nothing
    on_one_line = r'(?:[^"\n]++|"")*+'
    without_numbers = rf'(?:[^"{seps}\n]++|""|[{seps}\n](?! *[-+.,]*\d))*+'  # so it holds no row
    patterns = [
        rf'(?:{unquoted}|"(?:{on_one_line}|{without_numbers})"{cell_ends})*+',
        rf'"(?:[^"]++|"")*+"{cell_ends}|"[^"\n]*+"(?!")',
        rf"[^{seps}\n]*+",
    ]
    return [re.compile(pattern.encode()) for pattern in patterns]


def _end_of(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    found = pattern.match(data, at)
    return found.end() if found else at


_LINE = re.compile(rb".+")


def _line_and_next(data: bytes, at: int) -> tuple[bytes, bytes]:
    """The line that holds position `at`, and the next one that is not blank, if there is one."""
    start, end = data.rfind(b"\n", 0, at) + 1, data.index(b"\n", at)
    following = _LINE.search(data, end)
    return data[start:end], following[0] if following else b""


_NUMBER = re.compile(rb" *[-+]?[.,]?\d[-+.,\deE]* *")


def _are_alike(line: bytes, other: bytes, sep: str) -> bool:
    """Whether two lines have equally many cells, and numbers in much the same ones."""
    cells, others = (text.split(None if sep == " " else sep.encode()) for text in (line, other))
    if len(cells) != len(others):
        return False
    numbers, other_numbers = (
        {j for j, cell in enumerate(row) if _NUMBER.fullmatch(cell)} for row in (cells, others)
    )
    return 2 * len(numbers & other_numbers) > len(numbers | other_numbers)
