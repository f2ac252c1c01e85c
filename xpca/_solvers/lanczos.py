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

# An iteration on a formed matrix may take this share of the tolerance. The product needs the rest.
AIM_ON_A_MATRIX = 1 / 4
MOST_STEPS = 1000  # An iteration stops here even if no other route is left.


class KrylovBasis:
    """An orthonormal basis Q of the span of B, A B, A A B and so on, with the matrix `Q.T @ A @ Q`.

    The function `times` multiplies by the symmetric A, and B is the block `start`. Q is also kept
    orthogonal to the orthonormal columns of `locked`. The small matrices are on the host.
    """

    def __init__(self, times: Callable[[Array], Array], start: Array, locked: Array = None) -> None:
        self._times, self._backend = times, backend_of(start)
        self._columns = start[:, :0] if locked is None else locked  # Q will follow these.
        self._first = self._columns.shape[1]
        self._projected = np.zeros((0, 0))
        self.next_block = orthonormalize(start, self._backend, locked).vectors

    @property
    def size(self) -> int:
        return len(self._projected)

    @property
    def vectors(self) -> Array:
        """Q, of shape (dimension, size)."""
        return self._columns[:, self._first :]

    def grow(self) -> None:
        """Add `next_block` to Q. The part of its image that lies outside Q becomes the next."""
        backend, block = self._backend, self.next_block
        self._columns = columns = backend.xp.concat([self._columns, block], axis=1)
        self.image = self._times(block)
        if columns.shape[1] < columns.shape[0]:
            self.next_block, along, self._outside = orthonormalize(self.image, backend, columns)
        else:  # The basis spans the whole space.
            self.next_block, along = block[:, :0], to_host(columns.T @ self.image)
        self._projected = bordered(self._projected, along[self._first :])

    def ritz_pairs(self) -> tuple[Array, Array]:
        """The Ritz values in descending order, and the coordinates in Q of their vectors."""
        values, coordinates = eigh(self._projected, self._backend)
        return values, to_host(coordinates)

    def combined(self, coordinates: Array) -> Array:
        """`Q @ coordinates`"""
        return self.vectors @ move(coordinates, self._backend, self._columns.dtype)

    def residual_lengths(self, values: Array, coordinates: Array) -> Array:
        """`‖A v - value * v‖` for the leading Ritz vectors v, given their coordinates.

        Only the image of the newest block leaves the basis. So a residual is the part of that image
        outside Q, whose Gram matrix is known, times the vector's coordinates in the newest block.
        """
        newest = coordinates[-len(self._outside) :]
        lengths = abs(((self._outside @ newest) * newest).sum(axis=0)) ** 0.5
        # A residual under the rounding of the products counts as zero, since no step can lower it.
        rounding = self._backend.eps(self._columns.dtype) / 4 * values[0]
        return np.where(lengths > rounding, lengths, 0.0)

    def restart(self, values: Array, coordinates: Array) -> None:
        """Keep only these Ritz pairs. A is diagonal in their basis, and `next_block` remains."""
        kept = [self._columns[:, : self._first], self.combined(coordinates)]
        self._columns, self._projected = self._backend.xp.concat(kept, axis=1), np.diag(values)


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
    """The wanted eigenpairs of the operator `times`, and a few more, from a block of vectors.

    It returns None if `most_steps` are too few, or if the basis would fill the whole space.
    `on_rows` says whether each product is a pass over the rows, rather than with a formed matrix.
    """
    # The iteration may take this share of the tolerance. On the rows, the rest is needed only for
    # the rounding of the Rayleigh-Ritz pass.
    aim = 3 / 4 if on_rows else AIM_ON_A_MATRIX
    # Each test of convergence takes an `eigh`, so the basis must grow by this factor between tests.
    growth = 1.1 if on_rows else 1.25
    backend, (dimension, width) = backend_of(start), start.shape
    krylov = KrylovBasis(times, start)
    last_step, k, next_test = most_steps or MOST_STEPS, request.k or 1, 2.0 * width

    for step in range(1, last_step + 1):
        krylov.grow()
        size = krylov.size
        is_full = size + width > min(basis_limit(k, width), dimension - width)
        if size < next_test and not is_full and step < last_step:
            continue

        values, rotation = krylov.ritz_pairs()
        k, next_test = request.needed(values, Z), growth * size
        m = k + max(SPARE, width // 4)
        if m <= size:
            T = Tolerance.of(Z, request, values[:m])
            residuals = krylov.residual_lengths(values, rotation[:, :m])
            error = T.ritz_error(request, residuals)
            converged = error <= aim and _within_tol(values[:k], residuals[:k], request)
            if converged and _may_hide_copies(T, residuals, width):
                # Start again, with a block that is wide enough to find every wanted copy.
                if k + SPARE + 2 * k > dimension:
                    return None
                wider = backend.asarray(_random_block(request, dimension, k), start.dtype)
                return lanczos(times, wider, Z, request, most_steps, on_rows)
            is_last_resort = step == last_step and not most_steps
            if converged or is_last_resort:
                vectors = backend.cast(krylov.combined(rotation[:, :m]), backend.double)
                vectors = orthonormalize(vectors, backend).vectors
                return Spectrum(values[:m], vectors, "Lanczos", error)

        kept = min(size, m + width)
        if kept + 2 * width > dimension:
            return None
        if most_steps and _is_hopeless(values, k, Z, request, most_steps, width):
            return None
        if is_full and kept < size:
            krylov.restart(values[:kept], rotation[:, :kept])
            next_test = growth * kept
    return None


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
