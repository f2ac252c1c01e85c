"""The value that a share alpha of rows will exceed, estimated from the T² or Q of some rows.

Real rows are seldom normal, so limits for new rows come from order statistics. Whatever their
distribution, a new value exceeds the r-th largest of m with probability r / (m + 1).
"""

import math
from typing import Any

import numpy as np

from .._backends import Array
from .._errors import import_extra
from .._model.fitted import Tail


def distributions() -> Any:
    return import_extra("scipy.stats", "stats")


def without_gross_outliers(values: Array) -> Array:
    """The values in falling order, less any few that are over ten times all the rest.

    One mistyped number would otherwise put every strict limit beyond itself. Even in Student's t
    with 3 degrees of freedom, the largest square is ten times the next in only 3% of samples.
    """
    values = np.sort(values)[::-1]
    # That is 1 of 10 values, 3 of 100 and 8 of 1,000. More would be a rare kind of ordinary row.
    few = min(1 + math.isqrt(len(values)) // 4, len(values) - 2)
    jumps = np.flatnonzero(values[:few] > 10 * values[1 : few + 1])
    return values[jumps[-1] + 1 :] if len(jumps) else values


def tail_of(falling: Array) -> Tail:
    """Keep each of the 20 largest values, and after those one for each 5% step in rank."""
    count = len(falling)
    ranks = np.unique(np.geomspace(1, count, 2 + int(20 * math.log(count))).round().astype(int))
    return Tail(tuple(ranks.tolist()), tuple(falling[ranks - 1].tolist()))


def upper_quantile(tail: Tail, alpha: float, power: float) -> float:
    """What a share `alpha` of new values will exceed.

    Past the largest value, `value ** power` is taken to have an exponential tail, whose scale comes
    from the ten largest. The smaller the power, the heavier is the tail that this allows for.
    """
    rank = alpha * (tail.ranks[-1] + 1)
    if rank >= 1:
        return float(np.interp(rank, tail.ranks, tail.values))
    top = np.array(tail.values[: 1 + min(10, tail.ranks[-1] // 2)])
    top = top[top > 0]
    if len(top) < 2:
        return tail.values[0]
    top = top**power
    scale = np.mean(top[:-1] - top[-1])
    return float((top[0] + scale * math.log(1 / rank)) ** (1 / power))


def box_quantile(values: Array, alpha: float) -> float:
    """What a share `alpha` of these very values would exceed, if their rows were normal.

    Box's approximation is the `g * chi2(h)` with their mean and variance. Outliers would inflate
    that variance and so hide. Cube roots of a chi-square are nearly normal (Wilson and Hilferty),
    so we first leave out those that lie five deviations above the median.
    """
    roots = np.cbrt(values)
    median, upper = np.quantile(roots, [0.5, 0.8])
    deviation = (upper - median) / distributions().norm.ppf(0.8)
    values = values[roots <= median + 5 * deviation]
    mean = values.mean()
    if not mean:
        return 0.0
    # Values that are equal but for rounding must stay within the limit.
    relative_variance = max(np.var(values / mean), 1e-8)
    h = 2 / relative_variance
    return float(mean / h * distributions().chi2.isf(alpha, h))


def jackson_mudholkar_quantile(theta2: float, theta3: float, alpha: float) -> float:
    """The upper `alpha` quantile of a weighted sum of squared normals, with weights of sum 1.

    `theta2` and `theta3` are the sums of the weights' squares and cubes, which is all that older
    files hold of Q.
    """
    h0 = 1 - 2 * theta3 / (3 * theta2**2)
    if h0 >= 0.2:  # below this the false-alarm rate is off by a fifth, and below 0 it is nonsense
        mean, deviation = 1 + theta2 * h0 * (h0 - 1), h0 * math.sqrt(2 * theta2)
        return float(max(mean + deviation * distributions().norm.isf(alpha), 0) ** (1 / h0))
    # Pearson's approximation is the shifted and scaled chi-square with the same three moments.
    freedom = theta2**3 / theta3**2
    return float(1 + theta3 / theta2 * (distributions().chi2.isf(alpha, freedom) - freedom))
