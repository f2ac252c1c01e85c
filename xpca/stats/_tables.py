"""Reading any container that the estimators take as dense blocks of rows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backends import HOST, Array, backend_of, is_instance
from ._frames import is_frame, values_of

# Values in a block: few enough that its copies are small, and enough to keep the device busy.
_CPU_BLOCK, _GPU_BLOCK = 2**20, 2**24


def as_table(X: Any) -> Any:
    """`X` as something with rows, a known shape and no gradient."""
    if not hasattr(X, "shape"):
        X = np.asarray(X)
    elif is_dask(X) and math.isnan(math.prod(X.shape)):
        X = X.copy().compute_chunk_sizes()
    elif is_instance(X, "torch", "Tensor"):
        X = X.detach()
    if len(X.shape) < 2:
        raise ValueError(
            f"X must hold rows of features, but has shape {tuple(X.shape)}. "
            "Use X.reshape(1, -1) if it is one sample."
        )
    if not count_rows(X):
        raise ValueError(f"X has no rows: its shape is {tuple(X.shape)}.")
    return X


def count_rows(X: Any) -> int:
    return math.prod(X.shape[:-1])


def is_dask(X: Any) -> bool:
    return is_instance(X, "dask.array", "Array")


def is_sparse_tensor(X: Any) -> bool:
    return is_instance(X, "torch", "Tensor") and "sparse" in str(X.layout)


def block_backend(X: Any) -> Any:
    """The back end that holds the values of `X`. A CuPy sparse matrix keeps them in `data`."""
    return backend_of(X.data if hasattr(X, "tocsr") else X)


def dense_blocks(X: Any) -> Iterator[Array]:
    """The rows of a table in order, as (m, d) arrays on its device. Masked entries become NaN.

    Iterate inside the back end's `exact()`, which makes that device the current one.
    """
    if is_dask(X):  # a chunk at a time, because each slice of a chunk would compute all of it
        for chunk in X.reshape(-1, X.shape[-1]).rechunk({0: "auto", 1: -1}).blocks:
            yield from dense_blocks(chunk.compute())
        return
    if is_frame(X):
        X = values_of(X)
    elif hasattr(X, "tocsr"):
        X = X.tocsr()
    elif is_sparse_tensor(X):
        X = X.to_sparse_coo().coalesce()

    backend = block_backend(X)
    for index in _slices(tuple(X.shape), _GPU_BLOCK if backend.gpu else _CPU_BLOCK):
        block = _tensor_rows(X, index[0]) if is_sparse_tensor(X) else X[index]
        if hasattr(block, "toarray"):
            block = block.toarray()
        elif backend is HOST:
            block = np.where(block.mask, np.nan, block) if np.ma.is_masked(block) else block
            block = np.asarray(block)
        yield backend.xp.reshape(block, (-1, X.shape[-1]))


def _slices(shape: tuple[int, ...], size: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array into runs of whole rows, of about `size` values each."""
    entry = math.prod(shape[1:])
    if entry > size and len(shape) > 2:
        yield from ((i, *rest) for i in range(shape[0]) for rest in _slices(shape[1:], size))
        return
    step = max(1, size // entry)
    for start in range(0, shape[0], step):
        yield slice(start, min(start + step, shape[0])), *[slice(None)] * (len(shape) - 1)


def _tensor_rows(X: Any, rows: slice) -> Array:
    """Rows of a coalesced tensor, made dense. Torch's own selection would scan every entry."""
    (row, column), values = X.indices(), X.values()
    first, last = backend_of(X).xp.searchsorted(row, row.new_tensor([rows.start, rows.stop]))
    block = values.new_zeros((rows.stop - rows.start, X.shape[1]))
    block[row[first:last] - rows.start, column[first:last]] = values[first:last]
    return block
