"""The first and last rows of a table, and the sums of all its rows.

Rows that are not data, such as totals, stand at the ends of a table. To judge them it is enough to
keep these few things as the rows stream past, however long the table is.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from math import ceil
from typing import Any

import numpy as np

from .._backends import HOST
from .cells import trimmed
from .headings import ENOUGH_COLUMNS
from .source import FileBatch

# This many rows are kept at each end, which are enough to show what an ordinary row looks like.
HEIGHT = 50


@dataclass(eq=False)
class EdgeRow:
    position: int  # among the table's rows, from 0
    values: Any  # with NaN where there is no number
    labels: list[str]
    locate: Callable[[], str]  # may have to split a whole chunk of text, so it waits until needed

    @property
    def place(self) -> str:
        return self.locate()

    @cached_property
    def steps(self) -> Any:
        """The step of each value's last decimal: 0.01 for 3.14, and 1 for 300 or for a gap.

        It is 0 for a value with over 8 decimals, which is taken to be unrounded.
        """
        scales = 10.0 ** np.arange(9)[:, None]
        rounded = np.round(self.values * scales) / scales
        fits = (rounded == self.values) | (rounded.astype(np.float32) == self.values)
        return ((fits | np.isnan(self.values)) / scales).max(axis=0)


class Edges:
    """It watches up to ENOUGH_COLUMNS of the table's columns, which are evenly spread."""

    def __init__(self) -> None:
        self.rows = 0
        self.first: list[EdgeRow] = []
        self.last: deque[EdgeRow] = deque(maxlen=HEIGHT)  # from the very last one upwards
        self.sums: Any = 0.0
        self.counts: Any = 0  # of the values in each sum

    def watch(self, batches: Iterable[FileBatch]) -> Iterator[tuple[FileBatch, bool]]:
        """Pass on each batch that has rows, and say whether it is the last."""
        filled = (batch for batch in batches if len(batch.values))
        for batch, following in pairwise(chain(filled, [None])):
            assert batch
            self._add(batch, near_the_end=not following or len(following.values) < HEIGHT)
            yield batch, not following

    def sums_without(self, rows: Sequence[EdgeRow]) -> tuple[Any, Any]:
        """The sums of all the other rows, and the number of values in each."""
        values = values_of(rows)
        return self.sums - np.nansum(values, axis=0), self.counts - np.isfinite(values).sum(axis=0)

    def remove(self, rows: Sequence[EdgeRow]) -> None:
        """Take rows out of the sums and off the ends. The others keep their positions."""
        self.sums, self.counts = self.sums_without(rows)
        gone = {row.position for row in rows}
        self.first = [row for row in self.first if row.position not in gone]
        self.last = deque(row for row in self.last if row.position not in gone)

    @np.errstate(over="ignore", invalid="ignore")
    def _add(self, batch: FileBatch, near_the_end: bool) -> None:
        n, d = batch.values.shape
        values = batch.values[:, :: ceil(d / ENOUGH_COLUMNS)]
        sums, counts = HOST.column_sums(values), n
        if not np.isfinite(sums).all():
            present = np.isfinite(values)
            sums, counts = HOST.column_sums(np.where(present, values, 0)), present.sum(axis=0)
        self.sums, self.counts = self.sums + sums, self.counts + counts

        def edge_row(i: int) -> EdgeRow:
            # The first eight columns of text are enough to find a label such as "Total".
            labels = [trimmed(column[i : i + 1])[0].as_py() for column in batch.others[:8]]
            numbers = np.where(np.isfinite(values[i]), values[i], np.nan)
            if n >= HEIGHT:
                return EdgeRow(self.rows + i, numbers, labels, partial(batch.place, i))
            # The place is found now, or each row of a wide table would keep its batch alive.
            place = batch.place(i)
            return EdgeRow(self.rows + i, numbers, labels, lambda: place)

        self.first += map(edge_row, range(min(n, HEIGHT - len(self.first))))
        if near_the_end:
            self.last.extendleft(map(edge_row, range(max(n - HEIGHT, 0), n)))
        self.rows += n


def values_of(rows: Sequence[EdgeRow]) -> Any:
    return np.array([row.values for row in rows])


def has_odd_label(row: EdgeRow, others: Sequence[EdgeRow]) -> bool:
    """Whether the others' labels have a few forms, and this row's has another.

    Dates and groups have few forms apart from their digits, and names apart from their words.
    """
    for varying in r"\d+", r"[\w\s]+":
        for form, forms in _forms(row, others, varying):
            if form not in forms and len(forms) <= len(others) / 3:
                return True
    return False


def continues_a_series(row: EdgeRow, others: Sequence[EdgeRow]) -> bool:
    """Whether the row is dated or numbered like the others, or fits in a column of even steps."""
    steps = np.diff(values_of([row, *others]), axis=0)
    if (np.isclose(steps, steps[0], atol=0).all(axis=0) & (steps[0] != 0)).any():
        return True
    return any("0" in form and form in forms for form, forms in _forms(row, others, r"\d+"))


def _forms(row: EdgeRow, others: Sequence[EdgeRow], varying: str) -> Iterator[tuple[str, set[str]]]:
    """For each column of labels, the row's form and the others' forms, such as 0/0/0 for a date."""
    for labels in zip(row.labels, *(other.labels for other in others), strict=True):
        form, *forms = (re.sub(varying, "0", label) for label in labels)
        yield form, set(forms)
