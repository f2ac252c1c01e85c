"""PyTorch: CPU tensors borrow NumPy's path, and CUDA tensors get kernels that suit a GPU."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

from .._threads import SharedSetting, after_fork
from .base import Array, Backend, DType
from .memory import is_out_of_memory
from .numpy import BFLOAT16, HOST
from .triangle import by_panels

OLDEST_VERSION = "2.9"
HALF_DTYPES = (torch.float16, torch.bfloat16)
# Terms that a GPU's product adds in one run. Tensor cores lose up to 4e-9 of a sum for each
# term, and shorter runs would spend more time on adding up the runs than on multiplying.
RUN = 2048
# A thin product on tensor cores checks a large one, so it must not lose as much as that did.
CHECKING_RUN = RUN // 8
REDUCTION_RUN = 1024  # a GPU adds these as a tree, so they may be longer than SUM_RUN
PIECES = 3  # half-precision numbers that hold all the digits of a float32
FLOAT16_TOP = 2.0**14  # a size that is safely within float16's narrow range
_WITHOUT_TRITON: set[Backend] = set()  # the cards on which the fused kernels have failed


class TorchBackend(Backend):
    def asarray(self, x: Any, dtype: DType = None) -> Array:
        if not isinstance(x, torch.Tensor):
            # Torch takes no read-only, reversed or big-endian memory.
            x = np.asarray(x)
            shareable = x.flags.writeable and x.dtype.isnative and min(x.strides, default=0) >= 0
            x = torch.from_numpy(x if shareable else x.astype(x.dtype.newbyteorder("="), "C"))
        if dtype in (None, x.dtype) and x.device == self.device:
            return x
        if not self.has_float64:  # MPS neither receives float64 nor converts to it
            return x.to(dtype=dtype).to(self.device)
        return x.to(self.device).to(dtype=dtype)

    def to_numpy(self, x: Array) -> Array:
        return (x.float() if _numpy_lacks(x.dtype) else x).numpy(force=True)

    def from_bfloat16(self, bits: Array) -> Array:
        return bits.view(torch.bfloat16)

    def view(self, x: Array) -> Array:
        if self.gpu:
            return x
        if x.dtype == torch.bfloat16:
            return _bits(x, torch.uint16).view(BFLOAT16)
        return _Float8(x) if _numpy_lacks(x.dtype) else x.numpy(force=True)

    def flatten(self, x: Array) -> Array:
        with suppress(RuntimeError):  # raised where it would need a copy
            return x.view(-1, x.shape[-1])
        return x

    def cast(self, x: Array, dtype: DType) -> Array:
        return x if x.dtype == dtype else x.to(dtype)

    def eps(self, dtype: DType) -> float:
        if dtype.is_complex or dtype == torch.float4_e2m1fn_x2:  # which packs two in a byte
            return math.nan
        return torch.finfo(dtype).eps if dtype.is_floating_point else 0.0

    @contextmanager
    def exact(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(super().exact())
            stack.enter_context(_FULL_PRECISION)
            if torch.amp.is_autocast_available(self.device.type):
                stack.enter_context(torch.autocast(self.device.type, enabled=False))
            yield

    def memory(self) -> float:
        if self.device.type == "mps":
            return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
        return super().memory()

    def qr_factor(self, matrix: Array) -> Array:
        return torch.linalg.qr(matrix, mode="r").R


class CudaBackend(TorchBackend):
    def pinned(self, shape: tuple[int, ...], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        try:
            memory = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        except RuntimeError:  # the system limits how much may be pinned
            return super().pinned(shape, dtype)
        return memory.numpy().view(dtype).reshape(shape)

    @contextmanager
    def uploading(self, pinned: Array) -> Iterator[Array]:
        source, stream = torch.from_numpy(pinned), torch.cuda.Stream(self.device)
        target = torch.empty(source.shape, dtype=source.dtype, device=self.device)
        # Kernels that are still queued may be using the memory that `target` has just been given.
        stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(stream):
            target.copy_(source, non_blocking=True)
        try:
            yield target
        finally:
            stream.synchronize()

    def memory(self) -> float:
        free, total = torch.cuda.mem_get_info(self.device)
        try:
            allowed = total * torch.cuda.get_per_process_memory_fraction(self.device)
            usable = min(allowed, free + torch.cuda.memory_reserved(self.device))
            return max(0, usable - torch.cuda.memory_allocated(self.device))
        except RuntimeError:
            # A pluggable allocator, such as RMM's, gives no figures, and its pool looks used to
            # the driver. A guess that is too high costs a retry, and one too low a false refusal.
            return total

    def capability(self) -> tuple[int, ...]:
        return (0, 0) if torch.version.hip else torch.cuda.get_device_capability(self.device)

    def has_tensor_cores(self) -> bool:
        return self.capability() >= (8, 0)  # from which they take bfloat16

    def multiply(self, block: Array, thin: Array) -> Array:
        if block.dtype in HALF_DTYPES:
            return _half_times(block, thin)
        if block.shape[1] > RUN:
            return _transpose_times(block.T, thin)
        return super().multiply(block, thin)

    def column_sums(self, block: Array) -> Array:
        dtype = torch.promote_types(block.dtype, torch.float32)
        return self._add_runs(block, REDUCTION_RUN, lambda runs: runs.sum(dim=-2, dtype=dtype))

    def column_moments(self, block: Array) -> tuple[Array, Array]:
        def in_one_read(runs: Array) -> Array:
            variances, means = torch.var_mean(runs, dim=-2, correction=0)
            return torch.stack([means, variances + means * means], dim=-2) * runs.shape[-2]

        def squares(runs: Array) -> Array:
            return torch.linalg.vector_norm(runs, dim=-2, dtype=torch.float32) ** 2

        if block.dtype in HALF_DTYPES:  # `var_mean` would round its results to that type
            # These squares gauge the tensor cores' loss, so their own must be far less.
            return self.column_sums(block), self._add_runs(block, REDUCTION_RUN // 8, squares)
        return self._add_runs(block, REDUCTION_RUN, in_one_read).unbind()

    def scatter(self, block: Array) -> Array:
        """A block in half precision goes to the tensor cores."""
        return by_panels(block, _transpose_times, self)

    def shifted_sums(self, block: Array, shift: Array, dtype: DType) -> tuple[Array, Array, Array]:
        # Compiling a kernel takes about a second, once on each machine, and a small block would
        # never repay that.
        large = block.numel() >= 2**24
        if large and block.stride(1) == 1 and self not in _WITHOUT_TRITON:
            try:
                fused = import_module(".fused", __package__)
                with torch.cuda.device(self.device):
                    return fused.shifted_sums(block, shift, dtype, self.scatter)
            except Exception as error:  # Triton is absent, or lacks a compiler or this card
                if is_out_of_memory(error):
                    raise
                logging.getLogger("xpca").info("The fused kernels cannot run: %r", error)
                _WITHOUT_TRITON.add(self)
        return super().shifted_sums(block, shift, dtype)

    def add_outer(self, scatter: Array, a: Array, b: Array, scale: float = 1.0) -> Array:
        if scatter.ndim == 1:
            return super().add_outer(scatter, a, b, scale)
        return scatter.addr_(a, b, beta=scale)


def backend_for(x: Array) -> TorchBackend:
    return _backend_on(x.device)


def backend_on(device: Any) -> TorchBackend:
    """It raises if the device is not there, or if this build has no kernels for it."""
    if torch.__version__ < OLDEST_VERSION:
        raise RuntimeError(f"version {torch.__version__} is older than {OLDEST_VERSION}")
    kind = torch.device(device).type
    if kind == "meta" or not torch.get_device_module(kind).is_available():
        raise RuntimeError(f"it finds no {kind} device")
    return backend_for(torch.ones(1, device=device))


@cache
def _backend_on(device: Any) -> TorchBackend:
    kind = CudaBackend if device.type == "cuda" else TorchBackend
    double = torch.float32 if device.type == "mps" else torch.float64
    return kind(xp, device, double, gpu=device.type != "cpu")


def _transpose_times(a: Array, b: Array, run: int = RUN) -> Array:
    """`a.T @ b` in at least float32, as a batch of runs. That also fills the GPU if it is small."""
    n = a.shape[0]
    if n <= run:
        return _product(torch.mm, a.T, b)
    whole = n - n % run
    left, right = ((x if whole == n else x[:whole]).unflatten(0, (-1, run)) for x in (a, b))
    total = _product(torch.bmm, left.mT, right).sum(dim=0)
    return total if whole == n else total + _transpose_times(a[whole:], b[whole:], run)


def _product(multiply: Any, a: Array, b: Array) -> Array:
    """`multiply(a, b)`. Half-precision factors give float32, by tensor cores where those will."""
    if a.dtype not in HALF_DTYPES:
        return multiply(a, b)
    try:
        return multiply(a, b, out_dtype=torch.float32)
    except RuntimeError:  # cuBLAS has no such kernel for this card or this layout
        return multiply(a.float(), b.float())


def _half_times(block: Array, thin: Array) -> Array:
    """`block @ thin` on tensor cores, which spares a float32 copy of the block."""
    if block.dtype == torch.float16:
        unit = thin.abs().amax(dim=0) / FLOAT16_TOP + torch.finfo(thin.dtype).tiny
        return _in_pieces(block, thin / unit) * unit
    return _in_pieces(block, thin)


def _in_pieces(block: Array, thin: Array) -> Array:
    pieces = [thin.to(block.dtype)]
    for _ in range(PIECES - 1):
        thin = thin - pieces[-1]
        pieces.append(thin.to(block.dtype))
    products = _transpose_times(block.T, torch.cat(pieces, dim=1), CHECKING_RUN)
    return products.unflatten(1, (PIECES, -1)).sum(dim=1)


def _numpy_lacks(dtype: DType) -> bool:
    return dtype == torch.bfloat16 or (dtype.is_floating_point and dtype.itemsize == 1)


def _bits(x: Array, unsigned: DType) -> Array:
    return x.detach().resolve_neg().view(unsigned).numpy()


class _Float8:
    """The bits of a float8 tensor, read as float32 a slice at a time."""

    dtype = np.dtype(np.float32)

    def __init__(self, x: Array) -> None:
        codes = torch.arange(2**8, dtype=torch.uint8, device="cpu")
        self.numbers = codes.view(x.dtype).float().numpy()
        self.bits = HOST.flatten(_bits(x, torch.uint8))
        self.shape = self.bits.shape

    def __getitem__(self, key: Any) -> Array:
        return self.numbers.take(self.bits[key])


@contextmanager
def _full_precision() -> Iterator[None]:
    """Set aside the switches that lower the precision of a product."""
    matmul = torch.backends.cuda.matmul
    before, matmul.allow_fp16_accumulation = matmul.allow_fp16_accumulation, False
    try:
        with _ieee_products():
            yield
    finally:
        matmul.allow_fp16_accumulation = before


@contextmanager
def _ieee_products() -> Iterator[None]:
    """Torch has an older switch and newer ones, and its getters raise if they disagree."""
    switches = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
    before = [switch.fp32_precision for switch in switches]
    if {*before} <= {"ieee", "none"}:
        yield
        return
    older = "highest"
    with suppress(RuntimeError):  # the caller has used the newer switches
        older = torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("highest")  # this sets all of them
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for switch, precision in zip(switches, before, strict=True):
            if switch.fp32_precision != precision:
                switch.fp32_precision = "none"  # an inherited value must go on being inherited
            if switch.fp32_precision != precision:
                switch.fp32_precision = precision


_FULL_PRECISION = SharedSetting(_full_precision)
after_fork(_FULL_PRECISION.reset)
