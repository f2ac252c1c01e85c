"""CuPy: work on the array's own device, and borrow PyTorch's path for large arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx

from .._threads import SharedSetting
from .base import Array, Backend, DType
from .numpy import eps_of
from .triangle import by_panels

COMPUTE_TYPE_DEFAULT = 1  # CuPy's name for full precision
WORTH_IMPORTING_TORCH = 2**22  # elements; a smaller fit is all launches and eigh
RUN = 2048  # terms that a product adds in one run
ALL_BUT_SIGN, SMALLEST_NORMAL = 2**31 - 1, 2**23  # as the bits of a float32


class CuPyBackend(Backend):
    flushes = True

    def asarray(self, x: Any, dtype: DType = None) -> Array:
        with self.device:
            return cupy.asarray(x, dtype)

    def to_numpy(self, x: Array) -> Array:
        with self.device:
            return cupy.asnumpy(x)

    def view(self, x: Array) -> Array:
        """CuPy has no half-precision product with float32 sums, and PyTorch has."""
        shareable = x.dtype.name.startswith(("float", "bfloat")) and min(x.strides) > 0
        if x.size < WORTH_IMPORTING_TORCH or not shareable or not _torch_with_cuda():
            return x
        with self.device:
            if cupy.get_default_memory_pool().get_limit():  # which PyTorch would not obey
                return x
            return import_module("torch").from_dlpack(x)  # it orders the two streams

    def flatten(self, x: Array) -> Array:
        return x.reshape(-1, x.shape[-1]) if x.size and x.flags.c_contiguous else x

    def eps(self, dtype: DType) -> float:
        return eps_of(dtype)

    @contextmanager
    def exact(self) -> Iterator[None]:
        with super().exact(), self.device, cupyx.errstate(linalg="raise"), _IEEE_PRODUCTS:
            yield

    def memory(self) -> float:
        with self.device:
            pool = cupy.get_default_memory_pool()
            free = self.device.mem_info[0] + pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def subnormals(self, x: Array) -> Array:
        bits = x.view(cupy.int32) & ALL_BUT_SIGN  # integers are not flushed
        return self.cast((bits > 0) & (bits < SMALLEST_NORMAL), cupy.float32)

    def scatter(self, block: Array) -> Array:
        return by_panels(block, _transpose_times, self)

    def qr_factor(self, matrix: Array) -> Array:
        return cupy.linalg.qr(matrix, mode="r")


def backend_for(x: Array) -> CuPyBackend:
    return CuPyBackend(xp, x.device, cupy.float64, gpu=True)


def _transpose_times(a: Array, b: Array) -> Array:
    """`a.T @ b`, as a batch of runs that are added in float64."""
    n = a.shape[0]
    if n <= RUN:
        return a.T @ b
    whole = n - n % RUN
    left, right = (x[:whole].reshape(-1, RUN, x.shape[1]) for x in (a, b))
    total = (left.transpose(0, 2, 1) @ right).sum(axis=0, dtype=cupy.float64)
    return total if whole == n else total + _transpose_times(a[whole:], b[whole:])


@cache
def _torch_with_cuda() -> bool:
    return bool(find_spec("torch")) and import_module("torch").cuda.is_available()


@contextmanager
def _ieee_products() -> Iterator[None]:
    # CUPY_TF32 is read once into this setting, for which there is no public switch.
    before = cupy._core.get_compute_type(cupy.float32)
    cupy._core.set_compute_type(cupy.float32, COMPUTE_TYPE_DEFAULT)
    try:
        yield
    finally:
        cupy._core.set_compute_type(cupy.float32, before)


_IEEE_PRODUCTS = SharedSetting(_ieee_products)
