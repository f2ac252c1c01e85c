"""The squared singular values, largest first, and the axes of each item of an (..., n, d) array."""

from collections.abc import Callable, Sequence

from .. import steps
from .._backends import HOST, Array, backend_of, to_host, tracing
from . import runs, subspace
from .arguments import Options

# How far forming a product and solving it may move an eigenvalue, relative to the largest. BLAS
# adds runs of about 384 terms, which lose 64 eps if the terms are equal. The rest is margin.
ROUNDING = 256 * 2.0**-52


def direct(Z: Array, options: Options) -> tuple[Array, Array]:
    """All min(n, d) components, within the contract, by a route that reads no value.

    A product squares the condition number. Double precision can afford that for single results.
    """
    return _by_product(Z) if options.headroom else _by_svd(Z)


def checked(Z: Array, options: Options) -> tuple[Array, Array]:
    """The leading k components of (items, n, d), each by the cheapest method that is accurate."""
    k = options.k

    def allowed(squares: Array) -> Array:
        """The errors that would use a tenth of the contract's relative term, or half its floor."""
        rtol = 5e-5 if options.single else 1e-8
        floor = (10 * options.eps) ** 2 - ROUNDING
        return rtol / 5 * squares + floor * squares[:, :1, ...]

    def iterate(Z: Array) -> tuple[Array, ...]:
        return subspace.iterate(Z, k, allowed)

    def multiply(Z: Array) -> tuple[Array, ...]:
        squares, axes = _by_product(Z, k)
        return squares, axes, tracing.namespace(Z).all(allowed(squares) >= 0, axis=-1)

    def factor(Z: Array) -> tuple[Array, ...]:
        return _by_svd(Z, k)

    methods = [lambda Z: _by_product(Z, k)] if options.headroom else [multiply, factor]
    return _in_turn([iterate, *methods] if subspace.suits(Z, k) else methods, Z)


def _in_turn(
    methods: Sequence[Callable[[Array], tuple[Array, ...]]], Z: Array
) -> tuple[Array, Array]:
    """Each method but the last also says which items it solved. The others go on to the next."""
    squares, axes, *verdict = methods[0](Z)
    if not verdict or (solved := to_host(verdict[0])).all():
        return squares, axes
    backend, xp = backend_of(Z), tracing.namespace(Z)
    left = HOST.xp.flatnonzero(~solved)
    again = _in_turn(methods[1:], xp.take(Z, backend.asarray(left), axis=0))
    order = HOST.xp.arange(len(solved))
    order[left] = len(solved) + HOST.xp.arange(len(left))
    squares, axes = (
        xp.take(xp.concat(pair), backend.asarray(order), axis=0)
        for pair in zip((squares, axes), again, strict=True)
    )
    return squares, axes


def _by_product(Z: Array, k: int | None = None) -> tuple[Array, Array]:
    xp = tracing.namespace(Z)
    if Z.shape[-2] >= Z.shape[-1]:
        squares, axes = steps._descending_eigh(steps.covariance(Z, divisor=1))
        return squares[..., :k], axes[..., :k, :]
    squares, left = steps._descending_eigh(steps.covariance(steps._adjoint(Z), divisor=1))
    # Dividing by the singular values would fail for null components. QR completes the basis.
    columns = xp.linalg.qr(steps._adjoint(left[..., :k, :] @ Z))[0]
    return squares[..., :k], steps._adjoint(columns)


def _by_svd(Z: Array, k: int | None = None) -> tuple[Array, Array]:
    if Z.shape[-2] >= Z.shape[-1]:
        values, axes = runs.svd(Z)
    else:
        values, columns = runs.left_svd(Z.mT)
        axes = columns.mT
    return values[..., :k] ** 2, axes[..., :k, :]
