"""Tables whose cells have types: .npy files, and what Parquet shares with those of records."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .._data.rows import slices
from .cells import Cells, as_numbers, to_matrix
from .source import FileBatch, Source, batch_height, check_width, sample_height

# Gives a table some rows at a time: its first columns as Arrow arrays, and the rest as a matrix.
ReadParts = Callable[[], Iterator[tuple[list[Any], Any]]]


def open_npy(path: Path) -> Source:
    mapped = partial(np.load, path, mmap_mode="r")  # a fresh map lets go of the pages read
    shape, dtype = mapped().shape, mapped().dtype
    header = dtype.names
    if len(shape) != (1 if header else 2) or not (header or dtype.kind in "biuf"):
        raise ValueError(f"It must hold a 2-D array of real numbers, not {shape} of {dtype}.")
    rows, width = shape[0], len(header) if header else shape[1]
    check_shape(rows, width)

    def parts() -> Iterator[tuple[list[Any], Any]]:
        for at in slices(rows, batch_height(width)):
            block = mapped()[at]
            if header:
                yield [pa.array(block[name]) for name in header], np.empty((len(block), 0))
            else:
                yield [], block.astype(float)

    return of_columns(header, parts, rows, {})


def of_columns(
    header: Sequence[str] | None, parts: ReadParts, rows: int, left_out: dict[str, str]
) -> Source:
    columns, matrix = next(parts())
    split = len(columns)  # the position of the matrix's first column

    def read(features: list[int], others: list[int]) -> Iterator[FileBatch]:
        start, wanted = 0, np.array(features)
        in_matrix = wanted >= split
        for columns, matrix in parts():
            chosen = [columns[j] for j in wanted[~in_matrix].tolist()]
            values = _side_by_side(chosen, matrix[:, wanted[in_matrix] - split], in_matrix)
            along = [columns[j] if j < split else pa.array(matrix[:, j - split]) for j in others]
            written = partial(_as_written, chosen, values, in_matrix)
            done = (start + len(values)) / rows
            yield FileBatch(values, along, written, partial(_place, start), done)
            start += len(values)

    height = sample_height(split + matrix.shape[1])
    first = [column[:height] for column in columns]
    return Source(header, Cells.of_columns(first, matrix[:height]), read, left_out=left_out)


def check_shape(rows: int, columns: int) -> None:
    check_width(columns)
    if not rows * columns:
        raise ValueError("It has no rows of data.")


def _place(start: int, i: int) -> str:
    return f"row {start + i + 1}"


def _side_by_side(columns: list[Any], matrix: Any, in_matrix: Any) -> Any:
    """One matrix of float64, which has the columns of `matrix` at `in_matrix`."""
    if not columns:
        return matrix
    numbers = to_matrix(pa.table(list(map(as_numbers, columns)), [""] * len(columns)))
    return np.hstack([numbers, matrix])[:, _order(in_matrix)] if in_matrix.any() else numbers


def _as_written(columns: list[Any], values: Any, in_matrix: Any) -> Cells:
    return Cells.of_columns(columns, values[:, in_matrix])[:, _order(in_matrix)]


def _order(in_matrix: Any) -> Any:
    """Where each feature stands, if those of the matrix come after all the others."""
    return np.argsort(np.argsort(in_matrix, stable=True))
