"""Source: a table in a file, whatever its format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_COLUMNS = 1_000_000
SAMPLE_ROWS = 1000
BATCH_CELLS, BATCH_ROWS = 2**20, 256


@dataclass(frozen=True)
class Batch:
    table: Any  # Arrow
    place: Callable[[int], str]  # where a row is in the file, such as "line 5"
    done: float  # the share of the file read so far


@dataclass(frozen=True)
class Source:
    header: Sequence[str] | None  # as written, with any blanks and repeats
    sample: dict[str, Sequence[str]]  # each column's name and first cells
    read: Callable[[list[str], list[str]], Iterator[Batch]]  # numeric columns, then others
    notes: Sequence[str] = ()  # what the user should know of how the file is read
    decimal: str = "."
    unusable: dict[str, str] = field(default_factory=dict)  # columns that are not read, and why


def distinct(names: Iterable[str]) -> list[str]:
    """Names for columns: a blank one in third place is "column3", and a second "x" is "x_2"."""
    wanted = [name or f"column{i}" for i, name in enumerate(names, start=1)]
    taken, counts, result = set(wanted), dict.fromkeys(wanted, 0), []
    for name in wanted:
        counts[name] += 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in taken:
                counts[name] += 1
            name = f"{name}_{counts[name]}"
            taken.add(name)
        result.append(name)
    return result


def check_width(columns: int) -> None:
    if not columns:
        raise ValueError("The file has no rows of data.")
    if columns > MAX_COLUMNS:
        raise ValueError(f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")


def batch_height(columns: int) -> int:
    """About a million cells, yet enough rows to repay the cost of each column."""
    return max(BATCH_CELLS // columns, min(BATCH_ROWS, 16 * BATCH_CELLS // columns))
