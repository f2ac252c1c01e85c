"""The leading eigenpairs of a batch of operators, by Chebyshev-filtered subspace iteration.

It is nearly all products, and decides once in a round, so it suits a GPU. Each item keeps its own
polynomial and stops in its own round, so its result does not depend on the rest of the batch.
Vectors are rows, and a block of them is (items, width, side).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from .. import steps
from .._backends import Array, backend_of, tracing
from .contract import FLOAT64

SPARE_SHARE = 0.25  # of k: extra vectors, which widen the gap that sets the rate of convergence
WIDTH_STEP = 16  # vectors, since BLAS takes about as long for any fewer
# The most that one round may stretch one direction of the block against another. The least of
# them then keeps four digits in float64.
STRETCH = 1e12
AIM = 3  # times under the limit, since falling just short of it costs a whole round
LEAST_RATE = 1e-9  # of convergence, which spares a division by zero
ORTHONORMAL = 50 * FLOAT64.eps  # half of what the contract allows
LOST = 2.0**-60  # a squared length below rounding, which spares a division by zero
DEGREE = 16  # the highest in one round, after which a fresher estimate of the spectrum pays

BlockMap = Callable[[Array], Array]


class Ritz(NamedTuple):
    squares: Array  # (items, width, 1), descending
    axes: Array  # (items, width, side)
    residuals: Array  # (items, width, 1); each bounds the error of its square
    converged: Array  # (items, 1, 1)


class Budget(NamedTuple):
    """In products with the block."""

    total: float  # to spend on an item before giving up
    round: float = 1  # what a round takes besides its filter


def _orthonormalize(block: Array) -> Array:
    """By `eigh`, which a GPU runs for a whole batch, where QR takes one item at a time."""
    xp = tracing.namespace(block)
    for _ in range(2):  # the second pass mends what the first lost by squaring
        lengths = _lengths(block)
        block = block / xp.where(lengths > 0, lengths, 1.0)
        sizes, turn = steps._descending_eigh(steps.project(block, block))
        block = (turn / xp.sqrt(xp.abs(sizes) + LOST)[..., None]) @ block
    return block


def iterate(
    multiply: BlockMap,
    start: Array,
    k: int,
    allowed: BlockMap,
    budget: Budget,
    orthonormalize: BlockMap = _orthonormalize,
    eigh: Callable[[Array], tuple[Array, Array]] = steps._descending_eigh,
) -> Ritz:
    """From a random (width, side) `start`, until k residuals are within what is `allowed`."""
    xp, image = tracing.namespace(start), multiply(start)
    # A trace of the start keeps the block independent where an item's rank is below its width.
    size = xp.max(xp.abs(image), axis=(-2, -1), keepdims=True)
    block = image / xp.where(size > 0, size, 1.0) + start / STRETCH

    kept: tuple[Array, ...] = ()
    done = xp.zeros_like(size, dtype=xp.bool)
    spent = xp.zeros_like(size)
    while True:
        # Rayleigh-Ritz: the best squares and axes in the block's span.
        block = orthonormalize(block)
        image = multiply(block)
        squares, turn = eigh(steps.project(image, block))
        squares, axes, image = squares[..., None], turn @ block, turn @ image

        residuals, limits = _lengths(image - squares * axes), allowed(squares[:, :k, :])
        converged = xp.all(residuals[:, :k, :] <= limits, axis=-2, keepdims=True)
        converged = converged & _are_orthonormal(axes[:, :k, :])
        fresh = Ritz(squares, axes, residuals, converged)
        kept = tuple(xp.where(done, *pair) for pair in zip(kept or fresh, fresh, strict=True))

        edge, degrees, needed = _plan(squares, residuals[:, :k, :], limits)
        # The first estimates of the spectrum are too rough to give up on.
        remaining = xp.where(spent > 0, needed * (1 + budget.round / degrees), 0.0)
        done = done | converged | (spent + remaining > budget.total)
        degrees = xp.where(done, 0.0, degrees)
        if not (degree := int(xp.max(degrees))):  # the round's one decision on the host
            return Ritz(*kept)
        block = _filter(axes, image, multiply, edge, degrees, degree)
        spent = spent + degrees + budget.round


def width_for(k: int, spare: int) -> int:
    """Vectors in the block, of which at least `spare` are extra."""
    return WIDTH_STEP * math.ceil((k + max(spare, SPARE_SHARE * k)) / WIDTH_STEP)


def _plan(squares: Array, residuals: Array, limits: Array) -> tuple[Array, Array, Array]:
    """The end of the interval to damp, the degree for this round, and the degree to converge."""
    xp, k = tracing.namespace(squares), residuals.shape[-2]
    top = xp.where(squares[:, :1, :] > 0, squares[:, :1, :], 1.0)
    edge = xp.maximum(squares[:, -1:, :], top / STRETCH)
    # Each degree multiplies a direction by about exp(rate), against those below the edge.
    rates = xp.acosh(2 * xp.maximum(squares[:, :k, :], edge) / edge - 1) + LEAST_RATE
    misses = xp.where(limits > 0, AIM * residuals / limits, math.inf)
    needed = xp.max(xp.log(misses) / rates, axis=-2, keepdims=True)
    degrees = xp.minimum(xp.ceil(needed), xp.floor(math.log(STRETCH) / rates[:, :1, :]))
    return edge, xp.where(degrees > DEGREE, DEGREE, xp.where(degrees > 1, degrees, 1.0)), needed


def _filter(
    block: Array, image: Array, multiply: BlockMap, edge: Array, degrees: Array, degree: int
) -> Array:
    """The block times the Chebyshev polynomial of each item's degree that is small on [0, edge]."""
    xp = tracing.namespace(block)
    previous, current = block, image * (2 / edge) - block
    for step in range(1, degree):
        following = multiply(current) * (4 / edge) - 2 * current - previous
        previous, current = current, xp.where(step < degrees, following, current)
    return current


def _are_orthonormal(axes: Array) -> Array:
    xp = tracing.namespace(axes)
    identity = xp.eye(axes.shape[-2], dtype=axes.dtype, device=backend_of(axes).device)
    errors = xp.abs(steps.project(axes, axes) - identity)
    return xp.all(errors <= ORTHONORMAL, axis=(-2, -1), keepdims=True)


def _lengths(rows: Array) -> Array:
    xp = tracing.namespace(rows)
    return xp.sqrt(xp.real(xp.vecdot(rows, rows)))[..., None]
