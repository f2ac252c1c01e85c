"""Filling the gaps of rows, with the model held still.

A row's fixed point (project it, shrink score i by `1 - noise / variance_i`, reconstruct its gaps)
is the mean of a Gaussian factor model, given the row's known entries. So it takes no iteration,
only a k x k system.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._backends import Array, Backend, backend_of, tracing
from .._data.rows import slices

# A temporary array that grows with k squared is held to this many entries, or 16 MB.
MOST_ELEMENTS = 2**21


def shrinkage_noise(discarded: float, following: float, n: float, d: int, k: int) -> float:
    """The noise variance, from the sum of the `discarded` variances and the first of them."""
    if k >= min(n - 1, d):
        return 0.0
    return min(following, n * d / min(d, n - 1) * discarded / ((n - 1 - k) * (d - k)))


def shrinkage_factors(variances: Array, noise: Array) -> Array:
    """The share of each variance that is not noise: `max(0, 1 - noise / variance)`."""
    xp, kept = backend_of(variances).xp, variances > noise
    return xp.where(kept, 1 - noise / xp.where(kept, variances, 1.0), 0.0)


@dataclass(frozen=True)
class Factors:
    """Centred rows as `scores @ loadings` plus independent noise, with scores of unit variance."""

    loadings: Array  # (k, d)
    noise: Array  # (d,), the deviation in each column

    @classmethod
    def of(cls, loadings: Array, variances: Array, noise: Array, scale: Array) -> Self:
        """From (k, d) axes times their deviations, for data that was divided by `scale`."""
        roots = tracing.safe_sqrt(shrinkage_factors(variances, noise))
        return cls(loadings * roots[:, None] * scale, noise**0.5 * scale)

    @property
    def backend(self) -> Backend:
        return backend_of(self.loadings)

    def scores(self, centered: Array, known: Array) -> Array:
        """The (n, k) expected scores of the rows.

        `known` is 1 where there is a value and 0 in a gap, and `centered` is 0 in a gap. With L for
        the loadings of a row's known columns and N for their noise variances, its scores s solve

            (I + L @ inv(N) @ L.T) s = L @ inv(N) @ row
        """
        xp, n, (k, d) = self.backend.xp, centered.shape[0], self.loadings.shape
        right = centered @ self._weighted.T
        if not k:
            return right
        # Up to k = 16, eliminating in all the rows at once is quicker than LAPACK in each.
        if k <= 16 and d * k * k <= MOST_ELEMENTS:
            solve, entries_per_row = self._solve_together, k * k
        else:
            solve, entries_per_row = self._solve_each, k * d
        height = max(1, MOST_ELEMENTS // entries_per_row)
        return xp.concat([solve(known[at, :], right[at, :]) for at in slices(n, height)], axis=0)

    def _solve_each(self, known: Array, right: Array) -> Array:
        matrices = (known[:, None, :] * self._weighted) @ self.loadings.T + self._identity
        return self.backend.xp.linalg.solve(matrices, right[:, :, None])[:, :, 0]

    def _solve_together(self, known: Array, right: Array) -> Array:
        """Gaussian elimination, with the rows last. Positive definite systems need no pivoting."""
        xp, k, (terms, places) = self.backend.xp, right.shape[1], self._triangle
        matrices = xp.reshape(xp.take(terms @ known.T, places, axis=0), (k, k, -1))
        matrices += self._identity[:, :, None]
        system, pivots = xp.concat([matrices, right.T[:, None, :]], axis=1), []
        for _ in range(k):
            pivots.append(system[0, 1:, :] / system[0, 0, :])
            system = system[1:, 1:, :] - system[1:, :1, :] * pivots[-1]
        solution = pivots.pop()
        for row in reversed(pivots):
            first = row[-1:, :] - xp.sum(row[:-1, :] * solution, axis=0)
            solution = xp.concat([first, solution], axis=0)
        return solution.T

    @cached_property
    def _identity(self) -> Array:
        k = self.loadings.shape[0]
        return self.backend.xp.eye(k, dtype=self.loadings.dtype, device=self.backend.device)

    @cached_property
    def _weighted(self) -> Array:
        """The (k, d) loadings, each divided by the noise variance of its column."""
        xp = self.backend.xp
        # With no noise, a row of few values has a singular system. This floor balances the bias
        # that it brings against the rounding that it prevents, at half the digits each.
        floor = self.backend.eps(self.backend.double) ** 0.5 * xp.sum(self.loadings**2, axis=0)
        variances = xp.maximum(self.noise**2, floor)
        return self.loadings / xp.where(variances > 0, variances, 1.0)

    @cached_property
    def _triangle(self) -> tuple[Array, Array]:
        """Each column's term in the upper triangle of a row's matrix, and where each entry is."""
        backend, xp, k = self.backend, self.backend.xp, self.loadings.shape[0]
        i, j = np.triu_indices(k)
        places = np.empty((k, k), int)
        places[i, j] = places[j, i] = range(len(i))
        left = xp.take(self._weighted, backend.asarray(i), axis=0)
        right = xp.take(self.loadings, backend.asarray(j), axis=0)
        return left * right, backend.asarray(places.ravel())
