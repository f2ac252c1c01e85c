"""`eigh` of many matrices on a CUDA card, in groups that cuSOLVER can take.

cuSOLVER refuses more than about 31,000 matrices in one call, and takes some 270 KB of workspace
for each, however small it is. Under `vmap` a function sees one matrix, and cannot split the batch.
So the split is registered as an operator, whose rule for `vmap` is given the whole batch.
"""

from typing import Any

import torch

Array = Any
GROUP = 2**12  # matrices, whose workspace is about 1 GB


def eigh(C: Array) -> tuple[Array, Array]:
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        return _in_groups(C)  # an exported program must run where xpca is not installed
    return torch.ops.xpca.eigh(C)


def _in_groups(C: Array, size: int = GROUP) -> tuple[Array, Array]:
    groups = C.reshape(-1, *C.shape[-2:]).split(size)
    try:
        if len(groups) == 1:
            return tuple(torch.linalg.eigh(C))
        values, vectors = zip(*[torch.linalg.eigh(group) for group in groups], strict=True)
        return torch.cat(values).reshape(C.shape[:-1]), torch.cat(vectors).reshape(C.shape)
    except torch.OutOfMemoryError:
        if len(groups[0]) == 1:
            raise
    return _in_groups(C, max(1, len(groups[0]) // 8))


def _under_vmap(_: Any, axes: tuple[int], C: Array) -> tuple[Any, tuple[int, int]]:
    return torch.ops.xpca.eigh(C.movedim(axes[0], 0)), (0, 0)


torch.library.define("xpca::eigh", "(Tensor C) -> (Tensor, Tensor)")
torch.library.impl("xpca::eigh", "CompositeImplicitAutograd", _in_groups)
torch.library.register_vmap("xpca::eigh", _under_vmap)
