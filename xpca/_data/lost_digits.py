"""Values that lose digits before any arithmetic, so that no check of the arithmetic can see it.

They are integers too large for floating point, where integers.py cannot keep them, and float32
values too small for a library whose kernels flush subnormals to zero.
"""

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


def require_normal(deviations: Array, subnormals: Array, each_column: bool) -> None:
    """Refuse float32 data that varies so little that flushing its subnormals would change it.

    Both arrays have shape (..., d). A column that seems constant may have been flushed whole, which
    its count of `subnormals` shows. One such column among larger ones does no harm, unless
    `each_column` is to be rescaled.
    """
    deviations = to_host(deviations)
    too_small = deviations < SMALLEST_SAFE
    if not each_column:
        too_small = too_small & too_small.all(axis=-1, keepdims=True)
    if (too_small & (deviations + subnormals > 0)).any():
        raise ValueError(
            f"Input is too small in magnitude: this library's float32 kernels lose digits below "
            f"{SMALLEST_SAFE:.0e}. Scale it up, or make it float64, before it goes to the device."
        )


def count_subnormals(rows: Rows, deviations: Array) -> Array:
    """(d,) How many values the rows' own library would flush in each column, on the host.

    Counting takes a pass, so the answer is 0 if the columns' `deviations` are all safely large.
    """
    backend = rows.backend
    if not (backend.flushes and rows.single and rows.shape[0]):
        return 0
    if backend.xp.all(deviations >= SMALLEST_SAFE):
        return 0

    def count(_: slice, block: Block) -> Array:
        return block.map(backend.subnormals).column_sums()

    return to_host(replace(rows, progress=None).reduce_blocks(count, rows.dtype))
