"""Values that lose digits before any arithmetic, so that no check of the arithmetic can see it.

They are integers too large for floating point, such as times in nanoseconds, and float32 values
too small for a library whose kernels flush subnormals to zero.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backends import HOST, Array, to_host
from .._errors import AccuracyWarning, warn
from .labels import Names, column_label
from .moments import Moments
from .rows import Block, Rows

SMALLEST_SAFE = 2.0**-126 / 2.0**-23  # a deviation beside which a subnormal is only rounding


def largest_exact(eps: float) -> float:
    """Up to which a type of this epsilon holds every integer."""
    return 2 / eps


def check_integers(
    moments: Moments, input_eps: Array, rtol: float, eps: float, names: Names
) -> None:
    """Warn of integer columns that were rounded. Those are the ones whose `input_eps` is 0."""
    if np.asarray(input_eps).all():
        return
    means, deviations = to_host(moments.backend.xp.stack([moments.mean, moments.deviations]))
    warn_of_rounding(means * (input_eps == 0), deviations, eps, rtol, names)


def warn_of_rounding(
    means: Array, deviations: Array, eps: float, rtol: float, names: Names
) -> None:
    """Warn if rounding may move a deviation by `rtol` of itself. Both are (..., d), on the host."""
    spoilt = (abs(means) > largest_exact(eps)) & (eps / 2 * abs(means) > rtol * deviations)
    if not spoilt.any():
        return
    column = int(np.nonzero(spoilt)[-1].min())
    kind = "float64" if eps < HOST.eps(np.float32) else "float32"
    warn(
        f"Column {column_label(names, column)} has integers that {kind} cannot hold, "
        "and rounding them may change its variance. Subtract an offset from it first, such as its "
        "first value, while it is still in integers.",
        AccuracyWarning,
    )


def require_normal(deviations: Array, each_column: bool, count: Callable[[], Array]) -> None:
    """For the columns' (..., d) `deviations`. Only the largest matters, unless `each_column` does.

    A column that seems constant may have been flushed whole, so then its subnormals are counted.
    """
    deviations = to_host(deviations)
    faint = deviations < SMALLEST_SAFE
    faint = faint if each_column else faint & faint.all(axis=-1, keepdims=True)
    if faint.any() and (faint & (deviations + to_host(count()) > 0)).any():
        raise ValueError(
            f"Input is too small in magnitude: this library's float32 kernels lose digits below "
            f"{SMALLEST_SAFE:.0e}. Scale it up, or make it float64, before it goes to the device."
        )


def require_normal_rows(rows: Rows, deviations: Array, each_column: bool) -> None:
    if rows.origin.flushes and rows.single:
        require_normal(deviations, each_column, lambda: count_subnormals(rows))


def count_subnormals(rows: Rows) -> Array:
    """In each column, of those that the rows' own library would flush."""
    if not (rows.backend.flushes and rows.single and rows.shape[0]):
        return 0

    def count(_: slice, block: Block) -> Array:
        return block.map(rows.backend.subnormals).column_sums()

    return replace(rows, progress=None).reduce_blocks(count, rows.dtype)
