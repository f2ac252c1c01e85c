"""Each row's T² and Q, from one pass over a table."""

from typing import NamedTuple

import numpy as np

from .._backends import Array
from .._model.projection import whitening
from ._model import as_float64
from ._overlap import MomentSums, Overlap
from ._resampling import sampled_indices
from ._scaled import ScaledBlock, ScaledRows


class Distances(NamedTuple):
    values: Array  # (m, 2) T² and Q in NumPy's float64, or NaN for a row with no values or weight
    unit: float  # Q is in units of its square, which keeps it in range
    overlap: Overlap  # of the table with the rows that the model was fitted on

    def sample(self) -> Array:
        """The `values` of up to 20,000 rows that have them."""
        values = self.values[sampled_indices(len(self.values))]
        return values[~np.isnan(values[:, 0])]


def measure(data: ScaledRows, chosen: Array = None) -> Distances:
    """Keep the distances of all the rows, or of the `chosen` ones, whose numbers ascend."""
    backend, xp, model, weights = data.backend, data.xp, data.model, data.rows.weights
    with data.rows.exact():
        n = data.rows.counted().shape[0]
    values, sums = np.empty((n if chosen is None else len(chosen), 2)), MomentSums(data)

    def add_rows(block: ScaledBlock) -> None:
        scores, residuals = block.parts()
        counted = backend.cast(block.present, backend.double)
        counted = counted if weights is None else counted * weights[block.where, None]
        sums.add(block.rows, scores, residuals, counted)

        t2 = xp.sum((scores * whitening(model, 0.0)) ** 2, axis=1)
        both = xp.stack([t2, xp.sum(block.parts_of_q(residuals), axis=1)], axis=1)
        both = as_float64(xp.where(counted > 0, both, xp.nan))
        start, stop = block.where.start, block.where.stop
        if chosen is not None:
            first, last = np.searchsorted(chosen, [start, stop])
            values[first:last] = both[chosen[first:last] - start]
        elif stop <= n:  # a loader that has grown is refused at the end of its pass
            values[start:stop] = both

    data.visit(add_rows)
    return Distances(values, data.unit, sums.overlap())


def measure_sample(data: ScaledRows) -> Distances:
    """As `measure`, in memory that does not grow with the rows."""
    with data.rows.exact():
        return measure(data, sampled_indices(data.rows.counted().shape[0]))
