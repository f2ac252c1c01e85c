"""Parquet and .npy files."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .source import SAMPLE_ROWS, Batch, Source, batch_height, check_width, distinct


def open_parquet(path: Path) -> Source:
    with pq.ParquetFile(path) as file:
        fields, rows = list(file.schema_arrow), file.metadata.num_rows
    check_width(len(fields))
    header = [field.name for field in fields]
    plain = [field.name for field in fields if _is_plain(field.type)]
    unusable = {
        name: f"of type {f.type}"
        for name, f in zip(distinct(header), fields, strict=True)
        if not _is_plain(f.type)
    }
    if len(set(header)) < len(header):
        raise ValueError(f"{path} has two columns of the same name. Rename one.")

    def tables() -> Iterator[Any]:
        with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_height(len(header)), columns=plain):
                found = dict(zip(plain, map(_simplified, batch.columns), strict=True))
                yield pa.table(
                    [found.get(n, pa.nulls(len(batch))) for n in header], distinct(header)
                )

    return Source(header, _sample(tables()), lambda *_: _batches(tables(), rows), unusable=unusable)


def open_npy(path: Path) -> Source:
    mapped = partial(np.load, path, mmap_mode="r")
    shape, dtype = mapped().shape, mapped().dtype
    header = dtype.names
    if len(shape) != (1 if header else 2) or not (header or dtype.kind in "biuf"):
        raise ValueError(f"{path} must hold a 2-D array of real numbers, not {shape} of {dtype}.")
    check_width(width := len(header) if header else shape[1])
    names, height = distinct(header or [""] * width), batch_height(width)

    def tables() -> Iterator[Any]:
        for start in range(0, shape[0], height):
            block = mapped()[start : start + height]  # a fresh map lets go of the pages read
            columns = [block[name] for name in header] if header else block.T.astype(float, "C")
            yield pa.table(list(columns), names)

    return Source(header, _sample(tables()), lambda *_: _batches(tables(), shape[0]))


def _is_plain(kind: Any) -> bool:
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))


def _simplified(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if "string" in str(column.type) else column


def _sample(tables: Iterator[Any]) -> dict[str, Any]:
    first = next(tables, None)
    if not first:
        raise ValueError("The file has no rows of data.")
    first = first.slice(0, min(SAMPLE_ROWS, max(2**17 // first.num_columns, 10)))
    return {
        name: [(cell or "").strip() for cell in pc.cast(column, pa.string()).to_pylist()]
        for name, column in zip(first.column_names, first.columns, strict=True)
    }


def _batches(tables: Iterable[Any], rows: int) -> Iterator[Batch]:
    start = 0
    for table in tables:
        yield Batch(table, partial(_place, start), (start + len(table)) / rows)
        start += len(table)


def _place(start: int, row: int) -> str:
    return f"row {start + row + 1}"
