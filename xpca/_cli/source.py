"""A table in a file, behind one interface for every format.

A `Source` has the header, a sample of the first rows by which the columns are chosen, and a
function that reads all the rows in batches.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from .._data.rows import slices
from .cells import Cells, to_numbers

MAX_COLUMNS = 2_000_000
# Without a limit on its unpacked bytes, a small compressed file could fill the disk.
MAX_UNPACKED = 2**30
# The layout of a table and the kinds of its columns are decided from this many rows.
SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class FileBatch:
    values: Any  # the features as rows of float64, with NaN where missing and inf where unreadable
    others: list[Any]  # the other columns asked for, as Arrow arrays
    written: Callable[[], Cells]  # the features as the file has them
    place: Callable[[int], str]  # where a row is in the file, such as "line 5"
    done: float  # the share of the file read so far

    def take(self, rows: Any) -> "FileBatch":
        return FileBatch(
            self.values[rows],
            [column.take(rows) for column in self.others],
            lambda: self.written()[rows],
            lambda i: self.place(int(rows[i])),
            self.done,
        )


Read = Callable[[list[int], list[int]], Iterator[FileBatch]]  # features and others, by position


@dataclass(frozen=True)
class Vectors:
    """The columns of a file that hold equally long vectors of numbers, such as embeddings."""

    lengths: dict[str, int]
    # Gives the table with some of them spread out, into new columns after the file's own.
    spread: Callable[[Sequence[str]], "Source"]


@dataclass(frozen=True)
class Source:
    header: Sequence[str] | None  # as written, with any blanks and repeats
    sample: Cells  # the first rows
    read: Read
    notes: Sequence[str] = ()  # what the user should know of how the file is read
    left_out: dict[str, str] = field(default_factory=dict)  # columns, and the format's own reason
    place: Callable[[str], str] = field(default="column {}".format)  # where a column is
    rows_left_out: Sequence[str] = ()  # their places
    vectors: Vectors | None = None

    @cached_property
    def names(self) -> list[str]:
        return distinct(self.header or [""] * self.sample.at.shape[1])

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    def find(self, names: Iterable[str]) -> list[int]:
        return [self.positions[name] for name in names]

    def without_rows(self, rows: list[int], places: list[str]) -> "Source":
        """`rows` are their positions from 0, and `places` say where they are in the file."""

        def read(features: list[int], others: list[int]) -> Iterator[FileBatch]:
            start = 0
            for batch in self.read(features, others):
                stay = ~np.isin(start + np.arange(len(batch.values)), rows)
                start += len(stay)
                yield batch if stay.all() else batch.take(np.flatnonzero(stay))

        return replace(
            self,
            sample=self.sample[~np.isin(np.arange(len(self.sample)), rows)],
            read=read,
            rows_left_out=[*self.rows_left_out, *places],
        )

    def with_gaps_at(self, marks: list[str]) -> "Source":
        """A mark that is a number stands for that value, however it is written or stored."""
        numbers = to_numbers(pa.array(marks, pa.string()))
        # An integer is matched by its value alone, so that a column of row numbers keeps it.
        words = [mark for mark in marks if not mark.lstrip("-").isdecimal()]
        with np.errstate(over="ignore"):
            numbers = np.append(numbers, numbers.astype(np.float32))

        def marked(batch: FileBatch) -> FileBatch:
            gaps = np.isin(batch.values, numbers[np.isfinite(numbers)])
            if words:
                gaps |= batch.written().among(words)
            return replace(batch, values=np.where(gaps, np.nan, batch.values))

        sample = self.sample.without(words)
        return replace(self, sample=sample, read=lambda *columns: map(marked, self.read(*columns)))


def distinct(names: Iterable[str]) -> list[str]:
    """Names for columns: a blank one in third place is "column3", and a second "x" is "x_2"."""
    wanted = [name or f"column{i}" for i, name in enumerate(names, start=1)]
    counts, result = dict.fromkeys(wanted, 0), []
    for name in wanted:
        counts[name] += 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in counts:
                counts[name] += 1
            name = f"{name}_{counts[name]}"
        result.append(name)
    return result


def entry_names(column: str, length: int) -> list[str]:
    return [f"{column}[{i}]" for i in range(length)]


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")


# A batch of this many cells takes 2 MB. That repays the cost of a call, and several fit in memory.
BATCH_CELLS = 2**18


def batch_height(columns: int) -> int:
    return max(BATCH_CELLS // columns, 1)


def in_batches(
    batch_at: Callable[[list[int], list[int], slice], FileBatch], n: int, d: int
) -> Read:
    """The `read` function of an n x d table, given the function that reads a slice of its rows."""
    return lambda *columns: map(partial(batch_at, *columns), slices(n, batch_height(d)))


def sample_height(columns: int) -> int:
    """The rows in a sample. A wide table gives fewer, but enough to tell what a column holds."""
    return min(SAMPLE_ROWS, max(2**17 // columns, 10))


def check_size(size: int) -> None:
    if size > MAX_UNPACKED:
        raise ValueError(
            f"It unpacks to more than the limit of {MAX_UNPACKED / 2**30:g} GiB. "
            "Unpack it, or export it as CSV, first."
        )
