"""Columns that had no values. A model sets them aside, since their NaN means would spread."""

import math
from dataclasses import replace

from ..._backends import HOST, Array, backend_of
from ..fitted import Fitted

# What each array with an entry for every column holds in an empty one.
PLACEHOLDERS = {"components": 0.0, "mean": math.nan, "mean_low": 0.0, "scale": 1.0}


def without_empty(model: Fitted) -> Fitted:
    """The ordinary model of the columns that had values."""
    with model.backend.exact():
        arrays = {name: without(getattr(model, name), model.empty) for name in PLACEHOLDERS}
    return replace(model, **arrays, empty=())


def with_empty(model: Fitted, empty: tuple[int, ...]) -> Fitted:
    """The reverse of `without_empty`."""
    with model.backend.exact():
        arrays = {name: padded(getattr(model, name), empty, x) for name, x in PLACEHOLDERS.items()}
    return replace(model, **arrays, empty=empty)


def with_zero_means(model: Fitted) -> Fitted:
    """In the empty columns, for products with their zero loadings."""
    with model.backend.exact():
        return replace(model, mean=padded(without(model.mean, model.empty), model.empty, 0.0))


def without(x: Array, empty: tuple[int, ...]) -> Array:
    """`x` without these entries of its last axis."""
    if not empty:
        return x
    backend = backend_of(x)
    kept = HOST.xp.delete(HOST.xp.arange(x.shape[-1]), empty)
    return backend.xp.take(x, backend.asarray(kept), axis=-1)


def padded(x: Array, empty: tuple[int, ...], value: float = math.nan) -> Array:
    """The reverse of `without`, with `value` in those entries."""
    if not empty:
        return x
    backend = backend_of(x)
    kept = HOST.xp.ones(x.shape[-1] + len(empty), bool)
    kept[list(empty)] = False
    sources = backend.asarray(HOST.xp.maximum(kept.cumsum() - 1, 0))
    return backend.xp.where(backend.asarray(kept), backend.xp.take(x, sources, axis=-1), value)
