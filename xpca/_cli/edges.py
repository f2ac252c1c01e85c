"""The first and last rows of a table, and the sums of all its rows.

Rows that are not data, such as totals, stand at the ends of a table. To judge them it is enough to
keep these few things as the rows stream past, however long the table is.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST
from .cells import trimmed
from .headings import ENOUGH_COLUMNS
from .source import FileBatch

HEIGHT = 50  # rows at each end, which show what an ordinary row looks like
MOST_LABELS = 8  # columns


class EdgeRow(NamedTuple):
    position: int  # among the table's rows, from 0
    values: Any  # with NaN where there is no number
    labels: list[str]
    locate: Callable[[], str]  # may have to split a whole chunk of text, so it waits until needed

    @property
    def place(self) -> str:
        return self.locate()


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

    @np.errstate(over="ignore", invalid="ignore")
    def _add(self, batch: FileBatch, near_the_end: bool) -> None:
        n, d = batch.values.shape
        values = batch.values[:, :: -(-d // ENOUGH_COLUMNS)]
        sums, counts = HOST.column_sums(values), n
        if not np.isfinite(sums).all():
            present = np.isfinite(values)
            sums, counts = HOST.column_sums(np.where(present, values, 0)), present.sum(axis=0)
        self.sums, self.counts = self.sums + sums, self.counts + counts

        def edge_row(i: int) -> EdgeRow:
            labels = [
                trimmed(column[i : i + 1])[0].as_py() for column in batch.others[:MOST_LABELS]
            ]
            numbers = np.where(np.isfinite(values[i]), values[i], np.nan)
            locate = partial(batch.place, i)
            if n < HEIGHT:  # or the rows of a wide table would each keep a batch in memory
                locate = partial(str, locate())
            return EdgeRow(self.rows + i, numbers, labels, locate)

        self.first += map(edge_row, range(min(n, HEIGHT - len(self.first))))
        if near_the_end:
            self.last.extendleft(map(edge_row, range(max(n - HEIGHT, 0), n)))
        self.rows += n


def values_of(rows: Sequence[EdgeRow]) -> Any:
    return np.array([row.values for row in rows])


def has_odd_label(row: EdgeRow, others: Sequence[EdgeRow]) -> bool:
    """Whether the others' labels have a few forms, as dates and groups do, and this one has not."""
    return any(
        form not in forms and 3 * len(forms) <= len(others) for form, forms in _forms(row, others)
    )


def continues_a_series(row: EdgeRow, others: Sequence[EdgeRow]) -> bool:
    """Whether the row has a date or a number for a label, like the others."""
    return any("0" in form and form in forms for form, forms in _forms(row, others))


def _forms(row: EdgeRow, others: Sequence[EdgeRow]) -> Iterator[tuple[str, set[str]]]:
    """The form of each of the row's labels, such as 0/0/0 for a date, and those of the others."""
    for labels in zip(row.labels, *(other.labels for other in others), strict=True):
        form, *forms = (re.sub(r"\d+", "0", label) for label in labels)
        yield form, set(forms)
