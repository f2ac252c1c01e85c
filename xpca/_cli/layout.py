"""Finding the table in the first lines of a text file. Where they leave doubt, ask."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells
from .columns import plural
from .headings import is_header, names_rows
from .parser import Record, Records
from .quotes import UNQUOTED
from .source import check_width

# This many lines above a table may hold details, such as "Year,2020".
DETAILS = 30


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    sample: Cells  # the first rows of data
    top: int  # the table's first line
    first: int  # the first line of data
    labelled: bool  # whether the first column is text
    has_words: bool = False  # whether the format says that the first column names the rows

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.top > 1:
            notes.append(f"The table starts on line {self.top}")
        if not self.header:
            notes.append("No header: the first row is data")
        return notes


def find_separator(text: bytes, split: Callable[[str], Records]) -> str:
    """Of the separators that cut most rows alike, the one that leaves most digits in numbers."""
    check_width(max(line.count(sep) for line in text.split(b"\n") for sep in b",;\t|") + 1)
    digits = {sep: _digits_by_row(split(sep), sep) for sep in "\t;|, " if sep.encode() in text}
    most = max(map(len, digits.values()), default=0)
    # Count the rows that each separator splits into equally many cells, and keep the separators
    # that reach 70% of the best count. The other rows may be titles or faults.
    fitting = [sep for sep, rows in digits.items() if rows and len(rows) >= 0.7 * most]
    marks = [sep for sep in fitting if sep != " "] or fitting  # labels have spaces in them too
    return max(marks, key=lambda sep: sum(digits[sep]), default=",")


def _digits_by_row(found: Records, sep: str) -> list[int]:
    """The characters that are in numbers, for each row of the usual length that has any."""
    rows = [cells for _, cells in found if len(cells) > 1 and cells.number.any()]
    if sep == ",":  # in "5,1 3,5" the commas are decimal marks
        rows = [row for row in rows if not (len(row) > 2 and row[1].matching(r"^\d+ +-?\d+$"))]
    width = mode(map(len, rows)) if rows else 0
    sizes = np.asarray(pc.utf8_length(found.cells.strings))
    return [sizes[row.at[row.number]].sum() for row in rows if len(row) == width]


def find_table(found: Records, sep: str, options: Namespace) -> Layout:
    check_width(found.lengths.max(initial=0))
    rows, marked = list(found), found.marked()
    width, used = _shape(rows, marked)
    starts = found[found.fitting(width) & ~marked].grid(width)[:, 0]
    labelled = not starts.numeric

    def data(some: Records) -> Records:
        return some[some.fitting(width)].without_comments(width, labelled)

    body = data(found[1:])
    if sep in UNQUOTED and _counts_vectors(rows[0], body, width):
        return Layout(None, body.grid(width), rows[1].line, rows[1].line, labelled, has_words=True)

    start = _header_after_gap(rows, marked, width) or _first_row(found, width, used, labelled)
    (top, head), body = rows[start], data(found[start + 1 :])
    below = body.grid(width)
    names = _as_names(head, below, width)
    if len(names) != width:
        raise misfit(rows[start], width)
    header = options.header
    if header is None:
        given = Cells.of(pa.array(options.na, pa.string()))
        words = given[given.text].tolist()  # a mark that is a number may be a heading too
        first = Cells.of(pa.array(names)).without(words)
        header = is_header(first, below.without(words), [top, *body.lines], options.as_is)
        if not header and start and sep != " " and not marked[start - 1]:
            _refuse_misfit_header(rows[start - 1], width, sep)
    if not header:
        return Layout(None, data(found[start:]).grid(width), top, top, labelled)
    if not len(below):
        raise ValueError("The file has a header, but no rows of data.")
    return Layout(names, below, top, rows[start + 1].line, labelled)


def misfit(row: Record, width: int) -> ValueError:
    line, cells = row
    return ValueError(
        f"line {line} has {len(cells)} {plural('cell', len(cells))}, but the table has {width}. "
        f"Fix the line, or give --skip-lines {line} or --sep."
    )


def _shape(rows: list[Record], marked: Any) -> tuple[int, int]:
    """The usual length of the rows that hold numbers, and how many of those columns are in use."""
    least = np.where(marked, 2, 1)  # one number, such as a year, is common in a comment
    data = [cells for (_, cells), n in zip(rows, least, strict=True) if cells.number.sum() >= n]
    if not data:
        raise ValueError("The file has no rows of numbers. If it should, give --sep or --encoding.")
    width = mode(map(len, reversed(data)))
    return width, np.any([cells.written for cells in data if len(cells) == width], axis=0).sum()


def _counts_vectors(first: Record, body: Records, width: int) -> bool:
    """Whether `first` is word2vec's line: the number of words, and the length of their vectors."""
    cells = first.cells.tolist()
    if not (len(cells) == 2 < width and cells[0].isdecimal() and cells[1] == str(width - 1)):
        return False
    words = body.grid(width)[:, 0]
    return body[:1].grid(width)[:, 1:].number.all() and (not words.numeric or names_rows(words))


def _header_after_gap(rows: list[Record], marked: Any, width: int) -> int:
    """The index of a header that a blank row parts from details above it, or 0."""
    for i, ((above, details), (line, cells)) in enumerate(pairwise(rows[:DETAILS]), start=1):
        if details.number.sum() > 1 or width == 1:
            break
        if line > above + 1 and len(cells) == width and cells.text.all() and not marked[i]:
            return i
    return 0


def _first_row(found: Records, width: int, used: int, labelled: bool) -> int:
    """The index of the header, or else of the first row of data."""
    rows, marked, comments = list(found), found.marked(), found.comments(width, labelled)
    first_marked = None  # the first row that could start the table, although it starts with a mark
    for i, (_, cells) in enumerate(rows):
        following = rows[min(i + 1, len(rows) - 1)].cells
        before_data = len(following) == width and following.number.any()
        # A header may be written as a comment, as numpy.savetxt does, right above the data.
        may_be_header = before_data and not (len(cells) == width and cells.number.any())
        if comments[i] and not may_be_header:
            continue
        if not _starts_table(cells, before_data, width, used):
            continue
        if marked[i]:
            first_marked = i if first_marked is None else first_marked
            continue
        # Above a header, even the marked lines that have the form of rows are comments.
        is_heading = not cells.number.any() and 2 * cells.text.sum() > used
        return i if is_heading or first_marked is None else first_marked
    return first_marked or 0


def _starts_table(cells: Cells, before_data: bool, width: int, used: int) -> bool:
    """Whether a row is a header or data, rather than a title."""
    [first], filled = cells[0].tolist(), cells[cells.written]
    if len(cells) == width and cells.number.any():
        return True
    if filled[:1].number.any() and filled.numeric:
        return True  # a row of the wrong length is reported, never skipped
    if len(cells) == width - 1 > 1 and not before_data:
        return False
    fits = len(filled) <= width + (first == "#") and len(cells) >= width - 1
    return fits and (2 * len(filled) > used or (before_data and not first))


def _as_names(cells: Cells, below: Cells, width: int) -> list[str]:
    names = cells.tolist()
    if names[0] == "#" and len(names) > width:  # numpy.savetxt writes its header as a comment
        return names[1:]
    names[0] = names[0].removeprefix("# ")
    if len(below) and len(names) == width - 1 and not cells.number.any():
        if not below[:, -1].written.any():  # the rows end in a separator
            return [*names, ""]
        if names_rows(below[:, 0]):  # R gives its row names no heading
            return ["", *names]
    return names if any(names[width:]) else names[:width]


def _refuse_misfit_header(above: Record, width: int, sep: str) -> None:
    decimals = (width, sep) == (2, ",")  # it may be one column with decimal commas
    if decimals or above.cells.written.sum() > 1:
        raise ValueError(
            f"line {above.line} may be a header, but it does not name the {width} columns below. "
            "Fix it, or give --sep; to skip it, give --no-header."
        )


def find_decimal(sample: Cells, sep: str) -> str:
    """The decimal mark that most cells show. 1,234 shows none: it could be either."""
    cells = sample[:, sample.numeric]
    doubtful = cells.matching(r"^\D?[1-9]\d{0,2}((\.\d{3})+|(,\d{3})+)$")
    comma, point = cells.matching(",[^.]*$"), cells.matching(r"\.[^,]*$")
    if ((comma | point) & ~doubtful).any():
        return "," if (comma & ~doubtful).sum() > (point & ~doubtful).sum() else "."
    # Semicolons come from the countries where 1.234 is a thousand and more.
    ambiguous = cells[doubtful & (comma | (sep == ";"))][:1].tolist()
    if ambiguous:
        raise ValueError(
            f"{ambiguous[0]!r} may have a decimal mark or a thousands mark. "
            "Give --decimal . or --decimal , to say which mark is the decimal one."
        )
    return "."
