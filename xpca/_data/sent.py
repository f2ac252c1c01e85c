"""Rows that live in one place, their home, and are worked on in another, usually a GPU.

`streamed` gives rows that are uploaded a part at a time, in every pass. `uploaded` turns those into
one array on the device, which suits a fit of several passes if they `can_stay` there.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from array_api_compat import is_writeable_array

from .._backends import Array, Backend, DType, move
from .._backends.memory import CPU_BLOCK, GPU_BLOCKS, affordable_block
from .batches import BatchRows, has_mixed_forms
from .dense import DenseRows
from .joining import joined
from .rows import Rows, aligned_height, slices
from .stored import SLAB_BLOCKS
from .upload import arriving_type, upload_array, upload_parts

# A part has this many entries. 64 MB take a few milliseconds to upload, which hides Python's time.
PART_SIZE = 2**24


def streamed(rows: Rows, backend: Backend) -> Rows:
    """`rows` as `SentRows`, whose passes run on `backend`."""
    # The sent rows have the weights and move the progress bar, so the home gives only values.
    home = replace(rows, weights=None, present=None, progress=None)
    return moved_but_for_values(rows, backend).held_as(SentRows, array=_Remote(home, backend))


def moved_but_for_values(rows: Rows, backend: Backend) -> Rows:
    """`rows`, with their weights, their type and their size of block as `backend` has them."""
    return replace(
        rows,
        backend=backend,
        source="sent" if rows.ordered else "loader",
        block_size=_block_size(backend, PART_SIZE),
        dtype=backend.float_type(rows.single),
        weights=None if rows.weights is None else move(rows.weights, backend, backend.double),
        present=None if rows.present is None else move(rows.present, backend),
    )


def can_stay(rows: Rows) -> bool:
    """Whether they are `SentRows` that one array could hold, and the device has room for it.

    A loader's never stay. Its length is not known, and its own code may need the device's memory.
    """
    if not isinstance(rows, SentRows) or not rows.ordered or has_mixed_forms(rows.array.home):
        return False
    n, d = rows.shape
    if rows.density is None:
        return n * d * getattr(rows.array.dtype, "itemsize", 8) <= _room(rows)
    # A stored entry takes about 80 bytes, with its index, its transpose and the sort that makes it.
    return 80 * n * d * rows.density <= _room(rows)


def uploaded(rows: Rows) -> Rows:
    """`SentRows` as one array on the device."""
    backend, (n, d) = rows.backend, rows.shape
    rows.begin_pass()
    with backend.exact():
        if rows.sparse or n * d <= rows.block_size or not is_writeable_array(backend.empty):
            first, *others = rows.parts()
            whole = joined([first, *others]) if others else first
        else:  # joining the parts would take twice the memory
            array = backend.xp.empty((n, d), dtype=rows.array.dtype, device=backend.device)
            for part in rows.parts():
                top = part.start - rows.start
                array[top : top + part.shape[0], :] = backend.cast(part.array, array.dtype)
            whole = DenseRows(array, backend)
    block_size = _block_size(backend, GPU_BLOCKS[1])
    return rows.held_as(type(whole), array=whole.array, source="memory", block_size=block_size)


class SentRows(BatchRows):
    """Rows whose batches are uploaded as they are read. Their home may be any container."""

    def transpose(self) -> Rows:
        return Rows.transpose(self)  # unlike a list's, its transpose is again sent in batches

    def exact(self, backend: Backend | None = None) -> AbstractContextManager[Any]:
        return self.array.home.exact(self.backend)

    def begin_pass(self) -> None:
        replace(self.array.home, progress=self.progress).begin_pass()

    def counted(self) -> Rows:
        return replace(self, samples=self.array.home.counted().samples)

    def if_fewer_than(self, most: int) -> Rows | None:
        if (few := self.array.home.if_fewer_than(most)) is None:
            return None
        few = streamed(few, self.backend)
        return uploaded(few) if can_stay(few) else few

    def _members(self, least: int) -> Iterator[Rows]:
        return self.array.parts(self.block_size)


@dataclass
class _Remote:
    """The `array` of `SentRows`, which uploads whatever is asked of it."""

    home: Rows
    backend: Backend

    @property
    def shape(self) -> tuple[int, int]:
        return self.home.shape

    @cached_property
    def dtype(self) -> DType:
        return arriving_type(self.home.array.dtype, self.home.backend, self.backend)

    @cached_property
    def T(self) -> "_Remote":
        return _Remote(self.home.transpose(), self.backend)

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return upload_array(self.home.array[key], self.backend)

    def parts(self, size: int) -> Iterator[Rows]:
        """One pass, in parts of about `size` elements."""
        n, d = self.shape
        if self.home.ordered and n * d > size:
            threads = 4  # One thread copies about 10 GB a second, and a bus takes 25 or 50.
        else:
            threads = 0  # A loader may refill its buffer, so nothing is read ahead of a copy.
        return upload_parts(self._parts_at_home(size), self.backend, threads)

    def _parts_at_home(self, size: int) -> Iterator[Rows]:
        # A file reads SLAB_BLOCKS blocks at a time, so with blocks of this size it reads one part.
        for slab in replace(self.home, block_size=max(1, size // SLAB_BLOCKS)).parts():
            n, d = slab.shape
            # However few entries a sparse row has, a pass makes 16 or more dense scores of it.
            width = d if slab.density is None else max(16, int(d * slab.density))
            for where in slices(n, aligned_height(size, width)):
                with slab.backend.exact():  # cutting a sparse matrix runs a kernel at home
                    part = slab.part(where)
                yield part


def _block_size(backend: Backend, most: int) -> int:
    return affordable_block(backend.memory(), 2**10, most) if backend.gpu else CPU_BLOCK


def _room(rows: Rows) -> float:
    """The bytes that the rows may take on the device."""
    free = rows.backend.memory()
    # A tenth is left for the copies of a block. A direct fit holds up to seven float64 matrices.
    matrices = 7 * 8 * min(rows.shape) ** 2
    # If those would take much more, it is quicker to iterate on rows that are on the device.
    return max(0.9 * free - matrices, free / 2)
