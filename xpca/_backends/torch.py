"""PyTorch: CPU tensors borrow NumPy's path, and the caller's fast-math settings are set aside."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

from .numpy import HOST
from .portable import Array, Backend, DType
from .shared import SharedSetting


class TorchBackend(Backend):
    def asarray(self, x: Any, dtype: DType = None) -> Array:
        if not isinstance(x, torch.Tensor):
            # Torch takes no read-only, reversed or big-endian memory.
            x = np.asarray(x)
            shareable = x.flags.writeable and x.dtype.isnative and min(x.strides, default=0) >= 0
            x = torch.from_numpy(x if shareable else x.astype(x.dtype.newbyteorder("="), "C"))
        if dtype in (None, x.dtype) and x.device == self.device:
            return x
        return x.to(dtype=dtype).to(self.device)  # in this order: MPS cannot receive float64

    def to_numpy(self, x: Array) -> Array:
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)

    def open(self, x: Array) -> tuple[Array, Backend]:
        if not x.is_cpu:
            return self.open_natively(x)
        if x.dtype == torch.bfloat16:
            bits, _ = HOST.open(x.detach().view(torch.uint16).numpy())
            return _BFloat16(bits), HOST
        return HOST.open((x.detach() if x.requires_grad else x).numpy())

    def open_natively(self, x: Array) -> tuple[Array, Backend]:
        with suppress(RuntimeError):  # raised where flattening would need a copy
            x = x.view(-1, x.shape[-1])
        return x, self

    @contextmanager
    def exact(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(super().exact())
            stack.enter_context(_IEEE_PRODUCTS)
            if torch.amp.is_autocast_available(self.device.type):
                stack.enter_context(torch.autocast(self.device.type, enabled=False))
            yield

    def memory(self) -> float:
        if self.device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(self.device)
            reserved = torch.cuda.memory_reserved(self.device)
            return free + reserved - torch.cuda.memory_allocated(self.device)
        if self.device.type == "mps":
            return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
        return super().memory()

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        driver = "gesvd" if matrix.is_cuda else None  # the default, Jacobi, is less precise
        return torch.linalg.svd(matrix, full_matrices=False, driver=driver)

    def qr_factor(self, matrix: Array) -> Array:
        return torch.linalg.qr(matrix, mode="r").R


class MPSBackend(TorchBackend):
    """Apple's GPUs have no eigh or SVD, so those small matrices visit the host."""

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        values, vectors = HOST.eigh(self.to_numpy(matrix))
        return self.asarray(values), self.asarray(vectors)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        left, values, right = HOST.svd(self.to_numpy(matrix))
        return self.asarray(left), self.asarray(values), self.asarray(right)


def backend_for(x: Array) -> TorchBackend:
    return _backend_on(x.device)


@cache
def _backend_on(device: Any) -> TorchBackend:
    if device.type == "mps":
        return MPSBackend(xp, device, torch.float32, gpu=True)
    return TorchBackend(xp, device, torch.float64, gpu=device.type != "cpu")


class _BFloat16:
    """bfloat16 bits, read as float32 a slice at a time. NumPy has no such type."""

    dtype = np.dtype(np.float32)

    def __init__(self, bits: Array) -> None:
        self.bits, self.shape = bits, bits.shape

    def __getitem__(self, key: Any) -> Array:
        return np.left_shift(self.bits[key], 16, dtype=np.uint32).view(np.float32)


@contextmanager
def _ieee_products() -> Iterator[None]:
    # Only `fp32_precision` is safe to read: the older getters raise once it has been set.
    switches = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
    lowered = [(s, s.fp32_precision) for s in switches if s.fp32_precision not in ("ieee", "none")]
    try:
        for switch, _ in lowered:
            switch.fp32_precision = "ieee"
        yield
    finally:
        for switch, precision in lowered:
            switch.fp32_precision = "none"  # an inherited value must go on being inherited
            if switch.fp32_precision != precision:
                switch.fp32_precision = precision


_IEEE_PRODUCTS = SharedSetting(_ieee_products)
