"""Rows and values that may not be data. The command stops to ask about them.

Each doubt is a sentence that names its cause, and the option that leaves the thing out.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from .columns import as_option, listed
from .edges import Edges, continues_a_series, has_odd_label, values_of
from .headings import FAR, FEWEST_ROWS, is_axis
from .marks import find_marks
from .spool import Spool
from .totals import Totals

MOST_DOUBTS = 5  # in one message
_NAMES_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|mean|average):?")


def stop_at(doubts: Iterator[str]) -> None:
    if first := list(islice(doubts, MOST_DOUBTS)):
        raise ValueError(" ".join([*first, "To take the table as it is, give --as-is."]))


def if_not_data(*places: str) -> str:
    """The remedy for rows at places such as "line 5", "row 5" or "column s1"."""
    unit = places[0].partition(" ")[0]
    which = [place.partition(" ")[2] for place in places]
    if unit == "line":
        remedy = f"give --skip-lines {','.join(which)}"
    elif unit == "column":
        remedy = f"give {as_option('--exclude', which)}"
    else:
        remedy = "remove it from the file"
    return f"If that is not data, {remedy}."


def about_totals(totals: Totals | None, edges: Edges) -> Iterator[str]:
    """Totals that do not quite add up, or else a row that only has the label of one."""
    if totals:
        places = [row.place for row in totals.rows]
        cause = f"may hold the {totals.statistics} of the others"
        yield f"{' and '.join(places)} {cause}. {if_not_data(*places)}"
        return
    for row, *others in edges.first, edges.last:
        for j, label in enumerate(row.labels):
            names_a_group = any(other.labels[j] == label for other in others)
            if others and _NAMES_TOTAL.fullmatch(label) and not names_a_group:
                yield f"{row.place} is labelled {label!r}. {if_not_data(row.place)}"


def about_first_row(edges: Edges) -> Iterator[str]:
    """A row of codes or of wavelengths under the header. It takes two signs, or one strong one."""
    row, *others = edges.first
    if not others:
        return
    first, rest = row.values, values_of(others)
    signs = 2 * (is_axis(first) and not is_axis(rest).any())
    if len(rest) >= FEWEST_ROWS:
        whole_above_fractions = (first % 1 == 0) & ((rest % 1 > 0).mean(axis=0) > 0.5)
        signs += int(whole_above_fractions.mean() > 0.5) + has_odd_label(row, others)
        if _jumps(first, rest).mean() > 0.5 and len(first) > 1:
            signs += 1 if continues_a_series(row, others) else 2
    if signs >= 2:
        yield f"{row.place} is unlike the others, and may hold codes. {if_not_data(row.place)}"


@np.errstate(all="ignore")
def _jumps(first: Any, rest: Any) -> Any:
    """For each column, whether it leaps from `first` to another range of values, and stays there.

    A series that starts far away and decays has a second step that is large too, so it does not.
    """
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    outside = (np.maximum(low - first, first - high) > high - low) & (high > low)
    step, second, *later = abs(np.diff(np.vstack([first, rest]), axis=0))
    usual = np.fmax.reduce(later)
    decay = np.fmax(second / usual, 1)
    return outside & (step > FAR * decay * np.fmax(second, usual))


def about_values(spool: Spool) -> Iterator[str]:
    """Numbers that may mark gaps."""
    if found := find_marks(spool):
        values = sorted({value for far in found for value in far.values})
        marks = [_as_typed(value) for value in values[: 2 * MOST_DOUBTS]]
        names = list(dict.fromkeys(spool.plan.features[far.column] for far in found))
        subject = f"Columns {listed(names)} hold" if names[1:] else f"Column {listed(names)} holds"
        yield (
            f"{subject} {' and '.join(marks)}, far from the other values. "
            f"If that marks a gap, give {' '.join(f'--na={x}' for x in marks)} "
            "with --missing drop, mean or impute."
        )


@np.errstate(over="ignore")
def _as_typed(value: float) -> str:
    if value % 1 == 0 and abs(value) < 1e15:
        return str(int(value))
    single = np.float32(value)  # which prints -999.9, if the value was stored in float32
    return str(single if float(single) == value else value)
