"""The truncated SVD, from an uncentred PCA, which gives S and Vh and the scores `X @ V = U S`.

Dividing the scores by S would magnify their rounding where S is small, and fail where it is zero.
So U comes from a QR decomposition of the scores. That takes out of each column what it has of the
earlier, larger ones, and Householder's method completes the basis where a column is null.
"""

from typing import NamedTuple

from .. import steps
from .._backends import Array, backend_of, tracing
from .._estimators.pca import PCA
from . import householder
from .arguments import Settings
from .derivatives import variation
from .prepare import Prepared
from .result import published, rounded_axes
from .solvers import Decomposition


class SVDResult(NamedTuple):
    """Each item is approximated by `U * S[..., None, :] @ Vh`."""

    U: Array  # (..., n, k)
    S: Array  # (..., k)
    Vh: Array  # (..., k, d)


def of_items(data: Prepared, spectrum: Decomposition, settings: Settings) -> SVDResult:
    xp, Vh = tracing.namespace(data.Z), rounded_axes(spectrum.axes, settings)
    squares = spectrum.squares[..., None, :]
    values = tracing.safe_sqrt(squares)
    # The scores must come from axes that have not been rounded, but have the signs of Vh. The inner
    # product of each axis with its row of Vh is that sign, or for complex data that phase.
    phases = xp.sum(xp.astype(Vh, data.Z.dtype) * xp.conj(spectrum.axes), axis=-1, keepdims=True)
    scores = steps.project(data.Z, spectrum.axes * _sign(phases))
    U = _orthonormal(tracing.stop_gradient(scores))
    if tracing.is_traced(scores):
        # QR has no derivative past the rank. The quotient has the same one wherever that exists.
        live = values > settings.contract.floor(values[..., :1])
        U = U + variation(xp.where(live, scores / xp.where(live, values, 1.0), 0.0))
    U, S, Vh = (published(x, data.valid, settings) for x in (U, values * data.unit, Vh))
    return SVDResult(U, S[..., 0, :], Vh)


def of_sparse(X: Array, k: int | None) -> SVDResult:
    pca = PCA(k, center=False).set_output(transform="default")
    scores = pca.fit_transform(X)
    with (backend := backend_of(scores)).exact():
        U = backend.cast(_orthonormal(backend.cast(scores, backend.double)), scores.dtype)
    return SVDResult(U, pca.singular_values_, pca.components_)


def _orthonormal(scores: Array) -> Array:
    """Orthonormal columns, each of which points the way of its own column of the scores."""
    Q, R = householder.qr(scores)
    return Q * _sign(tracing.namespace(R).linalg.diagonal(R))[..., None, :]


def _sign(x: Array) -> Array:
    """`x / |x|`, or 1 where x is zero. It may be complex."""
    xp = tracing.namespace(x)
    nonzero = xp.where(x == 0, xp.ones_like(x), x)
    return nonzero / xp.abs(nonzero)
