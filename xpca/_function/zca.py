"""ZCA whitening of each item: its centred rows times `(C + eps I) ** -0.5`.

The axes are constants. Derivatives come from series in `x - stop_gradient(x)`, which is zero but
varies as x does, to second order. Their first terms are those of Daleckii and Krein, and nothing
is divided by a gap between variances, so ties do no harm.
"""

import math
from typing import Any

from .. import steps
from .._backends import Array, tracing
from .._solvers.contract import FLOOR, rounding_floor
from .arguments import Settings
from .derivatives import variation
from .prepare import Prepared, squared, where, working_type
from .solvers import by_svd


def whitened(data: Prepared, eps: float, input_eps: float, settings: Settings) -> Array:
    """The whitened rows. `input_eps` is the epsilon of the type that they came in."""
    xp, traced = tracing.namespace(data.Z), tracing.is_traced(data.Z)
    Z, rows = data.Z / data.divisor**0.5, data.rows / data.unit  # so that C is Z's own product
    # Small variances come out as large as the others, so a product would not keep enough digits.
    squares, axes, _ = by_svd(tracing.stop_gradient(Z))
    squares = squares[..., None, :]
    finest = float(xp.finfo(squares.dtype).eps)
    live = squares > (FLOOR * finest) ** 2 * squares[..., :1]  # These axes are not null.
    least = xp.ones_like(squares[..., :1]) * math.sqrt(eps) / data.unit  # a null axis's deviation
    kept = least > 0  # With an eps, every axis is kept. Without one, only the live ones are.
    if not eps:
        kept = live = live & (squares > _rounding(data, squares, axes, input_eps, settings))
    axes = xp.where(kept.mT, axes, 0.0)
    deviations = xp.where(kept, xp.hypot(xp.sqrt(squares), least), 1.0)

    is_complete = bool(eps) and axes.shape[-2] == axes.shape[-1]
    if traced and not is_complete:
        # An axis whose deviation is far below sqrt(eps) is scaled just as a null one is. The
        # derivative of its direction is left out, since it would add more rounding than accuracy.
        turns = live & (xp.sqrt(squares) > finest ** (1 / 3) * least)
        axes = _following_the_rows(Z, axes, xp.where(turns, 1 / xp.where(turns, squares, 1.0), 0.0))
    # What a fitted row has outside the live axes is rounding, which a small eps would magnify.
    fitted, scores = xp.any(Z != 0, axis=-1, keepdims=True), steps.project(rows, axes)
    inside = xp.where(fitted & ~live, variation(scores), scores) if eps else scores
    back = axes / deviations.mT
    if traced:
        change = variation(steps.covariance(steps.project(Z, axes), divisor=1))
        back = back + _change_of_inverse_root(deviations, change) @ axes
    result = inside @ back
    if eps and not is_complete:
        outside = rows - scores @ axes
        result = result + xp.where(fitted, variation(outside), outside) / xp.where(kept, least, 1.0)
    result = xp.astype(result, working_type(result, settings.single), copy=False)
    return where(data.valid & data.finite, result, math.nan)


def _rounding(
    data: Prepared, squares: Array, axes: Array, input_eps: float, settings: Settings
) -> Any:
    """The (..., 1, k) variance that rounding alone could put along each axis, as in `Fitted.of`."""
    xp, (n, d), eps = tracing.namespace(axes), data.Z.shape[-2:], settings.contract.eps
    variances = xp.sum(squared(data.Z), axis=-2, keepdims=True) / data.divisor
    means = xp.where(variances > 0, squared(data.mean / data.unit), 0.0)
    floors = rounding_floor(variances, means, max(input_eps, eps), eps)
    first = xp.sqrt(squares[..., :1])
    dead = eps * xp.minimum(first, xp.ones_like(first) / data.unit)  # as in `null_floor`
    return dead**2 + (1 + (d / n) ** 0.5) ** 2 * floors @ squared(axes).mT


def _following_the_rows(Z: Array, axes: Array, inverse_squares: Array) -> Array:
    """`axes` that span less than the whole space, made to turn as the span of the rows does.

    That span is the one of `axes @ C`. They do not turn within it, which no result depends on.
    """
    scores = steps.project(Z, axes)
    shares = steps._adjoint(scores) * inverse_squares.mT
    turn = shares @ variation(Z - scores @ axes)
    turn = turn - variation(shares @ scores) @ turn
    return axes + turn - steps.project(turn, turn) @ axes / 2  # the last keeps them orthonormal


def _change_of_inverse_root(deviations: Array, change: Array) -> Array:
    """The change in the inverse square root of `diag(deviations**2) + change`, to second order.

    The square root S changes so that `S dS + dS S = dC`.
    """
    sums = deviations + deviations.mT
    first = change / sums
    root_change = first - first @ first / sums
    return ((first / deviations) @ first - root_change) / deviations / deviations.mT
