"""Telling headings from data, which is hard where they are years or wavelengths."""

from typing import Any

import numpy as np

from .cells import Cells

# A row is compared with the others in at most this many columns, which are enough to tell.
ENOUGH_COLUMNS = 1000
# It takes this many rows to give a column a range.
FEWEST_ROWS = 4
# A value is far if it lies over FAR * (max - min) outside the range of the others.
FAR = 3


def is_header(first: Cells, below: Cells, lines: list[int], as_is: bool) -> bool:
    """Whether the row `first` is a header. `lines` are its line and those of the rows below.

    If that is in doubt, the row is refused, or with `as_is` it is data.
    """
    numeric = below.numeric
    if not first.number.any():
        gappy = numeric.any() and first[numeric].missing.all()  # data with every number missing
        return bool(first.text.any() and not gappy)
    words, numbers = np.flatnonzero(first.text & numeric), np.flatnonzero(first.number & numeric)
    if len(words) > len(numbers):
        return True
    # pandas and R leave the heading of their row names empty.
    corner = len(below) and not first[0].written and names_rows(below[:, 0])
    if corner and below[:2, 0].approximate_values().tolist() in ([0, 1], [1, 2]):
        return True
    if as_is:
        return False

    numbers = numbers[:ENOUGH_COLUMNS]
    count = _count_headings(first[numbers], below[:100, numbers])
    if count > 1 and not len(words):
        extra = ",".join(map(str, lines[1:count]))
        raise ValueError(
            f"lines {', '.join(map(str, lines[: count - 1]))} and {lines[count - 1]} may be "
            "headings: they hold numbers, but unlike those below. "
            f"Give --header --skip-lines {extra}, or --no-header."
        )
    if len(words):
        [word] = first[words[0]].tolist()
        cause = f"it mixes numbers with text, such as {word[:40]!r} in column {words[0] + 1}"
    elif corner:
        cause = "it holds numbers, but its first cell is empty"
    elif count:
        cause = "it holds numbers, but unlike those below"
    else:
        return False
    raise ValueError(
        f"line {lines[0]} may be a header or data: {cause}. Give --header or --no-header."
    )


def names_rows(column: Cells) -> bool:
    """Whether the column could name the rows: its cells are distinct words or integers."""
    return (column.whole or not column.numeric) and len(set(column.tolist())) == len(column)


def _count_headings(first: Cells, below: Cells) -> int:
    """How many rows, from `first` on, are all unlike the rows that follow them."""
    # There may be three, such as a spectrum's channel, wavelength and wavenumber.
    rows = [first, *(below[i] for i in range(min(len(below), 2)))]
    for count in range(len(rows), 0, -1):
        if all(_like_heading(row, below[count - 1 :]) for row in rows[:count]):
            return count
    return 0


def _like_heading(cells: Cells, below: Cells) -> bool:
    """Whether a row of numbers could be years, wavelengths or pandas' 0, 1, 2."""
    row, rest = cells.approximate_values(), below.approximate_values()
    if _stands_apart(row, rest):
        return True
    if len(rest) < FEWEST_ROWS or len(row) < 2:
        return False
    counted = cells.matching(r"^\d+$").all() and (np.diff(row) > 0).all()
    return (counted and not below.whole.any()) or (_is_even(row) and not _is_even(rest[0]))


def _stands_apart(row: Any, rest: Any) -> bool:
    """Whether `row` is the axis of the rows in `rest`, or lies far from them in most columns."""
    if is_axis_of(row, rest):
        return True
    if len(rest) < FEWEST_ROWS:
        return False
    return 2 * is_far(row, rest, FAR).sum() > len(row)


def is_far(row: Any, rest: Any, lengths: int) -> Any:
    """For each column, whether `row` is beyond the range of `rest` by so many of its lengths."""
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    return (np.maximum(low - row, row - high) / lengths > high - low) & (high > low)


def is_axis_of(row: Any, rest: Any) -> bool:
    """Whether `row` rises or falls all the way, while none of the rows in `rest` does."""
    return bool(len(rest) and is_axis(row) and not is_axis(rest).any())


def is_axis(values: Any) -> Any:
    """Whether each row rises or falls all the way, as wavelengths do."""
    steps = np.diff(values)
    is_long = values.shape[-1] >= 10  # Fewer values may be in order by chance.
    return is_long & ((steps > 0).all(axis=-1) | (steps < 0).all(axis=-1))


def _is_even(values: Any) -> bool:
    steps = np.diff(values).round(9)
    return len(steps) > 1 and steps[0] != 0 and (steps == steps[0]).all()
