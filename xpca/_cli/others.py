"""Watching the columns that are not analysed.

They were left out because of their first rows, and later rows may show that this was wrong.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells, as_numbers, mostly_numbers
from .columns import EMPTY, TEXT, Plan
from .source import FileBatch, Source


class OtherColumns:
    """Follows the columns that are left out, to see whether they go on as they began."""

    def __init__(self, source: Source, plan: Plan, marks: list[str]) -> None:
        self.names = plan.kept + plan.ignored_as(EMPTY)
        self.stop_counting: list[str] = []  # row numbers that do not count on to the end
        self._marks, self._rows = marks, 0
        self._wordy = [
            j for j, name in enumerate(self.names) if plan.ignored[name] in (TEXT, EMPTY)
        ]
        self._numbers, self._values = np.zeros((2, len(self._wordy)), int)
        self._least, self._greatest = np.full((2, len(self._wordy)), np.nan)  # of those numbers
        self._marked: list[str] = []  # the places of the first rows whose label starts with "# "
        self._marked_count = 0
        first = source.names[0]
        self._label = self.names.index(first) if first in self.names else None
        self._starts = {
            name: source.sample[:1, source.positions[name]].approximate_values()
            for name in plan.counters
        }

    def add(self, batch: FileBatch) -> None:
        if self._wordy:
            cells = Cells.of_columns([batch.others[j] for j in self._wordy]).without(self._marks)
            if (number := cells.number).any():
                values = np.full(number.shape, np.nan)
                values[number] = cells[number].approximate_values()
                self._least = np.fmin(self._least, np.fmin.reduce(values))
                self._greatest = np.fmax(self._greatest, np.fmax.reduce(values))
                self._numbers += number.sum(axis=0)
            self._values += (~cells.missing).sum(axis=0)
        self._check_counters(batch)
        self._find_comment_marks(batch)
        self._rows += len(batch.values)

    def _check_counters(self, batch: FileBatch) -> None:
        for name, start in list(self._starts.items()):
            column = batch.others[self.names.index(name)]
            values = as_numbers(column)
            if np.isinf(values).any():  # they may have a decimal comma
                values = Cells.of(column).approximate_values()
            if (values != start + self._rows + np.arange(len(values))).any():
                self.stop_counting.append(name)
                del self._starts[name]

    def _find_comment_marks(self, batch: FileBatch) -> None:
        if self._label is not None and batch.others[self._label].type == pa.string():
            marked = pc.indices_nonzero(pc.starts_with(batch.others[self._label], "# "))
            self._marked_count += len(marked)
            shown = marked[: 20 - len(self._marked)]  # A message lists at most 20 places.
            self._marked += map(batch.place, shown.to_pylist())

    @property
    def commented_out(self) -> list[str]:
        """The first lines that start as comments do, unless they are so many as to be labels."""
        lines = [place for place in self._marked if place.startswith("line")]
        return lines if 4 * self._marked_count <= self._rows else []

    @property
    def numeric(self) -> list[str]:
        """The columns that began as text or as empty, but are mostly numbers."""
        mostly = mostly_numbers(self._numbers, self._values)
        return [self.names[j] for j, is_so in zip(self._wordy, mostly, strict=True) if is_so]

    @property
    def text_with_numbers(self) -> list[str]:
        """The columns of text that also have at least two different numbers."""
        return [self.names[self._wordy[i]] for i in np.flatnonzero(self._greatest > self._least)]
