"""Whether a table is the rows that a model was fitted on, or shares many rows with them.

A fit follows the noise of its own rows, which therefore lie closer to it than new ones do. So the
two kinds need different limits. The model holds no rows, but it does hold their moments.
"""

import math
from enum import IntEnum

import numpy as np

from .._backends import Array
from .._model.ignored import used
from .._model.projection import whitening
from ._model import as_float64
from ._scaled import ScaledRows


class Overlap(IntEnum):
    NONE = 0  # as far as the moments can tell
    SOME = 1  # the table probably holds many of the fitted rows, or consists of some
    NEARLY = 2  # it is the fitted rows but for a few; or the model is approximate, or was edited
    EXACT = 3  # it has the model's count, mean and variances


class MomentSums:
    """Weighted sums over a table, of what the model knows about its own rows."""

    def __init__(self, data: ScaledRows) -> None:
        k, d = data.model.components.shape
        self.data, self.count, self.weight = data, 0, 0.0
        self.rows = np.zeros(d)
        self.squares = np.zeros(k + 1)  # of each score, and then of the residuals
        # The residuals times each whitened score, and then times 1.
        self.products = np.zeros((k + 1, d))
        self.terms = self.q_squares = 0.0  # the squares of the terms of `products`, and of Q

    def add(self, rows: Array, scores: Array, residuals: Array, weights: Array) -> None:
        """`weights` is (m, 1), and is 0 for a row that does not count."""
        backend, xp, model = self.data.backend, self.data.xp, self.data.model

        def weighted_sums(x: Array) -> Array:
            return as_float64(backend.column_sums(backend.cast(x, backend.double) * weights))

        q = backend.cast(xp.vecdot(residuals, residuals)[:, None], backend.double)
        self.count += int(xp.count_nonzero(weights))
        self.weight += float(xp.sum(weights))
        self.rows += weighted_sums(rows)
        self.squares += np.append(weighted_sums(scores**2), weighted_sums(q))
        self.q_squares += float(weighted_sums(q**2)[0])

        ones = xp.ones_like(weights) * float(model.options.center)
        whitened = backend.cast(scores * whitening(model, 0.0), backend.double)
        factors = xp.concat([whitened, ones], axis=1) * weights
        self.products += as_float64(factors.T @ backend.cast(residuals, backend.double))
        self.terms += float(xp.sum(factors**2 * q))

    def overlap(self) -> Overlap:
        n = self.data.model.rows
        if self.count == n and self._has_the_models_moments():
            return Overlap.EXACT
        chance = self._chance_of_new_rows()
        if chance < 1e-6 and abs(self.count - n) <= 1 + n // 50:
            return Overlap.NEARLY
        return Overlap.SOME if chance < 0.01 else Overlap.NONE

    def _has_the_models_moments(self) -> bool:
        """The mean and the variances of other rows would be off by about a standard error.

        We allow 3% of one, which lets a file round the values, and the error of a float32 fit.
        """
        data, model = self.data, self.data.model
        tolerance = 0.03 * math.sqrt(2 / self.count) + 2e-4
        expected = np.append(data.spreads**2, data.mean_q) * (model.weight - 1) / model.weight
        if np.linalg.norm(self._mean_offset()) > tolerance * math.sqrt(expected.sum()):
            return False
        found = self.squares / self.weight
        if model.gap_noise is not None:  # its mean Q makes up for the noise that imputed rows lack
            found[-1] = max(found[-1], expected[-1])
        return np.allclose(found, expected, rtol=tolerance, atol=1e-6 * expected[0])

    def _mean_offset(self) -> Array:
        """The mean of the rows less that of the fit, in the model's units."""
        data, model, offset = self.data, self.data.model, self.rows / self.weight
        if not model.options.center:
            if model.column_means is None:  # which files of versions 1 and 2 did not hold
                return np.zeros_like(offset)
            offset = offset - as_float64(model.column_means) / as_float64(model.scale) / data.unit
        return np.where(used(len(offset), model.ignored), offset, 0.0)

    def _chance_of_new_rows(self) -> float:
        """At most how probable it is that new rows would give `products` as small as these.

        Over the fitted rows the residuals have a mean of 0 and no correlation with the scores, so
        the terms of `products` cancel. Those of new rows do not. Their squared sum over their sum
        of squares is x, which is then at least a chi-square over its degrees of freedom f. By
        Chernoff's bound, that is under x with a probability of at most (x e^(1 - x))^(f / 2).
        """
        if not self.terms:
            return 1.0
        x = np.sum(self.products**2) / self.terms
        if x >= 1:
            return 1.0
        # Q is like a chi-square with 2 mean² / variance degrees of freedom, and so is each product.
        data, mean_q = self.data, self.squares[-1] / self.weight
        variance = max(self.q_squares / self.weight - mean_q**2, 0.0)
        most = min(data.model.width - data.rank, self.count)
        degrees = most if 2 * mean_q**2 >= most * variance else 2 * mean_q**2 / variance
        f = degrees * min(data.rank + data.model.options.center, self.count - 1)
        return float((x * math.exp(1 - x)) ** (f / 2))
