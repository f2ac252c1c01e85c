"""The few operations worth specialising, written for any array API library."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Self, TypeVar

import numpy as np

Array = Any  # no static type spans the array libraries; docstrings give the shapes
DType = Any
T = TypeVar("T")

# Rounding in a long sum grows with its length, and linearly when values repeat. So sums run
# in the input's precision only this far, and the runs are added in the widest precision.
SUM_RUN = 64
PRODUCT_RUN = 384  # about what BLAS uses


@dataclass(frozen=True)
class Backend:
    """An array library and one of its devices."""

    xp: Any
    device: Any
    wide: DType  # the widest floating type on the device
    gpu: bool = False

    @classmethod
    def on(cls, xp: Any, device: Any, gpu: bool = False) -> Self:
        floats = xp.__array_namespace_info__().dtypes(device=device, kind="real floating")
        return cls(xp, device, floats.get("float64", xp.float32), gpu)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self.xp.__name__, self.device, self.wide, self.gpu)

    # Arrays in and out

    def asarray(self, x: Any, dtype: DType = None) -> Array:
        """Numbers, a NumPy array or an array of this library, as an array on this device."""
        return self.xp.asarray(x, dtype=dtype, device=self.device)

    def to_numpy(self, x: Array) -> Array:
        return np.from_dlpack(x, device="cpu")

    def open(self, x: Array) -> tuple[Array, "Backend"]:
        """The fastest view of input `x`, without a copy, and the back end to work on it."""
        return self.open_natively(x)

    def open_natively(self, x: Array) -> tuple[Array, "Backend"]:
        """As `open`, but staying in this library."""
        return x, self

    @cached_property
    def empty(self) -> Array:
        """An array that stands for this library and device. Unlike a device, it pickles."""
        return self.asarray(np.empty((0, 1), np.float32))

    def worker(self) -> "Backend":
        """The back end that `open` chooses for arrays of this one."""
        return self.open(self.empty)[1]

    def working_dtype(self, dtype: DType) -> DType:
        """The type of the results for input of `dtype`; None unless that is a real number."""
        if self.xp.isdtype(dtype, ("bool", "integral")):
            return self.wide
        if self.xp.isdtype(dtype, "real floating"):
            return self.xp.float32 if self.xp.finfo(dtype).bits <= 32 else self.xp.float64
        return None

    def precision(self, single: bool) -> DType:
        return self.xp.float32 if single else self.wide

    def cast(self, x: Array, dtype: DType) -> Array:
        return x if x.dtype == dtype else self.xp.astype(x, dtype)

    def eps(self, dtype: DType) -> float:
        return 2.0**-23 if dtype == self.xp.float32 else 2.0**-52

    # Running

    def exact(self) -> AbstractContextManager[Any]:
        """A context in which this device computes in full precision and reports failures."""
        return np.errstate(all="ignore")  # results are checked for NaN, with better messages

    def memory(self) -> float:
        """Bytes that the device could provide."""
        if self.gpu or not hasattr(os, "sysconf"):
            return math.inf
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def block_size(self) -> int:
        """Elements to work on at a time: what a CPU keeps in cache, or enough to fill a GPU."""
        if not self.gpu:
            return 2**18
        # A power of two, so that small changes in free memory leave the rounding as it was.
        return 1 << int(math.log2(max(2**20, min(self.memory() / 256, 2**28))))

    def workers(self) -> int:
        """Items that `map` works on at once."""
        return 1

    def own_threads(self) -> AbstractContextManager[Any]:
        """A context in which the library leaves the cores to `map`."""
        return nullcontext()

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        return map(function, items)

    # Kernels

    def operand(self, block: Array, dtype: DType) -> Array:
        """A block of input in a type that the kernels below take."""
        return self.cast(block, dtype)

    def multiply(self, block: Array, thin: Array) -> Array:
        return block @ thin

    def column_sums(self, block: Array) -> Array:
        """The column sums of `block`, in the widest type."""
        return self.add_runs(block, SUM_RUN, lambda runs: self.xp.sum(runs, axis=1))

    def scatter(self, block: Array) -> Array:
        """`block.T @ block`, in the widest type."""
        return self.add_runs(block, max(PRODUCT_RUN, block.shape[1]), lambda runs: runs.mT @ runs)

    def scatter_error(self, dtype: DType, side: int, source: DType = None) -> float:
        """Rounding in `scatter`, relative to the diagonal, on `dtype` made from `source`."""
        return max(PRODUCT_RUN, side) / 6 * self.eps(dtype)  # of a run of equal terms

    def add_runs(self, block: Array, length: int, kernel: Callable[[Array], Array]) -> Array:
        """Apply `kernel` to a stack of runs of `length` rows, and add up what it returns."""
        xp, (n, d) = self.xp, block.shape
        if n <= length:
            return self.cast(kernel(block[None, ...])[0, ...], self.wide)
        whole = n - n % length
        runs = xp.reshape(block[:whole, :], (whole // length, length, d))
        total = xp.sum(kernel(runs), axis=0, dtype=self.wide)
        return total + self.add_runs(block[whole:, :], length, kernel) if whole < n else total

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        return self.xp.linalg.eigh(matrix)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        return self.xp.linalg.svd(matrix, full_matrices=False)

    def qr_factor(self, matrix: Array) -> Array:
        """The triangular factor of a QR decomposition."""
        return self.xp.linalg.qr(matrix)[1]


def _restore(cls: type[Backend], namespace: str, *fields: Any) -> Backend:
    return cls(import_module(namespace), *fields)
