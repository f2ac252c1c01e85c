"""A sheet of a workbook. Its numbers are taken as they are, and only its text is parsed."""

from argparse import Namespace
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from .cells import Cells, to_numbers
from .columns import listed
from .layout import DETAILS, find_decimal, find_table
from .parser import Records
from .source import FileBatch, Source, check_size, in_batches, sample_height


def open_sheet(path: Path, options: Namespace) -> Source:
    """The sheet that `options` names, or else the first visible one."""
    with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        wanted = options.sheet or (visible[0] if visible else "1")
        choices = {str(i): name for i, name in enumerate(names, 1)} | {name: name for name in names}
        if wanted not in choices:
            raise ValueError(f"There is no sheet {wanted!r}. It has {listed(names)}.")
        sheet = book.get_sheet_by_name(choices[wanted], load_merged_cells=False)
    others = [name for name in names if name != sheet.name]
    title = f"{sheet.name} (--sheet can choose {listed(others)})" if others else sheet.name
    margin = [""] * sheet.start[1] if sheet.start else []  # so that column A is the first
    values = (margin + row for row in sheet.iter_rows(preserve_errors=True))
    rows, numbers = _read(values, options.skip_lines)
    try:
        return _table(rows, numbers, f"Sheet read: {title}", options)
    except ValueError as error:
        raise ValueError(f"in sheet {title}: {error}") from error


def _read(values: Iterable[list[Any]], skip: list[range]) -> tuple[Records, Any]:
    """The rows as they are shown, and each cell's number, with NaN for any other cell."""
    strings, numbers, places, size = [pa.array([""])], array("d", [np.nan]), [], 0
    for line, row in enumerate(values, start=1):
        shown = ["" if cell == "" else _shown(cell) for cell in row]
        used = max((j + 1 for j, cell in enumerate(shown) if cell), default=0)
        if used and not any(line in lines for lines in skip):
            places.append((len(numbers), used, line))
            strings.append(pa.array(shown[:used]))
            numbers.extend(x if type(x) in (int, float, bool) else np.nan for x in row[:used])
            size += strings[-1].nbytes
            check_size(size)
    starts, used, lines = np.array(places, int).reshape(-1, 3).T
    cells = Cells.of(pa.concat_arrays(strings))
    return Records(cells, starts, used, used, lines), np.asarray(numbers)


def _shown(cell: Any) -> str:
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")  # a workbook keeps even its integers as floats
    if isinstance(cell, CellError):
        return cell.value
    return " ".join(str(cell).splitlines()).strip()


def _table(rows: Records, numbers: Any, note: str, options: Namespace) -> Source:
    width = int(rows.used.max(initial=1))
    check_size(len(rows.lines) * width)

    def padded(some: Records) -> tuple[Records, Any]:
        """With the first cell, which is empty, wherever a row has ended."""
        columns, full = np.arange(width), np.full(len(some.lines), width)
        at = ((some.starts[:, None] + columns) * (columns < some.used[:, None])).ravel()
        cells = Cells.of(rows.cells[at].flat())
        return Records(cells, full.cumsum() - width, full, some.used, some.lines), numbers[at]

    first, typed = padded(rows[: sample_height(width) + DETAILS])
    layout = find_table(first, ",", options)
    text = Cells(pc.if_else(np.isnan(typed), first.cells.strings, ""), layout.sample.at)
    body = rows[rows.lines >= layout.first]

    def batch_at(features: list[int], others: list[int], where: slice) -> FileBatch:
        some, typed = padded(body[where])
        some = some.without_comments(width, layout.labelled)
        cells = some.grid(width)
        chosen = cells[:, features]
        decimal = options.decimal or find_decimal(text[:, features], ",")
        values = typed[chosen.at]
        parsed = np.isnan(values)  # These cells are stored as text.
        values[parsed] = to_numbers(chosen[parsed].flat(), decimal, bool(options.decimal))
        along, done = [cells[:, j].flat() for j in others], where.stop / len(body.lines)
        return FileBatch(values, along, lambda: chosen, lambda i: f"line {some.lines[i]}", done)

    read = in_batches(batch_at, len(body.lines), width)
    return Source(layout.header, layout.sample, read, [note, *layout.notes])
