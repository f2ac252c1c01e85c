"""Iterative PCA: fill the gaps from the model, fit the completed table, and repeat until they
agree.

A round is one pass over the rows. It fills them, and takes one step of subspace iteration from the
last round's components. Only the model is carried between rounds, never the table.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._backends import Array, Backend, move, to_host
from .._data.centered import Centering
from .._data.moments import split_sum
from .._data.rows import Block, Rows, totals
from .._errors import AccuracyWarning, warn
from .._model.fitted import Fitted
from .._solvers import linalg
from .._solvers.request import Request
from .anderson import Anderson
from .factors import Factors, shrinkage_noise

MOST_ROUNDS = 500
# A difference of sums of squares is only rounding if it is under this many roundings of them.
LOST_ROUNDINGS = 100


class Fills(NamedTuple):
    """A gap holds its entry of `mean + scores @ loadings`."""

    mean: Array  # (d,)
    scores: Array  # (n, k)
    loadings: Array  # (k, d)
    noise: float  # the deviation that shrank the scores, in the units of `Fitted.noise`


class _FilledSums(NamedTuple):
    """Weighted sums over some completed rows."""

    values: Array  # (d,)
    squares: Array  # (d,)
    products: Array  # (d, m), the scatter times the basis
    scores: list[Array]  # in pieces, (n, k) those that filled each row


def converge(rows: Rows, request: Request, means: Array, start: Fitted) -> Fills:
    """Iterate from `start`, the model of the table with `means` in its gaps."""
    backend, xp, (k, d) = rows.backend, rows.backend.xp, start.components.shape
    start = start.to(backend, backend.double)
    first = 1.0 if request.options.standardize else float(start.deviations[0]) or 1.0
    table = _IncompleteRows(rows, request, means, start.scale * first, start.weight, start.rows)

    # The state is one array, for Anderson's method. Its rows are the k loadings, the noise and the
    # mean.
    ratios, scale = start.deviations / first, xp.ones_like(means)
    discarded = (float(start.noise) / first) ** 2 * start.axes_left
    noise = shrinkage_noise(discarded, discarded, table.n, d, k)
    factors = Factors.of(start.components * ratios[:, None], ratios**2, noise, scale)
    state = _packed(factors, (start.mean - means + start.mean_low) / table.unit)
    # Sixteen axes beyond the components speed up the subspace iteration.
    spare = request.generator().standard_normal((d, min(16, d - k)))
    spare = backend.asarray(spare, backend.double)

    anderson = Anderson()
    tolerance = request.for_results(rows.single).contract.rtol
    spread = None
    for _ in range(MOST_ROUNDS):
        basis = xp.linalg.qr(xp.concat([(state[:k, :] / scale).T, spare], axis=1))[0]
        basis = basis / scale[:, None]
        factors, mean = Factors(state[:k, :], state[k, :]), state[k + 1, :]
        sums = table.fill_and_sum(factors, mean, basis)
        found = table.refit(sums, mean, basis, k)
        spare, scale = found.spare, found.scale
        spread = found.spread if spread is None else spread

        # Each column is measured in its own spread, so that the small ones converge too.
        loadings = _aligned(found.factors.loadings / spread, factors.loadings / spread, backend)
        image = _packed(Factors(loadings, found.factors.noise / spread), found.mean / spread)
        point = state / spread
        following = anderson.next(point, image)
        # A slow iteration takes small steps far from its end, so Anderson's must be small too.
        change = float(xp.max(xp.maximum(abs(image - point), abs(following - point))))
        if change <= tolerance:
            break
        state = following * spread
    else:
        warn(
            f"Filling the gaps did not converge in {MOST_ROUNDS} iterations: the model still moves "
            f"by {change:.1g} standard deviations. Ask for fewer components, or drop the columns "
            "that have the most gaps.",
            AccuracyWarning,
        )
    scores = xp.concat(sums.scores, axis=0)
    mean = means + mean * table.unit
    loadings = factors.loadings * table.unit
    return Fills(mean, scores, loadings, found.noise**0.5 * first)


class _Refit(NamedTuple):
    factors: Factors
    mean: Array  # (d,)
    scale: Array  # (d,), what the columns were divided by
    spread: Array  # (d,), their root mean square about `mean`, or 1 if that is zero
    spare: Array  # (d, m - k), the axes that follow the components
    noise: float  # a variance


@dataclass(frozen=True)
class _IncompleteRows:
    """The rows as `(X - origin) / unit`, whose squares are in range."""

    rows: Rows
    request: Request
    origin: Array  # (d,)
    unit: Array  # (d,)
    weight: float
    count: int

    @property
    def n(self) -> float:
        return max(self.weight, self.count)

    def fill_and_sum(self, factors: Factors, mean: Array, basis: Array) -> _FilledSums:
        rows, backend, xp = self.rows, self.rows.backend, self.rows.backend.xp
        dtype, unit = backend.double, self.unit
        centering = Centering.of(*split_sum(self.origin, mean * unit, backend, dtype))
        roots = rows.root_weights(dtype)

        def one_block(where: slice, block: Block) -> _FilledSums:
            centered = centering.dense(block)
            centered /= unit
            gaps = xp.isnan(centered)
            centered = xp.where(gaps, 0.0, centered)
            known = xp.astype(~gaps, dtype)
            scores = factors.scores(centered, known)
            # Put the reconstruction in the gaps, where `known - 1` is -1. This reuses `known`,
            # since a fresh block costs more than the arithmetic.
            known -= 1
            known *= scores @ factors.loadings
            centered -= known
            if roots is None:
                sums, squares = backend.column_moments(centered)
            else:
                centered *= roots[where, :]
                sums = backend.column_sums(centered * roots[where, :])
                squares = backend.column_sums(centered * centered)
            products = backend.multiply(centered.T, backend.multiply(centered, basis))
            return _FilledSums(sums, squares, products, [backend.cast(scores, rows.dtype)])

        return _FilledSums(*rows.reduce_blocks(one_block, dtype, totals, least=basis.shape[1]))

    def refit(self, sums: _FilledSums, mean: Array, basis: Array, k: int) -> _Refit:
        """The model of the completed rows, from their sums about `mean`."""
        backend, xp, options = self.rows.backend, self.rows.backend.xp, self.request.options
        offset, divisor = sums.values / self.weight, self.weight - 1
        squares = sums.squares / divisor
        products = sums.products / divisor
        scale = xp.ones_like(mean)  # `unit` has the feature weights
        variances = xp.maximum(squares - offset * sums.values / divisor, xp.zeros_like(mean))
        if options.center:
            products = products - offset[:, None] * (sums.values @ basis / divisor)
            mean, squares = mean + offset, variances
        if options.standardize:
            weights = backend.asarray(options.feature_weight or 1.0, backend.double)
            scale = xp.where(variances > 0, xp.sqrt(variances), 1 / self.unit) / xp.sqrt(weights)

        # Nystrom's approximation of the covariance, `root @ root.T`. It is exact for any
        # eigenvector that the basis spans.
        whitening = _inverse_root(basis.T @ products, squares @ basis**2, backend)
        root = products / scale[:, None] @ whitening
        deviations, rotation = linalg.svd(root, backend)
        loadings = root @ move(rotation, backend, backend.double)

        # The discarded variance is taken column by column, so that no large one swamps the others.
        whole = squares / scale**2
        left = whole - xp.sum(loadings[:, :k] ** 2, axis=1)
        real = left > LOST_ROUNDINGS * backend.eps(backend.double) * whole
        discarded = float(xp.sum(xp.where(real, left, 0.0)))
        noise = shrinkage_noise(discarded, float(deviations[k]) ** 2, self.n, mean.shape[0], k)
        kept = backend.asarray(deviations[:k] ** 2, backend.double)
        factors = Factors.of(loadings[:, :k].T, kept, noise, scale)
        spread = xp.where(squares > 0, xp.sqrt(squares), 1.0)
        return _Refit(factors, mean, scale, spread, loadings[:, k:], noise)


def _inverse_root(scatter: Array, sizes: Array, backend: Backend) -> Array:
    """A matrix that whitens scores, and drops what is rounding beside their terms' `sizes`."""
    both = to_host(backend.xp.concat([scatter, sizes[None, :]])).astype(float)
    matrix, lengths = both[:-1], both[-1] ** 0.5
    lengths[lengths == 0] = 1.0
    values, vectors = np.linalg.eigh(matrix / lengths / lengths[:, None])
    values[values <= LOST_ROUNDINGS * backend.eps(backend.double)] = np.inf
    return backend.asarray(vectors / np.sqrt(values) / lengths[:, None], backend.double)


def _aligned(loadings: Array, target: Array, backend: Backend) -> Array:
    """The rotation of `loadings` nearest to `target`. It is the same model, and can be compared."""
    left, _, right = np.linalg.svd(to_host(target @ loadings.T).astype(float))
    return backend.asarray(left @ right, backend.double) @ loadings


def _packed(factors: Factors, mean: Array) -> Array:
    return factors.backend.xp.concat([factors.loadings, factors.noise[None, :], mean[None, :]])
