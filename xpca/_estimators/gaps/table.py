"""Finding the gaps of a table, and reading it as if they were filled, without a copy."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

from ..._backends import HOST, Array, backend_of, to_host
from ..._data.dask import is_dask
from ..._data.rows import Names, Rows, cut, total
from ..._data.stored import StoredRows

SPARSE_GAPS = (
    "Sparse input cannot have gaps: an entry that is not stored is a zero, and filling needs "
    "dense rows. Make it dense, with NaN for the gaps, or drop its NaN entries."
)


class Survey(NamedTuple):
    """What is known of a table, in its rows of positive weight."""

    counts: Array  # (d,), of each column's values
    weights: Array  # (d,), of those values
    sums: Array  # (d,), weighted
    lowest: Array  # (d,)
    highest: Array  # (d,)
    occupied: list[Array]  # in pieces, (n,) true for a row that has a value

    def means(self) -> Array:
        """(d,) Exact in a constant column, where standardizing would magnify a rounding."""
        xp = backend_of(self.sums).xp
        return xp.minimum(xp.maximum(self.sums / self.weights, self.lowest), self.highest)


def unmasked(X: Any) -> Any:
    """`X`, with NaN for its masked entries."""
    if is_dask(X) and HOST.xp.ma.isMaskedArray(X._meta):
        return X.map_blocks(unmasked, meta=unmasked(X._meta))
    return HOST.xp.where(X.mask, math.nan, X.data) if HOST.xp.ma.isMaskedArray(X) else X


def has_gaps(rows: Rows) -> bool:
    def count(part: Rows) -> Array:
        xp, blocks = part.backend.xp, part.blocks(part.height(), part.dtype)
        return total(xp.count_nonzero(xp.isnan(block.values)) for _, block in blocks)

    return bool(rows.shape[0] and rows.reduce(count, total))


def survey(rows: Rows) -> Survey:
    found = rows.reduce(lambda part: _merged(_survey_blocks(part)), _merged)
    refuse_infinity((found.lowest == -math.inf) | (found.highest == math.inf), rows.names)
    return found


def refuse_infinity(columns: Array, names: Names) -> None:
    if (marked := to_host(columns)).any():
        column = int(marked.argmax())
        raise ValueError(
            f"Input contains infinity in column {repr(names[column]) if names else column}. "
            "Only NaN and masked entries are gaps, so drop or replace it first."
        )


def with_columns(rows: Rows, kept: Array) -> Rows:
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

    def read(where: slice, columns: slice) -> Array:
        values = backend.cast(backend.asarray(array[where, columns]), rows.dtype)
        fills = backend.cast(mean[columns], rows.dtype)
        if scores is not None:
            fills = fills + cast(scores[where, :]) @ cast(loadings[:, columns])
        return backend.xp.where(backend.xp.isnan(values), fills, values)

    cast = partial(backend.cast, dtype=rows.dtype)
    return _computed(rows, read, rows.shape[1])


class _Computed:
    """An array whose slices are worked out as they are read."""

    def __init__(
        self, read: Callable[[slice, slice], Array], shape: tuple[int, int], dtype: Any
    ) -> None:
        self.read, self.shape, self.dtype = read, shape, dtype

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return self.read(*key)


def _computed(rows: Rows, read: Callable[[slice, slice], Array], width: int) -> Rows:
    fields = {name: getattr(rows, name) for name in Rows.__dataclass_fields__}
    fields["array"] = _Computed(read, (rows.shape[0], width), rows.dtype)
    return StoredRows(**fields)


def _survey_blocks(part: Rows) -> Iterator[Survey]:
    backend, xp = part.backend, part.backend.xp
    for where, block in part.blocks(part.dense_height(), part.dtype):
        values = block.values
        known = ~xp.isnan(values)
        known = known if part.present is None else known & cut(part.present, where)
        ones, zeroed = xp.astype(known, part.dtype), xp.where(known, values, 0.0)
        counts = weights = backend.column_sums(ones)
        if part.weights is not None:
            row_weights = backend.cast(part.weights[where], part.dtype)[:, None]
            weights, zeroed = backend.column_sums(ones * row_weights), zeroed * row_weights
        yield Survey(
            counts,
            weights,
            backend.column_sums(zeroed),
            backend.cast(xp.min(xp.where(known, values, math.inf), axis=0), backend.double),
            backend.cast(xp.max(xp.where(known, values, -math.inf), axis=0), backend.double),
            [xp.any(known, axis=1)],
        )


def _merged(surveys: Iterable[Survey]) -> Survey:
    def merge(a: Survey, b: Survey) -> Survey:
        xp = backend_of(a.sums).xp
        return Survey(
            a.counts + b.counts,
            a.weights + b.weights,
            a.sums + b.sums,
            xp.minimum(a.lowest, b.lowest),
            xp.maximum(a.highest, b.highest),
            a.occupied + b.occupied,
        )

    return reduce(merge, surveys)
