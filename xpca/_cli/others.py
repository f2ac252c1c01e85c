"""The columns that are not analysed. They were judged by their first rows, which can mislead."""

import numpy as np

from .cells import Cells, as_numbers, mostly_numbers
from .columns import EMPTY, TEXT, Plan
from .source import FileBatch, Source


class OtherColumns:
    """Follows the columns that are left out, to see whether they go on as they began."""

    def __init__(self, source: Source, plan: Plan, marks: list[str]) -> None:
        self.names = plan.kept + plan.ignored_as(EMPTY)
        self.stop_counting: list[str] = []  # row numbers that do not count on to the end
        self._plan, self._marks, self._rows = plan, marks, 0
        self._wordy = [
            j for j, name in enumerate(self.names) if plan.ignored[name] in (TEXT, EMPTY)
        ]
        self._numbers, self._values = np.zeros((2, len(self._wordy)), int)
        self._least, self._greatest = np.full((2, len(self._wordy)), np.nan)  # of those numbers
        self._sampled = len(source.sample)
        self._starts = {
            name: source.sample[:1, source.positions[name]].rough_values() for name in plan.counters
        }

    def add(self, batch: FileBatch) -> None:
        if self._wordy:
            cells = Cells.of_columns([batch.others[j] for j in self._wordy]).without(self._marks)
            if (number := cells.number).any():
                values = np.full(number.shape, np.nan)
                values[number] = cells[number].rough_values()
                self._least = np.fmin(self._least, np.fmin.reduce(values))
                self._greatest = np.fmax(self._greatest, np.fmax.reduce(values))
                self._numbers += number.sum(axis=0)
            self._values += (~cells.missing).sum(axis=0)
        positions = self._rows + np.arange(len(batch.values))
        for name, start in list(self._starts.items()):
            wrong = as_numbers(batch.others[self.names.index(name)]) != start + positions
            if (wrong & (positions >= self._sampled)).any():
                self.stop_counting.append(name)
                del self._starts[name]
        self._rows += len(positions)

    @property
    def numeric(self) -> list[str]:
        """Those that began as text or as empty, but are mostly numbers."""
        mostly = mostly_numbers(self._numbers, self._values)
        return [self.names[j] for j, is_so in zip(self._wordy, mostly, strict=True) if is_so]

    @property
    def text_with_numbers(self) -> list[str]:
        """Those that have at least two different numbers."""
        return [self.names[self._wordy[i]] for i in np.flatnonzero(self._greatest > self._least)]
