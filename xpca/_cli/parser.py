"""Delimited text to cells, by Arrow's CSV parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .cells import MISSING, Cells

# This marks the end of a row. No cell can hold it, since byte order marks are gone by now.
_END = "$\ufeff"
# A comment begins with one of these. "#12" does not, since it is a label.
COMMENT_MARK = r"#$|#\D|!|```|sep="


class Record(NamedTuple):
    line: int
    cells: Cells


@dataclass(frozen=True)
class Records:
    """The rows of a text that are not blank. They may differ in length."""

    cells: Cells  # all, in order
    starts: Any
    lengths: Any
    used: Any  # the lengths without any empty cells at the end
    lines: Any

    def __getitem__(self, key: Any) -> "Records":
        return Records(
            self.cells, self.starts[key], self.lengths[key], self.used[key], self.lines[key]
        )

    def __iter__(self) -> Iterator[Record]:
        for line, start, length in zip(self.lines, self.starts, self.lengths, strict=True):
            yield Record(int(line), self.cells[start : start + length])

    def grid(self, width: int) -> Cells:
        return self.cells[self.starts[:, None] + np.arange(width)]

    def fitting(self, width: int) -> Any:
        """Whether each row has `width` cells, apart from any empty ones after them."""
        return (self.lengths >= width) & (self.used <= width)

    def marked(self) -> Any:
        """Whether each row starts as a comment does."""
        return np.array(
            pc.match_substring_regex(self.cells[self.starts].flat(), f"^({COMMENT_MARK})")
        )

    def comments(self, width: int, labelled: bool) -> Any:
        """Whether each row is a comment: it starts as one, and cannot be a row of the table.

        It can be one only if the table's first column is `labelled` with text, or holds an error.
        """
        comments = self.marked()
        for i in np.flatnonzero(comments & self.fitting(width)):
            cells = self.cells[self.starts[i] : self.starts[i] + width]
            # A spreadsheet's error has no small letters in any language, as in #N/A and #DIV/0!.
            is_error = cells[0].matching(r"^#[^\s\p{Ll}]+$")
            is_row = (labelled and cells.number.any()) or is_error
            comments[i] = not is_row
        return comments

    def without_comments(self, width: int, labelled: bool) -> "Records":
        return self[~self.comments(width, labelled)]


def split(data: bytes, sep: str, first: int = 1) -> Records:
    """The rows of `data`, which starts on line `first`. A space as `sep` means any run of them.

    Arrow spends time and memory on every column, and needs rows of one length. So each cell gets
    a line of its own, and the text is parsed as one long column.
    """
    end, quoted = f"\r{_END}\r", b'"' in data
    data = data.replace(b"\t", b" ") if sep == " " else data
    data = data.replace(sep.encode(), b"\r").replace(b"\n", end.encode())
    if quoted and b' "' in data:  # Arrow sees a quotation mark only at the start of a cell
        data = re.sub(rb'(?<![^\r]) *("(?:[^"]++|"")*+")', rb"\1", data)
    strings = _read(data, sep, ".", 1, {0: pa.string()})[0].combine_chunks()
    if strings[-1].as_py() != _END:  # the first lines of a file may stop inside quotes
        strings = pa.concat_arrays([strings, pa.array([_END])])

    ends = np.flatnonzero(pc.equal(strings, _END))
    starts, lines = np.append(0, ends[:-1] + 1), first + np.arange(len(ends))
    if quoted:  # put back the line breaks and separators that were within quotes
        lines = first + np.append(0, np.cumsum(pc.count_substring(strings, _END)))[starts]
        strings = pc.replace_substring(pc.replace_substring(strings, end, "\n"), "\r", sep)
    cells = Cells.of(strings)
    written = np.asarray(pc.binary_length(cells.strings)) > 0
    written[ends] = False
    used = np.maximum.reduceat(written * (cells.at + 1), starts) - starts
    return Records(cells, starts, ends - starts, used, lines)[used > 0]


def convert(data: bytes, sep: str, decimal: str, width: int, types: dict[int, Any]) -> Any:
    """The columns in `types` as a table, or None unless every row and number is regular.

    For a narrow table, this takes half the time of splitting the text and then reading its numbers.
    """
    if sep == " " or (b'"' in data and b' "' in data):
        return None
    try:
        return _read(data, sep, decimal, width, types)
    except pa.ArrowInvalid:
        return None


def _read(data: bytes, sep: str, decimal: str, width: int, types: dict[int, Any]) -> Any:
    names, kinds = list(map(str, range(width))), {str(i): kind for i, kind in types.items()}
    quoted = b'"' in data
    block = max(2**18, 2**12 * width) if width > 1 else len(data) + 1  # to stay within the cache
    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=block),
        csv.ParseOptions(
            delimiter=sep,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=sep == " " or width > 1,
        ),
        csv.ConvertOptions(
            column_types=kinds,
            include_columns=list(kinds),
            null_values=MISSING,
            decimal_point=decimal,
        ),
    )
