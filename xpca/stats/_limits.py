"""The values of T² and Q beyond which a row is an outlier.

There are two questions, which quality control calls Phase I and Phase II. Which of the fitted rows
are outliers? And is a new row like the ordinary ones? Each has limits of its own.
"""

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from .._backends import Array
from .._estimators.parameters import require
from .._model.fitted import Fitted
from ._distances import Distances, measure_sample
from ._held_out import as_if_new
from ._model import Estimator, deviations, fitted, read_for, require_probability
from ._ordinary import why_not_new, why_not_ordinary
from ._overlap import Overlap
from ._quantiles import (
    box_quantile,
    distributions,
    jackson_mudholkar_quantile,
    tail_of,
    upper_quantile,
    without_gross_outliers,
)
from ._scaled import ScaledRows


class Limits(NamedTuple):
    """The result of `control_limits`."""

    t2: float
    q: float


def control_limits(
    pca: Estimator,
    X: Array,
    alpha: float = 0.05,
    *,
    rows: Literal["new", "fitted"] = "new",
    sample_weight: Array = None,
) -> Limits:
    """The T² and the Q that a share `alpha` of ordinary rows would each exceed.

    Args:
        X: Ordinary rows: either all of those that were fitted, or others like them.
        rows: The rows that will be judged. Use "fitted" to find the outliers among the rows that
            the model was fitted on, which lie closer to it than "new" ones. `X` must be those rows.
        sample_weight: The weights of the fit, if it had any and `X` is its rows.
    """
    require_probability("alpha", alpha)
    require(isinstance(rows, str) and rows in ("new", "fitted"), "rows", rows, '"new" or "fitted"')
    distributions()  # so that a lack of SciPy shows before the work
    model = fitted(pca)
    data = ScaledRows(pca, read_for(pca, X, sample_weight=sample_weight))
    distances = measure_sample(data)
    if distances.overlap < Overlap.NEARLY and (rows == "fitted" or sample_weight is not None):
        argument = 'rows="fitted"' if sample_weight is None else "sample_weight"
        raise ValueError(
            f"{argument} is for the rows that the model was fitted on, but X has another number of "
            f"rows, mean or variance. {advice_on_fitted_rows(model)}".strip()
        )
    if rows == "fitted":
        return limits_for_fitted_rows(model, distances, float(alpha))
    return limits_for_new_rows(calibrated(data, distances), float(alpha))


def advice_on_fitted_rows(model: Fitted) -> str:
    """Why a model may fail to recognize its own rows, as the end of a message."""
    advice = []
    if model.weighted:
        advice.append(
            "The fit weighted its rows, by sample_weight or a halflife. If these are its rows, "
            "give control_limits those weights as sample_weight."
        )
    if model.missing == "impute" and model.gap_noise is None:
        advice.append(
            "If this model was truncated after imputing gaps, it no longer fills them as its fit "
            "did, so fit it again with the smaller n_components."
        )
    return " ".join(advice)


def limits_for_fitted_rows(model: Fitted, ordinary: Distances, alpha: float) -> Limits:
    """T² has a Beta distribution (Tracy, Young and Mason). That of Q comes from `ordinary`."""
    k, n = _rank(model), model.weight
    freedom = n - 1 if model.options.center else n
    largest = (n - 1) * freedom / n  # no fitted row can exceed this
    if 0 < k < freedom:
        t2 = largest * distributions().beta.isf(alpha, k / 2, (freedom - k) / 2)
    else:  # every row then has the largest T², and rounding must not make outliers of some
        t2 = largest * 1.001 if k else 0.0
    q = box_quantile(ordinary.sample()[:, 1], alpha)
    return Limits(float(t2), q * ordinary.unit * ordinary.unit)


def limits_for_new_rows(model: Fitted, alpha: float) -> Limits:
    """The limits that a `calibrated` model holds, or that one from an older file does."""
    t2 = float(_f_distribution(model).isf(alpha)) if _rank(model) else 0.0
    if model.q_tail is None:
        assert model.residuals
        length, theta2, theta3 = model.residuals
        q = length and length * length * jackson_mudholkar_quantile(theta2, theta3, alpha)
        return Limits(t2, q)
    # The powers matter only if alpha is under 1 / m for m rows. They kept the false alarms of both
    # light and heavy tails nearest to alpha, in the simulations of docs/stats.md.
    if model.t2_tail is not None:
        t2 = upper_quantile(model.t2_tail, alpha, power=1 / 3)
    unit = float(deviations(model)[0]) or 1.0
    return Limits(t2, upper_quantile(model.q_tail, alpha, power=0.1) * unit * unit)


def calibrated(data: ScaledRows, distances: Distances) -> Fitted:
    """The model, with all that its limits for new rows need of some ordinary rows."""
    model = fitted(data.pca)
    if (k := _rank(model)) >= model.weight:
        raise ValueError(
            f"The limit of T² needs more rows than components, but the model's {k} components were "
            f"fitted on {model.weight:g} rows, counting weights. Ask for fewer components."
        )
    refitted = _needs_refits(data, distances)
    values = as_if_new(data) if refitted else distances.sample()
    t2, q = (without_gross_outliers(column) for column in values.T)
    t2_tail = None if _follows_f(model, t2, refitted) else tail_of(t2)
    return replace(model, t2_tail=t2_tail, q_tail=tail_of(q), residuals=None)


def _needs_refits(data: ScaledRows, distances: Distances) -> bool:
    """Whether the model has seen these rows. They are refused if they cannot set its limits."""
    if distances.overlap == Overlap.EXACT:
        return True
    model, values = data.model, distances.sample()
    with data.rows.exact():
        share = data.rows.counted().shape[0] / model.rows
    require_ordinary(data, values)
    # Refits of a table of about the fit's size are right whether or not the model has seen it.
    if distances.overlap > Overlap.NONE and 0.7 <= share <= 2:
        return True
    if cause := why_not_new(data, values):
        _refuse(model, cause)

    # A fit lowers the Q of its own rows by about 2 (k + 1) / n of it, and the deviation of Q is
    # about sqrt(2 / d) of it. A tenth of a deviation is too little to matter.
    if (data.rank + 1) * math.sqrt(2 * model.width) / model.rows > 0.1:
        if distances.overlap > Overlap.NONE and share < 1:
            _refuse(model, "They seem to be some of the fitted rows.")
        if model.weighted and share == 1:  # weights that differ much can hide the overlap
            _refuse(model, "They are as many as were fitted, and may be those.")
    return False


def require_ordinary(data: ScaledRows, values: Array) -> None:
    """Faults would raise the limits, and so hide themselves."""
    if cause := why_not_ordinary(data, values):
        _refuse(data.model, cause)


def _refuse(model: Fitted, cause: str) -> NoReturn:
    raise ValueError(
        f"These rows cannot set the limits. {cause} Give all the rows that the model was fitted "
        f"on, or ordinary rows that it has not seen. {advice_on_fitted_rows(model)}".strip()
    )


def _rank(model: Fitted) -> int:
    """Null components add nothing to T²."""
    return int(np.count_nonzero(deviations(model)))


def _f_distribution(model: Fitted) -> Any:
    """The textbook's, of T² for a new normal row. It takes the components to be known."""
    k, n = _rank(model), model.weight
    return distributions().f(k, n - k, scale=k * (n - 1) / (n - k))


def _follows_f(model: Fitted, t2: Array, refitted: bool) -> bool:
    """Whether new rows' `t2` agrees with the F distribution, which is then the surer guide."""
    if not _rank(model):
        return True
    p_values, m = _f_distribution(model).sf(t2), len(t2)

    # If it agrees, these z-values are standard normal. Components that follow the noise of the
    # fitted rows lower their mean, and a shift of 0.1 moves a 1% rate by a quarter. The fitted rows
    # set the variances, so only the mean of other rows needs an allowance for chance.
    z = distributions().norm.isf(np.clip(p_values, 1e-12, 1 - 0.5 / m))
    tolerance = 0.1 if refitted else 0.1 + 1 / math.sqrt(m)
    if abs(z.mean()) > tolerance:
        return False
    if abs(z.std() - 1) > 2 / math.sqrt(2 * m):  # two standard errors, which heavy tails exceed
        return False
    # A few far rows move neither, so we also count the rows beyond the usual limits.
    return all(
        distributions().binomtest(int(np.sum(p_values < alpha)), m, alpha).pvalue > 0.01
        for alpha in (0.05, 0.01, 0.001)
    )
