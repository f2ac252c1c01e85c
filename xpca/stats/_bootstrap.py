"""Percentile intervals for the variances and loadings, by Efron's bootstrap.

The model is fitted again to rows drawn with replacement. A resample's axes may come in another
order and with other signs. So they are paired one to one with the model's, in the way that
maximizes the sum of the absolute cosines.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, move, to_host
from .._data import joining, working_on
from .._data.rows import Rows
from .._errors import import_extra, warn
from .._model.fitted import Fitted
from ._distances import measure_sample
from ._labelled import by_bound
from ._model import (
    Estimator,
    as_float64,
    deviations,
    fitted,
    generator,
    read_for,
    require_count,
    require_probability,
)
from ._ordinary import why_not_ordinary
from ._overlap import Overlap
from ._resampling import split_weights, unfitted_like
from ._scaled import ScaledRows


class Bootstrap(NamedTuple):
    """The result of `bootstrap`."""

    explained_variance: Array
    loadings: Array


def bootstrap(
    pca: Estimator,
    X: Array,
    *,
    sample_weight: Array = None,
    draws: int = 200,
    level: float = 0.95,
    random_state: Any = None,
) -> Bootstrap:
    """Refit the model to `draws` resamples of `X`, the rows that it was fitted on.

    Each field holds the lower and the upper end of intervals that cover a share `level` of the
    draws. An interval that would be biased is NaN. `sample_weight` must be that of the fit, and
    each row that is drawn brings its weight along. `random_state` is an integer or a NumPy
    Generator. None is a fixed seed.

    Returns:
        explained_variance: (2, k) Of each draw's variances in sorted order.
        loadings: (2, d, k) Of each draw's axes, paired with the model's and signed alike.
    """
    require_count("draws", draws, least=2)
    require_probability("level", level)
    optimize, rng = import_extra("scipy.optimize", "stats"), generator(random_state)
    axes = as_float64(fitted(pca).components)
    rows, weights = _fitted_rows(pca, X, sample_weight)
    refit, n = unfitted_like(pca, len(axes)), rows.shape[0]

    def fit_to(indices: Array) -> Fitted:
        with rows.exact():
            resample = joining.taken(rows, indices)
        # The total weight is the divisor of the variances, so every resample keeps it.
        drawn = None
        if weights is not None:
            drawn = weights[indices] * weights.sum() / weights[indices].sum()
        try:
            return fitted(refit.fit(resample, sample_weight=drawn))
        except ValueError as error:
            raise ValueError(f"A resample of X could not be fitted. {error}") from error

    variances, loadings = [], []
    for _ in range(draws):
        model = fit_to(np.sort(rng.integers(n, size=n)))
        drawn, spreads = to_host(model.components), to_host(model.deviations)
        cosines = axes @ drawn.T
        own, partners = optimize.linear_sum_assignment(abs(cosines), maximize=True)
        signs = np.copysign(1, cosines[own, partners]).astype(drawn.dtype)
        variances.append(spreads.astype(float) ** 2)
        loadings.append((drawn.T * spreads)[:, partners] * signs)

    # The resamples' variances lie as far from the model's as those do from the truth. So a bias of
    # half a deviation puts an interval a whole one off, and 95% becomes 83%. A loading has an error
    # of its own, beside which the variance's bias counts only when it is far larger.
    bias = _bias(fit_to(np.arange(n)), np.array(variances))
    wrong_variances, wrong_loadings = bias > 0.5, bias > 3
    if wrong_variances.any():
        warn(
            f"The variance of PC{wrong_variances.argmax() + 1} is too biased for an interval, so "
            "such components get NaN. X has too few rows for its columns, or the variance is too "
            "close to that of another component."
        )
    tail, dtype = (1 - float(level)) / 2, rows.origin.float_type(rows.single)
    intervals = (
        np.where(wrong, np.nan, np.quantile(x, [tail, 1 - tail], axis=0))
        for x, wrong in ((variances, wrong_variances), (loadings, wrong_loadings))
    )
    return Bootstrap(*(by_bound(move(x, rows.origin, dtype), X) for x in intervals))


def _fitted_rows(pca: Estimator, X: Array, sample_weight: Array) -> tuple[Rows, Array]:
    """A copy of the rows that have weight, and any weights. They must be those of the fit.

    A sample of an unweighted fit's rows is allowed too, for a table that is too large to copy.
    """
    model = fitted(pca)
    data = ScaledRows(pca, read_for(pca, X, sample_weight=sample_weight))
    distances = measure_sample(data)
    with working_on(data.rows, pca.progress and data.rows.in_batches) as rows:
        if distances.overlap != Overlap.EXACT:
            cause = "X has another number of rows, mean or variance than the model was fitted on."
            if model.weighted:
                raise ValueError(
                    f"{cause} The fit weighted its rows, by sample_weight or a halflife, so give "
                    "the same rows, and those weights as sample_weight."
                )
            if sample_weight is not None:
                raise ValueError("The model was fitted without weights, so give no sample_weight.")
            may_be_sample = rows.counted().shape[0] <= model.rows
            is_sample = may_be_sample and not why_not_ordinary(data, distances.sample())
            if not (is_sample or distances.overlap == Overlap.NEARLY):
                raise ValueError(f"{cause} Give the same rows, or a random sample of them.")
        if rows.weights is None:
            return joining.in_memory(rows), None
        return split_weights(rows, sample=False)


def _bias(model: Fitted, drawn: Array) -> Array:
    """The bias of each variance over its standard error, given the resamples' variances."""
    own, n, draws = deviations(model) ** 2, model.rows, len(drawn)
    divisors = np.where(own > 0, own, np.inf)  # a null component has no bias

    # Each variance takes at least 1/n of all the variance after it (Lawley), and the deviation of a
    # normal sample's variance is sqrt(2 / n) of it.
    later = own.sum() - np.cumsum(own) + float(model.noise) ** 2 * model.axes_left
    expected = later / n / (divisors * math.sqrt(2 / n))
    if draws < 20:  # too few to know their deviation
        return expected

    # The resamples show the rest, as between variances that nearly tie. Those within 0.1% of each
    # other may differ only by the solver's error. Two standard errors of their mean are chance.
    spreads = np.maximum((drawn / divisors).std(axis=0), 1e-3)
    observed = abs(drawn.mean(axis=0) - own) / divisors / spreads - 2 / math.sqrt(draws)
    return np.maximum(expected, observed)
