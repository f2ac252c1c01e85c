"""From the user's data to `Rows`. Its form is checked here, and its values by the first pass."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from .._backends import HOST, Array, backend_of
from .._backends.memory import CPU_BLOCK, gpu_block_size, is_out_of_memory
from . import anndata, dask, dense, frames, sparse_formats, stored
from .batches import as_array
from .rows import Rows
from .weights import with_weights

# Each gives the `Rows` of an array, or None if that is not its kind. The first to answer wins.
CONTAINERS: list[Callable[[Any], Rows | None]] = [
    dask.open_rows,
    sparse_formats.open_rows,
    anndata.open_rows,
    stored.open_rows,
    dense.open_rows,
]
SHRINKING = 8  # of the blocks, each time that memory runs out
SMALLEST_BLOCK = 2**16  # if even this does not fit, the blocks are not what fills the memory
T = TypeVar("T")


def read(
    X: Any,
    sample_weight: Any = None,
    *,
    natively: bool = False,
    allow_empty: bool = False,
    progress: Any = None,
) -> Rows:
    """The rows of `X`. `natively` keeps an array in its own library, so that gradients flow."""
    table = frames.unwrap(X)
    array = as_array(table.values)
    _require_table(tuple(array.shape), allow_empty)
    holder, rows = backend_of(array), _open(array)
    eps = rows.backend.eps(rows.array.dtype)
    if math.isnan(eps):
        _refuse_type(rows.array.dtype)

    # Whatever is no array of a known library counts as the host's, even if its blocks are not.
    origin = rows.backend if holder is HOST else holder
    if not (natively or rows.sparse) and (view := holder.view(array)) is not array:
        rows = _open(view)
    backend, size = rows.backend, math.prod(rows.shape)
    rows = rows.held_as(
        type(rows),
        block_size=gpu_block_size(size, backend.memory) if backend.gpu else CPU_BLOCK,
        input_eps=eps if table.eps is None else table.eps,
        dtype=backend.float_type(eps >= HOST.eps(HOST.xp.float32) or not origin.has_float64),
        origin=origin,
        samples=rows.samples or tuple(array.shape[:-1]),
        names=table.names,
        progress=progress,
    )
    if sample_weight is None:
        return rows
    frames.check_index(X, sample_weight)
    return with_weights(rows, sample_weight)


def unmasked(X: Any) -> Any:
    """`X`, with NaN for its masked entries."""
    if dask.is_dask(X) and HOST.xp.ma.isMaskedArray(X._meta):
        return X.map_blocks(unmasked, meta=unmasked(X._meta))
    return HOST.xp.where(X.mask, math.nan, X.data) if HOST.xp.ma.isMaskedArray(X) else X


def dense_blocks(X: Any, least: int = 1) -> Iterator[Array]:
    """The rows in order, as (m, d) floats in their own library. Masked entries become NaN.

    `least` is as for `Rows.block_height`. Iterate inside the back end's `exact()`, which makes
    that device the current one.
    """
    for part in read(unmasked(X), natively=True).parts():
        for _, block in part.blocks(part.block_height(least, width=part.shape[1]), part.dtype):
            yield block.dense()


def map_rows(run: Callable[..., Array], X: Any, trailing: tuple[int, ...]) -> Array:
    """`run(X)`, which turns each row into an array of shape `trailing`; lazily if `X` is lazy."""
    table = frames.unwrap(X)
    if not dask.is_dask(table.values):
        return run(table)

    def run_chunk(chunk: Array, first_row: int = 0) -> Array:
        return run(table._replace(values=chunk), first_row)

    return dask.map_rows(run_chunk, table.values, trailing)


def within_memory(work: Callable[[Rows], T], rows: Rows) -> T:
    """`work(rows)`, tried again with smaller blocks for as long as memory runs out."""
    while True:
        try:
            return work(rows)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or rows.block_size // SHRINKING < SMALLEST_BLOCK:
                raise
        rows = replace(rows, block_size=rows.block_size // SHRINKING)


def _open(array: Any) -> Rows:
    if type(array) is HOST.xp.ndarray and array.ndim == 2:  # asking each would slow a small fit
        return dense.open_rows(array)
    return next(rows for open_rows in CONTAINERS if (rows := open_rows(array)))


def _require_table(shape: tuple[int, ...], allow_empty: bool) -> None:
    if len(shape) < 2:
        raise ValueError(
            f"Expected rows of features, but got a {len(shape)}-D array of shape {shape}. Reshape "
            "your data: X.reshape(-1, 1) if it is one feature, X.reshape(1, -1) if one sample."
        )
    if not shape[-1] and not allow_empty:
        raise ValueError(f"Found 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def _refuse_type(dtype: Any) -> None:
    if "complex" in str(dtype):
        raise ValueError("Complex data not supported by the estimators. Use xpca.pca(X).")
    raise ValueError(f"Expected numbers, but got type {dtype}. Convert it first.")
