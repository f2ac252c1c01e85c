"""The model of a table with gaps, which may have columns that it knows nothing about."""

import math
from dataclasses import dataclass, fields, replace

from ..._backends import HOST, Array, backend_of
from ..fitted import Fitted

# What each array with an entry for every column holds in a column that had no values.
PLACEHOLDERS = {"components": 0.0, "mean": math.nan, "mean_low": 0.0, "scale": 1.0}


@dataclass(frozen=True)
class FittedWithGaps(Fitted):
    empty: tuple[int, ...] = ()  # the columns that had no values
    gap_noise: float | None = None  # the deviation by which the fit shrank its scores, if it did

    def truncated(self, k: int) -> Fitted:
        if k == self.components.shape[0]:
            return self
        return widened(narrowed(self).truncated(k), self.empty)


def empty_columns(model: Fitted) -> tuple[int, ...]:
    return model.empty if isinstance(model, FittedWithGaps) else ()


def narrowed(model: Fitted) -> Fitted:
    """The ordinary model of the columns that had values."""
    empty = empty_columns(model)
    with model.backend.exact():
        arrays = {name: without(getattr(model, name), empty) for name in PLACEHOLDERS}
    return Fitted(**_fields(model) | arrays)


def widened(model: Fitted, empty: tuple[int, ...], gap_noise: float | None = None) -> Fitted:
    """The reverse of `narrowed`."""
    with model.backend.exact():
        arrays = {name: padded(getattr(model, name), empty, x) for name, x in PLACEHOLDERS.items()}
    return FittedWithGaps(**_fields(model) | arrays, empty=empty, gap_noise=gap_noise)


def without(x: Array, empty: tuple[int, ...]) -> Array:
    """`x` without these entries of its last axis."""
    if not empty:
        return x
    backend, kept = backend_of(x), HOST.xp.delete(HOST.xp.arange(x.shape[-1]), empty)
    return backend.xp.take(x, backend.asarray(kept), axis=-1)


def padded(x: Array, empty: tuple[int, ...], value: float = math.nan) -> Array:
    """The reverse of `without`, with `value` in those entries."""
    if not empty:
        return x
    backend, kept = backend_of(x), HOST.xp.ones(x.shape[-1] + len(empty), bool)
    kept[list(empty)] = False
    sources = backend.asarray(HOST.xp.maximum(kept.cumsum() - 1, 0))
    return backend.xp.where(backend.asarray(kept), backend.xp.take(x, sources, axis=-1), value)


def with_zero_for_unknown_means(model: Fitted) -> Fitted:
    """For products with the zero loadings of empty columns, which NaN would spoil."""
    xp = model.backend.xp
    with model.backend.exact():
        return replace(model, mean=xp.where(xp.isnan(model.mean), 0.0, model.mean))


def _fields(model: Fitted) -> dict[str, Array]:
    return {field.name: getattr(model, field.name) for field in fields(Fitted)}
