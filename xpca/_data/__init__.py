"""The way in from the user's data to `Rows`, which the rest of the package reads in blocks.

`read` strips a table of its labels, finds the container that can open it, and settles the type of
the results. It looks at no values, since the first pass of a fit checks those at no extra cost.

Start reading at rows.py. Then scan.py turns rows into moments, and centered.py into an operator.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._backends import HOST, Array, backend_of, tracing
from .._backends.memory import CPU_BLOCK, gpu_block_size, is_out_of_memory
from .._errors import import_extra
from . import anndata, dask, dense, frames, sparse_formats, stored
from .arrays import as_array, is_dask, unmasked
from .batches import is_batches, open_list
from .device import first_that_fits, fit_on, read_for_fit
from .loader import LoaderRows, open_loader
from .rows import Rows
from .sent import can_stay, uploaded
from .weights import with_weights

T = TypeVar("T")


def read(
    X: Any,
    sample_weight: Any = None,
    *,
    gaps: bool = False,
    natively: bool = False,
    allow_empty: bool = False,
) -> Rows:
    """The rows of a table or of batches. `Rows` that were read before stay as they are.

    With `gaps`, masked entries become NaN. `natively` keeps an array in its own library, so that
    gradients flow.
    """
    is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size > 0
    if is_plain:
        rows = _read_plain(X)
    elif isinstance((table := frames.unwrap(X)).values, Rows):
        rows = table.values
    elif is_batches(table.values):
        opener = open_list if isinstance(table.values, list | tuple) else open_loader
        rows = opener(table.values, partial(read_detached, gaps=gaps, allow_empty=allow_empty))
        rows = replace(rows, block_size=_block_size(rows))
    else:
        rows = _read_table(table, gaps, natively, allow_empty)
    if sample_weight is None:
        return rows
    frames.check_by_row("sample_weight", sample_weight, X)
    return with_weights(rows, sample_weight)


def read_detached(X: Any, *, gaps: bool = False, allow_empty: bool = False) -> Rows:
    """`read` without gradients. An array on a GPU stays in its own library."""
    table = frames.unwrap(X)
    if tracing.requires_grad(table.values):
        table = table._replace(values=tracing.stop_gradient(table.values))
    return read(table, gaps=gaps, natively=backend_of(table.values).gpu, allow_empty=allow_empty)


def in_one_order(X: Any, report: Callable[[], None], gaps: bool = False) -> Any:
    """`X`, for several calls that count on its order. If that changes, `report` is called."""
    if isinstance(X, list | tuple) or not is_batches(X):
        return X
    rows = read(X, gaps=gaps)
    assert isinstance(rows, LoaderRows)
    rows.if_reordered(report)
    return rows


@contextmanager
def working_on(rows: Rows, progress: bool) -> Iterator[Rows]:
    """The context for passes over the rows, and those rows with a bar if it is wanted."""
    with progress_bar(progress) as bar, rows.exact():
        yield rows if bar is None else replace(rows, progress=bar)


def run_fit(fit: Callable[[Rows], T], rows: Rows, device: Any, progress: bool = False) -> T:
    """`fit(rows)` in the context for passes, on an estimator's `device`."""

    def exactly(rows: Rows) -> T:
        with rows.exact():
            return fit(rows)

    with progress_bar(progress) as bar:
        rows = rows if bar is None else replace(rows, progress=bar)
        return exactly(rows) if device is None else fit_on(device, exactly, rows)


@tracing.uncompiled
def with_one_upload(
    work: Callable[[Any], T], X: Any, sample_weight: Any, device: Any, gaps: bool, progress: bool
) -> T:
    """`work(X)`, which sends `X` to `device` more than once, as `fit_transform` does.

    If `X` can stay on the device, it is uploaded here, and `work` is given its rows there.
    """
    tracing.require_eager(X, sample_weight)
    table = frames.unwrap(X)
    if isinstance(X, Rows) or is_dask(table.values) or tracing.flows(X, sample_weight):
        return work(X)
    sent = read_for_fit(read_detached(table, gaps=gaps), device)
    if not can_stay(sent):
        return work(X)
    frames.check_by_row("sample_weight", sample_weight, X)

    def after_uploading() -> T:
        with progress_bar(progress) as bar:
            rows = uploaded(replace(sent, progress=bar))
        return work(replace(rows, progress=None))

    return first_that_fits([after_uploading, lambda: work(X)])


def within_memory(work: Callable[[Rows], T], rows: Rows) -> T:
    """`work(rows)`, tried again with smaller blocks for as long as memory runs out."""

    def in_blocks_of(size: int) -> T:
        return work(rows if size == rows.block_size else replace(rows, block_size=size))

    # If blocks of 2**18 entries, or 2 MB, do not fit, then they are not what fills the memory.
    return shrinking(in_blocks_of, rows.block_size, small=2**18)


def shrinking(work: Callable[[int], T], size: int, small: int) -> T:
    """`work(size)`, tried again at an eighth whenever memory runs out at a size above `small`."""
    while True:
        try:
            return work(size)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or size <= small:
                raise
        size = max(1, size // 8)


def _read_plain(X: Array) -> Rows:
    """A NumPy table of floats, which is the usual input, need not be offered to each container."""
    eps = HOST.eps(X.dtype)
    dtype = np.float32 if X.itemsize <= 4 else np.float64
    return dense.DenseRows(
        X, HOST, block_size=CPU_BLOCK, input_eps=eps, dtype=dtype, origin=HOST, samples=X.shape[:1]
    )


def _read_table(table: frames.Table, gaps: bool, natively: bool, allow_empty: bool) -> Rows:
    array = as_array(table.values)
    array = unmasked(array) if gaps else array
    _require_table(tuple(array.shape), allow_empty)
    holder, rows = backend_of(array), _open(array)
    eps = rows.backend.eps(rows.array.dtype)
    if math.isnan(eps):
        _refuse_type(rows.array.dtype)

    # A container that is no library's array, such as Dask's, takes the library of its blocks.
    origin = rows.backend if holder is HOST else holder
    if not natively and not rows.sparse:
        # Another library may work on the same memory more quickly, as NumPy does for a CPU tensor.
        view = holder.view(array)
        if view is not array:
            rows = _open(view)
    single = eps >= HOST.eps(np.float32) or not origin.has_float64
    return rows.held_as(
        type(rows),
        block_size=_block_size(rows),
        input_eps=eps if table.eps is None else table.eps,
        dtype=rows.backend.float_type(single),
        origin=origin,
        samples=rows.samples or tuple(array.shape[:-1]),
        names=table.names,
    )


def _block_size(rows: Rows) -> int:
    backend = rows.backend
    return gpu_block_size(math.prod(rows.shape), backend.memory) if backend.gpu else CPU_BLOCK


# Each returns the `Rows` of an array, or None if that is not its kind. The first to answer wins.
CONTAINERS: list[Callable[[Any], Rows | None]] = [
    dask.open_rows,
    sparse_formats.open_rows,
    anndata.open_rows,
    stored.open_rows,
    dense.open_rows,
]


def _open(array: Any) -> Rows:
    return next(rows for open_rows in CONTAINERS if (rows := open_rows(array)))


def _require_table(shape: tuple[int, ...], allow_empty: bool) -> None:
    if len(shape) < 2:
        raise ValueError(
            f"Expected rows of features, but got a {len(shape)}-D array of shape {shape}. Reshape "
            "your data: X.reshape(-1, 1) if it is one feature, X.reshape(1, -1) if one sample."
        )
    # An empty column of vectors has no width either, and is a batch like any other with no rows.
    if not shape[-1] and shape != (0, 0) and not allow_empty:
        raise ValueError(f"Found 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def _refuse_type(dtype: Any) -> None:
    if "complex" in str(dtype):
        raise ValueError("Complex data not supported by the estimators. Use xpca.pca(X).")
    raise ValueError(f"Expected numbers, but got type {dtype}. Convert it first.")


def progress_bar(wanted: bool) -> AbstractContextManager[Any]:
    """A context that gives a tqdm bar for counting rows on standard error, or else None."""
    if not wanted:
        return nullcontext()
    return import_extra("tqdm.auto", "progress").tqdm(desc="xpca", unit=" rows", unit_scale=True)
