"""The first pass of a fit on an NVIDIA card, as fused Triton kernels.

That pass shifts a block, casts it, adds up its columns and multiplies it by itself. PyTorch runs
each of those steps as a kernel of its own, which reads the whole block again, and on a GPU the
reading takes longer than the arithmetic. The kernels here do the steps in one read.

Each instance of a kernel adds up one run of rows and stores its own totals, which PyTorch then adds
in float64. There are no atomic additions, so the result is the same every time.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

Array = Any


def shifted_sums(
    block: Array, shift: Array, dtype: Any, scatter_of: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """For `Z = block - shift`: its column sums, its column squares, and `Z.T @ Z` in `dtype`.

    The entries of a row must be adjacent in memory. The shift may be None. The results are in
    float64, and `scatter_of` is the library's own product.
    """
    # 128 x 128 float64 sums fill half of an instance's registers. Triton 3.6 cannot compile a
    # float64 product of values that were loaded in half precision.
    if dtype == torch.float64 and block.shape[1] <= 128 and block.itemsize >= 4:
        return _with_product(block, shift)
    sums, squares, Z = _with_copy(block, shift, dtype)
    return sums, squares, scatter_of(Z)


def _with_product(
    block: Array, shift: Array, tile=2048, warps=4, stages=3, run=2048
) -> tuple[Array, Array, Array]:
    """Narrow rows are multiplied in the kernel itself, so no copy of them is ever stored."""
    n, d = block.shape
    runs, width = triton.cdiv(n, run), max(16, triton.next_power_of_2(d))
    totals = block.new_empty((runs, d + 1, d), dtype=torch.float64)
    _product_kernel[(runs,)](
        block,
        shift,
        totals,
        n,
        d,
        block.stride(0),
        run,
        max(16, tile // width),
        width,
        num_warps=8 if width == 128 else warps,
        num_stages=stages,
    )
    total = totals.sum(dim=0)
    return total[d], total[:d].diagonal().clone(), total[:d]


def _with_copy(
    block: Array, shift: Array, dtype: Any, run=512, height=16, width=128, warps=4
) -> tuple[Array, Array, Array]:
    """The column sums and squares, and the shifted block in `dtype` for cuBLAS to multiply."""
    n, d = block.shape
    runs = triton.cdiv(n, run)
    adding = torch.promote_types(dtype, torch.float32)
    totals = block.new_empty((runs, 2, d), dtype=adding)
    copy = None if shift is None and dtype == block.dtype else block.new_empty((n, d), dtype=dtype)
    _copy_kernel[(runs * triton.cdiv(d, width),)](
        block, shift, copy, totals, n, d, block.stride(0), run, height, width, num_warps=warps
    )
    sums, squares = totals.sum(dim=0, dtype=torch.float64)
    return sums, squares, block if copy is None else copy


@triton.jit
def _shifted_tile(X, shift, rows, columns, n, d, stride, dtype: tl.constexpr):
    """Those rows and columns of `X - shift`, with zeros past the edges of X."""
    inside = (rows[:, None] < n) & (columns[None, :] < d)
    tile = tl.load(X + rows[:, None] * stride + columns[None, :], inside, 0.0).to(dtype)
    if shift is not None:
        tile = tl.where(inside, tile - tl.load(shift + columns, columns < d, 0.0)[None, :], 0.0)
    return tile, inside


@triton.jit(do_not_specialize=["n"])
def _product_kernel(
    X, shift, totals, n, d, stride, run: tl.constexpr, height: tl.constexpr, width: tl.constexpr
):
    """`totals[i]` becomes the scatter of run i, with its column sums as one more row."""
    i, columns = tl.program_id(0).to(tl.int64), tl.arange(0, width)
    sums, scatter = tl.zeros((height, width), tl.float64), tl.zeros((width, width), tl.float64)
    for top in range(0, run, height):
        rows = i * run + top + tl.arange(0, height)
        Z, _ = _shifted_tile(X, shift, rows, columns, n, d, stride, tl.float64)
        sums += Z
        scatter = tl.dot(tl.trans(Z), Z, scatter, out_dtype=tl.float64)
    own, used = totals + i * (d + 1) * d, columns < d
    tl.store(own + columns[:, None] * d + columns[None, :], scatter, used[:, None] & used[None, :])
    tl.store(own + d * d + columns, tl.sum(sums, 0), used)


@triton.jit(do_not_specialize=["n"])
def _copy_kernel(
    X,
    shift,
    copy,
    totals,
    n,
    d,
    stride,
    run: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
):
    """`totals[i]` becomes the column sums and squares of run i. An instance has `width` columns."""
    across = tl.cdiv(d, width)
    i = (tl.program_id(0) // across).to(tl.int64)
    columns = tl.program_id(0) % across * width + tl.arange(0, width)
    sums = tl.zeros((height, width), totals.dtype.element_ty)
    squares = tl.zeros((height, width), totals.dtype.element_ty)
    for top in range(0, run, height):
        rows = i * run + top + tl.arange(0, height)
        Z, inside = _shifted_tile(X, shift, rows, columns, n, d, stride, totals.dtype.element_ty)
        sums += Z
        squares += Z * Z
        if copy is not None:
            tl.store(copy + rows[:, None] * d + columns[None, :], Z, inside)
    own = totals + i * 2 * d + columns
    tl.store(own, tl.sum(sums, 0), columns < d)
    tl.store(own + d, tl.sum(squares, 0), columns < d)
