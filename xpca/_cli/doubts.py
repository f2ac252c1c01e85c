"""Rows and values that may not be data. The command stops to ask about them.

Each doubt is a sentence that names its cause, and the option that leaves the thing out.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .columns import as_option, listed
from .edges import EdgeRow, Edges, continues_a_series, has_odd_label, values_of
from .headings import FAR, FEWEST_ROWS, is_axis_of, is_far
from .marks import find_marks
from .matches import SUBTOTALS
from .spool import Spool
from .totals import Totals

MOST_DOUBTS = 5  # A message names at most this many, so that it can still be read.


def stop_at(doubts: list[str], left_out: Sequence[str]) -> None:
    """`left_out` has the totals and the row numbers, which --as-is would take as data too."""
    if doubts:
        including = f", including {listed(left_out)}" if left_out else ""
        advice = f"To take the table as it is{including}, give --as-is."
        raise ValueError(" ".join([*doubts[:MOST_DOUBTS], advice]))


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
        matching = ", ".join(row.place for row in totals.matching)
        places = [row.place for row in totals.rows]
        if SUBTOTALS in totals.statistics:
            cause = f"{matching} may hold sums, in a table with subtotals, which must all go too."
        else:
            cause = f"{matching} may hold the {totals.statistics} of the others."
        if len(totals.matching) < len(places):
            cause += f" So all of {', '.join(places)} may be statistics."
        yield f"{cause} {if_not_data(*places)}"
        return
    names_a_total = r"(?i)((\w+ )?(sub-?)?totals?( \(.*\))?|sum|mean|average):?"
    for row, *others in edges.first, edges.last:
        for j, label in enumerate(row.labels):
            names_a_group = any(other.labels[j] == label for other in others)
            if others and re.fullmatch(names_a_total, label) and not names_a_group:
                yield f"{row.place} is labelled {label!r}. {if_not_data(row.place)}"


def about_comments(places: list[str]) -> Iterator[str]:
    if places:
        yield f"{', '.join(places)} may have been commented out. {if_not_data(*places)}"


def about_first_rows(edges: Edges) -> Iterator[str]:
    """One or two rows of codes or of wavelengths under the header."""
    for count in 2, 1:
        rows, others = edges.first[:count], edges.first[count:]
        if others and all(_is_heading(row, others) for row in rows):
            places = [row.place for row in rows]
            subject = f"{' and '.join(places)} {'are' if count > 1 else 'is'}"
            yield f"{subject} unlike the others, and may hold codes. {if_not_data(*places)}"
            return


@np.errstate(all="ignore")
def _is_heading(row: EdgeRow, others: list[EdgeRow]) -> bool:
    first, rest = row.values, values_of(others)
    if is_axis_of(first, rest):
        return True
    if len(rest) < FEWEST_ROWS or continues_a_series(row, others):
        return False
    if len(first) > 1 and _leaps(first, rest).mean() > 0.5:
        return True
    # Each of these signs is common in data, so it takes two.
    is_whole = (first % 1 == 0) & ((rest % 1 > 0).mean(axis=0) > 0.5)
    mean = np.nansum(rest, axis=0) / np.isfinite(rest).sum(axis=0)
    spread = np.sqrt(np.nansum((rest - mean) ** 2, axis=0) / np.isfinite(rest).sum(axis=0))
    is_alone_far_out = (abs(first - mean) > 3 * spread) & (abs(rest[0] - mean) < 2 * spread)
    signs = [is_whole.mean() > 0.5, is_alone_far_out.mean() > 0.5, has_odd_label(row, others)]
    return signs.count(True) >= 2


def _leaps(first: Any, rest: Any) -> Any:
    """For each column, whether it leaps from `first` to another range of values, and stays there.

    A series that starts far away and decays shrinks each step by the same factor. So the first step
    must exceed the second by FAR times the factor by which the second exceeds the later ones.
    """
    step, second, *later = abs(np.diff(np.vstack([first, rest]), axis=0))
    largest_later = np.fmax.reduce(later)
    factor = np.fmax(second / largest_later, 1)
    return is_far(first, rest, 1) & (step > FAR * factor * np.fmax(second, largest_later))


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
