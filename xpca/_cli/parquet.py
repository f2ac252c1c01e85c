"""Parquet files, with pandas' index and with columns of vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .._data import vectors
from .binary import check_shape, of_columns
from .columns import IDENTIFIER, SPREAD, listed
from .source import Source, Vectors, batch_height, distinct, entry_names

# Arrow pays for each column of each batch, so even a wide table is read this many rows at a time.
SHORTEST_BATCH = 64


def open_parquet(path: Path) -> Source:
    with pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        check_shape(file.metadata.num_rows, len(schema.names))  # before anything is read
    lengths = {
        field.name: length
        for field in schema
        if not _is_plain(field.type) and (length := _vector_length(path, field))
    }
    source = _table(path, lengths, [])
    if not lengths:
        return source
    return replace(source, vectors=Vectors(lengths, partial(_table, path, lengths)))


def _table(path: Path, lengths: dict[str, int], spread: Sequence[str]) -> Source:
    """The file's columns, then any index that it describes, then the entries of `spread`."""
    with pq.ParquetFile(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
    names = schema.names
    plain = [field.name for field in schema if _is_plain(field.type)]
    # pandas saves its index as columns, or describes it if it is a range.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(part["name"]): range(part["start"], part["stop"], part["step"])
        for part in index
        if isinstance(part, dict) and part["name"] and part["name"] not in names
    }
    ranges = {name: numbers for name, numbers in ranges.items() if len(numbers) == rows}
    left_out = {name: IDENTIFIER for name in [*index, *ranges] if isinstance(name, str)}
    for name, field in zip(distinct(names), schema, strict=True):
        if not _is_plain(field.type):
            left_out[name] = SPREAD if field.name in spread else f"of type {field.type}"
    check_shape(rows, len(names) + sum(lengths[name] for name in spread))
    header = [*names, *ranges, *(x for name in spread for x in entry_names(name, lengths[name]))]
    if len(set(header)) < len(header):
        raise ValueError("It has two columns of the same name. Rename one.")

    def parts() -> Iterator[tuple[list[Any], Any]]:
        start, height = 0, max(batch_height(len(header)), SHORTEST_BATCH)
        for batch in _batches(path, [*plain, *spread], height):
            found, n = dict(zip(batch.schema.names, batch.columns, strict=True)), len(batch)
            entries = [_stacked(found.pop(name), name, lengths[name], start) for name in spread]
            columns = [_simple(found[name]) if name in found else pa.nulls(n) for name in names]
            columns += [pa.array(numbers[start : start + n]) for numbers in ranges.values()]
            yield columns, np.hstack([np.empty((n, 0)), *entries])
            start += n

    return of_columns(header, parts, rows, left_out)


def _batches(path: Path, names: list[str], height: int) -> Iterator[Any]:
    with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        yield from file.iter_batches(height, columns=names)


def _vector_length(path: Path, field: Any) -> int:
    """The length that most of the column's first vectors have, or 0 if there is no such length."""
    if not vectors.is_column(pa.nulls(0, field.type)):
        return 0
    for batch in _batches(path, [field.name], SHORTEST_BATCH):
        lengths = vectors.lengths(batch.column(0))
        lengths = lengths[lengths > 0]
        if len(lengths):
            usual = mode(lengths.tolist())
            return usual if (lengths == usual).mean() > 0.5 else 0
    return 0


def _stacked(column: Any, name: str, length: int, start: int) -> Any:
    """The (rows, length) table of a part of the column, which begins at row `start`."""
    lengths = vectors.lengths(column)
    present = lengths != vectors.NO_VECTOR
    differs = present & (lengths != length)
    if differs.any():
        i = int(differs.argmax())
        raise ValueError(
            f"row {start + i + 1}, column {listed([name])}: the vector has {lengths[i]} values, "
            f"but the others have {length}. Drop or pad the rows that differ."
        )
    return vectors.stacked(column) if present.any() else np.full((len(column), length), np.nan)


def _is_plain(kind: Any) -> bool:
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))


def _simple(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if "string" in str(column.type) else column
