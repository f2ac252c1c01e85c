"""Factoring small matrices where that is quickest, and thin ones with matrix products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import steps
from .._backends import Array, Backend, backend_of, move, to_host, tracing
from .contract import EIGH_ROUNDINGS, FLOAT64

HOST_SIDE = 128  # up to which LAPACK is done before a GPU's solver would be
WELL_CONDITIONED = 10  # the most that orthonormalizing may magnify a column's squared rounding
MOST_ROUNDS = 10  # each takes out a condition number of about 1 / sqrt(eps)
ROUNDS_BEFORE_NOISE = 2  # columns that are still dependent after these are exactly so
SHIFT_ROUNDINGS = 16  # for each column, that make a rounded Gram matrix positive definite
FAR_BELOW = 1e-6  # of the largest value: above it, eigh is well within float64's contract
DOMINANT = 16  # pairs that hold nearly all of a steep spectrum, and are cheap to take out
SHARPEN_BELOW = 1e-5  # of the largest singular value; see `svd`


def where_to_factor(matrix: Array, backend: Backend) -> Array:
    """`matrix` on the device, or on the host if it is small or the device has no float64."""
    if (backend.gpu and max(matrix.shape) <= HOST_SIDE) or not backend.has_float64:
        return to_host(matrix).astype(float, copy=False)
    return move(matrix, backend)


def eigh(matrix: Array, backend: Backend) -> tuple[Array, Array]:
    """Eigenvalues, largest first and on the host, and eigenvectors as columns, where factored.

    This is `steps.eigh` less its signs, which only the final components need.
    """
    values, axes = steps._descending_eigh(where_to_factor(matrix, backend))
    return to_host(values), axes.T


def graded_eigh(
    matrix: Array, backend: Backend, accuracy: Callable[[Array], float]
) -> tuple[Array, Array, Array]:
    """`eigh` with accurate small values too, and the error that it leaves in each value.

    `eigh` rounds every value at the scale of the largest. Where the matrix holds more than that,
    as it does for columns of unequal size, the values far below are solved again among themselves,
    and so on down, until the error is under the `accuracy` of the values.
    """
    matrix = where_to_factor(matrix, backend)
    place, roundings = backend_of(matrix), EIGH_ROUNDINGS * FLOAT64.eps
    values, vectors = eigh(matrix, place)
    top, errors = values[0], np.full(len(values), roundings * abs(values[0]))
    while values[-1] < FAR_BELOW * top and roundings * top > accuracy(values):
        split = int((values >= FAR_BELOW * top).sum())
        large, small = _decoupled(matrix, values, vectors, split)
        del vectors  # to make room for eigh
        inner, rotation = eigh(_within(matrix, values, large, small), place)
        vectors = place.xp.concat([large, small @ move(rotation, place)], axis=1)
        values, top = np.minimum.accumulate(np.concat([values[:split], inner])), inner[0]
        errors[split:] = roundings * abs(inner).max()
    return values, vectors, errors


def _decoupled(matrix: Array, values: Array, vectors: Array, split: int) -> tuple[Array, Array]:
    """The vectors before and after `split`, with no trace of the large ones left in the small."""
    place, large, small = backend_of(matrix), vectors[:, :split], vectors[:, split:]
    gaps = place.asarray(values[:split, None] - values[split:], vectors.dtype)
    angles = large.T @ (matrix @ small) / gaps
    # A first-order rotation stays orthogonal only so far. Larger angles are between near ties.
    angles = place.xp.where(abs(angles) < FLOAT64.eps**0.5, angles, 0.0)
    return large + small @ angles.T, small - large @ angles


def _within(matrix: Array, values: Array, large: Array, small: Array) -> Array:
    """`small.T @ matrix @ small`, less the first pairs, which would cancel in it and round."""
    place, count = backend_of(matrix), min(large.shape[1], DOMINANT)
    first = place.xp.flip(large[:, :count], axis=1)  # so that the sums grow only at their end
    rest = (first * place.asarray(-values[:count][::-1], first.dtype)) @ first.T
    rest += matrix
    return symmetrized(small.T @ (rest @ small))


def symmetrized(matrix: Array) -> Array:
    """The mean of both triangles, which has less rounding than either."""
    return (matrix + matrix.T) / 2


def svd(matrix: Array, backend: Backend) -> tuple[Array, Array]:
    """Singular values on the host, and right singular vectors as columns, where factored."""
    matrix = where_to_factor(matrix, backend)
    left, singular, right = tracing.svd(matrix)
    values = to_host(singular)
    if values[-1] >= SHARPEN_BELOW * values[0]:
        return values, right.T
    # LAPACK stops with up to 50 eps of the largest vector left in the others, which on a tiny
    # one is more than the contract allows. A step of orthogonal iteration takes it out.
    return values, backend_of(matrix).xp.linalg.qr(matrix.T @ left)[0]


def second_order(residuals: Array, gaps: Array) -> Array:
    """The error in a Rayleigh quotient: about residual**2 / gap, and at most the residual."""
    return residuals * np.where(gaps > residuals, residuals / gaps, 1.0)


class Orthonormalized(NamedTuple):
    vectors: Array
    coefficients: Array  # on the host: what the columns had along the basis
    gram: Array  # on the host: the inner products of what they had besides


def orthonormalize(vectors: Array, backend: Backend, basis: Array = None) -> Orthonormalized:
    """Gram-Schmidt on the columns in order, after an orthonormal `basis` (repeated Cholesky QR).

    Dependent columns give way to arbitrary ones. Each round waits for the device twice.
    """
    xp, dtype, width = backend.xp, vectors.dtype, vectors.shape[1]
    basis = vectors[:, :0] if basis is None else basis
    held, first = basis.shape[1], None
    for done in range(MOST_ROUNDS):
        if done >= ROUNDS_BEFORE_NOISE:
            noise = np.random.default_rng(done).standard_normal(vectors.shape)
            noise = noise * backend.eps(dtype) / len(noise) ** 0.5
            vectors = vectors + backend.asarray(noise, dtype)
        along = []
        for _ in range(2 if held else 0):  # the second takes out the rounding of the first
            along.append(basis.T @ vectors)
            vectors = vectors - basis @ along[-1]
        small = [backend.cast(x, backend.double) for x in along]
        small.append(backend.scatter(backend.cast(vectors, backend.double)))
        read = to_host(xp.concat(small, axis=0)).astype(float)
        coarse, fine, gram = read[:held], read[held : 2 * held], read[-width:]
        first = first or (coarse + fine, gram)

        lengths = np.sqrt(gram.diagonal())
        divisors = np.where(lengths > 0, lengths, 1.0)
        inverse = _inverse_cholesky(
            gram / divisors / divisors[:, None], backend.eps(backend.double)
        )
        vectors = vectors @ backend.asarray(inverse / divisors[:, None], dtype)
        independent = (inverse**2).sum(axis=0).max() <= WELL_CONDITIONED
        if independent and ((fine**2).sum(axis=0) < lengths**2).all():
            return Orthonormalized(vectors, *first)
    raise ArithmeticError("A basis could not be made orthonormal. Use svd_solver='full'.")


def _inverse_cholesky(correlations: Array, eps: float) -> Array:
    """The inverse of the upper Cholesky factor, shifted if need be so that it exists."""
    width = len(correlations)
    try:
        lower = np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        shift = SHIFT_ROUNDINGS * width * eps
        lower = np.linalg.cholesky(correlations + shift * np.eye(width))
    return np.linalg.inv(lower).T
