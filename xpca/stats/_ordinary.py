"""Whether rows that a model has not seen are like its own, by their mean T² and their mean Q.

Each test allows for chance, at a nominal level of one table in a thousand.
"""

import math

from .._backends import Array
from ._quantiles import distributions
from ._scaled import ScaledRows

# Real rows are seldom quite like those of another day, so a mean may be this many times too high.
LEEWAY = 1.25


def why_not_ordinary(data: ScaledRows, values: Array) -> str | None:
    """A sentence that says how the rows differ, given their (m, 2) T² and Q; or else None."""
    model, k, n = data.model, data.rank, data.model.count
    if (m := len(values)) < 2:
        return f"It takes at least 2 rows with values, but there are {m}."
    if n <= k + 2:  # such a fit gives nothing to go by
        return None
    t2, q = values.T
    faulty = "so some of them may be faulty."
    if t2.mean() - _margin(t2, n) > LEEWAY * k * (n + 1) / (n - k - 2):  # the mean of the F limit
        return f"Their mean T² is {t2.mean():.3g}, where the model's own is {k}, {faulty}"

    # In simulations new rows left up to the fourth power of `_growth` times the model's own Q, if
    # its components were no stronger than the next ones. After imputing, that Q is an estimate.
    highest = data.mean_q * _growth(data) ** 4 * LEEWAY
    if model.gap_noise is not None:
        highest *= LEEWAY
    if q.mean() - _margin(q, n) > highest:
        return f"{_both_means(data, q)}, {faulty}"
    if _upper_bound(q, n) < data.mean_q / 2 and model.missing != "mean":  # whose fills add to Q
        return f"{_both_means(data, q)}, so they are far cleaner than the fitted rows."
    return None


def why_not_new(data: ScaledRows, values: Array) -> str | None:
    """A sentence, if the rows' Q is as low as that of fitted rows, and that would matter."""
    model, q = data.model, values[:, 1]
    if model.count <= data.rank + 2 or model.missing == "mean":
        return None
    least = data.mean_q * _growth(data)
    # A limit that is low by a quarter of Q's deviation gives nearly twice the false alarms.
    matters = least - data.mean_q > q.std() / 4
    if matters and _upper_bound(q, model.count) < least:
        return f"{_both_means(data, q)}, but new rows leave more. They seem to be fitted rows."
    return None


def _growth(data: ScaledRows) -> float:
    """The least ratio of new rows' Q to fitted rows'. Each component takes one row's noise."""
    n = data.model.count
    return (n - 1) / (n - 1 - data.rank)


def _margin(values: Array, n: float) -> float:
    """How far chance may put the mean of `values` from that of n others, by Student's t."""
    m = len(values)
    standard_error = values.std(ddof=1) * math.sqrt(1 / m + 1 / n)
    return float(distributions().t.isf(0.001, m - 1) * standard_error)


def _upper_bound(q: Array, n: float) -> float:
    """An upper bound on the true mean of Q.

    A sample with a low mean also underestimates the spread, so the bound is
    `mean * exp(margin / mean)`.
    """
    if not q.any():
        return 0.0
    return float(q.mean() * math.exp(min(_margin(q, n) / q.mean(), 100)))  # 100 keeps it in range


def _both_means(data: ScaledRows, q: Array) -> str:
    given, own = (x * data.unit * data.unit for x in (q.mean(), data.mean_q))
    return f"Their mean Q is {given:.3g}, where the model's own is {own:.3g}"
