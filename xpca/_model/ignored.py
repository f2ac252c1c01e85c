"""Columns that take no part in a model: those of weight zero, and those that had no values."""

import numpy as np

from .._backends import Array, backend_of, to_host

Columns = tuple[int, ...]


def used(d: int, ignored: Columns) -> Array:
    """A (d,) mask on the host that is false in the `ignored` columns."""
    kept = np.ones(d, bool)
    kept[list(ignored)] = False
    return kept


def nan_columns(mean: Array) -> Columns:
    """The columns that had no values, which a model marks by NaN in its mean."""
    return tuple(np.flatnonzero(np.isnan(to_host(mean))).tolist())


def without(x: Array, ignored: Columns) -> Array:
    """`x` without these entries of its last axis."""
    if not ignored:
        return x
    backend, kept = backend_of(x), np.flatnonzero(used(x.shape[-1], ignored))
    return backend.xp.take(x, backend.asarray(kept), axis=-1)


def padded(x: Array, ignored: Columns, value: Array) -> Array:
    """The reverse of `without`, with `value` in those entries."""
    if not ignored:
        return x
    backend, kept = backend_of(x), used(x.shape[-1] + len(ignored), ignored)
    sources = backend.asarray(np.maximum(kept.cumsum() - 1, 0))
    return backend.xp.where(backend.asarray(kept), backend.xp.take(x, sources, axis=-1), value)
