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
    values, sample = row.values[written], values_of(others)[:, written]
    sums, counts = sums[written], counts[written]
    means = sums / counts
    spread = np.sqrt(np.nansum((sample - means) ** 2, axis=0) / np.isfinite(sample).sum(axis=0))
    own_step, their_step = _last_digit(values), _last_digit(sample).min(axis=0)

    # In a series that halves, as a dilution does, each value is the sum of those that follow it.
    halving = abs(2 * sample[0] / values - 1) < 0.1

    def chances(totals: Any, error_in_steps: Any) -> Any:
        """For each column, the chance of a match as close as this, or infinity if there is none."""
        distance, scale = abs(values - totals), np.fmax(spread, abs(totals - means))
        as_shown = np.minimum(own_step, their_step) / 2 + 1e-12 * (abs(totals) + counts * spread)
        # The totals may be those of unrounded values, or have been summed in float32.
        in_float32 = np.minimum(1e-6 * (abs(totals) + spread), scale / 100)
        unrounded = own_step / 2 + error_in_steps * their_step + in_float32
        tolerance = np.where(distance <= as_shown, as_shown, unrounded)
        # A match shows nothing if it is loose, or is a value that ordinary rows often have.
        common = (abs(sample - totals) <= tolerance).mean(axis=0) > 0.25
        telling = (tolerance < 0.15 * scale) & ~common & ~halving & (values != 0)
        return np.where(distance <= tolerance, np.where(telling, tolerance / scale, 1), np.inf)

    # Rounding n values moves their sum by less than √n steps, which is 3.5 standard deviations.
    as_sums, as_means = chances(sums, np.sqrt(counts)), chances(means, 1 / np.sqrt(counts))
    label = 0.01 if has_odd_label(row, others) else 1.0
    for statistics, found in [
        (["sums"], as_sums),
        (["means"], as_means),
        (["sums", "means"], np.minimum(as_sums, as_means)),
    ]:
        if np.isfinite(found).all():
            return Match(label * found.prod(), statistics, exact=True)
    # Rows of subtotals count every value a second time.
    if np.isfinite(beside_subtotals := chances(sums / 2, np.sqrt(counts))).all():
        return Match(label * beside_subtotals.prod(), ["sums"], exact=False)
    beyond_any_row = (abs(sums) > 1.5 * np.fmax.reduce(abs(sample))) & ~halving
    errors = np.where(beyond_any_row, np.maximum(abs(values - sums), own_step) / abs(sums), np.inf)
    return Match(label * _chance_of_near_sums(errors), ["sums"], exact=False)


def _chance_of_near_sums(errors: Any) -> float:
    """For a row of totals that also holds ratios, or that counts some rows which are not shown.

    `errors` are relative. If m of the d columns are near, so might any of (d choose m) sets be.
    """
    near = errors[errors < 0.03]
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
