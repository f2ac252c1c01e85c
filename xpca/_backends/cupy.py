"""CuPy: work on the array's own device, and hear of cuSOLVER's failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx

from .portable import Array, Backend, DType
from .shared import SharedSetting

_COMPUTE_TYPE_DEFAULT = 1


class CuPyBackend(Backend):
    def asarray(self, x: Any, dtype: DType = None) -> Array:
        with self.device:
            return cupy.asarray(x, dtype)

    def to_numpy(self, x: Array) -> Array:
        return cupy.asnumpy(x)

    def open(self, x: Array) -> tuple[Array, Backend]:
        return (x.reshape(-1, x.shape[-1]) if x.size and x.flags.c_contiguous else x), self

    @contextmanager
    def exact(self) -> Iterator[None]:
        with super().exact(), self.device, cupyx.errstate(linalg="raise"), _IEEE_PRODUCTS:
            yield

    def memory(self) -> float:
        with self.device:
            return self.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()

    def qr_factor(self, matrix: Array) -> Array:
        return cupy.linalg.qr(matrix, mode="r")


def backend_for(x: Array) -> CuPyBackend:
    return CuPyBackend(xp, x.device, cupy.float64, gpu=True)


@contextmanager
def _ieee_products() -> Iterator[None]:
    # CUPY_TF32 is read once into this setting, for which there is no public switch.
    before = cupy._core.get_compute_type(cupy.float32)
    cupy._core.set_compute_type(cupy.float32, _COMPUTE_TYPE_DEFAULT)
    try:
        yield
    finally:
        cupy._core.set_compute_type(cupy.float32, before)


_IEEE_PRODUCTS = SharedSetting(_ieee_products)
