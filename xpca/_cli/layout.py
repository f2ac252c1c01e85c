"""Finding the table in the first lines of a text file. Where they leave doubt, ask."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import mode

from .cells import MISSING, is_number, is_text, mostly_numbers, whole_numbers
from .lines import Record, records
from .source import check_width

Columns = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    columns: Columns  # the first cells of each
    top: int  # the table's first line
    first: int  # the first line of data


def find_separator(text: str) -> str:
    """Of the separators that cut most rows alike, the one that leaves most digits in numbers."""
    check_width(max(line.count(sep) for line in text.split("\n") for sep in ",;\t|") + 1)
    numbers = {sep: _numbers_by_row(text, sep) for sep in "\t;|, " if sep in text or sep == " "}
    most = max(map(len, numbers.values()))
    fitting = [sep for sep, rows in numbers.items() if len(rows) >= 0.7 * most > 0]
    marks = [sep for sep in fitting if sep != " "] or fitting  # labels have spaces in them too
    return max(marks, key=lambda sep: sum(map(len, numbers[sep])), default=",")


def _numbers_by_row(text: str, sep: str) -> list[str]:
    """The numbers of each row, joined, for the rows of the usual length that have any."""
    rows = [cells for _, cells in records(text, sep) if len(cells) > 1]
    rows = [cells for cells in rows if any(map(is_number, cells))]
    if sep == ",":  # in "5,1 3,5" the commas are decimal marks
        rows = [r for r in rows if not (len(r) > 2 and re.fullmatch(r"\d+ +-?\d+", r[1]))]
    width = mode(map(len, rows)) if rows else 0
    return ["".join(filter(is_number, cells)) for cells in rows if len(cells) == width]


def find_table(text: str, sep: str, header: bool | None) -> Layout:
    rows = list(records(text, sep))
    check_width(max((len(cells) for _, cells in rows), default=0))
    data = [cells for _, cells in rows if not _is_comment(cells) and any(map(is_number, cells))]
    if not data:
        raise ValueError("The file has no rows of numbers. If it should, give --sep or --encoding.")
    width = mode(map(len, reversed(data)))
    used = sum(map(any, zip(*(cells for cells in data if len(cells) == width), strict=True)))

    starts = (i for i in range(len(rows)) if _starts_table(rows[i : i + 2], width, used))
    start = _header_after_gap(rows, width) or next(starts, 0)
    (top, head), body = rows[start], rows[start + 1 :]
    below = _columns(body, width)
    names = _as_names(head, below, width)
    if len(names) != width:
        raise misfit((top, head), width)
    if header is None:
        header = _is_header(top, names, below)
        if not header and start and sep != " ":
            _refuse_misfit_header(rows[start - 1], width, sep)
    if not header:
        return Layout(None, _columns(rows[start:], width), top, top)
    if not below:
        raise ValueError("The file has a header, but no rows of data.")
    return Layout(names, below, top, body[0][0])


def misfit(record: Record, width: int) -> ValueError:
    line, cells = record
    return ValueError(
        f"line {line} has {len(cells)} cell{'s' * (len(cells) > 1)}, but the table has {width}. "
        "Fix or remove the line, or give --sep."
    )


def _columns(rows: list[Record], width: int) -> Columns:
    return list(zip(*(cells for _, cells in rows if len(cells) == width), strict=True))


def _is_comment(cells: list[str]) -> bool:
    return bool(re.match(r"#($|\s|#)|```|sep=", cells[0])) and cells[0] != "#" * (len(cells) > 1)


def _header_after_gap(rows: list[Record], width: int) -> int:
    """The index of a header that a blank row parts from details such as "Year,2020", or 0."""
    for i, ((above, details), (line, cells)) in enumerate(pairwise(rows[:30]), start=1):
        if sum(map(is_number, details)) > 1 or width == 1:
            break
        if line > above + 1 and len(cells) == width and all(map(is_text, cells)):
            return i
    return 0


def _starts_table(rows: list[Record], width: int, used: int) -> bool:
    """Whether the first of two rows is a header or data, rather than a title or a comment."""
    cells, following = rows[0][1], rows[-1][1]
    filled = [cell for cell in cells if cell]
    before_data = len(following) == width and any(map(is_number, following))
    if cells[0].startswith("#") and not before_data:
        return False
    if len(cells) == width and any(map(is_number, filled)) and not _is_comment(cells):
        return True
    if is_number(filled[0]) and mostly_numbers(filled):
        return True  # a row of the wrong length is reported, never skipped
    if len(cells) == width - 1 > 1 and not before_data:
        return False
    fits = len(filled) <= width + (cells[0] == "#") and len(cells) >= width - 1
    return fits and (2 * len(filled) > used or (before_data and not cells[0]))


def _as_names(cells: list[str], below: Columns, width: int) -> list[str]:
    if cells[0] == "#" and len(cells) > width:  # numpy.savetxt writes its header as a comment
        return cells[1:]
    cells = [cells[0].removeprefix("# "), *cells[1:]]
    if below and len(cells) == width - 1 and not any(map(is_number, cells)):
        if not any(below[-1]):  # the rows end in a separator
            return [*cells, ""]
        if _names_rows(below[0]):  # R gives its row names no heading
            return ["", *cells]
    return cells if any(cells[width:]) else cells[:width]


def _refuse_misfit_header(above: Record, width: int, sep: str) -> None:
    decimals = (width, sep) == (2, ",")  # it may be one column with decimal commas
    if (decimals or sum(map(bool, above[1])) > 1) and not _is_comment(above[1]):
        raise ValueError(
            f"line {above[0]} may be a header, but it does not name the {width} columns below. "
            "Fix it, or give --sep; to skip it, give --no-header."
        )


def _is_header(line: int, cells: list[str], below: Columns) -> bool:
    if not any(map(is_number, cells)):
        return any(map(is_text, cells)) and not _is_gappy_row(cells, below)
    pairs = [pair for pair in zip(cells, below, strict=False) if mostly_numbers(pair[1])]
    words = [cell for cell, _ in pairs if is_text(cell)]
    numbers = [(cell, column) for cell, column in pairs if is_number(cell)]
    if len(words) > len(numbers):
        return True
    corner = not cells[0] and below and _names_rows(below[0])  # as pandas and R leave it
    if corner and whole_numbers(below[0])[:2] in ([0, 1], [1, 2]):
        return True
    if words:
        column = cells.index(words[0]) + 1
        cause = f"it mixes numbers with text, such as {words[0][:40]!r} in column {column}"
    elif corner:
        cause = "it holds numbers, but its first cell is empty"
    elif _unlike_data(numbers):
        cause = "it holds numbers, but unlike those below"
    else:
        return False
    raise ValueError(f"line {line} may be a header or data: {cause}. Give --header or --no-header.")


def _is_gappy_row(cells: list[str], below: Columns) -> bool:
    """Whether a row without numbers is data whose every number is missing."""
    numeric = [cell for cell, column in zip(cells, below, strict=False) if mostly_numbers(column)]
    return bool(numeric) and all(cell in MISSING for cell in numeric)


def _names_rows(column: Sequence[str]) -> bool:
    no_measurement = bool(whole_numbers(column)) or not mostly_numbers(column)
    return no_measurement and len(set(column)) == len(column)


def _unlike_data(pairs: list[tuple[str, Sequence[str]]]) -> bool:
    """Whether a first row of numbers could be years, wavelengths or pandas' 0, 1, 2."""
    first = [_value(cell) for cell, _ in pairs]
    columns = [[_value(c) for c in islice(filter(is_number, column), 100)] for _, column in pairs]
    if not columns or min(map(len, columns)) < 4:
        return False
    rising = len(first) > 1 and all(a < b for a, b in pairwise(first))
    if rising and all(c.isdigit() and not whole_numbers(column) for c, column in pairs):
        return True
    if _evenly_spaced(first) and not _evenly_spaced([column[0] for column in columns]):
        return True
    ranges = [(min(column), max(column)) for column in columns]
    far = [max(a - x, x - b) > 3 * (b - a) > 0 for x, (a, b) in zip(first, ranges, strict=True)]
    return 2 * sum(far) > len(far)


def _evenly_spaced(values: list[float]) -> bool:
    steps = {round(b - a, 9) for a, b in pairwise(values)}
    return len(values) > 2 and len(steps) == 1 and steps != {0}


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return 0.0


def find_decimal(columns: Columns, sep: str) -> str:
    """The decimal mark that most cells show. 1,234 shows none: it could be either."""
    cells = [cell for column in columns if mostly_numbers(column[:20]) for cell in column[:200]]
    marked = [cell for cell in cells if "," in cell or "." in cell]
    doubtful = re.compile(r"\D?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*").fullmatch
    clear = ["," if c.rfind(",") > c.rfind(".") else "." for c in marked if not doubtful(c)]
    if clear:
        return mode(clear)
    # Semicolons come from the countries where 1.234 is a thousand and more.
    for cell in marked:
        if "," in cell or sep == ";":
            raise ValueError(
                f"{cell!r} may have a decimal mark or a thousands mark. "
                "Give --decimal . or --decimal , to say which mark is the decimal one."
            )
    return "."
