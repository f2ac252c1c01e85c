"""Data in batches. Each is read by its own container, and a pass goes through them in turn.

This file has what all batches share, and lists of them. loader.py has the other kinds.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

from .._backends import Array
from .joining import gathered
from .labels import check_columns, more_telling
from .pairs import is_collated, is_table, refuse_mask, table_in
from .rows import THREADED_SIZE, Fold, Rows, coarser, cut
from .scan import MOST_PRODUCT_ROWS
from .sparse import SPARSE_HEIGHT
from .stored import Sliced, StoredRows

T = TypeVar("T")
ReadBatch = Callable[[Any], Rows]

NO_ROWS = "A pass over the batches gave no rows. A function must start them afresh on each call."


def is_batches(X: Any) -> bool:
    """Whether `X` is a series of tables, and not one table that is written as nested lists."""
    if hasattr(X, "__array__") or hasattr(X, "shape") or isinstance(X, str | bytes | Mapping):
        return False
    if isinstance(X, Sequence):
        return bool(X) and (is_table(X[0]) or is_collated(X[0]))
    return isinstance(X, Iterable) or callable(X)


def one_batch(batch: Any, sample_weight: Any = None) -> Any:
    """The table of one batch: the `x` of `[x, y]`, or else the batch itself."""
    if is_collated(batch):
        return table_in(batch, sample_weight)
    if is_batches(batch):
        raise TypeError(f"Expected one batch, but got a {type(batch).__name__} of batches.")
    return batch


def one_pass_over(batches: Any) -> Iterator[Any]:
    if isinstance(batches, Rows):
        return batches.parts()
    if isinstance(batches, list | tuple) and len(batches) > 1:
        first, second = batches[:2]
        # The list may be one batch of hidden states with its padding mask.
        if getattr(first, "ndim", 0) > getattr(second, "ndim", 0):
            refuse_mask(first, second)
    return iter(batches if isinstance(batches, Iterable) else batches())


@contextmanager
def blaming_batch(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        error.add_note(f"This was batch {number}, counting from 0. Each batch is a table of rows.")
        raise


def check_alike(first: Rows, batch: Rows) -> None:
    if (batch.origin, batch.backend) != (first.origin, first.backend):
        raise ValueError(
            f"A batch is {_place(batch)}, but the first is {_place(first)}. Give all of them in "
            "one form, in one library and on one device."
        )
    check_columns(first.shape[1], first.names, "the first batch", batch.shape[1], batch.names)


def joined_samples(count: int, inner_shapes: set[tuple[int, ...]]) -> tuple[int, ...]:
    """Batches join along their first axis if their other axes agree, and otherwise as rows."""
    inner = next(iter(inner_shapes)) if len(inner_shapes) == 1 else ()
    return count // math.prod(inner), *inner


class BatchRows(Rows):
    """Rows whose `array` has a method `batches(least)`, which makes one pass.

    It gives `Rows`, and joins small batches until they have at least so many rows.
    """

    in_batches = True

    def threads(self, thread_rows: int) -> int:
        return 1  # Each batch starts its own threads.

    def parts(self) -> Iterator[Rows]:
        return (part for batch in self._batches(1) for part in batch.parts())

    def reduce(self, summarize: Callable[[Rows], T], fold: Fold[T], thread_rows: int = 1) -> T:
        self.begin_pass()
        # Each batch has sums of its own to merge, as each thread has. A quarter of the rows that a
        # thread needs is enough, since no thread is started.
        batches = self._batches(min(thread_rows // 4, MOST_PRODUCT_ROWS))
        return fold(batch.reduce(summarize, fold, thread_rows) for batch in batches)

    def transpose(self) -> Rows:
        return super().transpose().held_as(StoredRows)

    def _members(self, least: int) -> Iterator[Rows]:
        """The batches, joined until they are large enough for a block and for threads."""
        if self.sparse:
            height = SPARSE_HEIGHT
        else:
            height = max(THREADED_SIZE, self.block_size) // self.shape[1]
        return self.array.batches(max(least, height))

    def _batches(self, least: int) -> Iterator[Rows]:
        """The batches, each with its own weights and position, and the settings of the whole."""
        start = 0
        for batch in self._members(least):
            where = slice(start, start + batch.shape[0])
            weights = None if self.weights is None else self.weights[where]
            shared = {"dtype": self.dtype, "block_size": self.block_size, "names": self.names}
            present, first = cut(self.present, where), self.start + start
            yield replace(batch, weights=weights, present=present, start=first, **shared)
            if self.progress is not None:
                self.progress.update(batch.shape[0])
            start = where.stop


@dataclass(frozen=True)
class _Listed(Sliced):
    members: tuple[Rows, ...] = ()

    def batches(self, least: int) -> Iterator[Rows]:
        return gathered(self.members, least, copy=False)


def has_mixed_forms(rows: Rows) -> bool:
    """Whether they are a list of both sparse and dense batches, which no one array can hold."""
    return isinstance(rows.array, _Listed) and len({x.sparse for x in rows.array.members}) > 1


def open_list(X: Sequence[Any], read: ReadBatch) -> Rows:
    """A list keeps its order, so it can also be sliced as one matrix."""
    batches: list[Rows] = []
    names = None
    for number, item in enumerate(one_pass_over(X)):
        with blaming_batch(number):
            batch = read(one_batch(item))
            if batch.shape[0]:
                batches.append(batch)
                check_alike(replace(batches[0], names=names), batch)
                names = more_telling(names, batch.names)
    if not batches:
        raise ValueError(NO_ROWS)

    first, n = batches[0], sum(batch.shape[0] for batch in batches)
    backend, dtype = first.backend, first.backend.float_type(all(b.single for b in batches))

    # Batches of one type are sliced in it, since floats might not hold its integers.
    alike = all(batch.array.dtype == first.array.dtype for batch in batches)
    sliced = first.array.dtype if alike else dtype

    def slab(rows: slice, columns: slice) -> Array:
        overlaps = _overlaps(batches, rows, n)
        return backend.join([_dense(replace(batch, dtype=sliced), columns) for batch in overlaps])

    densities = [batch.density for batch in batches if batch.density is not None]
    return first.held_as(
        BatchRows,
        array=_Listed(slab, (n, first.shape[1]), sliced, members=tuple(batches)),
        source="file" if any(batch.source == "file" for batch in batches) else "list",
        density=max(densities, default=None),
        input_eps=reduce(coarser, (batch.input_eps for batch in batches)),
        dtype=dtype,
        names=names,
        samples=joined_samples(n, {batch.samples[1:] for batch in batches}),
    )


def _overlaps(batches: list[Rows], rows: slice, n: int) -> Iterator[Rows]:
    """The part of each batch that lies among those `rows` of all n."""
    start, stop, _ = rows.indices(n)
    for batch in batches:
        count = batch.shape[0]
        if start <= 0 and count <= stop:
            yield batch
        elif start < count and stop > 0:
            yield batch.part(slice(max(start, 0), min(stop, count)))
        start, stop = start - count, stop - count


def _dense(batch: Rows, columns: slice) -> Array:
    """Some columns of the batch, as an array. They are read as rows of its transpose."""
    d = batch.shape[1]
    start, stop, _ = columns.indices(d)
    if stop - start < d:
        return _dense(batch.transpose().part(slice(start, stop)), slice(None)).T
    blocks = [part.block(slice(0, part.shape[0]), batch.dtype).dense() for part in batch.parts()]
    return batch.backend.join(blocks)


def _place(rows: Rows) -> str:
    form = "sparse" if rows.sparse else "dense"
    return f"{form} {rows.origin.library} data on {rows.origin.device}"
