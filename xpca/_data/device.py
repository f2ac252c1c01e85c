"""An estimator's `device`: deciding where its rows are worked on. sent.py takes them there."""

from typing import Any

from .._backends import HOST, Backend, worker_for
from .._backends.devices import any_gpu, backend_on, is_auto, is_named
from . import sparse_formats
from .dask import is_dask
from .rows import Rows
from .sent import beside, sent
from .upload import needs_host


def for_fit(rows: Rows, device: Any, earlier_rows: int = 0) -> Rows:
    """The rows as they are read on `device`, for a fit. A stream has had `earlier_rows`."""
    n, d = rows.shape[0] + earlier_rows, rows.shape[1]
    dimension = min(n, d) if rows.ordered else d
    return _placed(rows, device, n, dimension / 2)  # one triangle of the product


def for_one_pass(rows: Rows, device: Any, multiply_adds: float) -> Rows:
    """The same for a single pass that does so many `multiply_adds` with each entry."""
    return _placed(rows, device, rows.shape[0], multiply_adds)


def require_present(device: Any) -> None:
    """For work that does not go there."""
    if not (is_auto(device) or is_named(HOST, device)):
        backend_on(device)


def _placed(rows: Rows, device: Any, n: int, multiply_adds: float) -> Rows:
    backend: Backend | None
    if is_auto(device):
        backend = any_gpu() if _gains_from_gpu(rows, n, multiply_adds) else None
    elif is_named(rows.backend, device):
        backend = None
    else:
        backend = HOST if is_named(HOST, device) else worker_for(backend_on(device))
    if backend is None or backend.name == rows.backend.name or not _can_take(backend, rows):
        return rows
    # Dask's workers upload their own chunks.
    return beside(rows, backend) if is_dask(rows.array) else sent(rows, backend)


def _gains_from_gpu(rows: Rows, n: int, multiply_adds: float) -> bool:
    """Whether the work outweighs the upload, and the fixed time of using a GPU."""
    # A few cores do about 64 multiply-adds in the time that one entry takes on the bus.
    if rows.backend.gpu or multiply_adds < 64:
        return False
    # 2**33 take them about a tenth of a second. A loader's length is unknown, so it counts as long.
    return not rows.ordered or n * rows.shape[1] * (rows.density or 1) * multiply_adds >= 2**33


def _can_take(backend: Backend, rows: Rows) -> bool:
    """Rows that the device could not work on, or only by losing digits, stay where they are."""
    if 0 in rows.shape or not (rows.single or backend.has_float64):
        return False
    if rows.sparse:
        return sparse_formats.is_offered(backend)
    # A Dask frame has such a type if any column is of int64, so there the values decide.
    return is_dask(rows.array) or not needs_host(rows.array.dtype)
