"""The values of T² and Q beyond which a row is an outlier."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from .._backends import Array
from .._errors import import_extra
from .._model.fitted import Fitted
from ._model import Estimator, deviations, fitted, require_probability
from ._residuals import Residuals, residual_moments
from ._scaled import ScaledRows

# Jackson and Mudholkar take (Q / θ1) ** h0 to be normal. h0 is 1/3 for equal residual variances
# and falls when one of them stands out among many. Below this value their limit's false-alarm
# rate is off by a fifth or more, and from 0 down the formula gives nonsense.
_LEAST_H0 = 0.2
# The factor by which the mean Q of ordinary rows may differ from the model's, beyond chance. Real
# data is not normal, and its other rows are seldom quite like those that were fitted.
_LEEWAY = 1.5
_IMPUTED = 2  # by which imputing a third of the values lowers the Q of a fit
_CHANCE = 3  # standard errors


class Limits(NamedTuple):
    """The result of `control_limits`."""

    t2: float
    q: float


def control_limits(pca: Estimator, X: Array, alpha: float = 0.05) -> Limits:
    """The T² and the Q that a share `alpha` of normally distributed rows would each exceed.

    `X` holds ordinary rows, such as those that were fitted. Its residuals set the limit of Q, so
    they are refused if those are unlike those of the fit.
    """
    require_probability("alpha", alpha)
    import_extra("scipy.stats", "stats")  # before the work, rather than after it
    return limits_for(with_residuals(pca, X), alpha)


def with_residuals(pca: Estimator, X: Array) -> Fitted:
    """The fitted model, with all that the limits need to know of the ordinary rows `X`."""
    data = ScaledRows(pca, X)
    found = residual_moments(data)
    _require_like_the_fit(data, found)
    # The limit is for complete rows, so it makes up for the noise that imputed values lack.
    length = math.sqrt(found.theta1 and found.theta1 / (1 - found.lost)) * data.unit
    return replace(fitted(pca), residuals=(length, found.theta2, found.theta3))


def limits_for(model: Fitted, alpha: float) -> Limits:
    assert model.residuals
    distributions, (length, theta2, theta3) = import_extra("scipy.stats", "stats"), model.residuals
    q = length and length * length * _q_limit(theta2, theta3, float(alpha), distributions)
    return Limits(_t2_limit(model, float(alpha), distributions), q)


def _t2_limit(model: Fitted, alpha: float, distributions: Any) -> float:
    k, n = int((deviations(model) > 0).sum()), model.weight  # null components add nothing to T²
    if not k:
        return 0.0
    if n <= k:
        raise ValueError(
            f"The limit of T² needs more rows than components, but the model's {k} components "
            f"were fitted on {n:g} rows, counting weights. Fit it with a smaller n_components."
        )
    return float(k * (n - 1) / (n - k) * distributions.f.isf(alpha, k, n - k))


def _require_like_the_fit(data: ScaledRows, found: Residuals) -> None:
    model, k, m, n = data.model, data.rank, found.rows, data.model.count
    if n <= k + 1:  # such a fit leaves no residual to go by
        return
    own, given = data.noise**2 * model.axes_left * (n - 1) / n, found.theta1 * (m - 1) / m
    factor = _LEEWAY * (1 + _CHANCE * math.sqrt(2 * found.theta2 * (1 / m + 1 / n)))
    # New rows leave more than fitted ones do, since the components leaned towards those.
    highest, lowest = own * factor * (n + k) / (n - 1 - k), own / factor
    if data.takes_gaps:  # imputed values lower the rows' Q, and means raise the model's
        lowest = 0.0
    if model.gap_noise is not None:
        highest *= _IMPUTED
    if not lowest <= given <= highest:
        given, own = (q * data.unit * data.unit for q in (given, own))
        raise ValueError(
            f"The rows that set the limit of Q have a mean Q of {given:.3g}, but the model's own "
            f"is {own:.3g}. Faulty rows would raise that limit and hide themselves. Compute the "
            "limits from ordinary rows, such as those that were fitted: control_limits(pca, "
            "ordinary), and limits= or reference= in plot.outliers."
        )


def _q_limit(theta2: float, theta3: float, alpha: float, distributions: Any) -> float:
    """The upper `alpha` quantile of a weighted sum of squared normals, with weights of sum 1."""
    h0 = 1 - 2 * theta3 / (3 * theta2**2)
    if h0 >= _LEAST_H0:
        mean, deviation = 1 + theta2 * h0 * (h0 - 1), h0 * math.sqrt(2 * theta2)
        return float(max(mean + deviation * distributions.norm.isf(alpha), 0) ** (1 / h0))
    # Pearson's approximation: the shifted and scaled chi-square with the same three moments.
    freedom = theta2**3 / theta3**2
    return float(1 + theta3 / theta2 * (distributions.chi2.isf(alpha, freedom) - freedom))
