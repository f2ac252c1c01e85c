"""Running a pass over the rows on several threads.

NumPy's BLAS uses every core for a product, but the centring and casting around it use one. So a
pass gives each block of rows to a thread of its own, and holds BLAS to one thread meanwhile.

That limit is a setting of the whole process, as PyTorch's precision is. `SharedSetting` lets fits
that overlap in time share such a setting.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import Context, ContextVar
from functools import cache
from threading import Event, Lock, RLock
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

S = TypeVar("S")
T = TypeVar("T")

_IN_POOL = ContextVar("in_pool", default=False)  # A thread of the pool starts no more threads.
_ALL_CORES = RLock()
_BLAS_THREADS_BEFORE: list[int] = []  # the caller's own limit, while BLAS is held to one thread


def available() -> int:
    """How many threads a pass may use. A limit on BLAS, such as OMP_NUM_THREADS, applies to it."""
    if _IN_POOL.get():
        return 1
    counts = [library.num_threads for library in _blas().lib_controllers]
    return max([min(counts or _limits_in_environment()), *_BLAS_THREADS_BEFORE])


def _limits_in_environment() -> list[int]:
    """threadpoolctl cannot ask Apple's Accelerate how many threads it may use."""
    names = "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
    values = [os.environ.get(name, "").partition(",")[0].strip() for name in names]
    return [os.cpu_count() or 1, *(int(x) for x in values if x.isdecimal() and int(x))]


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
    with serial_blas(), closing(map_ahead(lambda x: Context().run(run, x), items, threads)) as done:
        return fold(done)


def map_ahead(
    function: Callable[[S], T], items: Iterable[S], threads: int
) -> Generator[T, None, None]:
    """`map` on threads. Unlike `Executor.map`, it holds only a few items and results at a time."""
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        if not _start(pool, threads):
            yield from map(function, items)
            return
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def after_fork(reset: Callable[[], None]) -> None:
    """A child inherits its parent's locks, but not the threads that would release them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _start(pool: ThreadPoolExecutor, threads: int) -> bool:
    """Whether the system allows all those threads. Asking first leaves no item half done."""
    started = Event()
    try:
        for _ in range(threads):
            pool.submit(started.wait)
    except RuntimeError:
        return False
    finally:
        started.set()
    return True


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _release_cores() -> None:
    global _ALL_CORES
    _ALL_CORES = RLock()
    if _BLAS_THREADS_BEFORE:
        _blas().limit(limits=_BLAS_THREADS_BEFORE[0])
        _BLAS_THREADS_BEFORE.clear()


class SharedSetting:
    """Enters a context for the first user and leaves it after the last.

    Without this, two overlapping fits would each restore what the other had set.
    """

    def __init__(self, context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._context = context
        self._stack = ExitStack()
        self._lock = Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._context())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Leave the context for a while, for all its users."""
        self._stack.close()
        try:
            yield
        finally:
            if self._users:
                self._stack.enter_context(self._context())

    def reset(self) -> None:
        """Forget the users, which in a forked child no longer exist."""
        self._lock, self._users = Lock(), 0
        self._stack.close()


after_fork(_release_cores)
