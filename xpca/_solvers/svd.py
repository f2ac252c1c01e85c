"""The SVD of the data itself. Nothing is squared, so it resolves every component."""

from collections.abc import Callable, Iterable
from functools import partial, reduce

from .._backends import Array, Backend
from .._centered import Centered
from .._contract import Contract
from .._linalg import small_svd, thin_svd
from .._request import Request
from .._rows import Rows
from .._scan import scan_columns
from .._spectrum import Spectrum


def full_svd(rows: Rows, request: Request) -> Spectrum:
    backend, (n, d) = rows.backend, rows.shape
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
