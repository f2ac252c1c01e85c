"""The scatter product on tensor cores, which multiply half precision and add in float32.

"auto" does not select this back end: it has not yet been shown to meet the accuracy contract on
real hardware, whose sums round differently from the emulation below. The GPU tests and the
benchmark opt in by handing it to the covariance solver.
"""

from typing import Self

import torch

from .portable import PRODUCT_RUN, SUM_RUN, Array, DType
from .torch import TorchBackend, backend_for

HALF = (torch.float16, torch.bfloat16)
# Two bfloat16 parts hold 16 bits of each factor, and the product of the low parts is left out.
SPLIT_ERROR = 2.0**-15


class TensorCoreBackend(TorchBackend):
    @classmethod
    def on_device_of(cls, x: Array) -> Self:
        plain = backend_for(x)
        return cls(plain.xp, plain.device, plain.wide, plain.gpu)

    def operand(self, block: Array, dtype: DType) -> Array:
        return block if block.dtype in HALF and dtype == torch.float32 else block.to(dtype)

    def column_sums(self, block: Array) -> Array:
        dtype = torch.promote_types(block.dtype, torch.float32)
        return self.add_runs(block, SUM_RUN, lambda runs: runs.sum(dim=1, dtype=dtype))

    def scatter(self, block: Array) -> Array:
        if block.dtype == torch.float64:
            return super().scatter(block)
        length = max(PRODUCT_RUN, block.shape[1])
        if block.dtype in HALF:
            return self.add_runs(block, length, lambda runs: _product(runs, runs))
        # H'H + H'L + L'H is the symmetric part of H'H + 2 H'L, so two products do.
        lopsided = self.add_runs(block, length, _split_product)
        return (lopsided + lopsided.T) / 2

    def scatter_error(self, dtype: DType, side: int, source: DType = None) -> float:
        if dtype == torch.float64:
            return super().scatter_error(dtype, side)
        summing = max(64, side / 16) * self.eps(dtype)  # the hardware truncates once in 16 terms
        return summing if source in HALF else summing + SPLIT_ERROR


def _split_product(runs: Array) -> Array:
    high = runs.bfloat16()
    low = (runs - high).bfloat16()
    return _product(high, high).add_(_product(high, low), alpha=2)


def _product(a: Array, b: Array) -> Array:
    """`a.mT @ b` for stacks of half-precision matrices, in float32."""
    if a.is_cuda:
        return torch.bmm(a.mT, b, out_dtype=torch.float32)
    return a.float().mT @ b.float()  # the products of half-precision numbers are exact in float32
