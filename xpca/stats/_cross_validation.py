"""Choosing the number of components by how well they predict entries of held-out rows.

Each entry is predicted from the rest of its row, by factor analysis of the other folds. Past the
true rank the error is nearly flat, so its least value falls anywhere. We take the fewest components
whose error is within one standard error of the least, which is Breiman's rule.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, move, to_host
from .._data import read_detached
from .._data.rows import Block, Rows
from .._estimators.parameters import require
from .._estimators.pca import PCA
from .._gaps.factors import Factors
from ._factor_analysis import factor_analysis, prediction_errors
from ._labelled import by_count
from ._model import as_float64, fitted, generator, host_loadings, require_count
from ._resampling import sampled
from ._scaled import ScaledBlock, ScaledRows

MOST_BY_DEFAULT = 50  # components; the work grows with their square, and with gaps their cube
LOOK_AHEAD = 5  # components, which must gain nothing for the search to end


class CrossValidation(NamedTuple):
    """The result of `cross_validate`."""

    n_components: int
    errors: Array


def cross_validate(
    X: Array,
    max_components: int | None = None,
    *,
    standardize: bool = True,
    folds: int = 5,
    random_state: Any = None,
) -> CrossValidation:
    """Find how many components it takes to predict new rows. `X` may have gaps.

    By default it tries more components until the error levels off, up to 50. The call is refused if
    the error still falls at the last number tried. `random_state` is an integer or a NumPy
    Generator, which deals the rows into `folds`. None is a fixed seed.

    Returns:
        n_components: The fewest whose error is within one standard error of the least. It may be 0.
        errors: For 0, 1, 2 and so on components, the mean squared error of an observed entry, in
            the units of `(X - mean_) / scale_` for the rows that were fitted.
    """
    require_count("folds", folds, least=2)
    if max_components is not None:
        require_count("max_components", max_components, least=0)
    rng, given = generator(random_state), read_detached(X, gaps=True)
    # The errors divide by what the components leave of each column, which needs all the digits.
    rows = replace(sampled(given), dtype=given.backend.double)
    n = rows.shape[0]
    if n < folds or (fewest_rows := n * (folds - 1) // folds) < 2:
        raise ValueError(f"X has {n} rows, which are too few for {folds} folds.")
    dealt = rng.permutation(n) % folds
    width = _fewest_columns(rows, dealt, folds)
    limit = max(0, min(fewest_rows, width) - 1)
    most = min(limit, MOST_BY_DEFAULT) if max_components is None else int(max_components)
    require(most <= limit, "max_components", most, f"at most {limit} for these rows and folds")

    # The factors are sought among the leading components. Twenty more than are needed gave the
    # same choices in simulations as all of them did.
    held = [_Fold(rows, dealt == fold, min(most + 20, limit + 1)) for fold in range(folds)]
    unit = 1.0 if standardize else max(fold.largest_deviation for fold in held) or 1.0
    curve = _ErrorCurve(width, rows.backend.eps(rows.dtype))
    for first in range(0, most + 1, LOOK_AHEAD):
        counts = range(first, min(first + LOOK_AHEAD, most + 1))
        curve.extend(np.concat([fold.squares(counts, standardize, unit) for fold in held]))
        if max_components is None and curve.choice <= counts[-1] - LOOK_AHEAD:
            break

    # With d - 1 components the model is the whole covariance, so no more could do better.
    if most < width - 1 and curve.still_falls:
        advice = f"Try max_components up to {limit}." if most < limit else "X has too few rows."
        raise ValueError(
            f"The error still falls at {most} components, so the best number is not known. {advice}"
        )
    with HOST.exact():
        errors = np.array(curve.errors) * unit * unit
        errors = move(errors, given.origin, given.origin.float_type(given.single))
    return CrossValidation(curve.choice, by_count(errors, X, "errors"))


class _Fold:
    """Some rows that are held out, and the correlations of the others."""

    def __init__(self, rows: Rows, held_out: Array, n_components: int) -> None:
        # A mean in a gap weakens a column's loadings and adds to its noise, but adds no factor.
        pca = PCA(n_components, standardize=True, missing="mean").fit(rows, sample_weight=~held_out)
        self.held_out, self.data = held_out, ScaledRows(pca, rows, fill=False)
        self.root = host_loadings(fitted(pca)).T
        deviations = as_float64(pca.scale_) * np.linalg.norm(self.root, axis=0)
        self.largest_deviation = float(deviations.max())

    def squares(self, counts: range, standardize: bool, unit: float) -> Array:
        """For each held-out row, its number of values, and its sum of squared errors at each count.

        The errors are standardized, or else in the data's own units divided by `unit`.
        """
        data, backend, xp = self.data, self.data.backend, self.data.xp
        model, dtype = data.model, data.rows.dtype
        factors_by_count, found = [self._factors(k) for k in counts], []

        def add_rows(block: ScaledBlock) -> None:
            if not len(chosen := np.flatnonzero(self.held_out[block.where])):
                return
            index = backend.asarray(chosen)
            rows = xp.take(block.rows, index, axis=0) * data.unit
            gaps = None if block.gaps is None else xp.take(block.gaps, index, axis=0)
            known = xp.broadcast_to(model.used, rows.shape) if gaps is None else model.used & ~gaps
            columns = [xp.sum(backend.cast(known, dtype), axis=1)]
            for factors in factors_by_count:
                errors = rows if factors is None else prediction_errors(factors, rows, gaps)
                errors = errors if standardize else errors * model.scale / unit
                columns.append(xp.sum(xp.where(known, errors, 0.0) ** 2, axis=1))
            found.append(as_float64(xp.stack(columns, axis=1)))

        data.visit(add_rows)
        return np.concat(found)

    def _factors(self, k: int) -> Factors | None:
        """On the rows' device. With no factors there is nothing to predict from."""
        if not k:
            return None
        backend, dtype = self.data.backend, self.data.rows.dtype
        # With no noise, a prediction error would be 0 / 0. This leaves it a third of the digits.
        found = factor_analysis(self.root, k, least_noise=backend.eps(dtype) ** (2 / 3))
        with backend.exact():
            return Factors(*(backend.asarray(x, dtype) for x in (found.loadings, found.noise)))


class _ErrorCurve:
    """The mean squared error for 0, 1, 2 and so on components, and the choice that it leads to."""

    def __init__(self, width: int, eps: float) -> None:
        self.width, self.eps = width, eps
        self.errors: list[float] = []
        self.standard_errors: list[float] = []

    def extend(self, rows: Array) -> None:
        """Add the next few counts. `rows` is the result of `_Fold.squares`, for all the folds."""
        rows = rows[rows[:, 0] > 0]
        if not len(rows):
            raise ValueError("X has too few values: no column has them in more than one fold.")
        # One stray value spoils every prediction in its row, and could outweigh all the other rows.
        # Normal rows seldom reach this cap: 1 in 4,000 if a single direction makes their errors.
        squares = np.minimum(rows[:, 1:], 5 * np.quantile(rows[:, 1:], 0.9, axis=0, method="lower"))
        squares /= rows[:, 0].mean()
        # Past 100 rows for each column, the standard error would be so small that the model's own
        # approximations count as gains.
        n = min(len(rows), 100 * self.width)
        self.errors += squares.mean(axis=0).tolist()
        self.standard_errors += (squares.std(axis=0) / math.sqrt(n)).tolist()

    @property
    def tolerance(self) -> float:
        """The standard error of the least error, or the rounding of data that has no noise."""
        best = int(np.argmin(self.errors))
        # In a table of a few hundred values it is about 10%, which would hide a true component.
        standard_error = min(self.standard_errors[best], 0.04 * self.errors[best])
        return max(standard_error, self.eps**0.75 * self.errors[0])

    @property
    def choice(self) -> int:
        return int(np.argmax(np.array(self.errors) <= min(self.errors) + self.tolerance))

    @property
    def still_falls(self) -> bool:
        """Whether a few more components, at the rate of the last, would change the choice."""
        last = len(self.errors) - 1
        if self.choice == last:
            return True
        gain = min(self.errors[:-1]) - self.errors[-1]
        return self.choice > last - LOOK_AHEAD and LOOK_AHEAD * gain > self.tolerance


def _fewest_columns(rows: Rows, dealt: Array, folds: int) -> int:
    """The fewest columns that have values outside any one fold."""
    if rows.sparse:
        return rows.shape[1]
    backend = rows.backend

    def counts_in(where: slice, block: Block) -> Array:
        outside = backend.asarray(dealt[where] != np.arange(folds)[:, None], rows.dtype)
        return outside @ backend.cast(~backend.xp.isnan(block.values), rows.dtype)

    with rows.exact():
        counts = to_host(rows.reduce_blocks(counts_in, rows.dtype))
    return int(np.count_nonzero(counts, axis=1).min())
