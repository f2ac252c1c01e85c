"""The last resort: a QR and an SVD in float64. Nothing is squared, so nothing needs a test.

A blocked QR leaves a small triangle with the same singular values and right vectors as Z.
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce

import numpy as np

from .._backends import HOST, Array, Backend, backend_of, move, to_host
from .._data.centered import Centered
from .contract import FLOAT64
from .linalg import orthonormalize, svd
from .spectrum import Spectrum

# A block has this many times as many rows as columns, so merging its triangle adds little work.
BLOCK_ROWS = 8


def solve_by_svd(Z: Centered) -> Spectrum:
    backend, height = Z.backend, BLOCK_ROWS * Z.dimension
    R = Z.reduce(
        lambda block: triangle([block], backend),
        partial(_pairwise, lambda *pair: triangle(pair, backend)),
        backend.double,
        exactly=True,
        least=height,
        thread_rows=4 * height,
    )
    singular_values, vectors = svd(R, backend)
    if R.shape[0] < R.shape[1]:  # LAPACK's axes may then be over 100 eps from orthonormal.
        vectors = orthonormalize(vectors, backend_of(vectors)).vectors
    values = singular_values**2
    # The QR's rounding inflates a null value, so those near it are measured along their axes.
    real = int((singular_values >= 1e-12 * singular_values[0]).sum())
    if real < len(values):
        measured, vectors = _measure_null_axes(Z, values[:real], vectors)
        values[real:] = np.minimum.accumulate(np.minimum(values[real:], measured))
    return Spectrum(np.pad(values, (0, Z.dimension - len(values))), vectors, "SVD", 0.0)


def _measure_null_axes(Z: Centered, values: Array, vectors: Array) -> tuple[Array, Array]:
    """The sum of squares along each vector past those that have `values`, and all the vectors.

    The QR's rounding also tilts such a null axis N towards the real ones, V. If that shows in its
    scores, both are turned back by `C = V.T @ Z.T @ Z @ N / values`, which is exact to first order.
    """
    place, V, N = backend_of(vectors), vectors[:, : len(values)], vectors[:, len(values) :]
    H, W = Z.project(N, Z.backend.double, exactly=True)
    squares = to_host(H).diagonal()
    if squares.max() <= FLOAT64.floor(1 / 2) ** 2 * values[0]:
        return squares, vectors
    along = V.T @ W
    C = along / place.asarray(values)[:, None]
    squares = np.maximum(squares - to_host(place.xp.sum(along * C, axis=0)), 0.0)
    turned = place.xp.concat([V + N @ C.T, N - V @ C], axis=1)
    return squares, orthonormalize(turned, place).vectors


def triangle(blocks: Iterable[Array], backend: Backend) -> Array:
    """The factor R of a QR decomposition of the blocks' rows, in float64.

    A reflection sums over the rows, and where those repeat its rounding grows with their number.
    So short runs of rows are factored first, and then their triangles.
    """
    # A device without float64 sends them to the host. MPS must: its QR allocates rows x rows.
    place = backend if backend.has_float64 else HOST
    xp, rows = place.xp, place.join([move(block, place, place.double) for block in blocks])
    d = rows.shape[1]
    run = max(256, BLOCK_ROWS * d)
    while (count := rows.shape[0] // run) > 1:
        triangles = place.qr_factor(xp.reshape(rows[: count * run, :], (count, run, d)))
        triangles = xp.reshape(triangles, (-1, d))
        rows = xp.concat([triangles, rows[count * run :, :]]) if rows.shape[0] % run else triangles
    return place.qr_factor(rows)


def _pairwise(merge: Callable[[Array, Array], Array], items: Iterable[Array]) -> Array:
    """Fold as a balanced tree, so that rounding grows with the logarithm of the count."""
    pending: list[Array] = []
    for count, item in enumerate(items, start=1):
        while count % 2 == 0:
            item, count = merge(pending.pop(), item), count // 2
        pending.append(item)
    return reduce(merge, reversed(pending))
