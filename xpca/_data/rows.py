"""Rows: checked input, read a block at a time. Each container subclasses it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple, Protocol, TypeVar

from array_api_compat import is_writeable_array

from .. import _threads
from .._backends import HOST, Array, Backend, DType, to_host
from .._backends.memory import is_out_of_memory

T = TypeVar("T")
Fold = Callable[[Iterable[T]], T]
Names = tuple[str, ...] | None

CPU_BLOCK = 2**18  # elements that stay in cache between the steps that work on them
GPU_BLOCKS = (2**22, 2**28)  # elements that keep a GPU busy, and past which nothing is gained
GPU_BYTES_PER_ELEMENT = 128  # of free memory, so that a block's copies take about an eighth
ALIGNMENT = 64  # rows; tensor cores are three times slower on a block whose stride is odd-sized
SMALLEST_BLOCK = 2**16  # if even this does not fit, the blocks are not what fills the memory
THREADED_SIZE = 2**21  # elements from which starting threads pays
PART_SIZE = 2**27  # most elements handed to a thread, which cannot be interrupted


class Block(Protocol):
    """Some rows in memory, dense or sparse. A `term` is one row or one column, to broadcast."""

    @property
    def values(self) -> Array: ...
    def dense(self) -> Array: ...
    def map(self, function: Callable[[Array], Array]) -> "Block": ...
    def minus(self, term: Array) -> "Block": ...
    def scaled(self, term: Array) -> "Block": ...
    def where(self, term: Array) -> "Block": ...
    def times(self, vectors: Array) -> Array: ...
    def transpose_times(self, vectors: Array) -> Array: ...
    def column_sums(self) -> Array: ...
    def column_moments(self) -> tuple[Array, Array]: ...
    def scatter(self) -> Array: ...


class Costs(NamedTuple):
    """What a container's work takes, as multiples of a dense array's in memory."""

    read: float = 1.0
    multiply: float = 1.0  # by a few vectors
    scatter: float = 1.0


@dataclass(frozen=True)
class Rows:
    array: Array  # (n, d), in whatever form the container keeps it
    backend: Backend  # of its blocks
    input_eps: Any  # of the type that the values came in; one for each column of a mixed frame
    block_size: int = CPU_BLOCK
    dtype: DType = None  # of the results
    origin: Backend = HOST  # of the user's array, of which `array` may be a view
    samples: tuple[int, ...] = ()  # that array's shape without the feature axis
    names: Names = None  # of the columns
    weights: Array = None  # (n,), in double precision
    present: Array = None  # (n, 1), false for rows of weight zero; None if there are none
    start: int = 0  # of these rows in the whole input
    progress: Any = None  # a tqdm bar

    sparse = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape

    @property
    def adds_in_runs(self) -> bool:
        """Whether its products keep their rounding short. Sparse kernels add term by term."""
        return not self.sparse

    def costs(self) -> Costs:
        return Costs()

    def transpose(self) -> "Rows":
        present = None if self.present is None else self.present.T
        return replace(self, array=self.transposed_array(), weights=None, present=present)

    def transposed_array(self) -> Array:
        return self.array.T

    def dense_height(self, least: int = 1) -> int:
        """Rows in a block that is, or will be made, dense."""
        height = self.block_size // max(1, self.shape[1])
        return max(least, height - height % ALIGNMENT or height)

    def height(self, least: int = 1) -> int:
        """Rows in a block that is multiplied as it is."""
        return self.dense_height(least)

    def block(self, where: slice, dtype: DType) -> Block:
        """Some of the rows, which must be in memory."""
        raise NotImplementedError

    def blocks(self, height: int, dtype: DType) -> Iterator[tuple[slice, Block]]:
        """Each block, and where it lies. Rows of weight zero read as zeros, whatever they hold."""
        n = self.shape[0]
        for start in range(0, max(n, 1), height):
            where = slice(start, min(start + height, n))
            block = self.block(where, dtype)
            yield where, block if self.present is None else block.where(cut(self.present, where))
            if self.progress is not None:
                self.progress.update(where.stop - start)

    def part(self, start: int, stop: int) -> "Rows":
        """Some of the rows, in memory."""
        return replace(
            self,
            array=self.array[start:stop, :],
            weights=None if self.weights is None else self.weights[start:stop],
            present=None if self.present is None else cut(self.present, slice(start, stop)),
            start=self.start + start,
        )

    def every(self, step: int) -> "Rows | None":
        """Every so many rows, if the container can pick them out without reading the others."""
        return None

    def threads(self, least: int) -> int:
        """Threads to run: one for each core if each can have `least` rows, or else just one."""
        n, d = self.shape
        threads = self.backend.threads() if n * d >= THREADED_SIZE else 1
        return threads if threads * least <= n else 1

    def between_passes(self, least: int = 1) -> AbstractContextManager[Any]:
        """A context for light work around threaded passes, which idle BLAS threads would slow."""
        return _threads.serial_blas() if self.threads(least) > 1 else nullcontext()

    def part_height(self, threads: int) -> int | None:
        """Rows in a part, or None if all of them can be worked on as they lie."""
        n, d = self.shape
        if threads == 1:
            return None
        return math.ceil(n / threads / math.ceil(n * d * self.costs().read / threads / PART_SIZE))

    def reduce(self, summarize: Callable[["Rows"], T], fold: Fold[T], least: int = 1) -> T:
        """Summarize parts that fit in memory, and fold the summaries, which come in order.

        Parts run in threads, if each thread can have `least` rows.
        """
        n, threads = self.shape[0], self.threads(least)
        if self.progress is not None:
            self.progress.reset(total=n)
        height = self.part_height(threads)
        if height is None:
            return summarize(self)

        def one_part(start: int) -> T:
            return summarize(self.part(start, min(start + height, n)))

        starts = range(0, max(n, 1), height)
        return _threads.fold_map(fold, one_part, starts, threads)

    def map(
        self, function: Callable[[Block], Array], height: int, trailing: tuple[int, ...]
    ) -> Array:
        """Apply `function` to each block. It turns each row into an array of shape `trailing`."""
        backend, n = self.backend, self.shape[0]
        if n <= height or not is_writeable_array(backend.empty):
            pieces = self.reduce(
                lambda part: [function(block) for _, block in part.blocks(height, self.dtype)],
                total,
            )
            return pieces[0] if len(pieces) == 1 else backend.xp.concat(pieces, axis=0)
        result = backend.xp.empty((n, *trailing), dtype=self.dtype, device=backend.device)

        def fill(part: Rows) -> int:
            first = part.start - self.start
            for where, block in part.blocks(height, self.dtype):
                result[first + where.start : first + where.stop, ...] = function(block)
            return part.shape[0]

        self.reduce(fill, total)
        return result

    def require_finite(self) -> None:
        """Raise for the first NaN or infinity. This costs a pass, so call it on suspicion."""
        if found := self.reduce(_first_nonfinite, total):
            row, column, value = found[0]
            label = repr(self.names[column]) if self.names else column
            remedy = 'Drop or fill such values first, or use PCA(missing="impute").'
            raise ValueError(
                f"Input contains {'NaN' if math.isnan(value) else 'infinity'} at row {row}, "
                f"column {label}. {remedy if math.isnan(value) else 'Drop or replace it first.'}"
            )


def block_size_for(size: int, backend: Backend) -> int:
    """Elements to work on at a time, for an array of `size` elements."""
    if not backend.gpu:
        return CPU_BLOCK
    smallest, largest = GPU_BLOCKS
    if size <= 8 * smallest:  # asking for the free memory would take longer than the work
        return 8 * smallest
    affordable = min(max(smallest, backend.memory() / GPU_BYTES_PER_ELEMENT), largest)
    # A power of two, so that small changes in free memory leave the rounding as it was.
    return 1 << int(math.log2(affordable))


def within_memory(work: Callable[[Rows], T], rows: Rows) -> T:
    """`work(rows)`, tried again with smaller blocks for as long as memory runs out."""
    while True:
        try:
            return work(rows)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or rows.block_size // 8 < SMALLEST_BLOCK:
                raise
        rows = replace(rows, block_size=rows.block_size // 8)


def cut(term: Array, where: slice) -> Array:
    """What a single row or a single column gives to the rows `where`."""
    return term if term.shape[0] == 1 else term[where, :]


def total(terms: Iterable[Any]) -> Any:
    """The sum of things that nothing else refers to, added in place."""
    return reduce(iadd, terms)


def _first_nonfinite(part: Rows) -> list[tuple[int, int, float]]:
    xp = part.backend.xp
    for where, block in part.blocks(part.dense_height(), part.dtype):
        if not xp.all(xp.isfinite(block.values)):
            values = xp.reshape(block.dense(), (-1,))
            index = int(to_host(xp.nonzero(~xp.isfinite(values))[0][0]))
            row, column = divmod(index, part.shape[1])
            return [(part.start + where.start + row, column, float(values[index]))]
    return []
