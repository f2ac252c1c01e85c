"""Doubts about whole columns: dates, class numbers, row numbers, and numbers hidden among marks."""

import re
from collections.abc import Iterator
from shlex import quote
from typing import Any

import numpy as np

from .cells import Cells
from .columns import as_option, listed, plural
from .headings import FEWEST_ROWS
from .source import Source
from .spool import Spool

# Its values alone mark a column as classes only if it has at most this many.
MOST_CLASSES = 10


def about_text(source: Source, names: list[str]) -> Iterator[str]:
    """Of the columns of text that have numbers too, those with only a word or two besides."""
    for name in names:
        cells = source.sample[:, source.positions[name]]
        words = list(dict.fromkeys(cells[cells.text].tolist()))
        if 0 < len(words) <= 2:
            options = " ".join(f"--na={quote(word[:40])}" for word in words)
            yield (
                f"{_columns([name])} has numbers, but is mostly "
                f"{' and '.join(repr(word[:40]) for word in words)}. Give {options} if that "
                f"marks a gap, or {_leaving_out([name])} if the column is not a measurement."
            )


def about_columns(source: Source, spool: Spool, stop_counting: list[str]) -> Iterator[str]:
    """Columns that may hold dates, classes or row numbers."""
    features = spool.plan.features
    cells = source.sample[:, source.find(features)]
    whole = cells.whole
    # Only the five columns at each side are tested for values in order, or that count. Among all
    # the columns of a wide table, some would fit such a pattern by luck.
    outer = np.ones(len(features), bool)
    outer[5:-5] = False
    date_digits = r"^(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d(\d\d){0,3})?$"  # such as 202001 or 20200131
    dated = whole & (cells.matching(date_digits) | cells.missing).all(axis=0)

    dates, classes, counters = [], [], stop_counting.copy()
    for j in np.flatnonzero(whole | outer).tolist():
        name = features[j]
        if dated[j] or _are_dates(name, cells[:, j], whole[j], outer[j]):
            dates.append(name)
        elif whole[j] and _are_classes(source, spool, cells, j):
            classes.append(name)
        elif whole[j] and outer[j] and _mostly_count(cells[:, j]):
            counters.append(name)
    if dates:  # without a year, a month or a day is a measure of the season
        dates += [
            name for name in features if name.lower() in ("month", "day") and name not in dates
        ]
    for kind, names in ("dates", dates), ("class numbers", classes), ("row numbers", counters):
        if names:
            yield (
                f"{_columns(names)} may hold {kind}. If so, give {_leaving_out(names)}; if not, "
                "choose the columns with --columns."
            )


def _are_dates(name: str, column: Cells, whole: bool, outer: bool) -> bool:
    """Whether a column is named as dates are, or holds years, days or Unix times in order."""
    named_date = _ends_in_word(name, "date|datetime|timestamp|yyyymm(dd)?")
    named_year = _ends_in_word(name, "year")
    if not (named_date or named_year or outer):
        return False
    column = column[~column.missing]
    values = column.approximate_values()
    steps = np.diff(values)
    in_order = False
    if len(steps) >= FEWEST_ROWS and steps.any():
        # A panel starts again for each subject, but most of its steps are one year.
        in_order = (steps >= 0).all() or (steps <= 0).all() or (steps == 1).mean() > 0.5
    if named_date or name.lower() == "year":
        return whole or in_order
    if named_year and _lie_within(values, 1000, 2100):
        return whole or in_order
    if not in_order:
        return False
    # A spreadsheet counts days from 1900. These are the weeks or the months of 1968 to 2050.
    days = _lie_within(values, 25_000, 55_000) and np.isin(abs(steps), [7, 28, 29, 30, 31]).all()
    years = whole and _lie_within(values, 1800, 2100)
    # These are Unix times from 2014 on, in seconds or smaller units.
    times = column.matching(r"^1[4-9]\d{8}((\d{3}){1,3}|[.,]\d+)?$").all()
    return bool(days or years or times)


def _ends_in_word(name: str, words: str) -> bool:
    """Whether its last word is one of these, as in "start_date" or "StartDate"."""
    return bool(re.fullmatch(rf"(?:.*[\W_]|.*[a-z](?=[A-Z]))?(?i:{words})", name))


def _lie_within(values: Any, low: int, high: int) -> bool:
    return bool(((values >= low) & (values <= high)).all())


def _are_classes(source: Source, spool: Spool, cells: Cells, j: int) -> bool:
    """Whether column j of integers repeats its values, and has the name or the place of classes.

    That place is at one side of a table of finer measurements. A rating could stand there too, so
    the rows must also be sorted by the column, unless there are no names to go by.
    """
    d = len(spool.plan.features)
    words = "class|label|target|group|category|type|species|cluster|batch|outcome|code"
    named_so = _ends_in_word(spool.plan.features[j], words)
    if not (named_so or (j in (0, d - 1) and d > 1)):
        return False
    distinct = len(set(cells[:, j].tolist()))
    if named_so:
        return distinct < len(cells) and distinct <= max(MOST_CLASSES, len(cells) / 3)
    if distinct > MOST_CLASSES or 2 * cells.whole.sum() > d:
        return False
    if not source.header and cells.whole.sum() == 1 and 1 < distinct <= len(cells) / 3:
        return True
    return _is_sorted_into_classes(spool, j)


def _is_sorted_into_classes(spool: Spool, j: int) -> bool:
    """Whether the whole column is a few runs of rows, each with a value of its own."""
    runs = np.empty(0)
    for block in spool.blocks():
        values = np.append(runs, block[:, j])
        values = values[~np.isnan(values)]
        runs = values[np.diff(values, prepend=np.nan) != 0]
        if len(runs) > MOST_CLASSES:
            return False
    return 1 < len(runs) == len(set(runs)) <= spool.rows / 3


def _mostly_count(column: Cells) -> bool:
    """Whether it counts up or down by 1, from any start, but for rows that were taken out."""
    steps = np.diff(column[~column.missing].approximate_values())
    if len(steps) < 2 * FEWEST_ROWS:
        return False
    steps *= np.sign(steps[0])
    return steps.min() > 0 and (steps == 1).mean() > 0.8


def _columns(names: list[str]) -> str:
    return f"{plural('Column', len(names))} {listed(names)}"


def _leaving_out(names: list[str]) -> str:
    return f"{as_option('--label', names[:1])} or {as_option('--exclude', names[:12])}"
