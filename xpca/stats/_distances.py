"""Each row's T² and Q, and whether the rows are those that the model was fitted on.

A model leans towards its own rows, which therefore lie closer to it than new ones do. So the two
kinds need different limits. The model holds no rows, but it does hold their moments.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backends import Array
from .._model.ignored import used
from .._model.projection import whitening
from ._model import as_float64
from ._resampling import sampled_indices
from ._scaled import ScaledBlock, ScaledRows


class Distances(NamedTuple):
    values: Array  # (m, 2) T² and Q in NumPy's float64, or NaN for a row with no values
    unit: float  # Q is in units of its square, which keeps it in range
    are_fitted: bool

    def sample(self) -> Array:
        """The `values` of up to 20,000 rows that have them."""
        values = self.values[sampled_indices(len(self.values))]
        return values[~np.isnan(values[:, 0])]


def measure(data: ScaledRows, chosen: Array = None) -> Distances:
    """Make one pass over the rows. Keep the distances of all, or of the ascending `chosen` ones."""
    xp, model = data.xp, data.model
    with data.rows.exact():
        n = data.rows.counted().shape[0]
    values, sums = np.empty((n if chosen is None else len(chosen), 2)), _MomentSums(data)

    def add_rows(block: ScaledBlock) -> None:
        scores, residuals = block.parts()
        sums.add(block, scores, residuals)
        t2 = xp.sum((scores * whitening(model, 0.0)) ** 2, axis=1)
        both = xp.stack([t2, xp.sum(block.parts_of_q(residuals), axis=1)], axis=1)
        both = as_float64(xp.where(block.present, both, xp.nan))
        start, stop = block.where.start, block.where.stop
        if chosen is not None:
            first, last = np.searchsorted(chosen, [start, stop])
            values[first:last] = both[chosen[first:last] - start]
        elif stop <= n:  # a loader that has grown is refused at the end of its pass
            values[start:stop] = both

    data.visit(add_rows)
    return Distances(values, data.unit, sums.match_the_fit())


def measure_sample(data: ScaledRows) -> Distances:
    """As `measure`, in memory that does not grow with the rows."""
    with data.rows.exact():
        return measure(data, sampled_indices(data.rows.counted().shape[0]))


class _MomentSums:
    """Sums over the rows, with their weights, of what the model knows about its own."""

    def __init__(self, data: ScaledRows) -> None:
        self.data, self.count, self.weight = data, 0, 0.0
        k, d = data.model.components.shape
        self.rows = np.zeros(d)
        self.squares = np.zeros(k + 1)  # of each score, and then of the residuals

    def add(self, block: ScaledBlock, scores: Array, residuals: Array) -> None:
        backend, xp, weights = self.data.backend, self.data.xp, self.data.rows.weights
        counted = backend.cast(block.present, backend.double)
        counted = counted if weights is None else counted * weights[block.where, None]

        def weighted_sums(x: Array) -> Array:
            return as_float64(backend.column_sums(backend.cast(x, backend.double) * counted))

        self.count += int(xp.count_nonzero(counted))
        self.weight += float(xp.sum(counted))
        self.rows += weighted_sums(block.rows)
        q = xp.vecdot(residuals, residuals)[:, None]
        self.squares += weighted_sums(xp.concat([scores**2, q], axis=1))

    def match_the_fit(self) -> bool:
        """Whether the count, the mean and the variances are the model's.

        Those of other rows would be off by about a standard error. We allow 3% of one, which lets
        the values be rounded in a file, and also the error of a float32 fit.
        """
        data, model = self.data, self.data.model
        if self.count != model.rows:
            return False
        tolerance = 0.03 * math.sqrt(2 / self.count) + 2e-4
        expected = np.append(data.spreads**2, data.mean_q) * (model.weight - 1) / model.weight
        if np.linalg.norm(self._mean_offset()) > tolerance * math.sqrt(expected.sum()):
            return False
        if model.solver in ("sketch", "sklearn"):  # these only approximate their variances
            return True
        found = self.squares / self.weight
        if model.gap_noise is not None:  # its mean Q makes up for the noise that imputed rows lack
            found[-1] = max(found[-1], expected[-1])
        return np.allclose(found, expected, rtol=tolerance, atol=1e-6 * expected[0])

    def _mean_offset(self) -> Array:
        """(d,) The mean of the rows less that of the fit, in the model's units."""
        data, model, offset = self.data, self.data.model, self.rows / self.weight
        if not model.options.center:
            if model.column_means is None:  # which files of versions 1 and 2 did not hold
                return np.zeros_like(offset)
            offset = offset - as_float64(model.column_means) / as_float64(model.scale) / data.unit
        return np.where(used(len(offset), model.ignored), offset, 0.0)
