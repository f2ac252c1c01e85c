"""Finding the table in the first lines of a text file. Where they leave doubt, ask."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells
from .headings import is_header, names_rows
from .parser import Record, Records
from .source import check_width

ALIKE = 0.7  # of the most rows that any separator cuts alike; the rest may be titles or faults
DETAILS = 30  # lines above a table that may hold details such as "Year,2020"
GEO = r"(?i)^!(series|sample|platform|dataset|subset)_"  # its details can look like the table


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    sample: Cells  # the first rows of data
    top: int  # the table's first line
    first: int  # the first line of data

    @property
    def notes(self) -> list[str]:
        late = [f"The table starts on line {self.top}"] * (self.top > 1)
        return late + ["No header: the first row is data"] * (not self.header)


def find_separator(text: bytes, split: Callable[[str], Records]) -> str:
    """Of the separators that cut most rows alike, the one that leaves most digits in numbers."""
    check_width(max(line.count(sep) for line in text.split(b"\n") for sep in b",;\t|") + 1)
    digits = {sep: _digits_by_row(split(sep), sep) for sep in "\t;|, " if sep.encode() in text}
    most = max(map(len, digits.values()), default=0)
    fitting = [sep for sep, rows in digits.items() if len(rows) >= ALIKE * most > 0]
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


def find_table(found: Records, sep: str, header: bool | None, marks: list[str]) -> Layout:
    check_width(found.lengths.max(initial=0))
    rows = list(found := found[~found.cells[found.starts].matching(GEO)])
    data = [cells for _, cells in rows if not _is_comment(cells) and cells.number.any()]
    if not data:
        raise ValueError("The file has no rows of numbers. If it should, give --sep or --encoding.")
    width = mode(map(len, reversed(data)))
    used = np.any([cells.written for cells in data if len(cells) == width], axis=0).sum()

    starts = (i for i in range(len(rows)) if _starts_table(rows[i : i + 2], width, used))
    start = _header_after_gap(rows, width) or next(starts, 0)
    (top, head), body = rows[start], found[start + 1 :].without_comments(width)
    body = body[body.lengths == width]
    below = body.grid(width)
    names = _as_names(head, below, width)
    if len(names) != width:
        raise misfit(rows[start], width)
    if header is None:
        given = Cells.of(pa.array(marks, pa.string()))
        words = given[given.text].tolist()  # a mark that is a number may be a heading too
        first = Cells.of(pa.array(names)).without(words)
        header = is_header(first, below.without(words), [top, *body.lines])
        if not header and start and sep != " ":
            _refuse_misfit_header(rows[start - 1], width, sep)
    if not header:
        body = found[start:]
        return Layout(None, body[body.lengths == width].grid(width), top, top)
    if not len(below):
        raise ValueError("The file has a header, but no rows of data.")
    return Layout(names, below, top, rows[start + 1].line)


def misfit(row: Record, width: int) -> ValueError:
    line, cells = row
    return ValueError(
        f"line {line} has {len(cells)} cell{'s' * (len(cells) > 1)}, but the table has {width}. "
        f"Fix the line, or give --skip-lines {line} or --sep."
    )


def _is_comment(cells: Cells) -> bool:
    heading = len(cells) > 1 and cells[0].matching("^#$")  # of a column of row numbers
    return bool(cells[0].matching(r"^(#($|\s|#)|```|sep=)") and not heading)


def _header_after_gap(rows: list[Record], width: int) -> int:
    """The index of a header that a blank row parts from details above it, or 0."""
    for i, ((above, details), (line, cells)) in enumerate(pairwise(rows[:DETAILS]), start=1):
        if details.number.sum() > 1 or width == 1:
            break
        if line > above + 1 and len(cells) == width and cells.text.all():
            return i
    return 0


def _starts_table(rows: list[Record], width: int, used: int) -> bool:
    """Whether the first of two rows is a header or data, rather than a title or a comment."""
    cells, following = rows[0].cells, rows[-1].cells
    [first], filled = cells[0].tolist(), cells[cells.written]
    before_data = len(following) == width and following.number.any()
    if first.startswith(("#", "!")) and not before_data:
        return False
    if len(cells) == width and cells.number.any() and not _is_comment(cells):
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
    if (decimals or above.cells.written.sum() > 1) and not _is_comment(above.cells):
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
    for cell in cells[doubtful & (comma | (sep == ";"))][:1].tolist():
        raise ValueError(
            f"{cell!r} may have a decimal mark or a thousands mark. "
            "Give --decimal . or --decimal , to say which mark is the decimal one."
        )
    return "."
