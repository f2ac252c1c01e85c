"""The inequality by which a result is accepted, and the ways to bound its one norm.

The computed `S = Z.T @ Z` differs from the true product by E. Let T have the eigenvectors of S,
and as its eigenvalues the error t[i] that each eigenvalue of S may have.

    If ‖T^-1/2 E T^-1/2‖ <= 1, then S - T <= Z.T @ Z <= S + T.

So by Weyl's monotonicity theorem each eigenvalue is within its t[i]. Also |v[i] @ E @ v[j]| is at
most sqrt(t[i] t[j]), which bounds how far axis i turns towards axis j.

Each test here returns the error that it finds, as a share of what is allowed.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from .._backends import Array, backend_of, move, to_host
from .._data.centered import Centered
from .._data.moments import diagonal
from .contract import EIGH_ROUNDING, FLOAT64, FLOOR, NOISE_RTOL
from .request import Request


class Tolerance(NamedTuple):
    """The matrix T. Any direction beyond its `vectors` has the last of its eigenvalues."""

    values: Array  # (m,), the leading eigenvalues of S, on the host
    vectors: Array  # (dimension, m), or None while an iteration has not formed them
    t: Array  # (m,), on the host
    k: int  # how many are wanted
    complete: bool  # whether there is no direction beyond
    noise: float  # how far the sum of the unwanted eigenvalues may be off

    @classmethod
    def of(cls, Z: Centered, request: Request, values: Array, vectors: Array = None) -> Self:
        """The tolerance that the contract gives these eigenpairs of S."""
        rtol, eps, angle = request.contract
        k = min(request.needed(values, Z), len(values) if vectors is None else vectors.shape[1])
        wanted, shortest = abs(values[:k]), _shortest_column(Z)
        # Where the columns of the axes are not known, each is taken to lie in the shortest.
        axes_known = vectors is not None and not Z.transposed
        if axes_known:
            own = _own_squares(Z, vectors[:, :k])
        else:
            own = np.full(k, shortest)

        # The contract lets a singular value s move by rtol * s + 20 * eps * s[0]. Only float64's
        # eps is used here, and half of that term, so that an outlier loosens no other component.
        # The last term keeps t positive, so that it can divide.
        finest = FLOOR / 2 * FLOAT64.eps * float(wanted[0]) ** 0.5 + 1e-150
        t = 2 * rtol * wanted + finest * np.sqrt(wanted) + finest**2
        # A singular value under 20 roundings of its own columns is null, so its size does not
        # matter. It is enough to show that it is under 16, which leaves 4 for rounding its axis. So
        # t[i] may rise to `(16 eps)**2 * shortest - value[i]`. The shortest column counts because
        # nearly null axes mix, and any of them may hide one that lies in that column.
        floor = (0.8 * FLOOR * eps) ** 2
        below_floor = floor * shortest - wanted
        if (below_floor > t).any():
            # A raised t[i] also lets each real axis j turn further towards axis i. That needs
            # sqrt(t[i] t[j]) <= angle * value[j], and so t[i] <= (angle * value[j])**2 / t[j].
            limits = angle**2 * wanted * (wanted / t)
            limit = np.min(limits, where=below_floor < 0, initial=math.inf)
            t = np.maximum(t, np.minimum(below_floor, limit))

        # An unwanted value may rise as far as the last wanted one. It must not turn a wanted axis
        # too far either, so sqrt(t[i] t[j]) <= angle * value[k].
        if k < len(values):
            least = t.min()
            highest = max(least, (angle * wanted[-1]) ** 2 / least)
            t = np.concat([t, np.minimum(least + values[k - 1] - values[k:], highest)])
        # An axis in constant columns alone has the value 0 exactly. It gets a tolerance so large
        # that it is never the smallest.
        if not own.all():
            t[:k][own == 0] = max(t[0], wanted[0])

        # The discarded variance must be right to NOISE_RTOL, or else be shown to be null.
        noise = math.inf
        rest = discarded(Z, values, k)
        if rest or _leaves_noise(Z, k):
            left = Z.total - own.sum() if axes_known else shortest
            noise = max(0.99 * NOISE_RTOL * rest, floor * left - rest, finest**2)
        return cls(values, vectors, t, k, len(values) == Z.dimension, float(noise))

    def proved_error(self, error: Array) -> float:
        """The a priori test, given that |E[i, j]| <= sqrt(error[i] error[j]).

        The norm of T^-1/2 E T^-1/2 has two bounds, and the smaller counts. One is
        `sum(error) / min(t)`. The other is the sum of `(sqrt(error) @ abs(v[i]))**2 / t[i]` over
        the eigenvectors v[i].
        """
        norm, along = error_bounds(error, self.vectors)
        beyond = 0.0 if self.complete else norm / self.t[-1]
        pairs = min(norm / self.t.min(), (along / self.t).sum() + beyond)
        return max(float(pairs), self.noise_error(along, norm))

    def eigh_error(self) -> float:
        """The bound on what `eigh` or Lanczos adds, as they round at the largest eigenvalue."""
        return float(EIGH_ROUNDING * abs(self.values[0]) / min(self.t.min(), self.noise / self.k))

    def measured_eigh_error(self, S: Array) -> float:
        """What `eigh` really added, which is `D = V.T @ S @ V - diag(values)` for all the pairs."""
        place, V = backend_of(S), self.vectors
        D = V.T @ (S @ V) - place.asarray(np.diag(self.values))
        roots = place.asarray(np.sqrt(self.t))
        norm = float(place.xp.linalg.matrix_norm(D / roots / roots[:, None]))
        return max(norm, self.noise_error(abs(to_host(diagonal(D))), 0.0))

    def leading(self, m: int) -> Self:
        """This tolerance with only its first m eigenpairs, which is quicker to apply."""
        if m >= len(self.t):
            return self
        values, vectors, t = self.values[:m], self.vectors[:, :m], self.t[:m]
        return self._replace(values=values, vectors=vectors, t=t, complete=False)

    def ritz_error(
        self, request: Request, residuals: Array, rounding: Array = 0.0, hidden: float = 0.0
    ) -> float:
        """The test of Ritz pairs, by the lengths of their residuals.

        A pair's angle to the true invariant subspace is residual / gap, and its value is off by
        residual**2 / gap (Kato and Temple), besides its `rounding`. The gap is to the eigenvalues
        that the subspace leaves out. With s spare pairs, we take it to be

            gap[i] = value[i] - (value[i + s - 1] + residual[i + s - 1] + hidden)

        because a block resolves a cluster only as far as it is wide, and it is at least s wide.
        `hidden` is how far an eigenvalue outside the subspace may lie above where it was found.
        """
        k, values, t = self.k, self.values, self.t[: self.k]
        wanted, rounding = abs(values[:k]), rounding + np.zeros_like(values)
        beyond = np.minimum(np.arange(k) + max(1, len(values) - k - 1), len(values) - 1)
        if self.complete:
            gaps = math.inf
        else:
            gaps = wanted - ((values + residuals)[beyond] + hidden)
        if request.tol:  # The user's own bound on the residuals takes the place of the contract.
            allowed = np.maximum(request.tol * wanted, t)
            errors = np.maximum(residuals[:k], rounding[:k] + np.clip(-gaps, 0, hidden))
            return max(float((errors / allowed).max()), self.noise_error(rounding, 0.0))

        # Vectors whose values nearly tie can mix, so their residuals may add up in one direction.
        # The weights are a heuristic: they are 1 for a tie, and fall as the values part by more
        # than t.
        closeness = t[:, None] / (t[:, None] + abs(values[:k, None] - values[:k]))
        pooled = np.sqrt(closeness**2 @ residuals[:k] ** 2)
        sines = np.where(gaps > pooled, pooled / gaps, 1.0)
        errors = rounding.copy()
        errors[:k] += pooled * sines + np.maximum(-gaps, 0)

        # The contract weighs each angle by the gap to the nearest other value, as a share.
        steps = -np.diff(values, prepend=math.inf, append=-math.inf)
        nearest = np.minimum(np.minimum(steps[:k], steps[1 : k + 1]), wanted)
        turned = sines * nearest / np.maximum(request.contract.angle * wanted, t)
        return max(
            float((errors[:k] / t).max()), float(turned.max()), self.noise_error(errors, 0.0)
        )

    def noise_error(self, errors: Array, total_error: float) -> float:
        """The test of the discarded variance, given the errors of the values and of the trace."""
        if self.complete:  # The variance is the sum of the unwanted eigenvalues.
            return float(errors[self.k :].sum() / self.noise)
        # The variance is the trace less the wanted eigenvalues.
        return float((errors[: self.k].sum() + total_error) / self.noise)


class Probes(NamedTuple):
    """Freivalds's test of F = T^-1/2 E T^-1/2, which takes one thin pass over the rows.

    For Gaussian G with eight columns, ‖F G‖ is at least 0.9 ‖F‖, 999 times in 1,000.
    """

    T: Tolerance
    vectors: Array  # T^-1/2 G, divided by `size` so that float32 holds it
    size: Array
    roots: Array  # (m, 1), the square roots of T's eigenvalues, on the device of its vectors
    unwanted: Array  # T^1/2 G, without its part along the wanted eigenvectors

    @classmethod
    def of(cls, T: Tolerance, G: Array = None) -> Self:
        place, V = backend_of(T.vectors), T.vectors
        if G is None:
            # A pass with eight vectors takes no longer than a pass with one.
            G = np.random.default_rng(0).standard_normal((V.shape[0], 8))
        G, roots = place.asarray(G, V.dtype), place.asarray(T.t[:, None] ** 0.5, V.dtype)
        probes = _scaled(G, T, 1 / roots)
        size = place.xp.max(abs(probes))
        wanted = V[:, : T.k]
        unwanted = _scaled(G - wanted @ (wanted.T @ G), T, roots)
        return cls(T, probes / size, size, roots, unwanted)

    def following(self, image: Array) -> Self:
        """The probes that have `F @ G` in the place of G, given `E @ vectors`."""
        return self.of(self.T, _scaled(image * self.size, self.T, 1 / self.roots))

    def errors(self, image: Array) -> tuple[float, float]:
        """The error of the eigenpairs and that of the discarded variance, given `E @ vectors`."""
        xp, image = backend_of(image).xp, image * self.size
        whitened = _scaled(image, self.T, 1 / self.roots)
        # Each probe also samples the trace of E over the unwanted directions (Hutchinson).
        traces = xp.sum(self.unwanted * image, axis=0, keepdims=True)
        found = to_host(xp.concat([whitened.T @ whitened, traces]))  # one synchronization
        if not np.isfinite(found).all():
            return math.inf, math.inf
        gram, traces = found[:-1], found[-1]
        norm = np.linalg.norm(gram, 2) ** 0.5 / 0.9
        trace = (traces**2).mean() ** 0.5
        return float(norm), float(trace / self.T.noise)


def _scaled(X: Array, T: Tolerance, factors: Array) -> Array:
    """X times the matrix that has T's eigenvectors, and these (m, 1) eigenvalues."""
    if T.complete:
        return T.vectors @ (T.vectors.T @ X * factors)
    along, beyond = T.vectors.T @ X, factors[-1, :]
    return T.vectors @ (along * factors) + (X - T.vectors @ along) * beyond


def error_bounds(error: Array, vectors: Array) -> tuple[float, Array]:
    """Bounds on ‖E‖ and on each v @ E @ v, given that |E[i, j]| <= sqrt(error[i] error[j]).

    The second is small for an axis of small columns, whatever the other columns hold.
    """
    place = backend_of(vectors)
    error = move(error, place, vectors.dtype)
    along = to_host(place.xp.sqrt(error) @ abs(vectors)).astype(float, copy=False)
    return float(place.xp.sum(error)), along * along


def discarded(Z: Centered, values: Array, k: int) -> float:
    """The sum of the eigenvalues after the first k."""
    if k >= Z.most_components:
        return 0.0
    if len(values) == Z.dimension:  # Adding them up is more accurate than subtracting.
        rest = sum(values[k:].tolist())
    else:
        rest = Z.total - sum(values[:k].tolist())
    # If no column that varies is left over, a small rest is only rounding.
    if rest <= 1e-4 * Z.total and not _leaves_noise(Z, k):
        return 0.0
    return max(0.0, rest)


def _leaves_noise(Z: Centered, k: int) -> bool:
    """Whether k components are fewer than the rows, and than the columns that vary."""
    return k < Z.most_components and k < int(Z.backend.xp.count_nonzero(Z.squares))


def _shortest_column(Z: Centered) -> float:
    """The sum of squares of the shortest column that varies."""
    xp = Z.backend.xp
    return float(xp.min(xp.where(Z.squares > 0, Z.squares, Z.total)))


def _own_squares(Z: Centered, axes: Array) -> Array:
    """For each of the k axes v, the size of the columns that it involves: `Z.squares @ v**2`."""
    return to_host(move(Z.squares, backend_of(axes), axes.dtype) @ (axes * axes))
