"""The small factorizations that the solver needs, each on the device where it is quickest.

Tall blocks of vectors are made orthonormal by Cholesky QR, which is nearly all matrix products.
"""

from typing import NamedTuple

import numpy as np

from .. import steps
from .._backends import HOST, Array, Backend, backend_of, move, to_host, tracing


def where_to_factor(matrix: Array, backend: Backend) -> Array:
    """`matrix` on the device, or on the host if it is small or the device has no float64."""
    if backend is HOST and type(matrix) is np.ndarray:
        return matrix
    # Up to 128 columns, LAPACK is round_number before a GPU's solver would be.
    if (backend.gpu and max(matrix.shape) <= 128) or not backend.has_float64:
        return to_host(matrix).astype(float, copy=False)
    return move(matrix, backend)


def eigh(matrix: Array, backend: Backend) -> tuple[Array, Array]:
    """The eigenvalues in descending order on the host, and the eigenvectors as columns.

    The vectors stay where the matrix was factored.
    """
    values, axes = steps.eigh(where_to_factor(matrix, backend), standard_signs=False)
    return to_host(values), axes.T


def svd(matrix: Array, backend: Backend) -> tuple[Array, Array]:
    """The singular values on the host, and the right singular vectors as columns, as for `eigh`."""
    matrix = where_to_factor(matrix, backend)
    left, singular, right = tracing.svd(matrix)
    values = to_host(singular)
    if values[-1] >= 1e-5 * values[0]:
        return values, right.T
    # LAPACK stops with up to 50 eps of the largest vector left in the others. For a much smaller
    # singular value, that is more than the contract allows. A step of orthogonal iteration takes it
    # out.
    return values, backend_of(matrix).xp.linalg.qr(matrix.T @ left)[0]


def bordered(matrix: Array, columns: Array) -> Array:
    """A symmetric `matrix` grown by new last `columns`, and the rows that mirror them."""
    old, size = len(matrix), len(columns)
    grown = np.empty((size, size))
    grown[:old, :old], grown[:, old:], grown[old:, :] = matrix, columns, columns.T
    return grown


class Orthonormalized(NamedTuple):
    vectors: Array
    coefficients: Array  # `basis.T @ X` for the given columns X, on the host
    gram: Array  # `Y.T @ Y` for the part Y of X that lies outside the basis, on the host


def orthonormalize(vectors: Array, backend: Backend, basis: Array = None) -> Orthonormalized:
    """Make the columns orthonormal in order, and orthogonal to an orthonormal `basis`.

    The method is repeated Cholesky QR: with `X.T @ X = L @ L.T`, the columns of `X @ inv(L).T` are
    orthonormal. Dependent columns give way to arbitrary ones. Each round synchronizes twice.
    """
    xp, dtype, width = backend.xp, vectors.dtype, vectors.shape[1]
    basis = vectors[:, :0] if basis is None else basis
    held, first = basis.shape[1], None
    for round_number in range(
        10
    ):  # Each round takes out a condition number of about 1 / sqrt(eps).
        if (
            round_number >= 2
        ):  # Columns that are still dependent are exactly so, and noise parts them.
            noise = np.random.default_rng(round_number).standard_normal(vectors.shape)
            noise = noise * backend.eps(dtype) / len(noise) ** 0.5
            vectors = vectors + backend.asarray(noise, dtype)
        along = []
        for _ in range(2 if held else 0):  # the second takes out the rounding of the first
            along.append(basis.T @ vectors)
            vectors = vectors - basis @ along[-1]
        small = [backend.cast(x, backend.double) for x in along]
        small.append(backend.scatter(backend.cast(vectors, backend.double)))
        read = to_host(xp.concat(small, axis=0)).astype(float)
        # `coarse` and `fine` are what the two Gram-Schmidt passes took out along the basis.
        coarse, fine, gram = read[:held], read[held : 2 * held], read[-width:]
        first = first or (coarse + fine, gram)

        lengths = np.sqrt(gram.diagonal())
        divisors = np.where(lengths > 0, lengths, 1.0)
        inverse = _inverse_cholesky(
            gram / divisors / divisors[:, None], backend.eps(backend.double)
        )
        vectors = vectors @ backend.asarray(inverse / divisors[:, None], dtype)
        # The round is the last if it magnified no column's squared rounding more than tenfold, and
        # if what was left of each column was more than the rounding of taking out the basis.
        independent = (inverse**2).sum(axis=0).max() <= 10
        if independent and ((fine**2).sum(axis=0) < lengths**2).all():
            return Orthonormalized(vectors, *first)
    raise ArithmeticError("A basis could not be made orthonormal. Use svd_solver='full'.")


def _inverse_cholesky(correlations: Array, eps: float) -> Array:
    """The inverse of the upper Cholesky factor, shifted if need be so that it exists."""
    width = len(correlations)
    try:
        lower = np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        # Rounding has left a negative eigenvalue, which a long sum of equal terms can make large.
        # The shift covers that, and 16 roundings for each column in the factorization itself.
        shift = 16 * width * eps + 2 * abs(np.linalg.eigvalsh(correlations)[0])
        lower = np.linalg.cholesky(correlations + shift * np.eye(width))
    return np.linalg.inv(lower).T
