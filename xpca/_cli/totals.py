"""Finding rows of sums or means at an end of a table, by arithmetic and so in any language.

Totals are rounded, so a row can only equal them within a tolerance, and an ordinary row may come as
near by luck. In a column whose values have the spread s, the chance of that is about tolerance / s.
The product of these chances over the columns says how sure a match is. So a last row of 3s in a
survey is data, even if every mean rounds to 3: among answers from 1 to 5, it is no surprise.
"""

from collections.abc import Sequence
from math import lgamma
from typing import Any, NamedTuple

import numpy as np

from .edges import EdgeRow, Edges, has_odd_label, values_of
from .source import Source

MOST_ROWS = 4  # of statistics at one end, such as sums, means and deviations
CERTAIN, SUSPECT = 1e-5, 1e-3  # the chances below which a row is left out, and is asked about


class Totals(NamedTuple):
    """Some rows at an end of a table, in the file's order, that summarize the others."""

    rows: list[EdgeRow]
    statistics: str  # such as "sums" or "sums and means"
    certain: bool


class Match(NamedTuple):
    chance: float  # that an ordinary row would match as well
    statistics: list[str]
    exact: bool


def find_totals(edges: Edges) -> Totals | None:
    """The totals that are certain, or else those that are likely, or else None."""
    found = [
        totals
        for rows in (list(edges.last), edges.first)
        for height in range(1, min(MOST_ROWS, len(rows) - 2) + 1)
        if (totals := _judge(rows[:height], rows[height:], edges))
    ]
    return max(found, key=lambda totals: totals.certain, default=None)


def without_totals(source: Source, totals: Totals) -> Source:
    places = [row.place for row in totals.rows]
    note = f"Left out (the {totals.statistics} of the others): {', '.join(places)}"
    return source.without_rows([row.position for row in totals.rows], places, note)


@np.errstate(all="ignore")
def _judge(rows: list[EdgeRow], others: list[EdgeRow], edges: Edges) -> Totals | None:
    """Whether `rows` summarize the rest of the table, of which `others` are the nearest."""
    values = values_of(rows)
    sums = edges.sums - np.nansum(values, axis=0)
    counts = edges.counts - np.isfinite(values).sum(axis=0)
    rows = sorted(rows, key=lambda row: row.position)
    matches = [_match(row, others, sums, counts) for row in rows]
    best = min(match.chance for match in matches)
    # Rows within the table have more chances to match by luck, so they need a surer match.
    if best > (SUSPECT if len(rows) == 1 else CERTAIN):
        return None
    likely = [match for match in matches if match.chance <= SUSPECT]
    statistics = dict.fromkeys(name for match in likely for name in match.statistics)
    certain = best <= CERTAIN and sum(match.exact for match in likely) == len(rows)
    return Totals(rows, " and ".join(statistics), certain)


def _match(row: EdgeRow, others: Sequence[EdgeRow], sums: Any, counts: Any) -> Match:
    written = np.isfinite(row.values) & (counts > 0)
    cells = Comparison(
        row.values[written], values_of(others)[:, written], sums[written], counts[written]
    )
    label = 0.01 if has_odd_label(row, others) else 1.0  # few ordinary rows have such a label
    # Rounding n values moves their sum by less than √n steps, which is 3.5 standard deviations.
    root = np.sqrt(cells.counts)
    as_sums, as_means = cells.chances(cells.sums, root), cells.chances(cells.means, 1 / root)
    if np.isfinite(as_sums).all():
        return Match(label * as_sums.prod(), ["sums"], exact=True)
    if np.isfinite(as_either := np.minimum(as_sums, as_means)).all():
        statistics = ["means"] if np.isfinite(as_means).all() else ["sums", "means"]
        return Match(label * cells.chance_of_all(as_either), statistics, exact=True)
    # Rows of subtotals count every value a second time.
    if np.isfinite(as_half := cells.chances(cells.sums / 2, root)).all():
        return Match(label * cells.chance_of_all(as_half), ["sums"], exact=False)
    return Match(label * cells.chance_of_near_sums(), ["sums"], exact=False)


class Comparison:
    """A row's `values` beside a `sample` of the other rows, and the `sums` of all of those."""

    def __init__(self, values: Any, sample: Any, sums: Any, counts: Any) -> None:
        self.values, self.sample, self.sums, self.counts = values, sample, sums, counts
        self.means = sums / counts
        self.deviations = np.nan_to_num(sample - self.means)
        self.spread = np.sqrt((self.deviations**2).mean(axis=0))
        self.step, self.their_step = _last_digit(values), _last_digit(sample).min(axis=0)
        self.is_largest = abs(values) > 1.5 * np.fmax.reduce(abs(sample))
        # In a series that halves, as a dilution does, each value is the sum of those after it.
        ratios = np.stack([sample[0] / values, sample[1] / sample[0]])
        self.is_halving = (abs(ratios - 0.5) < 0.05).all(axis=0)

    def chances(self, totals: Any, error_in_steps: Any) -> Any:
        """For each column, the chance of so close a match, or infinity if there is no match.

        `error_in_steps` is how far the rounding of the other rows may have moved the totals.
        """
        distance = abs(self.values - totals)
        scale = np.fmax(self.spread, abs(totals - self.means))
        in_float64 = 1e-12 * (abs(totals) + self.counts * self.spread)
        tight = np.minimum(self.step, self.their_step) / 2 + in_float64
        # The totals may be those of unrounded values, or have been summed in float32.
        in_float32 = np.minimum(1e-6 * (abs(totals) + self.spread), scale / 100)
        loose = self.step / 2 + error_in_steps * self.their_step + in_float32
        tolerance = np.where(distance <= tight, tight, loose)

        chances = tolerance / scale
        # A match shows nothing if it is loose, or is at a value that ordinary rows often have.
        common = (abs(self.sample - totals) <= tolerance).mean(axis=0) > 0.25
        telling = (chances < 0.15) & ~common & ~self.is_halving & (self.values != 0)
        # An ordinary value seldom has more decimals than all the others, or far exceeds them.
        chances[(self.step < self.their_step) | self.is_largest] /= 10
        return np.where(distance <= tolerance, np.where(telling, chances, 1), np.inf)

    def chance_of_all(self, chances: Any) -> float:
        """Their product, allowing for columns that are correlated.

        A row that is at the mean of one column is near the mean of its like. So each column counts
        only by the share of its spread that the earlier ones leave, which is QR's diagonal.
        """
        surest = np.argsort(chances)[: min(len(self.sample), np.count_nonzero(chances < 1))]
        columns = self.deviations[:, surest]
        shares = abs(np.diag(np.linalg.qr(columns, mode="r"))) / np.linalg.norm(columns, axis=0)
        return float(np.fmin(chances[surest] / shares, 1).prod())

    def chance_of_near_sums(self) -> float:
        """For a row of totals that also holds ratios, or that counts rows which are not shown.

        If m of the d columns are within 3% of their sums, any of (d choose m) sets might have been.
        """
        errors = np.maximum(abs(self.values - self.sums), self.step) / abs(self.sums)
        near = errors[(errors < 0.03) & self.is_largest & ~self.is_halving]
        d, m = len(errors), len(near)
        if m < 2:
            return 1.0
        log_of_sets = lgamma(d + 1) - lgamma(m + 1) - lgamma(d - m + 1)
        return float(np.exp(log_of_sets + np.log(near).sum()))


def _last_digit(values: Any) -> Any:
    """The step of each value's last decimal: 0.01 for 3.14, and 1 for 300 or for a gap."""
    steps = np.where(np.isnan(values), 1.0, 0.0)  # a value with many more decimals is unrounded
    for decimals in range(8, -1, -1):
        rounded = values.round(decimals)
        steps[(rounded == values) | (rounded.astype(np.float32) == values)] = 10.0**-decimals
    return steps
