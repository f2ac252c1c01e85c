"""The singular values and axes of each item of an (..., n, d) array.

There are three methods, from the quickest: subspace iteration, `eigh` of the smaller product, and
the SVD. Each item that one method does not solve to the contract passes to the next.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import steps
from .._backends import Array, backend_of, to_host, tracing
from .._solvers import subspace
from .._solvers.contract import FLOAT64, WORST_ROUNDINGS
from . import householder, runs
from .arguments import Settings


class Decomposition(NamedTuple):
    squares: Array  # (..., k), the squared singular values, largest first
    axes: Array  # (..., k, d)
    total: Array  # (...,), the sum of all the squares, kept or not


# A method returns a decomposition, and a mask of the items that it solved, or None for all.
Method = Callable[[Array], tuple[Decomposition, Array]]


def direct(Z: Array, settings: Settings) -> Decomposition:
    """All min(n, d) components, within the contract, by a route that reads no value.

    A product squares the condition number. Double precision can afford that for single results.
    """
    return _by_product(Z) if settings.headroom else by_svd(Z)


def checked(Z: Array, settings: Settings) -> Decomposition:
    """The leading k components of (items, n, d), each by the cheapest method that is accurate."""
    backend, xp, k = backend_of(Z), tracing.namespace(Z), settings.k
    width, short = subspace.width_for(k, spare=8), min(Z.shape[-2:])

    def allowed(squares: Array) -> Array:
        """The error that an eigenvalue may have, beyond the rounding of the product."""
        contract = settings.contract
        # Forming the product and solving it may move an eigenvalue by this share of the largest.
        rounding = 4 * WORST_ROUNDINGS * FLOAT64.eps
        # A method may use a tenth of the contract's relative term, and half of its floor.
        floor = contract.floor(1 / 2) ** 2 - rounding
        return 2 * (contract.rtol / 10) * squares + floor * squares[:, :1, ...]

    def iterate(Z: Array) -> tuple[Decomposition, Array]:
        start = np.random.default_rng(0).standard_normal((width, Z.shape[-1]))
        start = xp.astype(backend.asarray(start), Z.dtype)
        if backend.gpu:
            budget = subspace.Budget(100)  # This is enough for the nearly flat spectrum of noise.
        else:
            budget = subspace.Budget(3 * short // width)  # This is about the cost of a full `eigh`.
        ritz = subspace.iterate(_product_with(Z, width), start, k, allowed, budget)
        total = xp.sum(xp.real(xp.vecdot(Z, Z)), axis=-1)
        squares, converged = map(backend.asarray, (ritz.squares[:, :k], ritz.converged[:, 0]))
        return Decomposition(squares, ritz.axes[:, :k, :], total), converged

    def multiply(Z: Array) -> tuple[Decomposition, Array]:
        found = _by_product(Z, k)
        return found, None if settings.headroom else xp.all(allowed(found.squares) >= 0, axis=-1)

    def factor(Z: Array) -> tuple[Decomposition, Array]:
        return by_svd(Z, k), None

    # A GPU batches `eigh` only for small matrices, and the iteration needs only width x width ones.
    spares_a_loop = backend.gpu and width <= tracing.BATCHED_DIMENSION < Z.shape[-1]
    # Otherwise a full `eigh` is quicker, unless the block is under an eighth of the dimension.
    if spares_a_loop or short >= 8 * width:
        return _in_turn([iterate, multiply, factor], Z)
    return _in_turn([multiply, factor], Z)


def _in_turn(methods: Sequence[Method], Z: Array) -> Decomposition:
    """Try the first method, and pass the items that it did not solve to the rest."""
    found, solved = methods[0](Z)
    if solved is None:
        return found
    solved = to_host(solved)
    if solved.all():
        return found
    backend, xp = backend_of(Z), tracing.namespace(Z)
    left = np.flatnonzero(~solved)
    again = _in_turn(methods[1:], xp.take(Z, backend.asarray(left), axis=0))
    # Put the second method's results in the places of the items that were left.
    order = np.arange(len(solved))
    order[left] = len(solved) + np.arange(len(left))
    order, pairs = backend.asarray(order), zip(found, again, strict=True)
    return Decomposition(*(xp.take(xp.concat(pair), order, axis=0) for pair in pairs))


def _product_with(Z: Array, width: int) -> Callable[[Array], Array]:
    """The function that multiplies a block of rows by the product of Z with itself."""
    n, d = Z.shape[-2:]
    if d <= min(n, 16 * width):  # Forming the matrix then costs less than a few steps without it.
        scatter = steps.covariance(Z, divisor=1)
        return lambda block: block @ scatter
    adjoint = steps._adjoint(Z)
    return lambda block: (block @ adjoint) @ Z


def _by_product(Z: Array, k: int | None = None) -> Decomposition:
    xp = tracing.namespace(Z)
    if Z.shape[-2] >= Z.shape[-1]:
        squares, axes = steps.eigh(steps.covariance(Z, divisor=1), standard_signs=False)
    else:
        gram = steps.covariance(steps._adjoint(Z), divisor=1)
        squares, left = steps.eigh(gram, standard_signs=False)
        # Dividing by the singular values would fail for null components. QR completes the basis.
        axes = steps._adjoint(householder.qr(steps._adjoint(left[..., :k, :] @ Z))[0])
    return Decomposition(squares[..., :k], axes[..., :k, :], xp.sum(squares, axis=-1))


def by_svd(Z: Array, k: int | None = None) -> Decomposition:
    if Z.shape[-2] >= Z.shape[-1]:
        values, axes = runs.svd(Z)
    else:
        values, columns = runs.left_svd(Z.mT)
        axes = columns.mT
    squares = values**2
    return Decomposition(
        squares[..., :k], axes[..., :k, :], tracing.namespace(Z).sum(squares, axis=-1)
    )
