"""Dask arrays: summaries are tree-reduced on the workers, and maps stay lazy."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

from .._backends import Array, backend_of, is_instance, move
from .._rows import Fold, Rows

T = TypeVar("T")
FAN_IN = 4


def is_dask(x: Any) -> bool:
    return is_instance(x, "dask.array", "Array")


def with_known_chunks(x: Any) -> Any:
    """`x` itself, unless filtering has left its shape unknown. Finding that costs a pass."""
    return x.copy().compute_chunk_sizes() if math.isnan(math.prod(x.shape)) else x


def as_rows(x: Any) -> Rows:
    backend = backend_of(x._meta)
    array = _whole_rows(x).reshape(-1, x.shape[-1])
    return _DaskRows(array, backend, backend.working_dtype(x.dtype), stored=True)


def map_rows(run: Callable[..., Array], x: Any, trailing: tuple[int, ...]) -> Any:
    """Lazily apply `run`, which turns each row into an array of shape `trailing`."""
    backend = backend_of(x._meta)
    # An empty block shows the result's type, and raises now for the wrong columns.
    empty = backend.xp.zeros((0,) * (x.ndim - 1) + x.shape[-1:], dtype=x.dtype)
    meta, x = run(empty), _whole_rows(x)
    return x.map_blocks(
        partial(_run_block, run),
        chunks=(*x.chunks[:-1], *((size,) for size in trailing)),
        drop_axis=[] if trailing else [x.ndim - 1],
        meta=meta,
    )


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
    def transpose(self) -> Rows:
        return replace(self, array=_whole_rows(self.array.T), weights=None)

    def threads(self, least: int) -> int:
        return 1  # the scheduler has its own

    def reduce(self, summarize: Callable[[Rows], T], fold: Fold[T], least: int = 1) -> T:
        from dask import delayed

        template = Rows(None, self.backend, self.dtype, names=self.names)
        sizes = self.array.chunks[0]
        work = delayed(partial(_summarize_chunk, summarize, template), traverse=False)
        chunks = zip(self.array.to_delayed().ravel(), accumulate(sizes), sizes, strict=True)
        tasks = [
            work(
                chunk, end - size, None if self.weights is None else self.weights[end - size : end]
            )
            for chunk, end, size in chunks
            if size
        ]
        # Dask may run a task again, so a fold must not add into its inputs in place.
        combine = delayed(partial(_fold_copies, fold, self.backend), traverse=False)
        while len(tasks) > 1:
            tasks = [combine(*tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        with self._reporting():
            return tasks[0].compute()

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

        bar.reset(total=n)
        return Callback(posttask=advance)


def _summarize_chunk(
    summarize: Callable[[Rows], T], template: Rows, chunk: Array, start: int, weights: Array
) -> T:
    chunk, backend = backend_of(chunk).open(chunk)
    weights = None if weights is None else move(weights, backend)
    with backend.exact():
        return summarize(
            replace(template, array=chunk, backend=backend, start=start, weights=weights)
        )


def _fold_copies(fold: Fold[T], backend: Any, first: T, *others: T) -> T:
    with backend.exact():
        return fold([first.copy() if hasattr(first, "shape") else first, *others])  # type: ignore[attr-defined]
