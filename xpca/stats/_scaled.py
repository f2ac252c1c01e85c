"""The data as the model decomposed it, a block at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backends import Array, backend_of, move, to_host
from .._data import dense_blocks
from .._data.dask import is_dask
from ._model import Model, as_float64, deviations, exact_mean, filled, plain
from ._tables import as_table


class Scaled:
    """`(X - mean_) / (scale_ * unit)`, on the device of `X`. Use it inside `backend.exact()`.

    `unit` is the first component's deviation, which keeps squares in range. Gaps are filled, and
    a row or column with no values is all zeros, so that it adds nothing to any sum.
    """

    def __init__(self, pca: Model, X: Any) -> None:
        self.pca, self.table = plain(pca), as_table(X)
        # The estimator checks the columns and values, and its result shows the device and type.
        t2 = self.pca.hotelling_t2(self.table)
        self.t2 = t2.compute() if is_dask(t2) else t2
        self.backend, self.dtype = backend_of(self.t2), self.t2.dtype
        self.deviations = deviations(self.pca)
        self.unit = float(self.deviations[0]) or 1.0

        xp = self.xp = self.backend.xp
        with self.backend.exact():
            self.present = ~xp.isnan(xp.reshape(self.t2, (-1, 1)))  # the rows that have values
            self.count = int(xp.count_nonzero(self.present))
            # A null component's direction is arbitrary, so it counts as part of the residual.
            self.axes = self.put(self.pca.components_) * self.put(self.deviations[:, None] > 0)
            mean = exact_mean(self.pca)
            scale = as_float64(self.pca.scale_) * self.unit
            self._mean, self._scale = self.put(mean), self.put(scale)
            self._mean_low = self.put(mean - to_host(self._mean))  # what rounding took from it

    def put(self, x: Array) -> Array:
        """`x` on the data's device, in the type of the results."""
        return move(x, self.backend, self.dtype)

    def blocks(self, origin: Array = 0.0, least: int = 1) -> Iterator[Array]:
        """(m, d) blocks of the rows, measured from `origin`. If it can be, m is at `least` that."""
        xp, stop = self.xp, 0
        for block in dense_blocks(self.table, least):
            start, stop = stop, stop + block.shape[0]
            centered = filled(self.pca, self.put(block)) - self._mean - self._mean_low
            rows = centered / self._scale - origin
            yield xp.where(self.present[start:stop, :] & ~xp.isnan(rows), rows, 0.0)

    def parts(self, least: int = 1) -> Iterator[tuple[Array, Array]]:
        """Each block as its (m, k) scores, and the (m, d) residuals that the components leave."""
        xp = self.xp
        discards_nothing = not (self.deviations[-1] and float(self.pca.noise_variance_))
        eps = float(max(xp.finfo(self.dtype).eps, np.finfo(to_host(self.pca.scale_).dtype).eps))
        for rows in self.blocks(least=least):
            scores = rows @ self.axes.T
            residuals = rows - scores @ self.axes
            if discards_nothing:
                # Then ordinary rows leave only rounding, which must not pass for an outlier. It is
                # far below half the digits of the row, or of the first deviation if that is more.
                real = xp.vecdot(residuals, residuals) > eps * (1 + xp.vecdot(rows, rows))
                residuals = xp.where(real[:, None], residuals, 0.0)
            yield scores, residuals

    def double(self, x: Array) -> Array:
        """`x` in float64 if the device has it, because a float32 sum of many rows loses digits."""
        return self.backend.cast(x, self.backend.double)
