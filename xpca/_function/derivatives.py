"""Derivatives of the kept components, by perturbation of the eigenproblem.

A library's own rule for `eigh` or the SVD divides by the gap between every pair of values, and so
gives NaN where any two tie. Here the solver's answer is a constant, to which are added Newton
corrections whose value is zero but whose derivatives are the true ones. They divide only by gaps
that involve a kept value. Being plain array operations, they serve every tracer in either mode.
"""

from .. import steps
from .._backends import Array, tracing
from .._solvers.contract import TIE
from .arguments import Settings
from .prepare import squared
from .solvers import Decomposition


def attach(Z: Array, spectrum: Decomposition, settings: Settings) -> Decomposition:
    """The first k components of the whole, constant spectrum of Z, as functions of Z."""
    xp, k, (squares, axes, total) = tracing.namespace(Z), settings.k, spectrum
    top = xp.where(squares[..., :1, None] > 0, squares[..., :1, None], 1.0)
    levels = xp.abs(squares[..., None, :]) / top
    kept_levels = levels.mT[..., :k, :]
    inverse_gaps = _inverse_gaps(kept_levels, levels, settings.contract.eps)

    kept = axes[..., :k, :]
    for _ in range(2):  # Each correction makes one more order of derivatives exact.
        scores = steps.project(Z, kept)
        image = steps._adjoint(scores) @ Z
        residual = variation(image - _squared_lengths(scores)[..., None] * kept) / top
        along = steps.project(residual, axes)
        kept = kept + (along * inverse_gaps) @ axes
        if axes.shape[-2] < axes.shape[-1]:  # a wide item is zero along all the remaining axes
            beyond = _inverse_gaps(kept_levels, xp.zeros_like(kept_levels), settings.contract.eps)
            kept = kept + (residual - along @ axes) * beyond
        kept = kept / xp.sqrt(1 + variation(_squared_lengths(kept.mT)))[..., None]
    squares = squares[..., :k] + variation(_squared_lengths(steps.project(Z, kept)))
    return Decomposition(squares, kept, total + variation(xp.sum(squared(Z), axis=(-2, -1))))


def _inverse_gaps(a: Array, b: Array, eps: float) -> Array:
    """`1 / (a - b)` for squares in units of the largest; 0 where rounding the input could tie them.

    A direction within a tie has no derivative. Leaving it out is exact for a loss that depends only
    on the span of the tied axes.
    """
    xp = tracing.namespace(a)
    apart = xp.abs(xp.sqrt(a) - xp.sqrt(b)) > TIE * eps
    return xp.where(apart, 1 / xp.where(apart, a - b, 1.0), 0.0)


def variation(x: Array) -> Array:
    """Zero, with the derivatives of `x`."""
    return x - tracing.stop_gradient(x)


def _squared_lengths(columns: Array) -> Array:
    return tracing.namespace(columns).sum(squared(columns), axis=-2)
