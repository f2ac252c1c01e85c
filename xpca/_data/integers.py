"""Integers that are too large for floating point to hold, such as times in nanoseconds."""

import numpy as np

from .._backends import HOST, Array
from .._errors import AccuracyWarning, warn
from .labels import Names, column_label


def largest_exact(eps: float) -> float:
    """Up to which a type of this epsilon holds every integer."""
    return 2 / eps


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
