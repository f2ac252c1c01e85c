"""A few leading components of every item at once, by Chebyshev-filtered subspace iteration.

It uses products and the `eigh` of small matrices alone, since a GPU runs those for a whole batch
where QR and a large `eigh` take one item at a time. Each item keeps its own polynomial and stops
in its own round, so its result does not depend on the rest of the batch.
"""

import math
from collections.abc import Callable

from .. import steps
from .._backends import HOST, Array, backend_of, tracing
from .._solvers.contract import FLOAT64

SPARE = 8  # at least so many extra vectors, which widen the gap that sets the rate of convergence
SPARE_SHARE = 0.25  # of k, if that is more
WIDTH_STEP = 16  # vectors, since BLAS takes about as long for any fewer
FEWEST_BLOCKS = 8  # in the shorter side; with fewer, a full eigh is quicker on a CPU
FORMED_BLOCKS = 16  # in a side, up to which forming the matrix costs less than a few steps without
BATCHED_SIDE = 32  # above this, PyTorch's CUDA eigh loops over the batch
# The most that one round may stretch one direction of the block against another. The least of
# them then keeps four digits in float64.
STRETCH = 1e12
CPU_BUDGET = 3  # products for each block in the side: about the cost of a full eigh
GPU_BUDGET = 100  # products: enough for the nearly flat spectrum of noise
AIM = 3  # times under the limit, since falling just short of it costs a whole round
LEAST_RATE = 1e-9  # of convergence, which spares a division by zero
ORTHONORMAL = 50 * FLOAT64.eps  # half of what the contract allows
LOST = 2.0**-60  # a squared length below rounding, which spares a division by zero
DEGREE = 16  # the highest in one round, after which a fresher estimate of the spectrum pays


def suits(Z: Array, k: int) -> bool:
    """Whether iterating should be quicker than a full `eigh` of each item."""
    if backend_of(Z).gpu and _width(k) <= BATCHED_SIDE < Z.shape[-1]:
        return True
    return min(Z.shape[-2:]) >= FEWEST_BLOCKS * _width(k)


def iterate(Z: Array, k: int, allowed: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """The k leading squares and axes of (items, n, d), and which of the items converged.

    `allowed` gives the errors that such squares may have. A residual is a bound on that error.
    """
    backend, xp, width = backend_of(Z), tracing.namespace(Z), _width(k)
    multiply, budget = _product_with(Z, width), _budget(Z, width)

    start = HOST.xp.random.default_rng(0).standard_normal((width, Z.shape[-1]))
    start = xp.astype(backend.asarray(start), Z.dtype)
    image = multiply(start)
    # A trace of the start keeps the block independent where an item's rank is below its width.
    size = xp.max(xp.abs(image), axis=(-2, -1), keepdims=True)
    block = image / xp.where(size > 0, size, 1.0) + start / STRETCH

    kept: tuple[Array, ...] = ()
    done = xp.zeros_like(size, dtype=xp.bool)
    spent = xp.zeros_like(size)
    while True:
        squares, axes, image = _rayleigh_ritz(block, multiply)
        residuals = _lengths(image[:, :k, :] - squares[:, :k, :] * axes[:, :k, :])
        limits = allowed(squares[:, :k, :])
        converged = xp.all(residuals <= limits, axis=-2, keepdims=True)
        converged = converged & _are_orthonormal(axes[:, :k, :])
        fresh = squares[:, :k, :], axes[:, :k, :], converged
        kept = tuple(xp.where(done, *pair) for pair in zip(kept or fresh, fresh, strict=True))

        edge, degrees, needed = _plan(squares, residuals, limits)
        # The first estimates of the spectrum are too rough to give up on.
        done = done | converged | (spent + xp.where(spent > 0, needed, 0.0) > budget)
        degrees = xp.where(done, 0.0, degrees)
        if not (degree := int(xp.max(degrees))):  # the round's one decision on the host
            return kept[0][..., 0], kept[1], kept[2][:, 0, 0]
        block = _filter(axes, image, multiply, edge, degrees, degree)
        spent = spent + degrees + 1


def _width(k: int) -> int:
    """Vectors in the block."""
    return WIDTH_STEP * math.ceil((k + max(SPARE, SPARE_SHARE * k)) / WIDTH_STEP)


def _budget(Z: Array, width: int) -> int:
    """Products to spend on an item before giving up."""
    return GPU_BUDGET if backend_of(Z).gpu else CPU_BUDGET * min(Z.shape[-2:]) // width


def _product_with(Z: Array, width: int) -> Callable[[Array], Array]:
    """The function that multiplies a block of rows by the product of Z with itself."""
    n, d = Z.shape[-2:]
    if d <= min(n, FORMED_BLOCKS * width):
        scatter = steps.covariance(Z, divisor=1)
        return lambda block: block @ scatter
    adjoint = steps._adjoint(Z)
    return lambda block: (block @ adjoint) @ Z


def _rayleigh_ritz(block: Array, multiply: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """The best squares (items, width, 1) and axes in the block's span, and the axes multiplied."""
    xp = tracing.namespace(block)
    for _ in range(2):  # the second pass mends what the first lost by squaring
        lengths = _lengths(block)
        block = block / xp.where(lengths > 0, lengths, 1.0)
        sizes, turn = steps._descending_eigh(steps.project(block, block))
        block = (turn / xp.sqrt(xp.abs(sizes) + LOST)[..., None]) @ block
    image = multiply(block)
    squares, turn = steps._descending_eigh(steps.project(image, block))
    return squares[..., None], turn @ block, turn @ image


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
    block: Array,
    image: Array,
    multiply: Callable[[Array], Array],
    edge: Array,
    degrees: Array,
    degree: int,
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
