"""From each item's rows and weights to the matrix that is decomposed.

This is centring and scaling, written with no branch on a value so that any tracer can follow it.
Bad values are therefore masked by `where`, and their items are marked as not valid.
"""

from typing import Any, NamedTuple

import numpy as np

from .. import steps
from .._backends import Array, tracing
from .._data.moments import LEAST_WEIGHT
from . import runs
from .arguments import Settings


class Prepared(NamedTuple):
    """The covariance of an item is `unit**2 / divisor` times the product of Z with itself."""

    Z: Array  # (..., n, d), `rows` times the roots of their weights, over `unit`; 0 if not valid
    unit: Any  # (..., 1, 1) or a number, which keeps the squares of Z in range
    divisor: Any  # (..., 1, 1) or a number
    rows: Array  # (..., n, d), centred and scaled, and all finite
    mean: Array  # (..., 1, d)
    scale: Array  # (..., 1, d)
    valid: Array  # (..., 1, 1), whether the item has a PCA
    finite: Array  # (..., n, 1) or (..., 1, 1), whether the row has scores


def prepare(X: Array, weights: Array, settings: Settings) -> Prepared:
    """An item that has no PCA is given harmless values, which spoil no solver and no gradient."""
    xp, n = tracing.namespace(X), X.shape[-2]
    X = xp.astype(X, working_type(X, settings.single), copy=False)
    fractions: Any  # of each row in the mean; None for the plain mean
    if weights is None:
        valid = finite = xp.all(xp.isfinite(X), axis=(-2, -1), keepdims=True)
        X = counted = where(finite, X, 0.0)
        fractions = None if settings.headroom else 1 / n
        divisor = max(1, n - 1)
    else:
        finite = xp.all(xp.isfinite(X), axis=-1, keepdims=True)
        X = where(finite, X, 0.0)
        valid, fractions, divisor = _weigh(weights[..., None], finite)
        # A copy of the heaviest row stands in for padding, which must not stretch any range.
        counted = where(fractions > 0, X, _heaviest(X, fractions))

    origin = counted[..., :1, :]
    origin = tracing.stop_gradient(xp.astype(origin, working_type(X, not tracing.has_float64(X))))
    if not settings.headroom:
        # The first row may be an outlier, and differences from it would then lose digits.
        origin = tracing.stop_gradient(origin + _center(counted - origin, fractions)[1])
    # Subtracting a row first takes out a large mean, and makes a constant column exactly zero.
    centered, offset = _center(counted - origin, fractions)

    def weighted(rows: Array) -> Array:
        return rows if weights is None else rows * tracing.safe_sqrt(fractions)

    scale = xp.ones_like(xp.abs(origin))
    if settings.standardize:
        spread = weighted(centered)
        peak = 1.0 if settings.headroom else _peak(spread, -2)
        squares = runs.column_sums(squared(spread / peak))
        scale = xp.where(squares > 0, peak * tracing.safe_sqrt(squares / divisor), scale)

    if not settings.center:
        origin, offset = xp.zeros_like(origin), xp.zeros_like(offset)
    rows = centered if settings.center and weights is None else X - origin - offset
    if settings.standardize:
        if weights is not None:  # huge padding may overflow, and would then spoil the gradients
            finite = finite & xp.all(xp.isfinite(rows / scale), axis=-1, keepdims=True)
            rows = where(finite, rows, 0.0)
        rows = rows / scale
    Z = rows if weights is None else weighted(where(fractions > 0, rows, 0.0))
    unit = 1.0
    if not settings.headroom:
        unit = _peak(Z, (-2, -1))
        valid = valid & xp.all(xp.isfinite(Z), axis=(-2, -1), keepdims=True)  # a range may overflow
        Z = where(valid, Z / unit, 0.0)
    return Prepared(Z, unit, divisor, rows, origin + offset, scale, valid, finite)


def working_type(x: Array, single: bool) -> Any:
    xp = tracing.namespace(x)
    if tracing.is_complex(x):
        return xp.complex64 if single else xp.complex128
    return xp.float32 if single else xp.float64


def squared(x: Array) -> Array:
    """The squared magnitudes. Unlike `abs(x) ** 2`, they have every derivative at zero."""
    xp = tracing.namespace(x)
    return xp.real(x * xp.conj(x)) if tracing.is_complex(x) else x * x


def where(condition: Array, x: Array, other: Any) -> Array:
    """`where`, with no copy of `x` if the condition is on the host and holds everywhere."""
    if isinstance(condition, np.ndarray) and condition.all():
        return x
    return tracing.namespace(x).where(condition, x, other)


def _weigh(weights: Array, finite: Array) -> tuple[Array, Array, Array]:
    """Which items are valid, each row's fraction of its item's weight, and their divisor."""
    xp = tracing.namespace(weights)
    total = xp.sum(weights, axis=-2, keepdims=True)
    valid = xp.all((finite & (weights > 0)) | (weights == 0), axis=-2, keepdims=True)
    valid = valid & (total > LEAST_WEIGHT) & xp.isfinite(total)
    weights = xp.where(valid & (weights > 0), weights, 0.0)
    total = xp.where(valid, xp.sum(weights, axis=-2, keepdims=True), 2.0)
    return valid, weights / total, (total - 1) / total


def _heaviest(X: Array, fractions: Array) -> Array:
    xp = tracing.namespace(X)
    row = xp.argmax(fractions, axis=-2, keepdims=True)
    return xp.take_along_axis(X, xp.broadcast_to(row, X[..., :1, :].shape), axis=-2)


def _center(rows: Array, fractions: Any) -> tuple[Array, Array]:
    """The rows less their mean, and that (..., 1, d) mean. A sum of fractions cannot overflow."""
    if fractions is None:
        centered, mean = steps.center(rows)
        return centered, mean[..., None, :]
    mean = runs.column_sums(rows * fractions)
    return rows - mean, mean


def _peak(x: Array, axis: Any) -> Array:
    """The largest magnitude, as a constant, and no further out than can be inverted."""
    xp = tracing.namespace(x)
    peak = xp.max(xp.abs(tracing.stop_gradient(x)), axis=axis, keepdims=True)
    least = float(xp.finfo(peak.dtype).smallest_normal)
    # Not `clip`, which array-api-compat 1.12 does in place, and so not under `vmap`.
    clipped = xp.where(peak < least, least, xp.where(peak > 1 / least, 1 / least, peak))
    return xp.where(peak > 0, clipped, 1.0)
