"""NumPy: the symmetric BLAS product, and a thread for each core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from .portable import SUM_RUN, Array, Backend, DType, T
from .shared import SharedSetting

NUMPY_TYPES = (np.ndarray, np.generic)
BLAS_RUN = 2**16  # beyond so many rows, the sum of BLAS's own runs rounds too much
_IN_POOL = ContextVar("in_pool", default=False)  # such a thread has one core, not all


class NumPyBackend(Backend):
    def asarray(self, x: Any, dtype: DType = None) -> Array:
        return np.asarray(x, dtype)

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def open(self, x: Any) -> tuple[Array, Backend]:
        if is_stored(x):
            return x, self
        _refuse_masked(x)
        x = np.asarray(x)
        if x.dtype == object:
            x = x.astype(np.float64)
        if x.ndim > 2 and x.size and x.flags.c_contiguous:
            x = x.reshape(-1, x.shape[-1])
        return x, self

    def working_dtype(self, dtype: DType) -> DType:
        if dtype.kind in "biu":
            return np.float64
        if dtype.kind == "f" or dtype.name == "bfloat16":
            return np.float32 if dtype.itemsize <= 4 else np.float64
        return None

    def cast(self, x: Array, dtype: DType) -> Array:
        return x.astype(dtype, copy=False)

    def operand(self, block: Array, dtype: DType) -> Array:
        # BLAS needs adjacent elements along one axis.
        return block.astype(dtype, copy=block.itemsize not in block.strides)

    def workers(self) -> int:
        return 1 if _IN_POOL.get() else _ONE_BLAS_THREAD.value or _blas_threads()

    def own_threads(self) -> AbstractContextManager[Any]:
        return _ONE_BLAS_THREAD

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        def run(item: Any) -> T:
            with self.exact():
                return function(item)

        workers = self.workers()
        pool = ThreadPoolExecutor(workers, initializer=_IN_POOL.set, initargs=(True,))
        with self.own_threads(), pool:
            pending: deque[Future[T]] = deque()  # kept short, so that results do not pile up
            for item in items:
                pending.append(pool.submit(run, item))
                if len(pending) > workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def multiply(self, block: Array, thin: Array) -> Array:
        # OpenBLAS is up to 1.6 times quicker when it takes the large factor row by row.
        return (thin.T @ block.T).T if block.strides[0] < block.strides[1] else block @ thin

    def column_sums(self, block: Array) -> Array:
        if block.size <= 2**12:
            return block.sum(axis=0, dtype=np.float64)
        ones = np.ones(SUM_RUN, block.dtype)
        return self.add_runs(block, SUM_RUN, lambda runs: ones[: runs.shape[1]] @ runs)

    def scatter(self, block: Array) -> Array:
        # NumPy calls syrk for this product, which halves the work and sums in runs itself.
        return self.add_runs(block, BLAS_RUN, lambda runs: runs.mT @ runs)

    def scatter_error(self, dtype: DType, side: int, source: DType = None) -> float:
        return super().scatter_error(dtype, 0)  # BLAS's runs do not grow with the side

    def qr_factor(self, matrix: Array) -> Array:
        return np.linalg.qr(matrix, mode="r")


HOST = NumPyBackend(np, "cpu", np.float64)


def is_stored(x: Any) -> bool:
    """Whether `x` gives NumPy arrays when sliced without being one, as h5py and Zarr do."""
    return (
        not isinstance(x, NUMPY_TYPES)
        and isinstance(getattr(x, "dtype", None), np.dtype)
        and hasattr(x, "shape")
        and hasattr(x, "__getitem__")
    )


def _refuse_masked(x: Any) -> None:
    if isinstance(x, np.ndarray) and hasattr(x, "mask") and x.mask.any():
        row, column = divmod(int(np.argmax(np.ma.getmask(x))), x.shape[-1])
        raise ValueError(
            f"Input has a masked entry at row {row}, column {column}. "
            "Fill the masked entries or drop their rows."
        )


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    """The caller's limit on threads, such as OMP_NUM_THREADS, is ours too."""
    counts = [library.num_threads for library in _blas().lib_controllers]
    return min(counts, default=os.cpu_count() or 1)


@contextmanager
def _one_blas_thread() -> Iterator[int]:
    threads = _blas_threads()
    with _blas().limit(limits=1):
        yield threads


_ONE_BLAS_THREAD = SharedSetting(_one_blas_thread)
