"""The SVD of the data itself. Nothing is squared, so it resolves every component."""

from collections.abc import Callable, Iterable
from functools import partial, reduce

from .._backends import Array, Backend
from .._centered import Centered
from .._contract import Contract
from .._linalg import small_svd, thin_svd
from .._moments import Moments
from .._request import Request
from .._rows import Rows
from .._scaling import Scaling
from .._scan import in_range, scan_columns
from .._spectrum import Spectrum
from . import select


def full_svd(rows: Rows, request: Request) -> Spectrum:
    backend, (n, d) = rows.backend, rows.shape
    plain = rows.weights is None and rows.progress is None and not (rows.sparse or rows.stored)
    if plain and select.is_tiny(n, d) and (spectrum := _at_once(rows, request)):
        return spectrum
    scaling = scan_columns(rows, request, backend.wide)
    data = Centered.of(rows, scaling, backend.wide)
    if n < d:
        data = data.transpose()

    # A blocked QR leaves a small triangle with the same singular values and right vectors.
    short = min(n, d)
    stack = partial(_pairwise, partial(_stacked_factor, backend))
    triangle = data.reduce(backend.qr_factor, stack, data.rows.height(8 * short), least=32 * short)
    _, values, vectors = small_svd(triangle, backend)
    k = request.count(values**2, scaling, Contract.of(backend, rows.dtype))
    if n < d:
        vectors, _, _ = thin_svd(data.times(vectors[:, :k]), backend)
    return Spectrum.truncated(scaling, values, vectors, k)


def _at_once(rows: Rows, request: Request) -> Spectrum | None:
    """The textbook steps, for input so small that setting up blocks would take longer.

    None if the values call for more care: NaN, infinity or extreme magnitudes.
    """
    backend, xp, (n, d) = rows.backend, rows.backend.xp, rows.shape
    X = backend.cast(rows.array, backend.wide)
    ones = xp.ones(n + d, dtype=backend.wide, device=backend.device)
    shift = ones[:n] @ X / n
    Z = X - shift
    offset = ones[:n] @ Z / n
    Z -= offset
    squares = ones[:n] @ (Z * Z)
    moments = Moments(n, float(n), shift, offset, ones[n:], squares, squares * 0)
    scaling = Scaling.of(moments, request.center, request.standardize)
    if scaling.unit != 1 or not scaling.total > 0:
        return None
    Z = Z if request.center else X
    if request.standardize:
        if not in_range(rows, backend.wide, squares, every_column=True):
            return None
        Z = Z / scaling.scale
    _, values, vectors = small_svd(Z, backend)
    k = request.count(values**2, scaling, Contract.of(backend, rows.dtype))
    return Spectrum.truncated(scaling, values, vectors, k)


def _stacked_factor(backend: Backend, top: Array, bottom: Array) -> Array:
    return backend.qr_factor(backend.xp.concat([top, bottom], axis=0))


def _pairwise(merge: Callable[[Array, Array], Array], items: Iterable[Array]) -> Array:
    """Fold as a balanced tree, so that rounding grows with the logarithm of the count."""
    pending: list[Array] = []
    for count, item in enumerate(items, start=1):
        while count % 2 == 0:
            item, count = merge(pending.pop(), item), count // 2
        pending.append(item)
    return reduce(merge, reversed(pending))
