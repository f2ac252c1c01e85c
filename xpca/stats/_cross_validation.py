"""Choosing the number of components by how well they predict entries of held-out rows.

Each entry is predicted from the rest of its row, by factor analysis of the other folds. Past the
true rank the error is nearly flat, so its least value falls anywhere. We take the fewest components
whose error is within half a standard error of the least. Breiman's rule allows a whole one, which
in simulations lost a weak component in a third of the tables.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, move, to_host
from .._data import joining, read_detached
from .._data.rows import Block, Rows
from .._estimators.parameters import require
from .._estimators.pca import PCA
from .._gaps.factors import Factors
from .._gaps.filling import filler
from ._factor_analysis import factor_analysis, prediction_errors
from ._labelled import by_count
from ._model import as_float64, fitted, generator, host_loadings, require_count
from ._resampling import sampled
from ._scaled import ScaledBlock, ScaledRows

# The search ends once this many further components have gained nothing.
LOOK_AHEAD = 5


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
        n_components: The fewest whose error is within half a standard error of the least, or 0.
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
    fewest_rows = n * (folds - 1) // folds  # in any one fit
    if n < folds or fewest_rows < 2:
        raise ValueError(f"X has {n} rows, which are too few for {folds} folds. Give fewer folds.")
    dealt = rng.permutation(n) % folds
    counts = _counts_by_fold(rows, dealt, folds)
    totals = counts.sum(axis=0)
    width = int(np.count_nonzero(totals - counts, axis=1).min())  # the fewest columns of any fit
    limit = max(0, min(fewest_rows, width) - 1)
    # The default stops at 50, since the work grows with the square of k, and with gaps its cube.
    most = min(limit, 50) if max_components is None else int(max_components)
    require(most <= limit, "max_components", most, f"at most {limit} for these rows and folds")

    # The factors are sought among the leading components. Twenty more than are needed gave the
    # same choices in simulations as all of them did.
    size = min(most + 20, limit + 1)

    def search(held: list[_Fold]) -> _ErrorCurve:
        unit = 1.0 if standardize else max(fold.largest_deviation for fold in held) or 1.0
        curve = _ErrorCurve(width, unit, rows.backend.eps(rows.dtype))
        for first in range(0, most + 1, LOOK_AHEAD):
            tried = range(first, min(first + LOOK_AHEAD, most + 1))
            parts = zip(*(fold.squares(tried, standardize, unit) for fold in held), strict=True)
            curve.extend(*map(np.concat, parts))
            if max_components is None and curve.choice <= tried[-1] - LOOK_AHEAD:
                break
        return curve

    curve = search([_Fold(rows, dealt == fold, size) for fold in range(folds)])
    has_gaps = bool(np.any((totals > 0) & (totals < n)))
    # Means in gaps that fall together add factors of their own, so that choice may be too high. It
    # is enough to impute the gaps with, and the search is then made again.
    k = min(curve.choice, fewest_rows - 2)
    if has_gaps and k > 0:
        curve = search([_Fold(rows, dealt == fold, size, impute=k) for fold in range(folds)])

    # With d - 1 components the model is the whole covariance, so no more could do better.
    if most < width - 1 and curve.still_falls:
        advice = f"Try max_components up to {limit}." if most < limit else "X has too few rows."
        raise ValueError(
            f"The error still falls at {most} components, so the best number is not known. {advice}"
        )
    with HOST.exact():
        errors = np.array(curve.errors) * curve.unit * curve.unit
        errors = move(errors, given.origin, given.origin.float_type(given.single))
    return CrossValidation(curve.choice, by_count(errors, X, "errors"))


class _Fold:
    """Some rows that are held out, and the correlations of the others."""

    def __init__(self, rows: Rows, held_out: Array, n_components: int, impute: int = 0) -> None:
        """The others' gaps are imputed with `impute` components, or take means if that is 0."""
        table = _imputed(rows, ~held_out, impute) if impute else rows
        pca = PCA(n_components, standardize=True, missing="mean").fit(
            table, sample_weight=~held_out
        )
        self.held_out, self.data = held_out, ScaledRows(pca, rows, fill=False)
        self.root = host_loadings(fitted(pca)).T
        deviations = as_float64(pca.scale_) * np.linalg.norm(self.root, axis=0)
        self.largest_deviation = float(deviations.max())

    def squares(self, counts: range, standardize: bool, unit: float) -> tuple[Array, Array]:
        """Each held-out row's number of values, and its sum of squared errors for each count.

        The errors are standardized, or else in the data's own units divided by `unit`.
        """
        data, backend, xp = self.data, self.data.backend, self.data.xp
        model, dtype = data.model, data.rows.dtype
        factors_by_count, found = [self._factors(k) for k in counts], []

        def add_rows(block: ScaledBlock) -> None:
            chosen = np.flatnonzero(self.held_out[block.where])
            if not len(chosen):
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
        table = np.concat(found)
        return table[:, 0], table[:, 1:]

    def _factors(self, k: int) -> Factors | None:
        """The model with k factors on the rows' device, or None if k is 0."""
        if not k:
            return None
        backend, dtype = self.data.backend, self.data.rows.dtype
        # With no noise, a prediction error would be 0 / 0. This leaves it a third of the digits.
        found = factor_analysis(
            self.root, self.data.model.rows, k, least_noise=backend.eps(dtype) ** (2 / 3)
        )
        with backend.exact():
            return Factors(*(backend.asarray(x, dtype) for x in (found.loadings, found.noise)))


class _ErrorCurve:
    """The mean squared error for 0, 1, 2 and so on components, and the choice that it leads to."""

    def __init__(self, width: int, unit: float, eps: float) -> None:
        self.width, self.unit, self.eps = width, unit, eps
        self.errors: list[float] = []
        self.standard_errors: list[float] = []

    def extend(self, values: Array, squares: Array) -> None:
        """Add the next few counts, from the results of `_Fold.squares` for all the folds."""
        values, squares = values[values > 0], squares[values > 0]
        if not len(values):
            raise ValueError("X has too few values: no column has them in more than one fold.")
        # One stray value spoils every prediction in its row, and could outweigh all the other rows.
        # Normal rows seldom reach this cap: 1 in 4,000 if a single direction makes their errors.
        squares = np.minimum(squares, 5 * np.quantile(squares, 0.9, axis=0, method="lower"))
        squares /= values.mean()
        # Past 25 rows for each column, the standard error would be so small that the model's own
        # approximations count as gains.
        n = min(len(values), 25 * self.width)
        self.errors += squares.mean(axis=0).tolist()
        self.standard_errors += (squares.std(axis=0) / math.sqrt(n)).tolist()

    @property
    def tolerance(self) -> float:
        """Half the standard error of the least error, or the rounding of data with no noise."""
        best = int(np.argmin(self.errors))
        # In a table of a hundred values that is 10%, which would hide a true component.
        chance = min(self.standard_errors[best] / 2, 0.04 * self.errors[best])
        return max(chance, self.eps**0.75 * self.errors[0])

    @property
    def choice(self) -> int:
        return int(np.argmax(np.array(self.errors) <= min(self.errors) + self.tolerance))

    @property
    def still_falls(self) -> bool:
        """Whether more components than were tried might change the choice."""
        last, choice, gains = len(self.errors) - 1, self.choice, -np.diff(self.errors)
        if choice == last:
            return True
        if choice <= last - LOOK_AHEAD:
            return False
        # Near the end, a choice stands if it is an elbow, or if a few more gains like the last
        # would not add up to the tolerance.
        is_elbow = choice == 0 or gains[choice - 1] > 3 * self.tolerance
        return not is_elbow and LOOK_AHEAD * gains[-1] > self.tolerance


def _imputed(rows: Rows, weights: Array, k: int) -> Rows:
    """A copy with its gaps filled by k components of the rows that have weight.

    It starts from means. Ten rounds of filling and fitting are enough to choose k, and a fit with
    `missing="impute"` could take hundreds.
    """
    pca, d = PCA(k, standardize=True, missing="mean"), rows.shape[1]
    with rows.exact():
        table = rows = joining.in_memory(rows)
    for _ in range(10):
        model = fitted(pca.fit(table, sample_weight=weights))
        with rows.exact():
            fill = filler(model.to(rows.backend, rows.dtype), "impute")
            table = replace(rows, array=rows.map(fill, (d,), width=d))
    return table


def _counts_by_fold(rows: Rows, dealt: Array, folds: int) -> Array:
    """A (folds, d) table of how many values each column has in each fold."""
    if rows.sparse:  # which has no gaps
        return np.broadcast_to(np.bincount(dealt)[:, None], (folds, rows.shape[1]))
    backend = rows.backend

    def counts_in(where: slice, block: Block) -> Array:
        inside = backend.asarray(dealt[where] == np.arange(folds)[:, None], rows.dtype)
        return inside @ backend.cast(~backend.xp.isnan(block.values), rows.dtype)

    with rows.exact():
        return to_host(rows.reduce_blocks(counts_in, rows.dtype))
