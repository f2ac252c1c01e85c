"""Choosing the rows to draw, and fetching them from wherever the data lives."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import HOST, Array, backend_of, is_instance, to_host
from .._errors import import_extra
from .._interop.dask import is_dask, with_known_chunks
from .._interop.frames import is_frame

ROWS_PER_CLASS = 100  # a sample keeps this many of each class, if there is room


def as_table(X: Any) -> Any:
    """`X` as something with a known shape of two axes or more."""
    if not hasattr(X, "shape"):
        X = np.asarray(X)
    elif is_dask(X):
        X = with_known_chunks(X)
    if len(X.shape) < 2:
        raise ValueError(
            f"X must hold rows of features, but has shape {tuple(X.shape)}. "
            "Use X.reshape(1, -1) if it is one sample."
        )
    if not count_rows(X):
        raise ValueError(f"X has no rows to draw: its shape is {tuple(X.shape)}.")
    return X


def count_rows(X: Any) -> int:
    return math.prod(X.shape[:-1])


def choose_rows(n: int, limit: int, classes: Array = None) -> Array:
    """Up to `limit` of `n` row numbers, ascending, and the same on every call.

    `classes` numbers each row's class from 0. Rare ones get more than their share of the sample.
    """
    if n <= limit:
        return np.arange(n)
    rng = np.random.default_rng(0)
    if classes is None:
        return np.sort(rng.choice(n, limit, replace=False))

    shuffled, sizes = rng.permutation(n), np.bincount(classes)
    rank = np.empty(n, int)  # of each shuffled row within its class
    first = np.cumsum(sizes) - sizes
    rank[np.argsort(classes[shuffled], kind="stable")] = np.arange(n) - np.repeat(first, sizes)
    quota = min(ROWS_PER_CLASS, limit // 2 // len(sizes))  # at least half is drawn evenly
    return np.sort(np.concatenate([shuffled[rank < quota], shuffled[rank >= quota]])[:limit])


def take_rows(X: Any, rows: Array) -> Any:
    """Those rows as a table with two axes, still on the device of `X`."""
    if is_frame(X):
        frame = import_extra("narwhals", "frames").from_native(X, eager_only=True)
        return frame[rows.tolist()].to_native()
    if hasattr(X, "tocsr"):
        return X.tocsr()[rows]
    if is_instance(X, "torch", "Tensor"):
        X = X.detach()
        if _is_sparse_tensor(X):
            return X.to_sparse_coo().index_select(0, backend_of(X).asarray(rows))

    backend = backend_of(X)
    if backend is not HOST:
        table = backend.xp.reshape(X, (-1, X.shape[-1]))
        return backend.xp.take(table, backend.asarray(rows), axis=0)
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
    """Some columns of a table with two axes, as float64 in NumPy."""
    if is_frame(table):
        frame = import_extra("narwhals", "frames").from_native(table, eager_only=True)
        return np.asarray(frame[:, columns].to_numpy(), float)
    if hasattr(table, "tocsr"):
        return to_host(table[:, columns].toarray()).astype(float)
    backend = backend_of(table)
    if _is_sparse_tensor(table):
        return to_host(table.index_select(1, backend.asarray(columns)).to_dense()).astype(float)
    return to_host(backend.xp.take(table, backend.asarray(columns), axis=1)).astype(float)


def column_names(X: Any) -> list[str] | None:
    """The names of a frame's columns, if they are all text."""
    if not is_frame(X):
        return None
    names = import_extra("narwhals", "frames").from_native(X, eager_only=True).columns
    return names if all(isinstance(name, str) for name in names) else None


def _is_sparse_tensor(x: Any) -> bool:
    return is_instance(x, "torch", "Tensor") and "sparse" in str(x.layout)
