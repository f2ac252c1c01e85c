"""CuPy: work on the array's own device, and borrow PyTorch's path for large arrays."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx

from .._threads import SharedSetting
from . import devices
from .base import Array, Backend, DType
from .numpy import eps_of
from .triangle import by_panels

COMPUTE_TYPE_DEFAULT = 1  # CuPy's name for full precision
WORTH_IMPORTING_TORCH = 2**22  # elements; a smaller fit is all launches and eigh
RUN = 2048  # terms that a product adds in one run
ALL_BUT_SIGN, SMALLEST_NORMAL = 2**31 - 1, 2**23  # as the bits of a float32


class CuPyBackend(Backend):
    flushes = True

    @property
    def name(self) -> str:
        return f"cuda:{self.device.id}"

    def asarray(self, x: Any, dtype: DType = None) -> Array:
        with self.device:
            return cupy.asarray(x, dtype)

    def to_numpy(self, x: Array) -> Array:
        with self.device:
            return cupy.asnumpy(x)

    def pinned(self, shape: tuple[int, ...], dtype: DType) -> Array:
        try:
            with self.device:
                return cupyx.empty_pinned(shape, dtype)
        except (MemoryError, RuntimeError):  # the system limits how much may be pinned
            return super().pinned(shape, dtype)

    @contextmanager
    def uploading(self, pinned: Array) -> Iterator[Array]:
        with self.device:
            target = cupy.empty(pinned.shape, pinned.dtype)
            stream = cupy.cuda.Stream(non_blocking=True)
            # Kernels that are still queued may be using the memory that `target` was just given.
            stream.wait_event(cupy.cuda.get_current_stream().record())
            target.set(pinned, stream)
        try:
            yield target
        finally:
            stream.synchronize()

    def from_bfloat16(self, bits: Array) -> Array:
        with self.device:
            return (bits.astype(cupy.int32) << 16).view(cupy.float32)

    def view(self, x: Array) -> Array:
        """CuPy has no half-precision product with float32 sums, and PyTorch has."""
        shareable = x.dtype.name.startswith(("float", "bfloat")) and min(x.strides) > 0
        if x.size < WORTH_IMPORTING_TORCH or not shareable:
            return x
        with self.device:
            pool = cupy.get_default_memory_pool()
            # PyTorch would not obey the pool's limit, and cannot use another allocator's pool.
            if pool.get_limit() or cupy.cuda.get_allocator() != pool.malloc:
                return x
            try:
                devices.backend_on(self.name, ("torch",))
                tensor = import_module("torch").from_dlpack(x)  # it orders the two streams
            except (ValueError, RuntimeError, BufferError):  # it takes no managed memory, for one
                return x
            # PyTorch cannot use the free blocks that CuPy's pool keeps. Taking them from the driver
            # again is slow, so they are given up only if they are a good share of what is free.
            if 16 * pool.free_bytes() > self.device.mem_info[0]:
                pool.free_all_blocks()
            return tensor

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
            free, total = self.device.mem_info
            if cupy.cuda.get_allocator() != pool.malloc:
                return total  # another allocator's pool, such as RMM's, looks used to the driver
            free += pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def capability(self) -> tuple[int, ...]:
        return (
            (0, 0) if cupy.cuda.runtime.is_hip else divmod(int(self.device.compute_capability), 10)
        )

    def subnormals(self, x: Array) -> Array:
        bits = x.view(cupy.int32) & ALL_BUT_SIGN  # integers are not flushed
        return self.cast((bits > 0) & (bits < SMALLEST_NORMAL), cupy.float32)

    def filled(self, block: Array, values: Array) -> Array:
        """float32 values are copied as integers, so that a fit can still count their subnormals."""
        if block.dtype != cupy.float32:
            return super().filled(block, values)
        bits = cupy.asarray(values, cupy.float32).view(cupy.int32)
        return cupy.where(cupy.isnan(block), bits, block.view(cupy.int32)).view(cupy.float32)

    def scatter(self, block: Array) -> Array:
        return by_panels(block, _transpose_times, self)

    def qr_factor(self, matrix: Array) -> Array:
        return cupy.linalg.qr(matrix, mode="r")


def backend_for(x: Array) -> CuPyBackend:
    return CuPyBackend(xp, x.device, cupy.float64, gpu=True)


def backend_on(device: Any) -> CuPyBackend:
    """It raises if the device is not there, or if no kernel can be compiled for it."""
    if isinstance(device, str):
        if not (name := re.fullmatch(r"cuda(?::(\d+))?", device)):
            raise ValueError("its devices are named cuda, cuda:0, cuda:1 and so on")
        device = name[1]
    if not cupy.is_available():
        raise RuntimeError("it finds no cuda device")
    with cupy.cuda.Device(device if device is None else int(device)):
        return backend_for(cupy.ones(1) + 1)


def _transpose_times(a: Array, b: Array) -> Array:
    """`a.T @ b`, as a batch of runs that are added in float64."""
    n = a.shape[0]
    if n <= RUN:
        return a.T @ b
    whole = n - n % RUN
    left, right = (x[:whole].reshape(-1, RUN, x.shape[1]) for x in (a, b))
    total = (left.transpose(0, 2, 1) @ right).sum(axis=0, dtype=cupy.float64)
    return total if whole == n else total + _transpose_times(a[whole:], b[whole:])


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
