"""`eigh` of many matrices on a CUDA card, in groups that cuSOLVER can take.

cuSOLVER refuses more than about 31,000 matrices in one call, and takes some 270 KB of workspace
for each, however small it is. Under `vmap` a function sees one matrix, and cannot split the batch.
So the split is registered as an operator, whose rule for `vmap` is given the whole batch.
"""

import math
import warnings
from typing import Any

import torch

from .memory import EIGH_GROUP, is_out_of_memory

Array = Any


def eigh(C: Array) -> tuple[Array, Array]:
    # An exported program must run where xpca is not installed, and may get batches of other sizes.
    # It keeps the number of groups that its example needed.
    if torch.jit.is_tracing():
        with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
            return _in_groups(C, _groups_for(int(math.prod(C.shape[:-2]))))
    if torch.compiler.is_exporting():
        items = math.prod(C.shape[:-2])
        return _in_groups(C, 1 if isinstance(items, torch.SymInt) else _groups_for(items))
    return torch.ops.xpca.eigh(C)


def _groups_for(items: int) -> int:
    return max(1, -(-items // EIGH_GROUP))


def _in_groups(C: Array, count: int) -> tuple[Array, Array]:
    if count == 1:
        return tuple(torch.linalg.eigh(C))
    groups = C.flatten(0, -3).tensor_split(count)
    values, vectors = zip(*[torch.linalg.eigh(group) for group in groups], strict=True)
    return torch.cat(values).reshape(C.shape[:-1]), torch.cat(vectors).reshape(C.shape)


def _within_memory(C: Array) -> tuple[Array, Array]:
    """With more groups for as long as their workspace does not fit."""
    items = math.prod(C.shape[:-2])
    count = int(_groups_for(items))
    while True:
        try:
            return _in_groups(C, count)
        except RuntimeError as error:
            if not is_out_of_memory(error) or count >= items:
                raise
        count = min(8 * count, items)


def _under_vmap(_: Any, axes: tuple[int], C: Array) -> tuple[Any, tuple[int, int]]:
    return torch.ops.xpca.eigh(C.movedim(axes[0], 0)), (0, 0)


torch.library.define("xpca::eigh", "(Tensor C) -> (Tensor, Tensor)")
torch.library.impl("xpca::eigh", "CompositeImplicitAutograd", _within_memory)
torch.library.register_vmap("xpca::eigh", _under_vmap)
