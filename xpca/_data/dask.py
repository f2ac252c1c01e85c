"""Dask arrays: summaries are tree-reduced on the workers, and maps stay lazy.

If the rows have been given another back end than their chunks', each worker uploads its own.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from .._backends import Array, Backend, DType, backend_of, to_host
from . import sparse_formats
from .arrays import is_dask
from .rows import Fold, Rows
from .sent import streamed, uploaded
from .stored import Sliced, opened
from .upload import arriving_type

T = TypeVar("T")


def open_rows(x: Any) -> Rows | None:
    if not is_dask(x):
        return None
    if math.isnan(math.prod(x.shape)):  # as after filtering; finding the shape costs a pass
        x = x.copy().compute_chunk_sizes()
    backend = _chunk_backend(x)
    array = _whole_rows(x).reshape(-1, x.shape[-1])
    # Counting the entries of sparse chunks would take a pass, so a typical density is assumed.
    density = 0.05 if sparse_formats.is_sparse(x._meta) else None
    return _DaskRows(array, backend, "file", density, samples=x.shape[:-1])


def map_rows(run: Callable[..., Array], x: Any, trailing: tuple[int, ...]) -> Any:
    """Lazily apply `run`, which turns each row into an array of shape `trailing`."""
    # An empty block shows the result's type, and raises now for the wrong columns.
    empty = _chunk_backend(x).xp.zeros((0,) * (x.ndim - 1) + x.shape[-1:], dtype=x.dtype)
    meta, x = run(empty), _whole_rows(x)
    return x.map_blocks(
        partial(_run_block, run),
        chunks=(*x.chunks[:-1], *((size,) for size in trailing)),
        drop_axis=[] if trailing else [x.ndim - 1],
        meta=meta,
    )


def _chunk_backend(x: Any) -> Backend:
    return backend_of(x._meta.tocsr().data if sparse_formats.is_sparse(x._meta) else x._meta)


def _run_block(run: Callable[..., Array], block: Array, block_info: Any = None) -> Array:
    start = block_info[0]["array-location"][0][0]
    return run(block, 0 if math.isnan(start) else start * math.prod(block.shape[1:-1]))


def _whole_rows(x: Any) -> Any:
    """`x` chunked along its first axis only."""
    if all(count == 1 for count in x.numblocks[1:]):
        return x
    first = x.chunks[0] if math.isnan(x.shape[0]) else "auto"
    return x.rechunk((first, *[-1] * (x.ndim - 1)))


class _DaskRows(Rows):
    @property
    def stored_type(self) -> DType:
        if self.source != "sent":
            return self.array.dtype
        return arriving_type(self.array.dtype, _chunk_backend(self.array), self.backend)

    def transpose(self) -> Rows:
        return replace(super().transpose(), array=_whole_rows(self.array.T))

    def threads(self, thread_rows: int) -> int:
        return 1  # The scheduler has its own threads.

    def parts(self) -> Iterator[Rows]:
        for chunk, outline in self._chunks():
            yield _chunk_rows(chunk.compute(), outline)

    def reduce(self, summarize: Callable[[Rows], T], fold: Fold[T], thread_rows: int = 1) -> T:
        from dask import delayed

        work = delayed(partial(_summarize_chunk, summarize), traverse=False)
        tasks = [work(chunk, delayed(outline, traverse=False)) for chunk, outline in self._chunks()]
        # Dask may run a task again, so a fold must not add into its inputs in place.
        combine = delayed(partial(_fold_copies, fold, self.backend), traverse=False)
        while len(tasks) > 1:  # Each task of the tree merges four summaries.
            tasks = [combine(*tasks[i : i + 4]) for i in range(0, len(tasks), 4)]
        self.begin_pass()
        with self._reporting():
            return tasks[0].compute().summary

    def _chunks(self) -> Iterator[tuple[Any, Rows]]:
        """Each delayed chunk, and its rows in outline: their weights, but no values and no bar."""
        no_values = Sliced(lambda rows, columns: None, self.shape, self.dtype)
        outline, sizes = self.held_as(Rows, array=no_values, progress=None), self.array.chunks[0]
        if self.source == "sent" and self.weights is not None:
            # These travel with their chunks. A slice of a tensor would be pickled with all of it.
            present = None if self.present is None else to_host(self.present)
            outline = replace(outline, weights=to_host(self.weights), present=present)
        chunks = self.array.to_delayed().ravel()
        for chunk, end, size in zip(chunks, accumulate(sizes), sizes, strict=True):
            if size:
                yield chunk, outline.part(slice(end - size, end))

    def _reporting(self) -> Any:
        """Advance the progress bar as tasks finish, under Dask's local schedulers."""
        if self.progress is None:
            return nullcontext()
        from dask.callbacks import Callback

        bar, n = self.progress, self.shape[0]

        def advance(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
            done = len(state["finished"])
            left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
            bar.update(n * done // (done + left) - bar.n)

        return Callback(posttask=advance)


class _Sealed(NamedTuple):
    """A wrapper that makes a cluster pickle a summary whole.

    The cluster would send a bare tensor by way of NumPy, which fails for one on a GPU.
    """

    summary: Any


def _chunk_rows(chunk: Array, outline: Rows) -> Rows:
    """The chunk in the container that suits it, and on the device if the rows are sent there."""
    part = opened(replace(outline, array=chunk))
    if outline.source != "sent":
        return part
    at_home = replace(part, dtype=part.backend.float_type(outline.single))
    on_device = uploaded(streamed(at_home, outline.backend))
    return replace(on_device, block_size=outline.block_size)  # which a retry may have made smaller


def _summarize_chunk(summarize: Callable[[Rows], T], chunk: Array, outline: Rows) -> _Sealed:
    with outline.backend.exact():
        return _Sealed(summarize(_chunk_rows(chunk, outline)))


def _fold_copies(fold: Fold[Any], backend: Backend, *sealed: _Sealed) -> _Sealed:
    first, *others = (each.summary for each in sealed)
    with backend.exact():
        own = tuple(map(copy.copy, first)) if type(first) is tuple else copy.copy(first)
        return _Sealed(fold([own, *others]))
