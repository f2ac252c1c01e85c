"""Working through a batch a few items at a time, where that is quickest."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._backends import HOST, Array, Backend, backend_of, move, tracing, worker_for
from .._data import shrinking
from .._threads import fold_map

# Elements in a chunk. With fewer, Python's own time dominates; with more, the cache overflows.
CPU_ELEMENTS = 2**18, 2**20
CPU_CHUNKS = 8  # aimed for within those limits, so that the threads share the work evenly
GPU_ELEMENTS = 2**27  # plenty to fill a card
GPU_BYTES = 128  # of free memory for each element: room for eight complex128 copies
GPU_ITEM_BYTES = 2**19  # twice what cuSOLVER's eigh takes for each item, however small it is
SHORT_ROW = 16  # NumPy loops slowly along shorter rows, so such items are stored by columns


def map_items(
    function: Callable[[Array, Any], Sequence[Array]], X: Array, weights: Any
) -> list[Array]:
    """Apply `function` to (items, n, d) chunks of `X` and their weights, and join the results."""
    origin, batch, (n, d) = backend_of(X), tuple(X.shape[:-2]), X.shape[-2:]
    with origin.exact():
        worker = worker_for(origin) if tracing.has_float64(X) else HOST
        xp = worker.xp

        def load(key: tuple[Any, ...]) -> tuple[Array, Any]:
            rows = xp.reshape(move(X[key], worker), (-1, n, d))
            if worker is HOST and d < min(n, SHORT_ROW):
                rows = rows.mT.copy().mT
            if weights is None:
                return rows, None
            return rows, xp.reshape(move(weights[key], worker, xp.float64), (-1, n))

        def in_chunks(size: int) -> list[Sequence[Array]]:
            keys = list(_slices(batch, size))
            threads = worker.threads() if len(keys) > 1 else 1  # a lone chunk keeps those of BLAS
            return fold_map(list, lambda chunk: function(*chunk), map(load, keys), threads)

        items = math.prod(batch)
        size = max(1, min(items, _chunk_size(worker, items, n * d)))
        parts = shrinking(in_chunks, size, small=1)

        def join(pieces: tuple[Array, ...]) -> Array:
            flat = xp.concat([xp.reshape(piece, (-1,)) for piece in pieces])  # so in C order
            return move(xp.reshape(flat, (*batch, *pieces[0].shape[1:])), origin)

        return list(map(join, zip(*parts, strict=True)))


def _chunk_size(worker: Backend, items: int, elements: int) -> int:
    """How many of the items, of so many elements each, to take at once."""
    if worker.gpu:
        affordable = worker.memory() / (GPU_BYTES * elements + GPU_ITEM_BYTES)
        return int(min(affordable, GPU_ELEMENTS // elements))
    least, most = CPU_ELEMENTS
    return min(max(math.ceil(items / CPU_CHUNKS), least // elements), most // elements)


def _slices(batch: tuple[int, ...], items: int) -> Iterator[tuple[Any, ...]]:
    """Indices of at most so many items, in order. Flattening the batch could copy all of it."""
    if math.prod(batch) <= items:
        yield (...,)
    elif step := items // math.prod(batch[1:]):
        for start in range(0, batch[0], step):
            yield slice(start, min(start + step, batch[0])), ...
    else:
        for index in range(batch[0]):
            yield from ((index, *rest) for rest in _slices(batch[1:], items))
