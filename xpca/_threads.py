"""Working on several items at once, on threads that take the place of those of NumPy's BLAS."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache
from threading import RLock
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

S = TypeVar("S")
T = TypeVar("T")

_IN_POOL = ContextVar("in_pool", default=False)  # such a thread has one core, not all
_ALL_CORES = RLock()
_BLAS_THREADS_BEFORE: list[int] = []  # while BLAS is held to one


def available() -> int:
    """The caller's limit on BLAS's threads, such as OMP_NUM_THREADS, is ours too."""
    if _IN_POOL.get():
        return 1
    counts = [library.num_threads for library in _blas().lib_controllers]
    return max([min(counts, default=os.cpu_count() or 1), *_BLAS_THREADS_BEFORE])


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Its others would spin while they wait, and so slow ours."""
    # Only the thread that set the limit can lift it, so fits take turns. Each of them would fill
    # every core anyway.
    with _ALL_CORES:
        held = len(_BLAS_THREADS_BEFORE)
        try:
            _BLAS_THREADS_BEFORE.append(available())
            with _blas().limit(limits=1):
                yield
        finally:
            del _BLAS_THREADS_BEFORE[held:]


def fold_map(
    fold: Callable[..., Any], function: Callable[[S], Any], items: Iterable[S], threads: int
) -> Any:
    """`fold(map(function, items))`, for a `function` that calls BLAS."""

    def run(item: S) -> Any:
        _IN_POOL.set(True)
        with np.errstate(all="ignore"), _blas().limit(limits=1):  # each holds for one thread only
            return function(item)

    if threads == 1:
        return fold(map(function, items))
    with serial_blas(), closing(map_ahead(run, items, threads)) as results:
        return fold(results)


def map_ahead(
    function: Callable[[S], T], items: Iterable[S], threads: int
) -> Generator[T, None, None]:
    """`map` on threads. Unlike `Executor.map`, it holds only a few items and results at a time."""
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
