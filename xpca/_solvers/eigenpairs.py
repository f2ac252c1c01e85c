"""The leading eigenpairs of a matrix that has been formed.

`eigh` finds every pair, in about 10 m**3 operations for dimension m. If few pairs are wanted, an
iteration is quicker. A GPU tries filtered subspace iteration first, and any device tries block
Lanczos if the matrix is large. `eigh` takes over if they converge too slowly.
"""

from collections.abc import Callable

import numpy as np

from .._backends import HOST, Array, Backend, backend_of, move, to_host
from .._data.centered import Centered
from . import subspace
from .lanczos import AIM_ON_A_MATRIX, lanczos, random_block
from .linalg import eigh, orthonormalize
from .request import Request
from .spectrum import SPARE, Spectrum, sorted_spectrum
from .tolerance import Tolerance


def leading_pairs(S: Array, Z: Centered, request: Request, start: Array = None) -> Spectrum:
    """The wanted eigenpairs of S and at least a few more. Lanczos may begin at `start`."""
    place, dimension = backend_of(S), S.shape[0]
    k = request.k_of(dimension)
    found = None
    if place.gpu and k and 8 * k <= dimension:
        found = _by_filtering(S, Z, request, k)

    # Lanczos is quicker than `eigh` from this dimension on.
    if place.gpu:
        least = 4096  # Each of its steps synchronizes.
    elif k:
        least = 200
    else:
        least = 400  # A fraction of the variance may turn out to need many pairs.
    if found is None and dimension >= max(least, 10 * (k or 1)):
        found = iterate_on(lambda block: place.multiply(S.T, block), Z, request, place, start)
    return found or all_pairs(S)


def all_pairs(S: Array) -> Spectrum:
    """Every pair, by `eigh`. On the host, each constant column is made an exact null axis."""
    place = backend_of(S)
    if place is not HOST or np.count_nonzero(S.diagonal()) in (0, len(S)):
        return Spectrum(*eigh(S, place), "eigh", 0.0)
    varies = S.diagonal() != 0
    values, vectors = eigh(S.compress(varies, 0).compress(varies, 1), place)
    V, m = np.zeros_like(S), len(values)
    V[varies, :m], V[~varies, np.arange(m, len(S))] = vectors, 1
    return sorted_spectrum(np.concat([values, np.zeros(len(S) - m)]), V, "eigh", 0.0)


def iterate_on(
    times: Callable[[Array], Array], Z: Centered, request: Request, place: Backend, start: Array
) -> Spectrum | None:
    """Lanczos on a matrix that is in memory, in float64. None if `eigh` would be quicker.

    The vectors in `start`, if there are any, are those of a similar matrix. They are mixed with
    random ones, or a direction that they all miss would never be found.
    """
    dimension = Z.dimension
    if start is not None:
        width = start.shape[1]
    elif place.gpu:
        width = 64
    else:
        # A narrow block needs the fewest operations, but each step reads the whole matrix.
        width = 8 if dimension <= 1024 else 16
    block = place.asarray(random_block(request, dimension, width))
    if start is not None:
        block = move(start, place, place.double) + block / dimension**0.5
    most_steps = dimension // 2 // width  # so many products take about as long as `eigh`
    return lanczos(times, block, Z, request, most_steps, on_rows=False)


def _by_filtering(S: Array, Z: Centered, request: Request, k: int) -> Spectrum | None:
    """The leading k pairs by filtered subspace iteration, or None if it does not converge soon."""
    place, dimension = backend_of(S), S.shape[0]

    # A batch of one can have its small matrices factored on the host.
    def orthonormal_rows(block: Array) -> Array:
        return orthonormalize(block[0, ...].T, place).vectors.T[None, ...]

    def small_eigh(small: Array) -> tuple[Array, Array]:
        values, columns = eigh(small[0, ...], place)
        # One upload takes both, since each upload is a synchronization.
        both = move(np.concat([values[None, :], to_host(columns).T]), place)
        return both[:1, :], both[None, 1:, :]

    ritz = subspace.iterate(
        lambda block: block @ S[None, ...],
        place.asarray(random_block(request, subspace.width_for(k, 2 * SPARE), dimension)),
        k,
        lambda values: AIM_ON_A_MATRIX * request.contract.angle * values,
        # A GPU's `eigh` costs as much as dimension / 2 products, and a round's overhead as 20.
        subspace.Budget(total=min(dimension / 2, 400), round=20),
        orthonormal_rows,
        small_eigh,
    )
    values, residuals = ritz.squares[0, : k + SPARE], ritz.residuals[0, : k + SPARE]
    error = Tolerance.of(Z, request, values).ritz_error(request, residuals)
    if not (ritz.converged.all() and error <= AIM_ON_A_MATRIX):
        return None
    return Spectrum(values, ritz.axes[0, : k + SPARE, :].T, "filter", error)
