"""Parquet and .npy files."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .._data.rows import slices
from .cells import Cells, to_matrix, to_numbers, trimmed
from .columns import IDENTIFIER
from .source import (
    FileBatch,
    Source,
    batch_height,
    check_width,
    distinct,
    in_batches,
    sample_height,
)

ReadColumns = Callable[
    [], Iterator[list[Any]]
]  # gives a table's Arrow columns, some rows at a time
FEWEST_ROWS = 64  # in a batch of columns, to repay the cost of each


def open_parquet(path: Path) -> Source:
    with pq.ParquetFile(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
    _check_shape(rows, len(header := schema.names))
    if len(set(header)) < len(header):
        raise ValueError("It has two columns of the same name. Rename one.")
    plain = [field.name for field in schema if _is_plain(field.type)]
    # pandas saves its index as columns, or describes it if it is a range.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(part["name"]): range(part["start"], part["stop"], part["step"])
        for part in index
        if isinstance(part, dict) and part["name"] and part["name"] not in header
    }
    ranges = {name: numbers for name, numbers in ranges.items() if len(numbers) == rows}
    left_out = {name: IDENTIFIER for name in [*index, *ranges] if isinstance(name, str)}
    for name, field in zip(distinct(header), schema, strict=True):
        if not _is_plain(field.type):
            left_out[name] = f"of type {field.type}"

    def columns() -> Iterator[list[Any]]:
        start, height = 0, max(batch_height(len(header)), FEWEST_ROWS)
        with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(height, columns=plain):
                found, n = dict(zip(plain, map(_simple, batch.columns), strict=True)), len(batch)
                numbers = [pa.array(each[start : start + n]) for each in ranges.values()]
                yield [found.get(name, pa.nulls(n)) for name in header] + numbers
                start += n

    return _of_columns([*header, *ranges], columns, rows, left_out)


def open_npy(path: Path) -> Source:
    mapped = partial(np.load, path, mmap_mode="r")  # a fresh map lets go of the pages read
    shape, dtype = mapped().shape, mapped().dtype
    header = dtype.names
    if len(shape) != (1 if header else 2) or not (header or dtype.kind in "biuf"):
        raise ValueError(f"It must hold a 2-D array of real numbers, not {shape} of {dtype}.")
    _check_shape(rows := shape[0], width := len(header) if header else shape[1])

    def columns() -> Iterator[list[Any]]:
        blocks = (mapped()[at] for at in slices(rows, batch_height(width)))
        return ([pa.array(block[name]) for name in header] for block in blocks)

    if header:
        return _of_columns(header, columns, rows, {})

    def batch_at(features: list[int], others: list[int], at: slice) -> FileBatch:
        block = mapped()[at].astype(float)
        values, along = block[:, features], [pa.array(block[:, j]) for j in others]
        return _batch(values, along, partial(Cells.of_numbers, values), at.start, rows)

    sample = Cells.of_numbers(mapped()[: sample_height(width)].astype(float))
    return Source(None, sample, in_batches(batch_at, rows, width))


def _of_columns(header: Any, columns: ReadColumns, rows: int, left_out: dict[str, str]) -> Source:
    def read(features: list[int], others: list[int]) -> Iterator[FileBatch]:
        start = 0
        for part in columns():
            chosen = [part[j] for j in features]
            values = to_matrix(pa.table(list(map(_as_float, chosen)), [""] * len(chosen)))
            written = partial(Cells.of_columns, chosen)
            yield _batch(values, [part[j] for j in others], written, start, rows)
            start += len(values)

    first = [column[: sample_height(len(header))] for column in next(columns())]
    return Source(header, Cells.of_columns(first), read, left_out=left_out)


def _batch(values: Any, others: list[Any], written: Any, start: int, rows: int) -> FileBatch:
    done = (start + len(values)) / rows
    return FileBatch(values, others, written, lambda i: f"row {start + i + 1}", done)


def _check_shape(rows: int, columns: int) -> None:
    check_width(columns)
    if not rows * columns:
        raise ValueError("It has no rows of data.")


def _is_plain(kind: Any) -> bool:
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))


def _simple(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if "string" in str(column.type) else column


def _as_float(column: Any) -> Any:
    types = pa.types
    if types.is_floating(column.type) or types.is_integer(column.type) or column.type == pa.bool_():
        return column.cast(pa.float64(), safe=False)
    return to_numbers(trimmed(column))
