"""Integers that floating point cannot hold, such as times in nanoseconds.

Rounding 2**60 + 3 to float64 loses the 3 before any arithmetic begins. So a block keeps the
integers that it was cast from, and puts back what they lost once a large mean has been subtracted.
Where that cannot be done, and the rounding would matter, the input is refused.
"""

from numbers import Integral
from typing import Any

import numpy as np

from .._backends import Array, Backend, DType, to_host
from .._backends.numpy import TWO_FLOATS
from .labels import Names, column_label

# Among 64-bit integers float64 holds every multiple of this, and among 32-bit ones float32 does.
MODULUS = 2**11


def largest_exact(eps: float) -> float:
    """The size up to which a floating-point type of this epsilon holds every integer."""
    return 2 / eps


def is_integral(dtype: DType, backend: Backend) -> bool:
    """Whether values of this type are integers, or a table that holds integers exactly."""
    return backend.eps(dtype) == 0


def lost_in_cast(x: Array, backend: Backend, dtype: DType) -> Array:
    """`x - cast(x)`, exactly."""
    if getattr(x.dtype, "names", None):
        return x["low"]
    # These are `x % MODULUS` and `x - remainder`, which PyTorch lacks for unsigned integers.
    remainder = x & (MODULUS - 1)
    multiple = backend.cast(x ^ remainder, dtype)
    return (multiple - backend.cast(x, dtype)) + backend.cast(remainder, dtype)


def two_floats(values: Array, columns: dict[int, Array], backend: Backend) -> Array:
    """The float64 `values` paired with what they lost of the integer `columns`, keyed by index."""
    table = np.zeros(values.shape, TWO_FLOATS)
    table["high"] = values
    for j, integers in columns.items():
        table["low"][:, j] = lost_in_cast(integers, backend, np.float64)
    return table


def with_exact_integers(values: Array, given: Any) -> Array:
    """The float64 `values` of Python's numbers, paired with what they lost of huge integers."""
    huge = np.isfinite(values) & (abs(values) > largest_exact(2.0**-52))
    if not huge.any():
        return values
    pairs = zip(np.asarray(given, object)[huge], values[huge], strict=True)
    lost = [int(x) - int(value) if isinstance(x, Integral) else 0 for x, value in pairs]
    if not any(lost):
        return values
    table = np.zeros(values.shape, TWO_FLOATS)
    table["high"], table["low"][huge] = values, lost
    return table


def refuse_rounded(means: Array, deviations: Array, eps: float, rtol: float, names: Names) -> None:
    """Refuse columns of integers whose rounding, to a type of `eps`, may have moved a deviation."""
    means, deviations = abs(to_host(means)), to_host(deviations)
    spoilt = (means > largest_exact(eps)) & (eps / 2 * means > rtol * deviations)
    if spoilt.any():
        raise ValueError(
            f"Column {column_label(names, int(spoilt.argmax()))} has integers that floating point "
            "cannot hold, and this kind of input cannot keep them exact. Subtract an offset from "
            "it first, such as its first value, while it is still in integers."
        )
