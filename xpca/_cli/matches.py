"""The chance that an ordinary row equals the sums or the means of the other rows by luck.

Totals are rounded, so a row can only equal them within a tolerance. In a column whose values have
the spread s, an ordinary value comes that near with a chance of about tolerance / s. The product
of these chances over the columns says how sure a match is. So a last row of 3s in a survey is
data, even if every mean rounds to 3: among answers from 1 to 5, it is no surprise.

The factors below are rules of thumb. They rank the evidence, and are no exact probabilities.
"""

from collections.abc import Sequence
from math import lgamma
from typing import Any, NamedTuple

import numpy as np

from .edges import EdgeRow, has_odd_label, values_of

SUBTOTALS = "subtotals"


class Match(NamedTuple):
    chance: float
    statistics: list[str]
    exact: bool  # whether every cell of the row is a sum or a mean of all the other rows


def match_row(row: EdgeRow, nearby: Sequence[EdgeRow], sums: Any, counts: Any) -> Match:
    """`sums` and `counts` are those of the other rows, and `nearby` has the nearest ones first."""
    match = _match_totals(Comparison(row, nearby, sums, counts))
    if match.chance == 1:
        match = _match_subtotal(row, nearby)
    if match.chance < 1 and has_odd_label(row, nearby):  # Perhaps 1 ordinary row in 100 has one.
        return match._replace(chance=match.chance / 100)
    return match


def _match_totals(row: "Comparison") -> Match:
    # Rounding n values errs by step / √12 each. So it moves their sum by less than √n steps, which
    # is √12 standard deviations, and their mean by less than 1 / √n steps.
    root = np.sqrt(row.counts)
    as_sums, as_means = row.chances(row.sums, root), row.chances(row.means, 1 / root)
    if np.isfinite(as_sums).all():
        return Match(as_sums.prod(), ["sums"], exact=True)
    as_means[np.isfinite(as_means) & row.is_centre_point()] = 1
    as_either = np.minimum(as_sums, as_means)
    if np.isfinite(as_either).all():
        statistics = ["means"] if np.isfinite(as_means).all() else ["sums", "means"]
        return Match(row.chance_of_all(as_either), statistics, exact=True)

    # A grand total is half the sum of a table that has subtotals, as they count each value again.
    as_half = row.chances(row.sums / 2, root)
    if np.isfinite(as_half).all():
        return Match(row.chance_of_all(as_half), [SUBTOTALS], exact=False)
    return Match(row.chance_of_near_sums(), ["sums"], exact=False)


def _match_subtotal(row: EdgeRow, nearby: Sequence[EdgeRow]) -> Match:
    """A subtotal is the sum of the nearest rows, for some number of them from two up."""
    values = values_of(nearby)
    sums, counts = np.nancumsum(values, axis=0)[1:], np.isfinite(values).cumsum(axis=0)[1:]
    best = np.nansum(abs(sums - row.values), axis=1).argmin()
    group = Comparison(row, nearby, sums[best], counts[best])
    chances = group.chances(group.sums, np.sqrt(group.counts))
    chance = len(sums) * group.chance_of_all(chances) if np.isfinite(chances).all() else 1.0
    return Match(chance, [SUBTOTALS], exact=False)


class Comparison:
    """A row beside the others, in the columns in which both have numbers."""

    def __init__(self, row: EdgeRow, nearby: Sequence[EdgeRow], sums: Any, counts: Any) -> None:
        both = np.isfinite(row.values) & (counts > 0)
        self.values, self.nearby = row.values[both], values_of(nearby)[:, both]
        self.sums, self.counts, self.means = sums[both], counts[both], (sums / counts)[both]
        self.deviations = np.nan_to_num(self.nearby - self.means)
        self.spread = np.sqrt((self.deviations**2).mean(axis=0))
        self.step = row.steps[both]
        self.nearby_step = np.min([other.steps for other in nearby], axis=0)[both]
        self.times_largest = abs(self.values) / np.fmax.reduce(abs(self.nearby))
        # In a series that halves, as a dilution does, each value is the sum of those after it.
        ratios = np.stack([self.nearby[0] / self.values, self.nearby[1] / self.nearby[0]])
        self.is_halving = (abs(ratios - 0.5) < 0.05).all(axis=0)

    def chances(self, totals: Any, error_in_steps: Any) -> Any:
        """For each column, the chance of so close a match, or infinity if there is no match.

        `error_in_steps` is how far the rounding of the other rows may have moved the totals.
        """
        distance = abs(self.values - totals)
        scale = np.fmax(self.spread, abs(totals - self.means))
        # The tight tolerance is for totals of the values as they are shown. The loose one is for
        # totals that were rounded more, or were formed from unrounded values or in float32.
        float64_error = 1e-12 * (abs(totals) + self.counts * self.spread)
        float32_error = np.minimum(1e-6 * (abs(totals) + self.spread), scale / 100)
        tight = np.minimum(self.step, self.nearby_step) / 2 + float64_error
        loose = self.step / 2 + error_in_steps * self.nearby_step + float32_error
        tolerance = np.where(distance <= tight, tight, loose)
        matched = distance <= tolerance
        if not matched.any():
            return np.full(len(distance), np.inf)

        # A match shows nothing, and so has the chance 1, if the tolerance is much of the spread, or
        # if ordinary rows often have that value. Zero is such a value in any table.
        chances = tolerance / scale
        is_common = (abs(self.nearby - totals) <= tolerance).mean(axis=0) > 0.25
        shows_nothing = ~(chances < 0.15) | is_common | (self.values == 0) | self.is_halving
        # An ordinary value seldom has more decimals than all the others, or far exceeds them.
        chances[(self.step < self.nearby_step) | (self.times_largest > 1.5)] /= 10
        chances[shows_nothing] = 1
        return np.where(matched, chances, np.inf)

    def is_centre_point(self) -> Any:
        """For each column, whether it could be the centre of a designed experiment, which is data.

        That lies midway between the levels of a factor, or has equal parts of a mixture.
        """
        midway = (np.fmin.reduce(self.nearby) + np.fmax.reduce(self.nearby)) / 2
        equal_parts = len(self.values) > 2 and (self.values == self.values[0]).all()
        return np.isclose(self.values, midway, rtol=1e-9, atol=0) | equal_parts

    def chance_of_all(self, chances: Any) -> float:
        """Their product, allowing for columns that are correlated.

        A row that is at the mean of one column is near the mean of its like. So each column counts
        only by the share of its spread that the earlier ones leave, which is QR's diagonal.
        """
        surest_first = np.argsort(chances)[: np.count_nonzero(chances < 1)]
        used = surest_first[: len(self.nearby)]  # those rows leave nothing of any further column
        columns = self.deviations[:, used]
        shares = abs(np.diag(np.linalg.qr(columns, mode="r"))) / np.linalg.norm(columns, axis=0)
        return float(np.fmin(chances[used] / shares, 1).prod())

    def chance_of_near_sums(self) -> float:
        """For a row of totals that also holds ratios, or that counts rows which are not shown.

        The more a value exceeds all the others, the further from the sum it may be, up to 25%.
        If m of the d columns are that near, any of (d choose m) sets might have been. Such a
        row is also the largest, as only one in n is.
        """
        errors = np.maximum(abs(self.values - self.sums), self.step) / abs(self.sums)
        allowed = np.minimum(0.02 * self.times_largest, 0.25)
        near = errors[(errors < allowed) & (self.times_largest > 1.5) & ~self.is_halving]
        d, m = len(errors), len(near)
        if m < 2:
            return 1.0
        log_of_sets = lgamma(d + 1) - lgamma(m + 1) - lgamma(d - m + 1)
        return float(np.exp(log_of_sets + np.log(near).sum())) / len(self.nearby)
