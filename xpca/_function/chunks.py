"""Working through a batch a chunk of items at a time, so that the copies of a chunk stay small.

On a CPU each chunk goes to a thread, and fits in its cache. On a GPU a chunk is large enough to
keep the card busy, if the free memory allows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._backends import HOST, Array, Backend, backend_of, move, tracing, worker_for
from .._data import shrinking
from .._threads import fold_map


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
            # NumPy loops slowly along rows of under 16 entries, so those are stored by columns.
            if worker is HOST and d < min(n, 16):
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
        # Leave room for eight complex128 copies, and for twice the 270 KB that cuSOLVER's `eigh`
        # takes for each item. 2**27 entries are plenty to keep a card busy.
        affordable = worker.memory() / (128 * elements + 2**19)
        return int(min(affordable, 2**27 // elements))
    # Eight chunks let the threads share the work evenly. But under 2**18 entries Python's own time
    # dominates, and over 2**20 the cache overflows.
    return min(max(math.ceil(items / 8), 2**18 // elements), 2**20 // elements)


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
