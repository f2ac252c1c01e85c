"""Spectrum: the finished result of a fit, in the units of the matrix that was decomposed."""

from typing import NamedTuple

import numpy as np

from .._backends import Array
from .._data.moments import Scaling
from .._data.rows import Rows
from .contract import FLOOR
from .eigenpairs import Eigenpairs
from .linalg import orthonormalize
from .measure import precise_enough


class Spectrum(NamedTuple):
    scaling: Scaling
    values: Array  # (k,) singular values, descending, on the host
    vectors: Array  # (d, k) right singular vectors, on the device and in double precision
    resolved: Array  # (k,) on the host, false where a value is within its error of zero
    discarded: float  # the sum of the squares of the other singular values

    @classmethod
    def of(cls, pairs: Eigenpairs, vectors: Array) -> "Spectrum":
        backend, k = pairs.scaling.backend, vectors.shape[1]
        squares = np.maximum(pairs.values[:k], 0.0)
        floor = (FLOOR * backend.eps(backend.double)) ** 2 * squares[0]
        resolved = squares > np.maximum(pairs.errors[:k], floor)
        _, discarded, error = pairs.discarded(k)
        noise = discarded if resolved[-1] and discarded > error else 0.0
        return cls(pairs.scaling, squares**0.5, vectors, resolved, noise)


def components(rows: Rows, pairs: Eigenpairs, k: int) -> Array:
    """(d, k) Transposed pairs need a pass for these, unless a polish has made it."""
    if not pairs.transposed:
        return pairs.vectors[:, :k]
    backend, images = rows.backend, pairs.images
    if images is None:
        data = precise_enough(rows, pairs, pairs.values[k - 1])
        images = data.times(backend.cast(pairs.vectors[:, :k], data.dtype))
    # In order, so that no trace of a large axis stays in a small one.
    return backend.cast(orthonormalize(images[:, :k], backend).vectors, backend.double)
