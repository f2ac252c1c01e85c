"""Reading rows as the statistics need them: centred, scaled and with their gaps filled.

The model's own functions in `_model/projection.py` do the arithmetic. This module adds a common
unit that keeps squares in range, and a floor under residuals that are only rounding.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._data import working_on
from .._data.rows import Block, Rows, totals
from .._gaps.filling import Completed, shrinkage, to_completed
from .._gaps.lost_noise import kept_share
from .._model.fitted import Fitted
from .._model.projection import decompose, standardized
from ._model import Estimator, deviations, fitted, read_for


class ScaledBlock(NamedTuple):
    """Some rows. Whatever has no value and was not filled is zero, and so adds to no sum."""

    where: slice
    model: Fitted  # `ScaledRows.model`
    rows: Array  # (m, d), `(X - mean_) / (scale_ * unit)`
    gaps: Array  # (m, d), true where a column that the model uses had no value; or None if none
    present: Array  # (m, 1), false for a row with no values to impute from
    rounding: tuple[float, Array] | None  # of an entry: a share of it, and (d,) more
    imputation: tuple[Array, float] | None  # the `shrinkage` and the mean Q, if gaps are imputed

    def parts(self) -> tuple[Array, Array]:
        """The (m, k) scores, and the (m, d) residuals that the components leave."""
        xp, (scores, residuals) = self.model.backend.xp, decompose(self.model, self.rows)
        if self.rounding:
            # Each column's rounding reaches another only through the components that they share.
            squares = (self.rounding[0] * abs(self.rows) + self.rounding[1]) ** 2
            shares = self.model.components**2
            least = xp.sqrt(squares + squares @ shares.T @ shares)
            residuals = xp.where(abs(residuals) > least, residuals, 0.0)
        return scores, self.model.masked(residuals)

    def parts_of_q(self, residuals: Array) -> Array:
        """(m, d) What each column adds to a row's Q: in a complete row, its squared residual.

        Imputed values lack their noise. If a row keeps a share f of that, both the mean and the
        variance of its Q are f times a complete row's. One limit should suit every row, so we
        restore both with `Q / sqrt(f) + (1 - sqrt(f)) * mean Q`. The gaps share the second term.
        """
        backend, xp, squares = self.model.backend, self.model.backend.xp, residuals**2
        if self.imputation is None or self.gaps is None:
            return squares
        factors, mean_q = self.imputation
        root = backend.cast(xp.sqrt(kept_share(self.model, factors, self.gaps)), squares.dtype)
        gaps = backend.cast(self.gaps, squares.dtype)
        in_each_gap = (1 - root) * mean_q / xp.clip(xp.sum(gaps, axis=1), 1.0, None)
        return squares / root[:, None] + gaps * in_each_gap[:, None]


class ScaledRows:
    """The rows of `X`, in the `unit` of the first deviation, which keeps their squares in range.

    Gaps are filled as the model's `missing` says. Without `fill`, any model takes them, as zeros.
    `fitted` is the model beside the rows, and `model` is the same in that unit.
    """

    def __init__(self, pca: Estimator, X: Any, *, fill: bool = True) -> None:
        original = fitted(pca)
        original.require_variances()
        self.pca, self.rows = pca, read_for(pca, X, gaps=not fill)
        self.backend, self.xp = backend, xp = self.rows.backend, self.rows.backend.xp
        self.takes_gaps = not fill or pca._expects_gaps()
        self.filling = pca._missing() if fill and self.takes_gaps else None
        self.imputes = self.filling not in (None, "mean")
        self.count = 0  # of the rows that have values, once a pass has been made

        spreads = deviations(original)
        self.unit = float(spreads[0]) or 1.0
        self.spreads = spreads / self.unit  # (k,) on the host
        self.noise = float(original.noise) / self.unit
        self.rank = int(np.count_nonzero(spreads))
        self.mean_q = self.noise**2 * original.axes_left  # of complete rows of the fit
        with backend.exact():
            self.fitted = original.to(backend, self.rows.dtype)
            # A null component's direction is arbitrary, so what lies along it is residual.
            axes = xp.where(backend.asarray(spreads[:, None] > 0), self.fitted.components, 0.0)
            relative = backend.asarray(self.spreads, self.rows.dtype)
            zero_means = self.fitted.with_zero_means()
            self.model = replace(zero_means, components=axes, deviations=relative)
            discards_variance = spreads[-1] > 0 and self.noise > 0
            self._rounding = None if discards_variance else self._rounding_in(original)

    def add_up(self, summarize: Callable[[ScaledBlock], tuple[Any, ...]]) -> Any:
        """One pass, to the sum of each field of the summaries. Lists join, in the rows' order."""
        with working_on(self.rows, self.pca.progress and self.rows.in_batches) as rows:
            read, xp = self._reader(), self.xp

            def one_block(where: slice, block: Block) -> tuple[Any, ...]:
                scaled = read(where, block)
                invalid = xp.count_nonzero(~xp.isfinite(scaled.rows))
                return invalid, xp.count_nonzero(scaled.present), *summarize(scaled)

            invalid, count, *sums = rows.reduce_blocks(
                one_block, rows.dtype, totals, width=rows.shape[1]
            )
            if invalid:
                self._refuse_values(rows)
        self.count = int(count)
        return sums

    def visit(self, use: Callable[[ScaledBlock], None]) -> None:
        """One pass in this thread, which hands `use` each block in turn."""
        with working_on(self.rows, self.pca.progress and self.rows.in_batches) as rows:
            read, xp = self._reader(), self.xp
            rows.begin_pass()
            for part in rows.parts():
                for at, block in part.blocks(part.block_height(width=rows.shape[1]), rows.dtype):
                    scaled = read(slice(part.start + at.start, part.start + at.stop), block)
                    if not xp.all(xp.isfinite(scaled.rows)):
                        self._refuse_values(part)
                    use(scaled)

    def _refuse_values(self, rows: Rows) -> None:
        if not self.takes_gaps:
            rows.require_finite()
        raise ValueError("X is too large in magnitude beside the model's variances.")

    def _reader(self) -> Callable[[slice, Block], ScaledBlock]:
        """The function that reads a block. It goes to Dask's workers, so holds no `self`."""
        xp, unit = self.xp, self.unit
        model, rounding = self.model, self._rounding
        imputation = (shrinkage(self.fitted), self.mean_q) if self.imputes else None
        complete = None
        if self.takes_gaps:
            complete = to_completed(self.fitted, replace(self.rows, array=None), self.filling)

        def read(where: slice, block: Block) -> ScaledBlock:
            block, gaps, present = complete(block) if complete else Completed(block)
            rows = standardized(model, block) / unit
            if present is None:
                present = xp.ones_like(rows[:, :1], dtype=xp.bool)
            if gaps is not None:
                rows = xp.where(present & ~xp.isnan(block.values), rows, 0.0)
            return ScaledBlock(where, model, rows, gaps, present, rounding, imputation)

        return read

    def _rounding_in(self, original: Fitted) -> tuple[float, Array]:
        """If a model discards nothing, ordinary rows leave only rounding, which is no outlier.

        It is far below half the digits of a column's spread, plus the last digit of its mean.
        """
        xp, model = self.xp, self.model
        eps = max(self.backend.eps(self.rows.dtype), original.backend.eps(original.scale.dtype))
        stored = max(eps, float(np.max(self.rows.input_eps)))
        spreads = xp.linalg.vector_norm(model.loadings, axis=1)
        share = math.sqrt(eps) + stored
        return share, share * spreads + stored * abs(model.mean) / model.scale / self.unit
