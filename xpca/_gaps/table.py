"""Finding the gaps of a table, and reading it as if they were filled, without a copy."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

from .._backends import Array, backend_of, to_host
from .._data.arrays import is_dask
from .._data.labels import Names, column_label
from .._data.rows import Block, Rows, cut
from .._data.stored import Sliced, StoredRows

SPARSE_GAPS = (
    "Sparse input cannot have gaps: an entry that is not stored is a zero, and filling needs "
    "dense rows. Make it dense, with NaN for the gaps, or drop its NaN entries."
)


class ColumnSummary(NamedTuple):
    """What is known of a table, in its rows of positive weight."""

    counts: Array  # (d,), of each column's values
    weights: Array  # (d,), of those values
    sums: Array  # (d,), weighted
    lowest: Array  # (d,)
    highest: Array  # (d,)

    def merge(self, other: "ColumnSummary") -> "ColumnSummary":
        xp, added = backend_of(self.sums).xp, ColumnSummary(*map(add, self, other))
        lowest = xp.minimum(self.lowest, other.lowest)
        highest = xp.maximum(self.highest, other.highest)
        return added._replace(lowest=lowest, highest=highest)

    def means(self) -> Array:
        """The mean of each column. It is exact for a constant one, which standardizing needs."""
        xp = backend_of(self.sums).xp
        return xp.minimum(xp.maximum(self.sums / self.weights, self.lowest), self.highest)


def has_gaps(rows: Rows) -> bool:
    def count(where: slice, block: Block) -> Array:
        return xp.count_nonzero(xp.isnan(block.values))

    xp = rows.backend.xp
    return bool(rows.shape[0] and rows.reduce_blocks(count, rows.dtype))


def summarize_columns(rows: Rows) -> ColumnSummary:
    backend, xp, dtype, present = rows.backend, rows.backend.xp, rows.dtype, rows.present
    row_weights = None if rows.weights is None else rows.weights[:, None]
    zeros = xp.zeros(rows.shape[1], dtype=dtype, device=backend.device)

    def one_block(where: slice, block: Block) -> ColumnSummary:
        values = block.values
        values = values if present is None else xp.where(cut(present, where), values, math.nan)
        ones, zeroed = xp.astype(~xp.isnan(values), dtype), backend.filled(values, zeros)
        counts = weights = backend.column_sums(ones)
        # The values are not centred, so float32 sums of them would lose digits, or overflow.
        zeroed = backend.cast(zeroed, backend.double)
        if (factor := cut(row_weights, where)) is not None:
            weights, zeroed = backend.column_sums(ones * factor), zeroed * factor
        lowest, highest = (backend.cast(x, backend.double) for x in backend.column_range(values))
        return ColumnSummary(counts, weights, backend.column_sums(zeroed), lowest, highest)

    # With at least 16 rows in a block, merging the summaries costs less than computing them.
    found = rows.reduce_blocks(one_block, dtype, partial(reduce, ColumnSummary.merge), least=16)
    refuse_infinity((found.lowest == -math.inf) | (found.highest == math.inf), rows.names)
    return found


def count_by_row(rows: Rows) -> Array:
    """The number of values in each row, or 0 if its weight is zero."""
    xp = rows.backend.xp
    pieces = rows.reduce_blocks(
        lambda _, block: [xp.count_nonzero(~xp.isnan(block.values), axis=1)], rows.dtype
    )
    counts = xp.concat(pieces)
    return counts if rows.present is None else xp.where(rows.present[:, 0], counts, 0)


def refuse_infinity(columns: Array, names: Names) -> None:
    if (marked := to_host(columns)).any():
        column = int(marked.argmax())
        raise ValueError(
            f"Input contains infinity in column {column_label(names, column)}. "
            "Only NaN and masked entries are gaps, so drop or replace it first."
        )


def select_columns(rows: Rows, kept: Array) -> Rows:
    """Only the columns whose indices, on the host, are `kept`."""
    if len(kept) == rows.shape[1]:
        return rows
    eps = rows.input_eps if isinstance(rows.input_eps, float) else rows.input_eps[kept]
    rows = replace(rows, input_eps=eps, names=None)
    if is_dask(rows.array):
        return replace(rows, array=rows.array[:, kept])
    array, backend = rows.array, rows.backend

    def read(where: slice, columns: slice) -> Array:
        indices = kept[columns]
        first, last = int(indices[0]), int(indices[-1])
        values = backend.asarray(array[where, first : last + 1])
        return backend.xp.take(values, backend.asarray(indices - first), axis=1)

    return _computed(rows, read, len(kept))


def completed(rows: Rows, mean: Array, scores: Array = None, loadings: Array = None) -> Rows:
    """The rows with `mean + scores @ loadings` in their gaps."""
    array, backend = rows.array, rows.backend
    if is_dask(array):  # which is only ever given means
        means = to_host(backend.cast(mean, rows.dtype))
        fill = partial(_filled_chunk, means=means)
        return replace(rows, array=array.map_blocks(fill, meta=array._meta, dtype=means.dtype))

    def read(where: slice, columns: slice) -> Array:
        values = backend.cast(backend.asarray(array[where, columns]), rows.dtype)
        fills = backend.cast(mean[columns], rows.dtype)
        if scores is not None:
            fills = fills + cast(scores[where, :]) @ cast(loadings[:, columns])
        return backend.filled(values, fills)

    cast = partial(backend.cast, dtype=rows.dtype)
    return _computed(rows, read, rows.shape[1])


def _filled_chunk(chunk: Array, means: Array) -> Array:
    backend = backend_of(chunk)
    return backend.filled(chunk, backend.asarray(means))


def _computed(rows: Rows, read: Callable[[slice, slice], Array], width: int) -> Rows:
    array = Sliced(read, (rows.shape[0], width), rows.dtype)
    source = "filled" if rows.source == "memory" else rows.source
    return rows.held_as(StoredRows, array=array, source=source)
