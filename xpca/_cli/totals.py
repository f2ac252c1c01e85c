"""Finding rows of sums or means at the ends of a table, by arithmetic and so in any language.

A block of rows at the ends is compared with the sums of all the other rows. `matches.py` gives the
chance that an ordinary row would come as near. If that is tiny, the block is left out, and if it
is only small, the command asks.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .edges import EdgeRow, Edges
from .matches import match_row
from .source import Source

# One end may have this many rows of statistics, which is as many as pandas' `describe` gives.
MOST_TOTALS = 8
# A row is left out if the chance of its match is under CERTAIN, and asked about if under SUSPECT.
CERTAIN, SUSPECT = 1e-5, 1e-3


class Totals(NamedTuple):
    """A block of rows, in the file's order, some or all of which summarize the others."""

    rows: list[EdgeRow]
    matching: list[EdgeRow]
    statistics: str  # such as "sums" or "sums and means"
    certain: bool


def take_out_totals(edges: Edges) -> tuple[list[Totals], Totals | None]:
    """The totals that are certain, which leave `edges`, and then any that are only likely."""
    certain: list[Totals] = []
    while True:
        found = [totals for block in _blocks(edges) if (totals := _judge(block, edges))]
        sure = next((totals for totals in found if totals.certain), None)
        if not sure:
            return certain, found[0] if found else None
        certain.append(sure)
        edges.remove(sure.rows)  # a grand total may have hidden a total


def without_totals(source: Source, found: list[Totals]) -> Source:
    rows = [row for totals in found for row in totals.rows]
    source = source.without_rows([row.position for row in rows], [row.place for row in rows])
    return with_notes(source, found, "Left out")


def with_notes(source: Source, found: list[Totals], fate: str) -> Source:
    notes = [
        f"{fate} (the {totals.statistics} of the others): "
        + ", ".join(row.place for row in totals.rows)
        for totals in found
    ]
    return replace(source, notes=[*source.notes, *notes])


def _blocks(edges: Edges) -> Iterator[list[EdgeRow]]:
    """The rows that might be totals, the fewest first: at either end, or one at each."""
    first, last = edges.first, list(edges.last)
    for height in range(1, MOST_TOTALS + 1):
        # Most of a table is data. And beside only two rows, a third is too often their sum by luck,
        # as with 10, 20 and 30.
        if len(first) - height < max(3, 2 * height):
            return
        yield last[:height]
        yield first[:height]
        if height == 2:
            yield [first[0], last[0]]


@np.errstate(all="ignore")
def _judge(block: list[EdgeRow], edges: Edges) -> Totals | None:
    """The block as `Totals` if it seems to summarize the rest of the table, and otherwise None."""
    sums, counts = edges.sums_without(block)
    positions = {row.position for row in block}
    same_end = edges.first if block[0].position == edges.first[0].position else edges.last
    nearby = [row for row in same_end if row.position not in positions]
    rows = sorted(block, key=lambda row: row.position)
    matches = [match_row(row, nearby, sums, counts) for row in rows]

    best = min(match.chance for match in matches)
    if len(rows) == 1:
        is_likely = best <= SUSPECT
    else:  # there are many such blocks, so luck has many tries
        is_likely = any(match.exact and match.chance <= CERTAIN for match in matches)
    if not is_likely:
        return None
    likely = [i for i, match in enumerate(matches) if match.chance <= SUSPECT]
    statistics = dict.fromkeys(name for i in likely for name in matches[i].statistics)
    all_match = len(likely) == len(rows) and all(match.exact for match in matches)
    matching = [rows[i] for i in likely]
    return Totals(rows, matching, " and ".join(statistics), all_match and best <= CERTAIN)
