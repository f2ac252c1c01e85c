"""The values of T² and Q beyond which a row is an outlier.

There are two questions, which quality control calls Phase I and Phase II. Which of the fitted rows
are outliers? And is a new row like the ordinary ones? Each has limits of its own.
"""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from .._backends import Array
from .._estimators.parameters import require
from .._model.fitted import Fitted
from ._distances import Distances, measure_sample
from ._held_out import as_if_new
from ._model import Estimator, deviations, fitted, require_probability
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
    pca: Estimator, X: Array, alpha: float = 0.05, *, rows: Literal["new", "fitted"] = "new"
) -> Limits:
    """The T² and the Q that a share `alpha` of ordinary rows would each exceed.

    Args:
        X: Ordinary rows: either all of those that were fitted, or others like them.
        rows: The rows that will be judged. Use "fitted" to find the outliers among the rows that
            the model was fitted on, which lie closer to it than "new" ones. `X` must be those rows.
    """
    require_probability("alpha", alpha)
    require(isinstance(rows, str) and rows in ("new", "fitted"), "rows", rows, '"new" or "fitted"')
    distributions()  # so that a lack of SciPy shows before the work
    distances = measure_sample(data := ScaledRows(pca, X))
    if rows == "new":
        return limits_for_new_rows(calibrated(data, distances), float(alpha))
    if not distances.are_fitted:
        raise ValueError(
            'rows="fitted" needs the rows that the model was fitted on, without sample weights, '
            "but X has another number of rows, mean or variance."
        )
    return limits_for_fitted_rows(fitted(pca), distances, float(alpha))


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
    t2 = _f_limit(model, alpha)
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
    if distances.are_fitted:
        values = as_if_new(data)
    else:
        require_ordinary(data, values := distances.sample())
    t2, q = (without_gross_outliers(column) for column in values.T)
    t2_tail = None if _follows_f(model, t2, distances.are_fitted) else tail_of(t2)
    return replace(model, t2_tail=t2_tail, q_tail=tail_of(q), residuals=None)


def require_ordinary(data: ScaledRows, values: Array) -> None:
    """Refuse rows whose mean T² or Q is not what the model expects of new rows."""
    if (m := len(values)) < 2:
        raise ValueError(f"Limits need at least 2 rows with values, but X has {m}.")
    model, k, n = data.model, data.rank, data.model.count
    if n <= k + 2:  # such a fit gives nothing to go by
        return
    (t2, q), (t2_spread, q_spread) = values.mean(axis=0), values.std(axis=0, ddof=1)
    # Times a spread, this is the difference of means that chance exceeds once in a thousand.
    chance = distributions().t.isf(0.001, m - 1) * math.sqrt(1 / m + 1 / n)
    # Rows whose Q is low by chance also have a low spread, so we bound that side in logarithms.
    q_at_most = q and q * math.exp(min(chance * q_spread / q, 100))
    leeway = 1.25  # real rows are seldom quite like those of another day
    # The components took some noise from their own rows. New rows leave more: about `growth` times
    # as much, and up to its fourth power if the components are no stronger than the next ones.
    own, growth = data.mean_q, (n - 1) / (n - 1 - k)
    most = own * growth**4 * leeway
    if model.gap_noise is not None:  # the noise of imputed values is only estimated
        most *= leeway
    # A limit that is low by a quarter of Q's spread gives nearly twice the false alarms.
    leaning_matters = own * (growth - 1) > q_spread / 4 and model.missing != "mean"

    given_q, own_q = (x * data.unit * data.unit for x in (q, own))
    mean_q = f"Their mean Q is {given_q:.3g}, where the model's own is {own_q:.3g}."
    faulty = "Faulty rows would raise the limits and hide themselves."
    if t2 - chance * t2_spread > leeway * k * (n + 1) / (n - k - 2):
        cause = f"Their mean T² is {t2:.3g}, where the model's own is {k}. {faulty}"
    elif q - chance * q_spread > most:
        cause = f"{mean_q} {faulty}"
    elif leaning_matters and q_at_most < own * growth:
        cause = f"{mean_q} New rows leave more, so these may be some of those that were fitted."
    elif q_at_most < own / 2 and model.missing != "mean":  # means raise its own
        cause = f"{mean_q} Rows so clean would set a limit that most ordinary rows exceed."
    else:
        return
    raise ValueError(
        f"These rows cannot set the limits. {cause} Give all the rows that the model was fitted "
        "on, or ordinary rows that it has not seen."
    )


def _rank(model: Fitted) -> int:
    """Null components add nothing to T²."""
    return int(np.count_nonzero(deviations(model)))


def _f_limit(model: Fitted, alpha: float) -> float:
    """The textbook's limit of T² for a new normal row, if the components were known beforehand."""
    k, n = _rank(model), model.weight
    if not k:
        return 0.0
    return float(k * (n - 1) / (n - k) * distributions().f.isf(alpha, k, n - k))


def _follows_f(model: Fitted, t2: Array, are_fitted: bool) -> bool:
    """Whether new rows' `t2` agrees with the F distribution, which is then the surer guide."""
    k, n, m = _rank(model), model.weight, len(t2)
    if not k:
        return True
    p_values = distributions().f.sf(t2 * (n - k) / (k * (n - 1)), k, n - k)

    # The normal scores should have a mean of 0 and a deviation of 1. Components that lean towards a
    # few fitted rows lower that mean. The fitted rows set the variances, so chance moves it little.
    scores = distributions().norm.isf(np.clip(p_values, 1e-12, 1 - 0.5 / m))
    shift = 0.1 if are_fitted else 0.1 + 1 / math.sqrt(m)
    if abs(scores.mean()) > shift or abs(scores.std() - 1) > 2 / math.sqrt(2 * m):
        return False
    # A few far rows move neither, so we also count the rows beyond the usual limits.
    return all(
        distributions().binomtest(int(np.sum(p_values < alpha)), m, alpha).pvalue > 0.01
        for alpha in (0.05, 0.01, 0.001)
    )
