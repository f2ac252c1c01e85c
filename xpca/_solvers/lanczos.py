"""A few leading eigenpairs of a symmetric operator, by the block Lanczos iteration.

It builds an orthonormal basis from a random block and its repeated images. The operator is a small
matrix in that basis, and its eigenpairs there, the Ritz pairs, converge to the leading true ones. A
thick restart bounds the memory (Wu and Simon, 2000).
"""

from collections.abc import Callable

import numpy as np

from .._backends import Array, backend_of, move, to_host
from .._data.centered import Centered
from .linalg import bordered, eigh, orthonormalize
from .request import Request
from .spectrum import SPARE, Spectrum
from .tolerance import Tolerance

# An iteration on a formed matrix may take this share of the tolerance. The product needs the rest.
AIM_ON_A_MATRIX = 1 / 4
MOST_STEPS = 1000  # This is the cap on an iteration when no other route is left to take over.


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
    last_step = most_steps or MOST_STEPS
    k = request.k or 1  # For a fraction of the variance, k grows as the values are found.
    next_test = 2.0 * width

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
                wider = backend.asarray(random_block(request, dimension, k), start.dtype)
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


def random_block(request: Request, dimension: int, width: int) -> Array:
    return request.generator().random((dimension, width)) - 0.5


def _within_tol(values: Array, residuals: Array, request: Request) -> bool:
    """The contract is never tighter than 1e-9, so a `tol` is also checked by itself."""
    return not request.tol or bool((residuals <= request.tol * abs(values)).all())


def _may_hide_copies(T: Tolerance, residuals: Array, width: int) -> bool:
    """Whether an eigenvalue may be repeated more often than the block could show.

    A block finds only as many copies of an eigenvalue as it is wide. So it is suspect if that many
    Ritz values agree to within a few of their residuals, plus the tolerance of the two at the ends.
    """
    values, t, k = T.values, T.t, T.k
    for i in range(k - width):
        end = i + width
        coincide = values[i] - values[end - 1] <= 8 * residuals[i:end].max() + 2 * t[i]
        # A further copy matters only if it would displace a smaller wanted value.
        if coincide and values[i] - values[k - 1] > t[k - 1] / 2:
            return True
    return False


def _is_hopeless(
    values: Array, k: int, Z: Centered, request: Request, steps: int, width: int
) -> bool:
    """Whether the Ritz values show already that so many steps will not be enough."""
    # Only the first third of the Ritz values are near their eigenvalues yet.
    reliable = min(k, len(values) // 3)
    last, rest = values[reliable - 1], Z.total - values[:reliable].sum()
    # A value near the mean of the rest lies in a flat bulk, whose small gaps take about 50 steps.
    if steps < 60 and len(values) > 3 * SPARE and last * (Z.dimension - reliable) < 2 * rest:
        return True
    fraction = request.n_components
    if not isinstance(fraction, float) or k <= len(values) // 3:
        return False
    # No later value exceeds the last, and each wanted pair takes about three vectors.
    lacking = rest - (1 - fraction) * Z.total
    return 3 * (reliable + lacking / last) > steps * width
