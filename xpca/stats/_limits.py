"""The values of T² and Q beyond which a row is an outlier."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._errors import import_extra
from ._model import Model, as_float64
from ._scaled import Scaled
from ._tables import count_rows

# Jackson and Mudholkar take (Q / θ1) ** h0 to be normal. h0 is 1/3 for equal residual variances
# and falls when one of them stands out among many. Below this value their limit's false-alarm
# rate is off by a fifth or more, and from 0 down the formula gives nonsense.
_LEAST_H0 = 0.2


class Limits(NamedTuple):
    t2: float
    q: float


def control_limits(pca: Model, X: Array, alpha: float = 0.05) -> Limits:
    """The T² and the Q that a share `alpha` of normally distributed rows would each exceed.

    `X` holds ordinary rows, such as those that were fitted. Its residuals set the limit of Q.
    """
    require_probability("alpha", alpha)
    distributions = import_extra("scipy.stats", "stats")
    data = Scaled(pca, X)
    if data.count < 2:
        raise ValueError(f"Limits need at least 2 rows with values, but X has {data.count}.")
    t2 = _t2_limit(data, float(alpha), distributions)
    with data.backend.exact():
        theta1, theta2, theta3 = _residual_moments(data)
    q = theta1 and theta1 * _q_limit(theta2, theta3, float(alpha), distributions)
    return Limits(t2, q * data.unit * data.unit)


def require_probability(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be a number between 0 and 1, not {value!r}.")


def _t2_limit(data: Scaled, alpha: float, distributions: Any) -> float:
    k = int(np.count_nonzero(data.deviations))  # null components add nothing to T²
    if not k:
        return 0.0
    # The rows fitted, or the sum of their weights, less the error of finding it this way.
    n = float(f"{1 + (as_float64(data.pca.singular_values_)[0] / data.unit) ** 2:.6g}")
    if n <= k:
        raise ValueError(
            f"The limit of T² needs more rows than components, but the model's {k} components "
            f"were fitted on {n:g} rows, counting weights. Fit it with a smaller n_components."
        )
    return float(k * (n - 1) / (n - k) * distributions.f.isf(alpha, k, n - k))


def _residual_moments(data: Scaled) -> tuple[float, float, float]:
    """The sum θ1 of the residuals' eigenvalues, and the sums of their squares and cubes over θ1's.

    These are traces of powers of the covariance, so they need no eigendecomposition.
    """
    xp, d = data.xp, data.table.shape[-1]
    residuals = (rest for _, rest in data.parts(least=d))  # fewer rows would not repay a d x d sum
    if count_rows(data.table) >= d:
        product: Array = sum(block.T @ block for block in residuals)
    else:  # the Gram matrix is smaller, and has the same eigenvalues but for zeros
        whole = xp.concat(list(residuals))
        product = whole @ whole.T
    trace = float(xp.sum(xp.linalg.diagonal(product)))
    product = product / (trace or 1.0)
    theta2 = float(xp.sum(product**2))
    theta3 = float(xp.sum((product @ product) * product))
    return trace / (data.count - 1), theta2, theta3


def _q_limit(theta2: float, theta3: float, alpha: float, distributions: Any) -> float:
    """The upper `alpha` quantile of a weighted sum of squared normals, with weights of sum 1."""
    h0 = 1 - 2 * theta3 / (3 * theta2**2)
    if h0 >= _LEAST_H0:
        mean, deviation = 1 + theta2 * h0 * (h0 - 1), h0 * math.sqrt(2 * theta2)
        return float(max(mean + deviation * distributions.norm.isf(alpha), 0) ** (1 / h0))
    # Pearson's approximation: the shifted and scaled chi-square with the same three moments.
    freedom = theta2**3 / theta3**2
    return float(1 + theta3 / theta2 * (distributions.chi2.isf(alpha, freedom) - freedom))
