"""Deciding where an estimator's rows are worked on, from its `device` parameter.

The rows are uploaded once if they fit, and otherwise again in each pass. If even that runs out of
memory, the device "auto" leaves them where they are. sent.py does the uploading.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from .._backends import HOST, Backend, worker_for
from .._backends.devices import any_gpu, backend_on, is_auto, is_named
from .._backends.memory import is_out_of_memory
from . import sparse_formats
from .arrays import is_dask
from .rows import Rows
from .sent import can_stay, moved_but_for_values, streamed, uploaded
from .upload import may_hold_huge_integers

T = TypeVar("T")


def fit_on(device: Any, work: Callable[[Rows], T], rows: Rows, earlier_rows: int = 0) -> T:
    """`work(rows)` on `device`, for work of several passes. A stream has had `earlier_rows`.

    The rows are uploaded whole if there seems to be room. If memory runs out all the same, they are
    streamed instead, and then "auto" leaves them where they are.
    """
    sent = read_for_fit(rows, device, earlier_rows)
    ways = _ways(work, rows, sent, device)
    return first_that_fits([lambda: work(uploaded(sent)), *ways] if can_stay(sent) else ways)


def map_on(device: Any, work: Callable[[Rows], T], rows: Rows, multiply_adds: float) -> T:
    """`work(rows)` on `device`, for one pass that does so many `multiply_adds` with each entry."""
    sent = _read_on(device, rows, rows.shape[0], multiply_adds)
    return first_that_fits(_ways(work, rows, sent, device))


def read_for_fit(rows: Rows, device: Any, earlier_rows: int = 0) -> Rows:
    """The rows as a fit on `device` would read them. Nothing is uploaded yet."""
    n, d = rows.shape[0] + earlier_rows, rows.shape[1]
    dimension = min(n, d) if rows.ordered else d
    return _read_on(device, rows, n, multiply_adds=dimension / 2)  # one triangle of the product


def first_that_fits(ways: list[Callable[[], T]]) -> T:
    """The result of the first way that does not run out of memory."""
    for way in ways[:-1]:
        try:
            return way()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
    return ways[-1]()


def require_present(device: Any) -> None:
    """Refuse a device that this machine does not have."""
    if not (is_auto(device) or is_named(HOST, device)):
        backend_on(device)


def _ways(work: Callable[[Rows], T], rows: Rows, sent: Rows, device: Any) -> list[Callable[[], T]]:
    """Work on the `sent` rows first. Only "auto" may fall back on the rows where they are."""
    if is_auto(device) and sent is not rows:
        return [partial(work, sent), partial(work, rows)]
    return [partial(work, sent)]


def _read_on(device: Any, rows: Rows, n: int, multiply_adds: float) -> Rows:
    """The rows as `device` reads them. They are `rows` themselves if they are to stay."""
    if is_auto(device):
        if not _gains_from_gpu(rows, n, multiply_adds):
            return rows
        backend = any_gpu() or rows.backend
    elif is_named(rows.backend, device):
        return rows
    else:
        backend = HOST if is_named(HOST, device) else worker_for(backend_on(device))
    if backend.name == rows.backend.name or not _can_take(backend, rows):
        return rows
    if is_dask(rows.array):  # Its workers upload their own chunks.
        return moved_but_for_values(rows, backend)
    return streamed(rows, backend)


def _gains_from_gpu(rows: Rows, n: int, multiply_adds: float) -> bool:
    """Whether the work outweighs the upload, and the fixed time of using a GPU."""
    # A few cores do about 64 multiply-adds in the time that one entry takes on the bus.
    if rows.backend.gpu or multiply_adds < 64:
        return False
    # 2**33 take them about a tenth of a second. A loader's length is unknown, so it counts as long.
    return not rows.ordered or n * rows.shape[1] * (rows.density or 1) * multiply_adds >= 2**33


def _can_take(backend: Backend, rows: Rows) -> bool:
    """Whether the device can work on the rows without losing any of their digits."""
    if 0 in rows.shape or not (rows.single or backend.has_float64):
        return False
    if rows.sparse:
        return sparse_formats.is_offered(backend)
    # Every Dask frame with an int64 column may hold huge integers, so its chunks are looked at.
    return is_dask(rows.array) or not may_hold_huge_integers(rows.array.dtype)
