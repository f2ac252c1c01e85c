"""The singular values and axes of each item of an (..., n, d) array."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import steps
from .._backends import HOST, Array, backend_of, to_host, tracing
from .._solvers.contract import FLOAT64, WORST_ROUNDINGS
from . import runs, subspace
from .arguments import Options

# How far forming a product and solving it may move an eigenvalue, relative to the largest.
ROUNDING = 4 * WORST_ROUNDINGS * FLOAT64.eps  # with a margin for the eigh
RTOL_SHARE, FLOOR_SHARE = 0.1, 0.5  # of the contract's terms, that a method may use up


class Spectrum(NamedTuple):
    squares: Array  # (..., k), the squared singular values, largest first
    axes: Array  # (..., k, d)
    total: Array  # (...,), the sum of all the squares, kept or not


Method = Callable[[Array], tuple[Spectrum, Array]]  # which items it solved too, or None for all


def direct(Z: Array, options: Options) -> Spectrum:
    """All min(n, d) components, within the contract, by a route that reads no value.

    A product squares the condition number. Double precision can afford that for single results.
    """
    return _by_product(Z) if options.headroom else _by_svd(Z)


def checked(Z: Array, options: Options) -> Spectrum:
    """The leading k components of (items, n, d), each by the cheapest method that is accurate."""
    xp, k = tracing.namespace(Z), options.k

    def allowed(squares: Array) -> Array:
        contract = options.contract
        floor = contract.floor(FLOOR_SHARE) ** 2 - ROUNDING
        return 2 * RTOL_SHARE * contract.rtol * squares + floor * squares[:, :1, ...]

    def iterate(Z: Array) -> tuple[Spectrum, Array]:
        squares, axes, converged = subspace.iterate(Z, k, allowed)
        return Spectrum(squares, axes, xp.sum(xp.real(xp.vecdot(Z, Z)), axis=-1)), converged

    def multiply(Z: Array) -> tuple[Spectrum, Array]:
        found = _by_product(Z, k)
        return found, None if options.headroom else xp.all(allowed(found.squares) >= 0, axis=-1)

    def factor(Z: Array) -> tuple[Spectrum, Array]:
        return _by_svd(Z, k), None

    return _in_turn([iterate, multiply, factor] if subspace.suits(Z, k) else [multiply, factor], Z)


def _in_turn(methods: Sequence[Method], Z: Array) -> Spectrum:
    """Try the first method, and pass the items that it did not solve to the rest."""
    found, solved = methods[0](Z)
    if solved is None or (solved := to_host(solved)).all():
        return found
    backend, xp = backend_of(Z), tracing.namespace(Z)
    left = HOST.xp.flatnonzero(~solved)
    again = _in_turn(methods[1:], xp.take(Z, backend.asarray(left), axis=0))
    order = HOST.xp.arange(len(solved))
    order[left] = len(solved) + HOST.xp.arange(len(left))
    order, pairs = backend.asarray(order), zip(found, again, strict=True)
    return Spectrum(*(xp.take(xp.concat(pair), order, axis=0) for pair in pairs))


def _by_product(Z: Array, k: int | None = None) -> Spectrum:
    xp = tracing.namespace(Z)
    if Z.shape[-2] >= Z.shape[-1]:
        squares, axes = steps._descending_eigh(steps.covariance(Z, divisor=1))
    else:
        squares, left = steps._descending_eigh(steps.covariance(steps._adjoint(Z), divisor=1))
        # Dividing by the singular values would fail for null components. QR completes the basis.
        axes = steps._adjoint(xp.linalg.qr(steps._adjoint(left[..., :k, :] @ Z))[0])
    return Spectrum(squares[..., :k], axes[..., :k, :], xp.sum(squares, axis=-1))


def _by_svd(Z: Array, k: int | None = None) -> Spectrum:
    if Z.shape[-2] >= Z.shape[-1]:
        values, axes = runs.svd(Z)
    else:
        values, columns = runs.left_svd(Z.mT)
        axes = columns.mT
    squares = values**2
    return Spectrum(squares[..., :k], axes[..., :k, :], tracing.namespace(Z).sum(squares, axis=-1))
