"""The back end for NumPy, which also does the arithmetic for other libraries' arrays on a CPU.

It multiplies by BLAS's symmetric product, syrk, and gives each core a block of its own.
"""

import math
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from .. import _threads, steps
from . import lean_numpy
from .base import SUM_RUN, Array, Backend, DType
from .memory import CPU_BLOCK

NUMPY_TYPES = (np.ndarray, np.generic)
# A float64 and what its rounding took. A frame with both floats and huge integers is read as these.
TWO_FLOATS = np.dtype([("high", float), ("low", float)])
# The bits of a bfloat16, which NumPy lacks. They are the upper half of a float32's.
BFLOAT16 = np.dtype([("bits", np.uint16)])


class NumPyBackend(Backend):
    @property
    def library(self) -> str:
        return "numpy"

    def asarray(self, x: Any, dtype: DType = None) -> Array:
        return np.asarray(x, dtype)

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def flatten(self, x: Array) -> Array:
        return x.reshape(-1, x.shape[-1]) if x.size and x.flags.c_contiguous else x

    def cast(self, x: Array, dtype: DType) -> Array:
        if x.dtype.names and x.dtype != dtype:
            x = x["high"] if x.dtype == TWO_FLOATS else _widened(x["bits"])
        # BLAS also needs adjacent elements along one axis.
        return x.astype(dtype, copy=x.ndim == 2 and x.itemsize not in x.strides)

    def eps(self, dtype: DType) -> float:
        return eps_of(dtype)

    def threads(self) -> int:
        return _threads.available()

    def multiply(self, block: Array, thin: Array) -> Array:
        # OpenBLAS is up to 1.6 times quicker when it takes the large factor row by row.
        if block.strides[0] < block.strides[1]:
            return steps.project(thin.T, block).T
        return super().multiply(block, thin)

    def filled(self, block: Array, values: Array) -> Array:
        # `fmin` and `fmax` skip NaN, and are quicker than `where` because they do not branch.
        lesser = np.fmin(block, values)
        return np.fmax(block, lesser, out=lesser)

    def column_range(self, block: Array) -> tuple[Array, Array]:
        n, d = block.shape
        # NumPy reduces long rows far more quickly than short ones, so rows are joined end to end.
        runs = block[: n - n % SUM_RUN].reshape(-1, SUM_RUN * d)

        def extreme(pick: Any, start: float) -> Array:
            found = pick.reduce(runs, initial=start).reshape(-1, d) if len(runs) else block[:0]
            return pick.reduce(np.concat([found, block[n - n % SUM_RUN :]]), initial=start)

        return extreme(np.fmin, math.inf), extreme(np.fmax, -math.inf)

    def column_sums(self, block: Array) -> Array:
        n, d = block.shape
        ones, whole = _ones(block.dtype), n - n % SUM_RUN
        if not block.flags.c_contiguous:
            return self._add_runs(block, SUM_RUN, lambda runs: ones[: runs.shape[-2]] @ runs)
        # This is one call to BLAS however narrow the rows are. Each run takes rows far apart.
        runs = (ones @ block[:whole].reshape(SUM_RUN, -1)).reshape(whole // SUM_RUN, d)
        return np.add.reduce(runs, 0, np.float64) + ones[: n - whole] @ block[whole:]

    def scatter(self, block: Array) -> Array:
        # NumPy calls syrk for this product, which halves the work and sums in short runs itself.
        # Beyond 2**16 rows, adding up those runs would round too much.
        if len(block) <= 2**16:
            return steps.covariance(block, divisor=1).astype(np.float64, copy=False)
        return self._add_runs(block, 2**16, partial(steps.covariance, divisor=1))

    def add_outer(self, scatter: Array, a: Array, b: Array, scale: float = 1.0) -> Array:
        if scatter.size <= CPU_BLOCK or scatter.ndim == 1 or scale != 1:
            return super().add_outer(scatter, a, b, scale)
        height = CPU_BLOCK // len(b)  # so that no second matrix is made
        for top in range(0, len(a), height):
            scatter[top : top + height] += a[top : top + height, None] * b
        return scatter

    def qr_factor(self, matrix: Array) -> Array:
        return np.linalg.qr(matrix, mode="r")


HOST = NumPyBackend(lean_numpy, "cpu", np.float64)


def _widened(bfloat16_bits: Array) -> Array:
    return np.left_shift(bfloat16_bits, 16, dtype=np.uint32).view(np.float32)


@cache
def _ones(dtype: DType) -> Array:
    return np.ones(SUM_RUN, dtype)


@cache
def eps_of(dtype: DType) -> float:
    """`Backend.eps` for NumPy's types, which CuPy shares."""
    dtype = np.dtype(dtype)
    if dtype == BFLOAT16:
        return 2.0**-7
    if dtype.name.startswith(("float", "bfloat")):  # by its own library, which may be ml_dtypes
        return float(import_module(dtype.type.__module__).finfo(dtype).eps)
    return 0.0 if dtype.kind in "biu" or dtype == TWO_FLOATS else math.nan
