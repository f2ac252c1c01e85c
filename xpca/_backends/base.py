"""A back end for any array API library. The other files override what their library does better."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np

from .. import steps
from .memory import host_memory

Array = Any  # no static type spans the array libraries; docstrings give the shapes
DType = Any

# Rounding in a long sum grows with its length, and linearly when values repeat. So sums run
# in the input's precision only this far, and the runs are added in double precision.
SUM_RUN = 64
PRODUCT_RUN = 384  # about what BLAS uses
# The compute capabilities of NVIDIA's data centre cards. On the others, float64 takes 32 times as
# long as float32, or more.
FAST_IN_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}


@dataclass(frozen=True)
class Backend:
    """An array library and one of its devices."""

    xp: Any
    device: Any
    double: DType  # float64, for which float32 stands in on a device that has none
    gpu: bool = False
    flushes: ClassVar[bool] = False  # whether its kernels take float32 subnormals for zero

    @classmethod
    def on(cls, xp: Any, device: Any, gpu: bool = False) -> Self:
        floats = xp.__array_namespace_info__().dtypes(device=device, kind="real floating")
        return cls(xp, device, floats.get("float64", xp.float32), gpu)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self.xp.__name__, self.device, self.double, self.gpu)

    @cached_property
    def has_float64(self) -> bool:
        return self.double != self.xp.float32

    @cached_property
    def empty(self) -> Array:
        """An array that stands for this library and device. Unlike a device, it pickles."""
        return self.asarray(np.empty((0, 1), np.float32))

    @property
    def library(self) -> str:
        return self.xp.__name__.removeprefix("array_api_compat.").partition(".")[0]

    @property
    def name(self) -> str:
        """The device's name, such as "cpu" or "cuda:1". It is the same in every library."""
        return str(self.device)

    def float_type(self, single: bool) -> DType:
        return self.xp.float32 if single else self.double

    def adding_type(self, dtype: DType) -> DType:
        """That of the sums in a product of `dtype`. Tensor cores add in float32."""
        return self.double if dtype == self.double else self.xp.float32

    # Conversion

    def asarray(self, x: Any, dtype: DType = None) -> Array:
        """Numbers, a NumPy array or an array of this library, as an array on this device."""
        return self.xp.asarray(x, dtype=dtype, device=self.device)

    def to_numpy(self, x: Array) -> Array:
        if np.__version__.startswith("2.0."):  # which takes no device, and no read-only array
            return np.from_dlpack(self.xp.asarray(x, copy=True))
        return np.from_dlpack(x, device="cpu")

    def pinned(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """An empty NumPy array, from which the device can copy while the host does other work."""
        return np.empty(shape, dtype)

    @contextmanager
    def uploading(self, pinned: Array) -> Iterator[Array]:
        """Give an array on the device, which holds a copy of `pinned` once the context has ended.

        The copy may run beside whatever the device is asked to do inside the context.
        """
        yield self.asarray(pinned)

    def from_bfloat16(self, bits: Array) -> Array:
        """The numbers whose bfloat16 bits are in these int16, as float32 if it has no such type."""
        xp = self.xp
        every_number = (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)
        indices = xp.reshape(xp.astype(bits, xp.int32) & 0xFFFF, (-1,))
        return xp.reshape(xp.take(self.asarray(every_number), indices), bits.shape)

    def view(self, x: Array) -> Array:
        """The memory of `x`, as an array of the library that works on it fastest."""
        return x

    def flatten(self, x: Array) -> Array:
        """(..., d) `x` as (n, d) if that needs no copy, and otherwise `x`."""
        return x

    def cast(self, x: Array, dtype: DType) -> Array:
        return x if x.dtype == dtype else self.xp.astype(x, dtype)

    def join(self, blocks: list[Array]) -> Array:
        """Blocks of rows, one after another. A lone block is not copied."""
        return blocks[0] if len(blocks) == 1 else self.xp.concat(blocks, axis=0)

    def eps(self, dtype: DType) -> float:
        """The machine epsilon of `dtype`: 0 for integers, and NaN for what is no real number."""
        if self.xp.isdtype(dtype, "real floating"):
            return float(self.xp.finfo(dtype).eps)
        return 0.0 if self.xp.isdtype(dtype, ("bool", "integral")) else math.nan

    # Settings

    def exact(self) -> AbstractContextManager[Any]:
        """A context in which this device computes in full precision and reports failures."""
        return np.errstate(all="ignore")  # results are checked for NaN, with better messages

    def memory(self) -> float:
        """Bytes that the device could provide."""
        return math.inf if self.gpu else host_memory()

    def capability(self) -> tuple[int, ...]:
        """The compute capability of an NVIDIA card; (0, 0) for any other device."""
        return 0, 0

    def has_tensor_cores(self) -> bool:
        """Whether `scatter` multiplies half-precision blocks, with sums in float32."""
        return False

    def has_fast_float64(self) -> bool:
        """Whether float64 takes at most twice as long as float32. An unknown GPU's does not."""
        return self.has_float64 and (not self.gpu or self.capability() in FAST_IN_FLOAT64)

    def threads(self) -> int:
        """Blocks to work on at once. Most libraries spread each block over the device instead."""
        return 1

    # Kernels

    def multiply(self, block: Array, thin: Array) -> Array:
        """`block @ thin`, for a few columns."""
        return steps.project(block, thin.T)

    def subnormals(self, x: Array) -> Array:
        """1 for each float32 that its kernels would flush to zero, and 0 for the others."""
        return self.xp.zeros_like(x)

    def filled(self, block: Array, values: Array) -> Array:
        """A copy of `block` with `values`, which broadcast, in place of NaN."""
        return self.xp.where(self.xp.isnan(block), values, block)

    def column_range(self, block: Array) -> tuple[Array, Array]:
        """The least and the greatest of each column, skipping NaN; inf and -inf if all are."""
        xp = self.xp
        lowest = xp.min(self.filled(block, math.inf), axis=0)
        return lowest, xp.max(self.filled(block, -math.inf), axis=0)

    def column_sums(self, block: Array) -> Array:
        """The column sums of `block`, in double precision."""
        return self._add_runs(block, SUM_RUN, partial(self.xp.sum, axis=-2))

    def column_moments(self, block: Array) -> tuple[Array, Array]:
        """The column sums of `block` and of its squares, in double precision."""
        return self.column_sums(block), self.column_sums(block * block)

    def scatter(self, block: Array) -> Array:
        """`block.T @ block`, in double precision."""
        run = max(PRODUCT_RUN, block.shape[1])  # so that the products take no more than the block
        return self._add_runs(block, run, partial(steps.covariance, divisor=1))

    def shifted_sums(self, block: Array, shift: Array, dtype: DType) -> tuple[Array, Array, Array]:
        """For `Z = block - shift`: its column sums, its column squares, and `Z.T @ Z` in `dtype`.

        The (d,) shift may be None. These are one kernel so that a GPU can do them in one read.
        """
        if shift is not None:
            block = block - shift
        elif block.dtype != dtype:
            block = self.cast(block, self.adding_type(dtype))
        return *self.column_moments(block), self.scatter(self.cast(block, dtype))

    def add_outer(self, scatter: Array, a: Array, b: Array, scale: float = 1.0) -> Array:
        """`scale * scatter + outer(a, b)`. It may overwrite `scatter`, which may be a diagonal."""
        if scale != 1:
            scatter *= scale
        scatter += a * b if scatter.ndim == 1 else a[:, None] * b
        return scatter

    def qr_factor(self, matrix: Array) -> Array:
        """The triangular factor of a QR decomposition."""
        return self.xp.linalg.qr(matrix)[1]

    def _add_runs(self, block: Array, length: int, kernel: Callable[[Array], Array]) -> Array:
        """Apply `kernel` to a stack of runs of `length` rows, and add up what it returns."""
        xp, (n, d) = self.xp, block.shape
        if n <= length:
            return self.cast(kernel(block), self.double)
        whole = n - n % length
        runs = xp.reshape(block[:whole, :], (whole // length, length, d))
        total = xp.sum(kernel(runs), axis=0, dtype=self.double)
        return total + self._add_runs(block[whole:, :], length, kernel) if whole < n else total


def _restore(cls: type[Backend], namespace: str, *fields: Any) -> Backend:
    return cls(import_module(namespace), *fields)
