"""Adding a batch to a stream, on the device where the estimator is to work."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from .._backends import Backend
from .._data.device import fit_on
from .._data.rows import Rows
from .._data.sent import SentRows
from .._errors import TooLargeError, gigabytes
from .._solvers.choose import LARGEST_GPU_EIGH, can_factor, matrix_memory
from .._solvers.request import Request
from .stream import Stream


class Retention(NamedTuple):
    """The parameters that say what a stream remembers of its rows."""

    max_rank: int | None
    halflife: float | None


def require_mergeable(retentions: list[Retention]) -> None:
    for name, values in zip(Retention._fields, zip(*retentions, strict=True), strict=True):
        if len(distinct := dict.fromkeys(values)) > 1:
            listed = " and ".join(map(str, distinct))
            raise ValueError(f"Only streams of equal {name} can be merged, not {listed}.")


def with_rows(
    stream: Stream | None, rows: Rows, request: Request, retention: Retention, device: Any
) -> Stream:
    """The stream with those rows added, or a new one of them.

    With a `device`, a stream follows its batches. With none, it lives where the first of them did.
    """
    if device is None:
        return _added(stream and stream.at_home(), request, retention, rows, follows=False)
    if stream and not stream.single:  # so that the rows go to no device without float64
        rows = replace(rows, dtype=rows.backend.double)
    add = partial(_added, stream, request, retention, follows=True)
    return fit_on(device, add, rows, stream.rows if stream else 0)


def _added(
    stream: Stream | None, request: Request, retention: Retention, rows: Rows, follows: bool
) -> Stream:
    """If the stream `follows` its batches, it moves to the device of these rows."""
    backend, (max_rank, halflife) = rows.backend, retention
    moves = stream and follows and backend.name != stream.moments.backend.name
    if max_rank is None and (stream is None or moves):
        _require_room(rows.shape[1], backend, request)
    if stream is None:
        stream = Stream.before(rows, max_rank and int(max_rank))
    elif moves:
        if not backend.has_float64:  # Buffered batches may need it, so they are added first.
            stream = stream.flushed(request)
        stream = stream.worked_on(backend)

    parts: Iterable[Rows] = [rows]
    if isinstance(rows, SentRows):
        # A batch is read twice, to test its product. Taken by parts, it is uploaded only once.
        rows.begin_pass()
        parts = rows.parts()
    for part in parts:
        stream = stream.add(part, request, halflife and float(halflife))
    return stream


def _require_room(d: int, backend: Backend, request: Request) -> None:
    memory = backend.memory()
    needed = matrix_memory(d, d, request.k or d)  # a fraction may need them all
    if needed > memory:
        cause = f"needs about {gigabytes(needed)}, but the device has {gigabytes(memory)}"
    elif not can_factor(d, backend):
        cause = f"a GPU's eigendecomposition fails past a dimension of {LARGEST_GPU_EIGH:,}"
    else:
        return
    raise TooLargeError(
        f"IncrementalPCA keeps a {d:,} x {d:,} matrix and {cause}. If the batches can be read "
        "again, give them to PCA.fit, as a list, a DataLoader or a function. If not, set max_rank, "
        "which keeps only so many directions and is approximate."
    )
