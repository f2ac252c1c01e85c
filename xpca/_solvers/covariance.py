"""Eigenvectors of the d x d scatter matrix: one pass, and the fastest route for tall data."""

from functools import partial

from .._backends import HOST, Array, Backend, DType, to_host
from .._contract import Contract
from .._linalg import identity
from .._moments import Moments
from .._request import Request
from .._rows import Rows
from .._scaling import Scaling
from .._scan import scan
from .._spectrum import Spectrum
from . import select
from .symmetric import leading_pairs, rounding


def covariance_eigh(rows: Rows, request: Request) -> Spectrum:
    for dtype in select.precisions(rows, request, rows.shape[1]):
        moments = scan(rows, dtype, products=True, every_column=request.standardize)
        spectrum = from_moments(moments, request, rows.dtype)
        if not spectrum.blur:
            break
    return spectrum


def from_moments(moments: Moments, request: Request, dtype: DType) -> Spectrum:
    """The spectrum of rows of type `dtype`, from their moments alone."""
    backend, xp = moments.backend, moments.backend.xp
    contract = Contract.of(backend, dtype)
    scaling = Scaling.of(moments, request.center, request.standardize)
    moments, count = scaling.moments, partial(request.count, scaling=scaling, contract=contract)
    ratio = moments.unit * scaling.factor
    matrix = moments.scatter * ratio
    matrix *= ratio[:, None]
    errors = to_host(moments.error * ratio * ratio)

    # Constant columns are known null axes. Left in, they would only come out as rounding.
    varies = to_host(scaling.norms > 0)
    if varies.all() or not varies.any():
        squares, vectors = leading_pairs(matrix, backend, request, count, contract)
    else:
        live = backend.asarray(HOST.xp.nonzero(varies)[0])
        matrix = xp.take(xp.take(matrix, live, axis=0), live, axis=1)
        size = matrix.shape[0]
        squares, vectors = leading_pairs(
            matrix, backend, request, lambda values: min(count(values), size), contract
        )
        squares, vectors = _with_null_axes(squares, vectors, varies, backend)

    k = count(squares)
    judged = min(matrix.shape[0], squares.shape[0] if request.needs_all else k, moments.rows)
    allowed = contract.allowance(squares[:judged])[-1]
    error = rounding(squares, float(errors.max()), matrix, backend)
    if error > allowed and len(squares) == len(errors):
        error = rounding(
            squares, _error_reaching(judged, squares, vectors, errors), matrix, backend
        )
    blur = 0.0 if error <= allowed else error
    values = HOST.xp.sqrt(HOST.xp.maximum(squares[:k], 0.0))
    return Spectrum.leading(scaling, values, vectors[:, :k], float(errors.sum()) + error, blur)


def _error_reaching(k: int, squares: Array, vectors: Array, errors: Array) -> float:
    """How much of the columns' `errors` can reach the first `k` of all the eigenpairs.

    Pairs near enough to change places count in full. The rest add at most an eighth.
    """
    worst = float(errors.max())
    near = int((squares >= squares[k - 1] - 10 * worst).sum())
    if 2 * near > len(squares):
        return worst
    axes = to_host(vectors[:, :near])
    return min(worst, 1.125 * float(HOST.eigh((axes.T * errors) @ axes)[0][-1]))


def _with_null_axes(
    squares: Array, vectors: Array, varies: Array, backend: Backend
) -> tuple[Array, Array]:
    """Eigenpairs over the columns that vary, as eigenpairs over all the columns."""
    xp, host = backend.xp, HOST.xp
    (live, found), dead = vectors.shape, int((~varies).sum())

    def zeros(*shape: int) -> Array:
        return xp.zeros(shape, dtype=vectors.dtype, device=backend.device)

    top = xp.concat([vectors, zeros(live, dead)], axis=1)
    bottom = xp.concat([zeros(dead, found), identity(dead, backend, vectors.dtype)], axis=1)
    places = backend.asarray(host.argsort(host.argsort(~varies, stable=True)))
    squares = host.concat([host.maximum(squares, 0.0), host.zeros(dead)])
    return squares, xp.take(xp.concat([top, bottom], axis=0), places, axis=0)
