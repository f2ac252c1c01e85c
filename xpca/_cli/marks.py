"""Finding numbers that stand for a missing value, such as -999.

Such marks are the few least or greatest values of their column, and lie far from the rest of it. So
the search keeps only the outermost distinct values of each column. More rows can only narrow a gap,
so a column is dismissed at the first block that leaves it none. Most go at the very first.
"""

from collections import Counter
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .._data.rows import slices
from .headings import FAR, FEWEST_ROWS
from .source import batch_height
from .spool import Spool

# One end of a column may have this many marks, as with 66, 77, 88 and 99.
MOST_MARKS = 4
# A smaller positive mark, such as 9, cannot be told from a count.
LEAST_POSITIVE = 99


class FarValues(NamedTuple):
    column: int
    values: list[float]  # from the outermost one inwards
    like_marks: bool


@np.errstate(all="ignore")
def find_marks(spool: Spool) -> list[FarValues]:
    columns, least, greatest = _candidates(spool)
    below, above = _count_far(least, greatest, all_rows_seen=True)
    left = below + above > 0
    columns, below, above = columns[left], below[left], above[left]
    least, greatest = least[:, left], greatest[:, left]
    (times_least, times_greatest), present = _count_cells(
        spool, columns, np.stack([least, greatest])
    )
    found = []
    for j, (a, b) in enumerate(zip(below, above, strict=True)):
        rest = present[j] - times_least[:a, j].sum() - times_greatest[:b, j].sum()
        width = greatest[b, j] - least[a, j]
        for outer, times, m in (least[:, j], times_least, a), (greatest[:, j], times_greatest, b):
            if not m or rest < FEWEST_ROWS:
                continue
            # One large count is no mark, but an exact repeat is suspect. The levels of a dose, such
            # as 1, 10 and 100, repeat too, but there the next gap is most of the range as well.
            like_levels = rest < 2 * FEWEST_ROWS or 2 * abs(outer[m + 1] - outer[m]) > width
            may_be_count = outer[0] > 0 and outer[0] % 1 == 0  # two large ones are equal by luck
            repeated = m == 1 and times[0, j] >= (3 if may_be_count else 2) and not like_levels
            like_marks = repeated or _is_usual_mark(outer[:m]).any()
            found.append(FarValues(int(columns[j]), outer[:m].tolist(), like_marks))
    return _beyond_chance(found)


def _beyond_chance(found: list[FarValues]) -> list[FarValues]:
    """Those that are like marks, unless the table has many other far values of their size.

    A sparse table of counts has far values of every size, and a few of them are 99 by luck.
    """
    outliers = np.sort([far.values[0] for far in found if not far.like_marks])
    suspects = Counter(far.values[0] for far in found if far.like_marks)

    def has_many_likes(value: float) -> bool:
        start, stop = np.searchsorted(outliers, sorted([value / 2, value * 2]))
        return bool(stop - start >= 5 * suspects[value])

    return [far for far in found if far.like_marks and not has_many_likes(far.values[0])]


def _is_usual_mark(values: Any) -> Any:
    """Whether each value is like 999 or -99.9, or like -200, or is a fill value such as 1e20."""
    # Well logs, and files of 16-bit or 32-bit integers, put these in a gap.
    fill_values = [-999.25, -(2**15), 2**15 - 1, 2**16 - 1, -(2**31), 2**31 - 1]
    is_fill_value = np.isin(values, fill_values) | (abs(values) >= 1e20)
    return _is_nines(values) | ((values < 0) & (values % 100 == 0)) | is_fill_value


def _is_nines(values: Any) -> Any:
    """Whether each value is like 99, 99.9 or 99.99, or like 998 or 997, with either sign."""
    nines = [10**digits - last for digits in range(1, 10) for last in (1, 0.1, 0.01)]
    nines += [10**digits - last for digits in range(3, 10) for last in (2, 3)]
    # They are compared in float32, in which they may have been stored.
    return np.isin(abs(values).astype(np.float32), np.array(nines, np.float32))


def _candidates(spool: Spool) -> tuple[Any, Any, Any]:
    """The columns that may have a gap, and the outermost distinct values at each end of them."""
    n, d = spool.shape
    columns = np.flatnonzero((spool.least < 0) | (spool.greatest >= LEAST_POSITIVE))
    least, greatest = spool.least[None, columns], spool.greatest[None, columns]
    # In a shuffled order, a sorted table fills its gaps as soon as any other does.
    blocks = list(slices(n, max(batch_height(d), 16)))
    for i in np.random.default_rng(0).permutation(len(blocks)):
        values = np.vstack([least, greatest, spool[blocks[i]][:, columns]])
        least, greatest = _least(values), -_least(-values)
        left = sum(_count_far(least, greatest, all_rows_seen=False)) > 0
        columns, least, greatest = columns[left], least[:, left], greatest[:, left]
        if not len(columns):
            break
    return columns, least, greatest


def _least(values: Any) -> Any:
    """Each column's least distinct values, enough for its marks and two more, padded with NaN."""
    found = np.full((MOST_MARKS + 2, values.shape[1]), np.nan)
    for row in found:
        row[:] = np.fmin.reduce(values)
        if np.isnan(row).all():
            break
        values = np.where(values > row, values, np.nan)
    return found


def _count_far(least: Any, greatest: Any, all_rows_seen: bool) -> tuple[Any, Any]:
    """For each column, how many values at each end are far from the rest.

    For -999, -998, 1, ..., 5 they are a = 2 below and b = 0 above, and the rest spans least[a] to
    greatest[b]. The rest must vary, but that can be required only once `all_rows_seen`.
    """
    below, above = np.zeros((2, least.shape[1]), int)
    starts_with_nines = _is_nines(least[0])
    counts = [pair for pair in product(range(MOST_MARKS + 1), repeat=2) if any(pair)]
    # The first pair that fits is taken: one for both ends if there is any, and the fewest values.
    for a, b in sorted(counts, key=lambda pair: (not all(pair), sum(pair))):
        width = greatest[b] - least[a]
        far = (width > 0 if all_rows_seen else width >= 0) & (below + above == 0)
        if a:
            gap = least[a] - least[a - 1]
            # Among values that are never negative, -999 is out of place however wide they range.
            # So are -998 and -888 beside it, but -1 would show that the column may be negative.
            wrong_sign = starts_with_nines & (least[a] >= 0) & (least[a - 1] < least[0] / 2)
            wrong_sign &= (least[0] <= -LEAST_POSITIVE) | (gap > width)
            far &= wrong_sign | ((gap > FAR * width) & (least[a - 1] < 0))
        if b:
            far &= (greatest[b - 1] - greatest[b] > FAR * width) & (greatest[0] >= LEAST_POSITIVE)
        below[far], above[far] = a, b
    return below, above


def _count_cells(spool: Spool, columns: Any, values: Any) -> tuple[Any, Any]:
    """How often each of `values` occurs in its column, and how many values each column has."""
    times, present = np.zeros(values.shape, int), np.zeros(len(columns), int)
    if not len(columns):
        return times, present
    for block in spool.blocks():
        cells = block[:, columns]
        present += np.isfinite(cells).sum(axis=0)
        for place in np.ndindex(values.shape[:-1]):
            if not np.isnan(values[place]).all():
                times[place] += (cells == values[place]).sum(axis=0)
    return times, present
