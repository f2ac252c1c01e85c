"""Eigenvectors of the n x n Gram matrix: the direct route for wide data."""

from functools import partial

from .._blocks import total
from .._centered import Centered
from .._contract import Contract
from .._linalg import descending_eigh, thin_svd
from .._request import Request
from .._rows import Rows
from .._scan import scan_columns
from .._spectrum import Spectrum
from . import select
from .symmetric import leading_pairs, rounding


def gram_eigh(rows: Rows, request: Request) -> Spectrum:
    backend, (n, d) = rows.backend, rows.shape
    contract = Contract.of(backend, rows.dtype)
    scaling = scan_columns(rows, request)
    count = partial(request.count, scaling=scaling, contract=contract)

    # The eigenvectors only choose a subspace, and the data is then decomposed within it.
    # Where rounding leaves the choice in doubt, the whole space is always right.
    whole = request.needs_all or request.k == n
    dtypes = select.precisions(rows, request, n)
    if whole and not rows.sparse:
        dtypes = [rows.dtype]
    for dtype in dtypes[-1:] if rows.sparse else dtypes:  # sparse kernels round more
        columns = Centered.of(rows, scaling, dtype).transpose()
        height = columns.rows.height(min(8 * n, 8192))
        gram = columns.reduce(backend.scatter, total, height, least=16 * n)
        if whole:
            break
        squares, left = leading_pairs(gram, backend, request, count, contract)
        k = count(squares)
        longest = float(backend.xp.max(backend.xp.linalg.diagonal(gram)))
        error = rounding(squares, backend.scatter_error(dtype, n) * longest, gram, backend)
        if error <= contract.allowance(squares[:k])[-1]:
            vectors, values, _ = thin_svd(columns.times(backend.cast(left[:, :k], dtype)), backend)
            return Spectrum.leading(scaling, values, vectors, 32 * contract.eps * scaling.total)

    _, left = descending_eigh(gram, backend)
    projection = columns.carefully().times(backend.cast(left, dtype))
    if d >= n:
        vectors, values, _ = thin_svd(projection, backend)
    else:
        _, values, vectors = thin_svd(projection.T, backend)
    return Spectrum.truncated(scaling, values, vectors, count(values**2))
