"""A few leading eigenpairs by iteration, and the Rayleigh-Ritz pass that checks any subspace.

Block Lanczos builds an orthonormal basis from a random block and its repeated images. The matrix
is small in that basis, and its eigenpairs there, the Ritz pairs, converge to the leading true
ones. A thick restart bounds the memory (Wu and Simon, 2000).
"""

from collections.abc import Callable

import numpy as np

from .._backends import HOST, Array, Backend, DType, backend_of, move, to_host
from .._backends.base import PRODUCT_RUN
from .._data.centered import Centered
from .._data.moments import diagonal
from . import subspace
from .contract import EIGH_ROUNDING, WORST_ROUNDINGS
from .linalg import bordered, eigh, orthonormalize
from .request import Request
from .spectrum import SPARE, Spectrum, sorted_spectrum
from .tolerance import Tolerance

# The shares of the tolerance that an iteration may take. Most of it is needed for the product if
# the matrix was formed, and otherwise only a little, for the rounding of the Rayleigh-Ritz pass.
AIM_ON_A_MATRIX, AIM_ON_ROWS = 1 / 4, 3 / 4
MOST_STEPS = 1000  # where no other route is left


def solve_by_iteration(
    Z: Centered, request: Request, dtype: DType, width: int, most_steps: int | None
) -> Spectrum | None:
    """Without forming a matrix: each step is a pass over the rows. None if it gave up."""
    start = Z.backend.asarray(_random_block(request, Z.dimension, width), dtype)
    found = lanczos(Z.times, start, Z, request, most_steps, on_rows=True)
    if found is None:
        return None
    # Its residuals come from a recurrence, which knows nothing of the products' rounding.
    hidden = 2 * Z.backend.eps(dtype) * found.values[0]
    return rayleigh_ritz(Z, request, found.vectors, dtype, hidden)


def leading_pairs(S: Array, Z: Centered, request: Request, start: Array = None) -> Spectrum:
    """Those of a formed matrix: by iteration if few are wanted, or else all of them by `eigh`."""
    place, dimension, k = backend_of(S), S.shape[0], request.k_of(S.shape[0])
    found = None
    if place.gpu and k and 8 * k <= dimension:
        found = _by_filtering(S, Z, request, k)
    # Each step of Lanczos waits for a GPU, whose `eigh` is quicker until the matrix is large.
    large = dimension >= (4096 if place.gpu else 200 if k else 400)
    if found is None and large and 10 * (k or 1) <= dimension:
        found = iterate_on(lambda block: place.multiply(S.T, block), Z, request, place, start)
    return found or all_pairs(S)


def all_pairs(S: Array) -> Spectrum:
    """By `eigh`. On the host it leaves out constant columns, as each is an exact null axis."""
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
    # A narrow block needs the fewest products, but a large matrix is read once for each step.
    width = 64 if place.gpu else 8 if dimension <= 1024 else 16
    width = width if start is None else start.shape[1]
    block = place.asarray(_random_block(request, dimension, width))
    if start is not None:
        block = move(start, place, place.double) + block / dimension**0.5
    most_steps = dimension // 2 // width  # so many products take about as long as `eigh`
    return lanczos(times, block, Z, request, most_steps, on_rows=False)


def lanczos(
    times: Callable[[Array], Array],
    start: Array,
    Z: Centered,
    request: Request,
    most_steps: int | None,
    on_rows: bool,
) -> Spectrum | None:
    """The wanted pairs of the operator `times` and a few more, from a block of vectors.

    It gives up with None if `most_steps` are too few, or if the basis would fill the whole space.
    """
    # A check of the pairs takes an `eigh`. Where steps are cheap, it waits for more of them.
    aim, checks_after = (AIM_ON_ROWS, 1.1) if on_rows else (AIM_ON_A_MATRIX, 1.25)
    backend, (dimension, width) = backend_of(start), start.shape
    basis = block = orthonormalize(start, backend).vectors
    projected = np.zeros((0, 0))  # basis.T @ A @ basis
    last_step, k, next_check = most_steps or MOST_STEPS, request.k or 1, 2.0 * width

    for step in range(1, last_step + 1):
        block, coupling, remainder = orthonormalize(times(block), backend, basis)
        projected, held = bordered(projected, coupling), basis.shape[1]
        full = held + width > min(basis_limit(k, width), dimension - width)
        if held >= next_check or full or step == last_step:
            values, rotation = map(to_host, eigh(projected, backend))
            k, next_check = request.needed(values, Z), checks_after * held
            m = k + max(SPARE, width // 4)
            if m <= held:
                T = Tolerance.of(Z, request, values[:m])
                residuals = _residuals(
                    remainder, rotation[-width:, :m], values, backend.eps(start.dtype)
                )
                error = T.ritz_error(request, residuals)
                done = error <= aim and _within_tol(values[:k], residuals[:k], request)
                if done and _may_hide_copies(T, residuals, width):
                    break
                if done or (step == last_step and not most_steps):
                    vectors = basis @ move(rotation[:, :m], backend, basis.dtype)
                    vectors = orthonormalize(backend.cast(vectors, backend.double), backend).vectors
                    return Spectrum(values[:m], vectors, "Lanczos", error)

            kept = min(held, m + width)
            if kept + 2 * width > dimension:
                return None
            if most_steps and _is_hopeless(values, k, Z, request, most_steps, width):
                return None
            if full and kept < held:  # restart from the leading pairs
                basis = basis @ move(rotation[:, :kept], backend, basis.dtype)
                projected, next_check = np.diag(values[:kept]), checks_after * kept
        basis = backend.xp.concat([basis, block], axis=1)
    else:
        return None

    # Start again with a block that is wide enough to find every copy that is wanted.
    if k + SPARE + 2 * k > dimension:
        return None
    wider = backend.asarray(_random_block(request, dimension, k), start.dtype)
    return lanczos(times, wider, Z, request, most_steps, on_rows)


def basis_limit(k: int, width: int) -> int:
    """The vectors that are held before a restart."""
    return 2 * k + 8 * max(width, 16)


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
    # The values come from the scores alone, and a score adds up the entries of one row.
    if Z.transposed or Z.rows.longest_row() > PRODUCT_RUN:
        dtype = Z.rows.product_type(dtype)
    H, W = projected or Z.project(V, dtype)
    values, rotation = eigh(H, place)
    rotation = move(rotation, place, V.dtype)
    residuals = xp.linalg.vector_norm((W - V @ (V.T @ W)) @ rotation, axis=0)
    V = V @ rotation

    # A score is rounded at the size of its own columns, and a sum of squares at its own size.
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


def _random_block(request: Request, dimension: int, width: int) -> Array:
    return request.generator().random((dimension, width)) - 0.5


def _residuals(remainder: Array, newest: Array, values: Array, eps: float) -> Array:
    """The length of each Ritz pair's residual, from its coordinates along the `newest` block.

    Only that block's image leaves the basis, and `remainder` is the Gram matrix of what does.
    """
    lengths = abs(((remainder @ newest) * newest).sum(axis=0)) ** 0.5
    # Under the rounding of the products, further steps would gain nothing.
    return np.where(lengths > eps / 4 * values[0], lengths, 0.0)


def _within_tol(values: Array, residuals: Array, request: Request) -> bool:
    """A `tol` may be tighter than the contract that stands for it."""
    return not request.tol or bool((residuals <= request.tol * abs(values)).all())


def _may_hide_copies(T: Tolerance, residuals: Array, width: int) -> bool:
    """Whether a whole block of values coincide. A block finds only as many copies as it is wide."""
    values, t, k = T.values, T.t, T.k
    return any(
        values[i] - values[end - 1] <= 8 * residuals[i:end].max() + 2 * t[i]
        and values[i] - values[k - 1] > t[k - 1] / 2
        for i, end in enumerate(range(width, k))
    )


def _is_hopeless(
    values: Array, k: int, Z: Centered, request: Request, steps: int, width: int
) -> bool:
    """Whether the Ritz values show already that so many steps will not be enough."""
    settled = min(k, len(values) // 3)  # the later ones are still far below their eigenvalues
    last, rest = values[settled - 1], Z.total - values[:settled].sum()
    # A value near the mean of the rest lies in a flat bulk, whose small gaps take about 50 steps.
    if steps < 60 and len(values) > 3 * SPARE and last * (Z.dimension - settled) < 2 * rest:
        return True
    if not isinstance(fraction := request.n_components, float) or k <= len(values) // 3:
        return False
    # No later value exceeds the last, and each wanted pair takes about three vectors.
    lacking = rest - (1 - fraction) * Z.total
    return 3 * (settled + lacking / last) > steps * width


def _by_filtering(S: Array, Z: Centered, request: Request, k: int) -> Spectrum | None:
    """By filtered subspace iteration, which waits for a GPU far less often than Lanczos does."""
    place, dimension = backend_of(S), S.shape[0]

    # A batch of one can have its small matrices factored on the host.
    def orthonormal_rows(block: Array) -> Array:
        return orthonormalize(block[0, ...].T, place).vectors.T[None, ...]

    def small_eigh(small: Array) -> tuple[Array, Array]:
        values, columns = eigh(small[0, ...], place)
        both = move(np.concat([values[None, :], to_host(columns).T]), place)  # in one wait
        return both[:1, :], both[None, 1:, :]

    ritz = subspace.iterate(
        lambda block: block @ S[None, ...],
        place.asarray(_random_block(request, subspace.width_for(k, 2 * SPARE), dimension)),
        k,
        lambda values: AIM_ON_A_MATRIX * request.contract.angle * values,
        # A GPU's `eigh` takes as long as a product for each two columns, and a round as 20.
        subspace.Budget(total=min(dimension / 2, 400), round=20),
        orthonormal_rows,
        small_eigh,
    )
    values, residuals = ritz.squares[0, : k + SPARE], ritz.residuals[0, : k + SPARE]
    error = Tolerance.of(Z, request, values).ritz_error(request, residuals)
    if not (ritz.converged.all() and error <= AIM_ON_A_MATRIX):
        return None
    return Spectrum(values, ritz.axes[0, : k + SPARE, :].T, "filter", error)
