"""The Rayleigh-Ritz pass, which finds the best eigenpairs in a subspace and tests them.

For an orthonormal V, one pass over the rows gives the scores' Gram matrix `H = (Z V).T @ (Z V)` and
`W = Z.T @ Z @ V`. The eigenpairs of H are the Ritz pairs, and the part of W outside V holds their
residuals. The subspace may come from Lanczos, or from a product in low precision.
"""

import numpy as np

from .._backends import Array, DType, backend_of, move, to_host
from .._backends.base import PRODUCT_RUN
from .._data.centered import Centered
from .._data.moments import diagonal
from .contract import EIGH_ROUNDING, WORST_ROUNDINGS
from .lanczos import lanczos, random_block
from .linalg import eigh
from .request import Request
from .spectrum import Spectrum
from .tolerance import Tolerance


def solve_by_iteration(
    Z: Centered, request: Request, dtype: DType, width: int, most_steps: int | None
) -> Spectrum | None:
    """Run Lanczos on the rows, with a pass for each step, and test its result.

    No matrix is formed. The result is None if Lanczos gave up.
    """
    start = Z.backend.asarray(random_block(request, Z.dimension, width), dtype)
    found = lanczos(Z.times, start, Z, request, most_steps, on_rows=True)
    if found is None:
        return None
    # Its residuals come from a recurrence, which knows nothing of the products' rounding.
    hidden = 2 * Z.backend.eps(dtype) * found.values[0]
    return rayleigh_ritz(Z, request, found.vectors, dtype, hidden)


def rayleigh_ritz(
    Z: Centered,
    request: Request,
    V: Array,
    dtype: DType,
    hidden: float,
    projected: tuple[Array, Array] | None = None,
) -> Spectrum:
    """The best pairs in the span of V, judged by their true residuals, in one pass.

    `hidden` is as for `Tolerance.ritz_error`. `projected` is that pass, if it has been made.
    """
    assert Z.rows is not None
    place, xp = backend_of(V), backend_of(V).xp
    # The Ritz values come from the scores, each of which adds up one row's entries. A sparse kernel
    # adds those one by one, so long sparse rows need float64.
    if Z.transposed or Z.rows.longest_row() > PRODUCT_RUN:
        dtype = Z.rows.product_type(dtype)
    H, W = projected or Z.project(V, dtype)
    values, rotation = eigh(H, place)
    rotation = move(rotation, place, V.dtype)
    residuals = xp.linalg.vector_norm((W - V @ (V.T @ W)) @ rotation, axis=0)
    V = V @ rotation

    # Each score is rounded at the size of the columns that its axis involves, whose squares are
    # `own`. That moves a singular value s by up to `blur`, and so its square by
    # `blur * (2 s + blur)`. Adding up the scores' squares, which come to `sums`, rounds them again.
    if Z.transposed:
        own = xp.full_like(residuals, Z.total / Z.dimension)
    else:
        own = move(Z.squares, place, V.dtype) @ (V * V)
    residuals, own, sums = to_host(xp.stack([residuals, own, diagonal(H) @ rotation**2]))
    eps = Z.backend.eps(dtype)
    blur = 2 * eps * np.sqrt(own, dtype=float)
    rounding = blur * (2 * abs(values) ** 0.5 + blur) + WORST_ROUNDINGS * eps * sums
    rounding += EIGH_ROUNDING * abs(values[0])

    T = Tolerance.of(Z, request, values, V)
    error = T.ritz_error(request, residuals, rounding, hidden)
    of_total = T.noise_error(rounding * 0, WORST_ROUNDINGS * eps * Z.total)
    return Spectrum(values, V, "Rayleigh-Ritz", max(error, of_total))
