"""Rows: checked input, read a block at a time. Each container subclasses it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd
from typing import Any, ClassVar, Literal, Protocol, TypeVar

import numpy as np
from array_api_compat import is_writeable_array

from .. import _threads
from .._backends import HOST, Array, Backend, DType, backend_of, floats, move, to_host
from .._backends.memory import CPU_BLOCK
from .labels import Names, column_label

T = TypeVar("T")
Fold = Callable[[Iterable[T]], T]
# Where the rows come from. "filled" ones are in memory, and their gaps are filled on reading.
# "sent" ones cross to the device in each pass. A loader may give another order in each pass.
Source = Literal["memory", "filled", "list", "file", "sent", "loader"]

ALIGNMENT = 64  # rows; tensor cores are three times slower on a block whose stride is odd-sized
THREADED_SIZE = 2**21  # elements from which starting threads pays
PART_SIZE = 2**27  # most elements handed to a thread, which cannot be interrupted


class Block(Protocol):
    """Some rows in memory, dense or sparse. A `term` is one row or one column, to broadcast."""

    @property
    def backend(self) -> Backend: ...
    @property
    def values(self) -> Array: ...
    def dense(self) -> Array: ...
    def map(self, function: Callable[..., Array], *terms: Array) -> "Block": ...  # zeros must stay
    def minus(self, term: Array) -> "Block": ...
    def times(self, vectors: Array) -> Array: ...
    def transpose_times(self, vectors: Array) -> Array: ...
    def column_sums(self) -> Array: ...
    def column_moments(self) -> tuple[Array, Array]: ...
    def scatter(self) -> Array: ...


def total(terms: Iterable[Any]) -> Any:
    """The sum of things that nothing else refers to, added in place."""
    return reduce(iadd, terms)


def totals(terms: Iterable[Iterable[Any]]) -> Any:
    """The `total` of each field of some tuples."""
    terms = iter(terms)
    sums = next(terms)
    for term in terms:
        sums = tuple(map(iadd, sums, term))
        del term  # so that the next one can take its place in memory
    return sums


@dataclass
class Rows:
    """A container gives the first four fields, and `read` fills in the others."""

    array: Array  # (n, d), in whatever form the container keeps it
    backend: Backend  # of its blocks
    source: Source = "memory"
    density: float | None = None  # the share of the entries that are stored, if they are sparse
    block_size: int = CPU_BLOCK  # elements
    input_eps: Any = 0.0  # of the type that the values came in; one a column for a mixed frame
    dtype: DType = None  # of the results
    # Of the user's array, of which `array` may be a view. Torch 2.11 cannot trace a plain default.
    origin: Backend = field(default_factory=lambda: HOST)
    samples: tuple[int, ...] = ()  # that array's shape without the feature axis
    names: Names = None  # of the columns
    weights: Array = None  # (n,), in double precision
    present: Array = None  # (n, 1), false for rows of weight zero; None if there are none
    start: int = 0  # of these rows in the whole input
    progress: Any = None  # a tqdm bar
    in_batches: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape

    @property
    def sparse(self) -> bool:
        return self.density is not None

    @property
    def single(self) -> bool:
        return self.dtype == self.backend.xp.float32

    @property
    def stored_type(self) -> DType:
        """That of the values before they are cast, as a type of `backend`."""
        return self.array.dtype

    @property
    def came_in_half(self) -> bool:
        """Whether the values are float16 or bfloat16, which tensor cores multiply exactly."""
        return isinstance(self.input_eps, float) and self.input_eps in (2.0**-7, 2.0**-10)

    @property
    def stored_eps(self) -> Any:
        """`input_eps`, or that of the results if the values are rounded to it. Integers are not."""
        eps = self.backend.eps(self.dtype)
        if isinstance(self.input_eps, float):
            return self.input_eps and max(self.input_eps, eps)
        return np.where(self.input_eps > 0, np.maximum(self.input_eps, eps), 0.0)

    @property
    def may_hold_integers(self) -> bool:
        """Whether some columns may have come as integers, whose `input_eps` is 0."""
        return not (isinstance(self.input_eps, float) and self.input_eps)

    @property
    def ordered(self) -> bool:
        """Whether every pass gives the rows in one order, so that they can be indexed."""
        return self.source != "loader"

    def product_type(self, dtype: DType) -> DType:
        """That in which thin products keep the digits of `dtype`. Sparse kernels sum no runs."""
        return self.backend.double if self.sparse else dtype

    def longest_row(self) -> int:
        """The most entries that one row may store."""
        return self.shape[1]

    def root_weights(self, dtype: DType) -> Array:
        """(n, 1) What each row is multiplied by; None if there are no weights."""
        backend, weights = self.backend, self.weights
        return None if weights is None else backend.cast(backend.xp.sqrt(weights), dtype)[:, None]

    def counts(self) -> tuple[int, float]:
        """The rows of positive weight, and the sum of the weights."""
        if self.weights is None:
            return self.shape[0], float(self.shape[0])
        xp = self.backend.xp
        count, weight = floats(self.backend, xp.count_nonzero(self.weights), xp.sum(self.weights))
        return int(count), weight

    def held_as(self, container: "type[Rows]", **changes: Any) -> "Rows":
        return container(**vars(self) | changes)

    def transpose(self) -> "Rows":
        present = None if self.present is None else self.present.T
        return replace(self, array=self.array.T, weights=None, present=present)

    def counted(self) -> "Rows":
        """With the final `shape` and `samples`, which a loader needs a pass to know."""
        return self

    def if_fewer_than(self, most: int) -> "Rows | None":
        """A loader's rows in memory, if it has so few. Other rows have been counted already."""
        return None

    def publish(self, result: Array) -> Array:
        """A `result` for each row, with the user's leading axes, library and device."""
        if len(samples := self.counted().samples) > 1:
            result = backend_of(result).xp.reshape(result, (*samples, *result.shape[1:]))
        return result if self.origin is self.backend else move(result, self.origin)

    # A part is what one thread or task takes, in memory. A block is what one product takes.

    def part(self, where: slice) -> "Rows":
        weights = None if self.weights is None else self.weights[where]
        present, start = cut(self.present, where), self.start + where.start
        array = self.array[where, :]
        return replace(self, array=array, weights=weights, present=present, start=start)

    def parts(self) -> Iterator["Rows"]:
        """All of them in order, for work that cannot be handed to `reduce`."""
        height = self.part_height(threads=1)
        return iter([self]) if height is None else map(self.part, slices(self.shape[0], height))

    def part_height(self, threads: int) -> int | None:
        """Rows in a part, or None if all of them can be worked on as they lie."""
        if threads == 1:
            return None
        n, d = self.shape
        parts = threads * math.ceil(n * d * (self.density or 1) / threads / PART_SIZE)
        return math.ceil(n / max(parts, threads))

    def block(self, where: slice, dtype: DType) -> Block:
        raise NotImplementedError

    def block_height(self, least: int = 1, width: int | None = None) -> int:
        """Rows in a block: one that is multiplied as it is, or else as `width` dense columns."""
        return max(least, aligned_height(self.block_size, width or self.shape[1]))

    def blocks(self, height: int, dtype: DType) -> Iterator[tuple[slice, Block]]:
        """Each block, and where it lies. Rows of weight zero read as zeros, whatever they hold."""
        xp = self.backend.xp
        for where in slices(self.shape[0], height):
            block = self.block(where, dtype)
            if self.present is not None:
                block = block.map(lambda x, kept: xp.where(kept, x, 0.0), cut(self.present, where))
            yield where, block
            if self.progress is not None:
                self.progress.update(where.stop - where.start)

    # Passes

    def exact(self, backend: Backend | None = None) -> AbstractContextManager[Any]:
        """The context for passes, which are made on `backend` if the rows are sent to one."""
        return (backend or self.backend).exact()

    def threads(self, thread_rows: int) -> int:
        """One for each core if each can have `thread_rows`, or else just one."""
        n, d = self.shape
        threads = self.backend.threads() if n * d >= THREADED_SIZE else 1
        return threads if threads * thread_rows <= n else 1

    def between_passes(self) -> AbstractContextManager[Any]:
        """A context for light work around threaded passes."""
        return _threads.serial_blas() if self.threads(1) > 1 else nullcontext()

    def begin_pass(self) -> None:
        if self.progress is not None:
            self.progress.reset(total=self.shape[0])

    def reduce(self, summarize: Callable[["Rows"], T], fold: Fold[T], thread_rows: int = 1) -> T:
        """Summarize each part, and fold the summaries, which come in order."""
        threads = self.threads(thread_rows)
        self.begin_pass()
        if (height := self.part_height(threads)) is None:
            return summarize(self)
        parts = slices(self.shape[0], height)
        return _threads.fold_map(fold, lambda where: summarize(self.part(where)), parts, threads)

    def reduce_blocks(
        self,
        summarize: Callable[[slice, Block], T],
        dtype: DType,
        fold: Fold[T] = total,
        *,
        least: int = 1,
        width: int | None = None,
        thread_rows: int = 1,
    ) -> T:
        """Summarize each block, given where it lies. `least` and `width` set its height."""
        first = self.start  # the closure goes to Dask's workers, and so must not hold `self`

        def one_part(part: Rows) -> T:
            skip = part.start - first
            blocks = part.blocks(part.block_height(least, width), dtype)
            return fold(summarize(slice(skip + at.start, skip + at.stop), b) for at, b in blocks)

        return self.reduce(one_part, fold, thread_rows)

    def map(
        self,
        function: Callable[[Block], Array],
        trailing: tuple[int, ...],
        into: Backend | None = None,
        **height: Any,
    ) -> Array:
        """Turn each row into an array of shape `trailing`. `height` is as for `block_height`.

        With `into`, each block's results go there at once, and so do not fill this device.
        """
        backend, n = into or self.backend, self.shape[0]
        # CuPy allocates and writes on its current device, which `exact` sets.
        on_target = nullcontext if into is None else into.exact

        def results(block: Block) -> Array:
            return function(block) if into is None else move(function(block), into)

        fillable = self.ordered and is_writeable_array(backend.empty)
        if not fillable or n <= self.block_height(**height):
            pieces = self.reduce_blocks(lambda _, block: [results(block)], self.dtype, **height)
            with on_target():
                return backend.join(pieces)
        with on_target():
            dtype = backend.float_type(self.single)
            result = backend.xp.empty((n, *trailing), dtype=dtype, device=backend.device)

        def fill(where: slice, block: Block) -> int:
            values = results(block)
            with on_target():
                result[where, ...] = values
            return 0

        self.reduce_blocks(fill, self.dtype, **height)
        return result

    def dense(self) -> Array:
        """All of them as one array, which may be the user's own."""
        return self.map(lambda block: block.dense(), self.shape[1:], width=self.shape[1])

    def require_finite(self) -> None:
        """Raise for the first NaN or infinity. This costs a pass, so call it on suspicion."""
        xp, d = self.backend.xp, self.shape[1]

        def first_in(where: slice, block: Block) -> list[tuple[int, float]]:
            if xp.all(xp.isfinite(block.values)):
                return []
            values = xp.reshape(block.dense(), (-1,))
            index = int(to_host(xp.nonzero(~xp.isfinite(values))[0][0]))
            return [(where.start * d + index, float(values[index]))]

        for index, value in self.reduce_blocks(first_in, self.dtype, width=d):
            row, column = divmod(index, d)
            place = f"at row {self.start + row}, column {column_label(self.names, column)}"
            if math.isnan(value):
                remedy = 'Drop or fill such values first, or use PCA(missing="impute") or "mean".'
                raise ValueError(f"Input contains NaN {place}. {remedy}")
            raise ValueError(f"Input contains infinity {place}. Drop or replace it first.")


def aligned_height(size: int, width: int) -> int:
    """The rows of that `width` that fit in `size` elements, and at least one."""
    height = max(1, size // max(1, width))
    return height - height % ALIGNMENT or height


def slices(n: int, height: int) -> Iterator[slice]:
    """Runs of `height` out of n rows. No rows make one empty run."""
    return (slice(start, min(start + height, n)) for start in range(0, max(n, 1), height))


def cut(term: Array, where: slice) -> Array:
    """What a single row, a single column or None gives to the rows `where`."""
    return term if term is None or term.shape[0] == 1 else term[where, :]


def coarser(eps: Array, other: Array) -> Array:
    """Of two values of `Rows.input_eps`."""
    larger = np.maximum(eps, other)
    return larger if larger.ndim else float(larger)
