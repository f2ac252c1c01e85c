"""Choosing the rows to draw, and fetching them from wherever the data lives."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .._backends import HOST, Array, backend_of
from .._data import dense_blocks
from .._data.dask import is_dask
from .._data.sparse_formats import is_sparse
from ..stats._frames import is_frame, wrap
from ..stats._model import as_float64
from ._labels import Labels

MAX_POINTS = 20_000
ROWS_PER_CLASS = 100  # a sample keeps this many of each class, if there is room


def choose_rows(n: int, limit: int, labels: Labels | None) -> Array:
    """Up to `limit` of `n` row numbers, ascending, and the same on every call.

    Rare classes get more than their share of the sample.
    """
    if n <= limit:
        return np.arange(n)
    rng = np.random.default_rng(0)
    if not (labels and labels.discrete):
        return np.sort(rng.choice(n, limit, replace=False))

    shuffled, sizes = rng.permutation(n), np.bincount(labels.codes)
    rank = np.empty(n, int)  # of each shuffled row within its class
    first = np.cumsum(sizes) - sizes
    rank[np.argsort(labels.codes[shuffled], kind="stable")] = np.arange(n) - np.repeat(first, sizes)
    quota = min(ROWS_PER_CLASS, limit // 2 // len(sizes))  # at least half is drawn evenly
    return np.sort(np.concatenate([shuffled[rank < quota], shuffled[rank >= quota]])[:limit])


def take_rows(X: Any, rows: Array) -> Any:
    """Those rows as a table with two axes, still on the device of `X`."""
    if is_frame(X):
        return wrap(X)[rows.tolist()].to_native()
    if is_dask(X):
        return X.reshape(-1, X.shape[-1])[rows].compute()
    backend = _backend_holding(X)
    with backend.exact():
        if hasattr(X, "tocsr"):
            return X.tocsr()[backend.asarray(rows)]
        if is_sparse(X):
            return X.to_sparse_coo().index_select(0, backend.asarray(rows))
        if backend is not HOST:
            table = backend.xp.reshape(X, (-1, X.shape[-1]))
            return backend.xp.take(table, backend.asarray(rows), axis=0)
    if not hasattr(X, "__array__"):  # a container that only the estimators can read
        return np.concatenate(list(_picked(dense_blocks(X), rows)))
    # Arrays on disk index only their first axis by a list, and only without repeats.
    outer, inner = np.divmod(rows, math.prod(X.shape[1:-1]))
    needed, position = np.unique(outer, return_inverse=True)
    return np.asanyarray(X[needed]).reshape(len(needed), -1, X.shape[-1])[position, inner]


def apply(method: Callable[[Any], Array], sample: Any, X: Any) -> Array:
    """`method(sample)`, with errors that count rows as `X` does."""
    try:
        return method(sample)
    except ValueError as error:
        failure = error
    if "row" in str(failure):
        method(X)
    raise failure


def host_columns(table: Any, columns: list[int]) -> Array:
    """Some columns of a table, as float64 in NumPy."""
    backend = _backend_holding(table)
    with backend.exact():
        index = backend.asarray(columns)
        parts = [as_float64(backend.xp.take(rows, index, axis=1)) for rows in dense_blocks(table)]
    return np.concatenate(parts)


def drawable(points: Array) -> Array:
    """Which `points` have a position. A row that is all gaps has none."""
    if not (found := ~np.isnan(points).any(axis=1)).any():
        raise ValueError("X has no rows to draw: every value is missing.")
    return found


def sample_note(drawn: int, n: int) -> list[str]:
    return [f"A sample of {drawn:,} of {n:,} points"] if drawn < n else []


def _picked(blocks: Iterable[Array], rows: Array) -> Iterator[Array]:
    for block in blocks:
        yield block[rows[(rows >= 0) & (rows < len(block))]]
        rows = rows - len(block)


def _backend_holding(X: Any) -> Any:
    """A sparse matrix of SciPy's or CuPy's keeps its values in `data`."""
    return backend_of(X.data if hasattr(X, "tocsr") else X)
