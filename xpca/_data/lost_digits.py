"""Values that lose digits before any arithmetic, so that no check of the arithmetic can see it.

They are integers too large for floating point, where integers.py cannot keep them, and float32
values too small for a library whose kernels flush subnormals to zero.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backends import Array, to_host
from .integers import MODULUS, is_integral, refuse_rounded
from .moments import Moments
from .rows import Block, Rows

SMALLEST_SAFE = 2.0**-126 / 2.0**-23  # a deviation beside which a subnormal is only rounding


def require_exact_integers(rows: Rows, moments: Moments, rtol: float) -> None:
    """For the columns that came as integers, which are those whose `input_eps` is 0."""
    if np.all(rows.input_eps):
        return
    backend = rows.backend
    eps = backend.eps(backend.double)
    if is_integral(rows.stored_type, backend) and not rows.sparse:
        eps /= MODULUS
    means = to_host(moments.mean) * (rows.input_eps == 0)
    refuse_rounded(means, moments.deviations, eps, rtol, rows.names)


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
    if rows.flushed and rows.single:
        require_normal(deviations, each_column, lambda: count_subnormals(rows))


def count_subnormals(rows: Rows) -> Array:
    """In each column, of those that the rows' own library would flush."""
    if not (rows.backend.flushes and rows.single and rows.shape[0]):
        return 0

    def count(_: slice, block: Block) -> Array:
        return block.map(rows.backend.subnormals).column_sums()

    return replace(rows, progress=None).reduce_blocks(count, rows.dtype)
