"""Running the card's operations on the CPU: with its rounding, and onto its bill."""

import math

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .bill import BATCHED_QR_ROWS, BATCHED_SIDE, FACTORS, FLOPS, factor_cost
from .places import FREE, on_card, size, storages, tensors

HALF = (torch.float16, torch.bfloat16)
PRODUCTS = {"mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_", "mv", "dot"}
SOLVERS = {"_linalg_eigh", "_linalg_svd"}
WAITS = {"_local_scalar_dense", "nonzero", "equal", "_linalg_check_errors", *SOLVERS}
MOST_EIGH_ITEMS = 31_000  # as PyTorch's users have reported
EIGH_WORKSPACE = 270_000  # bytes for each item of a batch
TERMS_PER_CUT = 16  # a tensor core cuts its sum towards zero after so many
TERMS_AT_ONCE = 1024  # whose cuts are emulated together
SIGN_AND_EXPONENT = -(2**23)  # the bits of a float32 that round it down to a power of two
HALF_UNIT = 2.0**-24  # in the last place, of that power
TF32_MASK = -(2**13)  # keeps 10 of float32's 23 bits


class Kernels(TorchDispatchMode):
    def __init__(self, bill, card):
        super().__init__()
        self.bill, self.card = bill, card

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        inputs = tensors(args, [value for key, value in kwargs.items() if key != "out"])
        if not any(map(on_card, inputs)):
            if name in SOLVERS:
                self.bill.factor_on_host(args[0].shape)
            return op(*args, **kwargs)
        _refuse_mixed_devices(name, inputs)

        seconds, kernels = 0.0, 1
        if name == "_linalg_eigh":
            self._require_workspace(math.prod(args[0].shape[:-2]))
        if name in PRODUCTS and all(x.layout == torch.strided for x in inputs):
            name, result, seconds = self._product(op, name, inputs, args, kwargs)
        else:
            result = op(*args, **kwargs)
        if name in FACTORS:
            double, looped = args[0].dtype == torch.float64, self._is_looped(name, args)
            seconds, kernels = factor_cost(name, args[0].shape, double, looped)
        if name == "copy_" and on_card(args[0]) != on_card(args[1]):
            self.bill.wait(size(args[0]))
            self.bill.uploaded += size(args[0]) * on_card(args[0])
            return result
        if not op.is_view and any(size(x) > self.card.largest_tensor for x in tensors(result)):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        if tensors(result) and not op.is_view and name not in FREE:
            self.bill.launch(name, _bytes_moved(name, inputs, result), seconds, kernels)
        if name in WAITS:
            self.bill.wait()
        return self.card.allocated(result)

    def _require_workspace(self, items):
        if items > MOST_EIGH_ITEMS:
            raise torch.linalg.LinAlgError("cusolver error: CUSOLVER_STATUS_INVALID_VALUE")
        if items > 1 and items * EIGH_WORKSPACE > min(self.card.free, self.card.largest_tensor):
            raise torch.OutOfMemoryError("CUDA out of memory.")

    def _is_looped(self, name, args):
        """Whether PyTorch takes a batch of small matrices one at a time."""
        rows, columns = args[0].shape[-2:]
        if name == "_linalg_svd":
            return self.card.driver == "gesvd" or max(rows, columns) > BATCHED_SIDE
        return name == "linalg_qr" and (args[1:] != ("r",) or rows > BATCHED_QR_ROWS)

    def _product(self, op, name, inputs, args, kwargs):
        a, b = inputs[-2:]
        tf32 = a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
        kind = "half" if a.dtype in HALF else "tf32" if tf32 else "full"
        if kind == "full" or a.is_meta or b.ndim < 2:
            result = op(*args, **kwargs)
        else:
            dtype = next((x for x in args if isinstance(x, torch.dtype)), a.dtype)
            in_half = (
                a.dtype == torch.float16 and torch.backends.cuda.matmul.allow_fp16_accumulation
            )
            if dtype != a.dtype and (in_half or not self.card.widens):
                raise RuntimeError("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED")
            if tf32:
                a, b = ((x.view(torch.int32) & TF32_MASK).view(torch.float32) for x in (a, b))
            result = self._on_tensor_cores(a.float(), b.float()) * kwargs.get("alpha", 1)
            if len(inputs) == 3 and kwargs.get("beta", 1):
                result += kwargs.get("beta", 1) * inputs[0]
            target = inputs[0] if name.endswith("_") else kwargs.get("out")
            result = result.to(dtype) if target is None else target.copy_(result)
        return f"{kind} product", result, 2 * result.numel() * a.shape[-1] / FLOPS[kind]

    def _on_tensor_cores(self, a, b):
        """Exact products, added in float32, where each cut takes half a unit in the last place."""
        total = torch.zeros(())
        for left, right in zip(a.split(TERMS_AT_ONCE, -1), b.split(TERMS_AT_ONCE, -2), strict=True):
            before, total = total, total + left @ right
            power_of_two = before.add(total).mul_(0.5).view(torch.int32) & SIGN_AND_EXPONENT
            cuts = self.card.truncation * left.shape[-1] / TERMS_PER_CUT
            total.sub_(power_of_two.view(torch.float32), alpha=cuts * HALF_UNIT)
        return total


def _refuse_mixed_devices(name, inputs):
    # Autograd makes its zero gradients on the true device, so a backward pass may mix.
    in_backward = torch._C._current_graph_task_id() != -1
    may_mix = in_backward or name == "copy_" or name.startswith("index")
    if not may_mix and any(x.ndim and not on_card(x) for x in inputs):
        raise RuntimeError(f"{name}: expected all tensors on one device, but found cuda:0 and cpu")


def _bytes_moved(name, inputs, result):
    def place(x):
        return storages(x)[0]._cdata, x.layout == torch.strided and x.storage_offset(), size(x)

    distinct = {place(x): x for x in inputs}
    moved = sum(map(size, [*distinct.values(), *tensors(result)]))
    if name in ("sum", "mean") and result.dtype == torch.float64 != inputs[0].dtype:
        moved += 16 * inputs[0].numel()  # PyTorch writes a float64 copy first, and reads it
    return moved
