"""Spectrum: the finished result of a fit, in the units of the matrix that was decomposed."""

from typing import NamedTuple

from .._backends import HOST, Array
from .._data.centered import Centered
from .._data.moments import Scaling
from .._data.rows import Rows, total
from .contract import FLOOR, WORST_ROUNDINGS
from .eigenpairs import Eigenpairs
from .linalg import orthonormalize

BLOCK_ROWS = 128  # at least, so that the products of a block outweigh adding them up
NOISE_RTOL = 1e-2  # of the discarded variance, past which it is measured and not subtracted
CORRECTION_RTOL = 1e-3  # of the correction in `_discarded`, which rests on rough variances


class Spectrum(NamedTuple):
    scaling: Scaling
    values: Array  # (k,) singular values, descending, on the host
    vectors: Array  # (d, k) right singular vectors, on the device and in double precision
    resolved: Array  # (k,) on the host, false where a value is within its error of zero
    discarded: float  # the sum of the squares of the other singular values

    @classmethod
    def of(cls, pairs: Eigenpairs, vectors: Array, errors: Array) -> "Spectrum":
        backend, scaling = pairs.scaling.backend, pairs.scaling
        squares = HOST.xp.maximum(pairs.values[: len(errors)], 0.0)
        floor = (FLOOR * backend.eps(backend.double)) ** 2 * squares[0]
        resolved = squares > HOST.xp.maximum(errors, floor)
        more = len(squares) < scaling.most_components and resolved[-1]
        discarded = max(0.0, scaling.total - float(squares.sum())) if more else 0.0
        return cls(scaling, squares**0.5, vectors, resolved, discarded)


def from_rows(rows: Rows, pairs: Eigenpairs, errors: Array) -> Spectrum:
    backend, k = rows.backend, len(errors)
    vectors = pairs.vectors[:, :k]
    if pairs.transposed:  # in order, so that no trace of a large axis stays in a small one
        vectors = backend.cast(orthonormalize(pairs.images[:, :k], backend).vectors, backend.double)
    spectrum = Spectrum.of(pairs, vectors, errors)
    if k >= pairs.scaling.most_components or not spectrum.resolved[-1]:
        return spectrum
    rounding = min(pairs.scaling.total_error, backend.eps(rows.dtype) * pairs.scaling.total)
    if errors.sum() + WORST_ROUNDINGS * rounding <= NOISE_RTOL * spectrum.discarded:
        return spectrum
    return spectrum._replace(discarded=_discarded(rows, spectrum))


def _discarded(rows: Rows, spectrum: Spectrum) -> float:
    """The sum of squares that the components leave, measured in a pass of its own."""
    backend, xp = rows.backend, rows.backend.xp
    vectors = spectrum.vectors

    def leftovers(block: Array) -> Array:
        scores = block @ vectors
        block -= scores @ vectors.T
        return xp.concat([scores.T @ block, backend.column_moments(block)[1][None, :]], axis=0)

    data = Centered.of(rows, spectrum.scaling, backend.double, exactly=True)
    sums = data.reduce(leftovers, total, least=BLOCK_ROWS)
    # What still goes with the scores is the error in the components, and no noise.
    values = backend.asarray(spectrum.values, backend.double)
    correction = float(xp.sum((sums[:-1, :] / values[:, None]) ** 2))
    discarded = float(xp.sum(sums[-1, :])) - correction
    return discarded if discarded > CORRECTION_RTOL * correction else 0.0
