"""Rows: checked input, read a block at a time wherever it is kept."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ._backends import Array, Backend, DType, to_host
from ._blocks import Block, Dense, Sparse

T = TypeVar("T")
Fold = Callable[[Iterable[T]], T]
Names = tuple[str, ...] | None

THREADED_SIZE = 2**21  # elements from which starting threads pays
PART_SIZE = 2**27  # most elements handed to a thread, which cannot be interrupted
SLAB_BLOCKS = 8  # blocks fetched at a time from an array that is not in memory
SPARSE_HEIGHT = 2**14


@dataclass(frozen=True)
class Rows:
    array: Array  # (n, d): an array, a `Sparse`, or if `stored` anything that slices into arrays
    backend: Backend
    dtype: DType  # of the results
    stored: bool = False
    weights: Array = None  # (n,), in the widest type
    start: int = 0  # of these rows in the whole input
    names: Names = None  # of the columns
    progress: Any = None  # a tqdm bar

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape

    @property
    def sparse(self) -> bool:
        return isinstance(self.array, Sparse)

    def transpose(self) -> "Rows":
        array = _Transposed(self.array) if self.stored else self.array.T
        return replace(self, array=array, weights=None)

    def height(self, least: int = 32) -> int:
        """Rows in a dense block."""
        return max(least, self.backend.block_size() // self.shape[1])

    def sparse_height(self) -> int:
        """Rows in a sparse block: enough to outweigh the dense vectors that go with it."""
        return max(SPARSE_HEIGHT, self.shape[1], self.backend.block_size() // 64)

    def blocks(self, height: int, dtype: DType) -> Iterator[tuple[slice, Block]]:
        """Each block of rows that are in memory, and where among them it lies."""
        backend, n = self.backend, self.shape[0]
        for start in range(0, max(n, 1), height):
            where = slice(start, min(start + height, n))
            piece = self.array if height >= n else self.array[where, :]
            if self.sparse:
                yield where, piece.map(lambda values: backend.cast(values, dtype))
            else:
                yield where, Dense(backend, backend.operand(piece, dtype))
            if self.progress is not None:
                self.progress.update(where.stop - start)

    def threads(self, least: int) -> int:
        """Threads to run: one for each core if each can have `least` rows, or else just one."""
        n, d = self.shape
        workers = self.backend.workers() if n * d >= THREADED_SIZE else 1
        return workers if workers * least <= n else 1

    def reduce(self, summarize: Callable[["Rows"], T], fold: Fold[T], least: int = 1) -> T:
        """Summarize parts that fit in memory, and fold the summaries, which come in order.

        Parts run in threads, if each thread can have `least` rows.
        """
        n, d = self.shape
        if self.progress is not None:
            self.progress.reset(total=n)
        workers = self.threads(least)
        threaded = workers > 1
        if not n or not (threaded or self.stored):
            return summarize(self.part(0, 0) if self.stored else self)

        size = math.ceil(n / workers / math.ceil(n * d / workers / PART_SIZE)) if threaded else n
        if self.sparse:
            size = math.ceil(n / workers)
        elif self.stored:
            size = min(size, self._slab_height())
        run = self.backend.map if threaded else map
        return fold(run(lambda i: summarize(self.part(i, min(i + size, n))), range(0, n, size)))

    def map(self, function: Callable[[Block], Array], height: int) -> Array:
        """Apply `function` to each block, and join the rows that it returns."""

        def map_part(part: Rows) -> list[Array]:
            return [function(block) for _, block in part.blocks(height, part.dtype)]

        pieces = self.reduce(map_part, _joined)
        return pieces[0] if len(pieces) == 1 else self.backend.xp.concat(pieces, axis=0)

    def part(self, start: int, stop: int) -> "Rows":
        """Some of the rows, in memory."""
        array = self.array[start:stop, :]
        return replace(
            self,
            array=self.backend.asarray(array) if self.stored else array,
            stored=False,
            weights=None if self.weights is None else self.weights[start:stop],
            start=self.start + start,
        )

    def _slab_height(self) -> int:
        n, d = self.shape
        blocks = 1 if self.backend.gpu else SLAB_BLOCKS
        height = max(blocks * self.height(1), min(4 * d, PART_SIZE // 8 // d))
        # A compressed chunk is decoded whole, so end on a chunk's edge where memory allows.
        chunk = (getattr(self.array, "chunks", None) or (1,))[0]
        if chunk * d > PART_SIZE // 2:
            return min(n, max(1, PART_SIZE // 2 // d))
        return chunk * max(1, height // chunk)

    def require_finite(self) -> None:
        """Raise for the first NaN or infinity. This costs a pass, so call it on suspicion."""
        if found := self.reduce(_first_nonfinite, _joined):
            row, column, value = found[0]
            label = repr(self.names[column]) if self.names else column
            raise ValueError(
                f"Input contains {'NaN' if math.isnan(value) else 'infinity'} at row {row}, "
                f"column {label}. Drop or fill such values first."
            )


def _first_nonfinite(part: Rows) -> list[tuple[int, int, float]]:
    xp = part.backend.xp
    for where, block in part.blocks(part.height(), part.dtype):
        if not xp.all(xp.isfinite(block.values)):
            values = xp.reshape(block.dense(), (-1,))
            index = int(to_host(xp.nonzero(~xp.isfinite(values))[0][0]))
            row, column = divmod(index, part.shape[1])
            return [(part.start + where.start + row, column, float(values[index]))]
    return []


def _joined(lists: Iterable[list[T]]) -> list[T]:
    return [item for items in lists for item in items]


class Flattened:
    """An array of shape (..., d) sliced as (n, d), where reshaping it would copy it whole."""

    def __init__(self, array: Array, backend: Backend) -> None:
        self.array, self.backend, self.dtype = array, backend, array.dtype
        self.shape = (math.prod(array.shape[:-1]), array.shape[-1])

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        rows, columns = key
        start, stop, _ = rows.indices(self.shape[0])
        pieces = list(self._pieces((), start, stop, columns))
        if not pieces:
            return self.backend.xp.reshape(self.backend.asarray(self.array[...]), self.shape)
        return pieces[0] if len(pieces) == 1 else self.backend.xp.concat(pieces, axis=0)

    def _pieces(
        self, index: tuple[int, ...], start: int, stop: int, columns: slice
    ) -> Iterator[Array]:
        """Rows of `array[index]`: a run of its whole entries, and the ragged ends."""
        inner = math.prod(self.array.shape[len(index) + 1 : -1])
        while start < stop:
            entry, skip = divmod(start, inner)
            whole = 0 if skip else (stop - start) // inner
            if whole:
                count = whole * inner
                piece = self.array[(*index, slice(entry, entry + whole), ..., columns)]
                yield self.backend.xp.reshape(self.backend.asarray(piece), (count, -1))
            else:
                count = min(inner - skip, stop - start)
                yield from self._pieces((*index, entry), skip, skip + count, columns)
            start += count


class _Transposed:
    def __init__(self, array: Array) -> None:
        self.array, self.dtype, self.shape = array, array.dtype, array.shape[::-1]
        self.chunks = (getattr(array, "chunks", None) or (1,))[::-1]

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return self.array[key[::-1]].T
