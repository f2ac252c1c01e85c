"""The leading eigenpairs of a batch of operators, by Chebyshev-filtered subspace iteration.

Each round multiplies a block of vectors by a polynomial in the operator that is small on the
unwanted eigenvalues, and then takes the Ritz pairs of the block (Zhou and Saad, 2007). That is
nearly all products, with few synchronizations, so it suits a GPU.

Each item keeps its own polynomial and stops in its own round, so its result does not depend on the
rest of the batch. Vectors are rows, and a block of them is (items, width, dimension).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import steps
from .._backends import Array, backend_of, to_host, tracing
from .contract import FLOAT64

# The most that one round may stretch one direction of the block against another. The least of
# them then keeps four digits in float64.
STRETCH = 1e12

ArrayMap = Callable[[Array], Array]


class Ritz(NamedTuple):
    """The Ritz pairs of each item. All but the axes are on the host."""

    squares: Array  # (items, width), descending
    residuals: Array  # (items, width); each bounds the error of its square
    converged: Array  # (items, 1)
    axes: Array  # (items, width, dimension)


class Budget(NamedTuple):
    """The work that an iteration may do, counted in products with the block."""

    total: float  # to spend on an item before giving up
    round: float = 1  # what a round takes besides its filter


def _eigh(matrices: Array) -> tuple[Array, Array]:
    return steps.eigh(matrices, standard_signs=False)


def _orthonormalize(block: Array) -> Array:
    """Make the rows orthonormal by `eigh`. A GPU runs that for a whole batch, but not QR."""
    xp = tracing.namespace(block)
    for _ in range(2):  # the second pass mends what the first lost by squaring
        lengths = _lengths(block)
        block = block / xp.where(lengths > 0, lengths, 1.0)
        sizes, turn = _eigh(steps.project(block, block))
        # The tiny term is below rounding, and spares a division by zero.
        block = (turn / xp.sqrt(xp.abs(sizes) + 2.0**-60)[..., None]) @ block
    return block


def iterate(
    multiply: ArrayMap,
    start: Array,
    k: int,
    allowed: ArrayMap,
    budget: Budget,
    orthonormalize: ArrayMap = _orthonormalize,
    eigh: Callable[[Array], tuple[Array, Array]] = _eigh,
) -> Ritz:
    """Iterate from a random (width, dimension) `start` until k residuals are `allowed`.

    `allowed` maps the k leading Ritz values to the largest residual that each may have.
    """
    xp, image = tracing.namespace(start), multiply(start)
    # A trace of the start keeps the block independent where an item's rank is below its width.
    size = xp.max(xp.abs(image), axis=(-2, -1), keepdims=True)
    block = image / xp.where(size > 0, size, 1.0) + start / STRETCH

    kept, spent = None, 0
    done = np.zeros((block.shape[0], 1), bool)
    while True:
        # Rayleigh-Ritz: the best squares and axes in the block's span.
        block = orthonormalize(block)
        image = multiply(block)
        squares, turn = eigh(steps.project(image, block))
        axes, image = turn @ block, turn @ image
        residuals = _lengths(image - squares[..., None] * axes)[..., 0]
        squares, residuals = to_host(xp.stack([squares, residuals]))

        limits = allowed(squares[:, :k])
        converged = (residuals[:, :k] <= limits).all(axis=1, keepdims=True)
        if converged.any():
            converged &= _are_orthonormal(axes[:, :k, :])
        fresh = Ritz(squares, residuals, converged, axes)
        kept = _either(done, kept, fresh) if kept and done.any() else fresh

        edge, degrees, needed = _plan(squares, residuals[:, :k], limits)
        # The first round's estimate of the spectrum is too poor to give up on.
        remaining = np.where(spent > 0, needed * (1 + budget.round / degrees), 0.0)
        done = done | converged | (spent + remaining > budget.total)
        if done.all():
            return kept
        block = _filter(axes, image, multiply, edge, np.where(done, 1, degrees))
        spent = spent + degrees + budget.round


def width_for(k: int, spare: int) -> int:
    """The vectors in a block for k pairs, of which at least `spare` are extra."""
    extra = max(spare, k / 4)  # These widen the gap that sets the rate of convergence.
    return 16 * math.ceil((k + extra) / 16)  # BLAS works on about 16 vectors at a time.


def _plan(squares: Array, residuals: Array, limits: Array) -> tuple[Array, Array, Array]:
    """The end of the interval to damp, the degree for this round, and the degree to converge."""
    top = np.where(squares[:, :1] > 0, squares[:, :1], 1.0)
    edge = np.maximum(squares[:, -1:], top / STRETCH)
    wanted = np.maximum(squares[:, : residuals.shape[1]], edge)
    # Each degree multiplies a direction by about exp(rate), against those below the edge.
    rates = np.acosh(2 * wanted / edge - 1) + 1e-9  # The last term spares a division by zero.
    # Aim three times under the limit, since falling just short of it costs a whole round.
    misses = np.where(limits > 0, 3 * residuals / limits, math.inf)
    needed = (np.log(misses) / rates).max(axis=1, keepdims=True)
    # The filter stretches a leading eigenvector in every vector of the block. If that goes past
    # STRETCH, they all become that one. But the others hold only a trace of it, which its own
    # relative residual bounds, so a pair that has nearly converged allows a higher degree.
    traces = np.clip(residuals / wanted, FLOAT64.eps, 1.0)
    safe = (np.log(STRETCH / traces) / rates).min(axis=1, keepdims=True)
    degrees = np.fmin(np.ceil(needed), np.floor(safe))
    # Past degree 16, it pays to stop for a fresh estimate of the spectrum.
    return edge, np.fmin(np.fmax(degrees, 1), 16), needed


def _filter(block: Array, image: Array, multiply: ArrayMap, edge: Array, degrees: Array) -> Array:
    """The block times the Chebyshev polynomial of each item's degree that is small on [0, edge]."""
    backend = backend_of(block)
    scale, ends = backend.xp.unstack(backend.asarray(np.stack([4 / edge, degrees])[..., None]))
    # The recurrence is T[j + 1](x) = 2 x T[j](x) - T[j - 1](x), for x = 2 A / edge - 1.
    previous, current = block, image * (scale / 2) - block
    for step in range(1, int(degrees.max())):
        following = multiply(current) * scale - 2 * current - previous
        if step >= degrees.min():
            following = backend.xp.where(step < ends, following, current)
        previous, current = current, following
    return current


def _either(done: Array, earlier: Ritz, fresh: Ritz) -> Ritz:
    """The `earlier` result for the items that were `done`."""
    backend = backend_of(fresh.axes)
    figures = (np.where(done, *pair) for pair in zip(earlier[:-1], fresh[:-1], strict=True))
    axes = backend.xp.where(backend.asarray(done[..., None]), earlier.axes, fresh.axes)
    return Ritz._make([*figures, axes])


def _are_orthonormal(axes: Array) -> Array:
    xp = tracing.namespace(axes)
    identity = xp.eye(axes.shape[-2], dtype=axes.dtype, device=backend_of(axes).device)
    errors = xp.abs(steps.project(axes, axes) - identity)
    # The contract allows 100 roundings, and half of them are left for the later steps.
    return to_host(xp.max(errors, axis=(-2, -1)))[:, None] <= 50 * FLOAT64.eps


def _lengths(rows: Array) -> Array:
    xp = tracing.namespace(rows)
    return xp.sqrt(xp.real(xp.vecdot(rows, rows)))[..., None]
