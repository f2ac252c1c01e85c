"""Rows that live in one place and are worked on in another, usually the host and a GPU.

`SentRows` uploads them a part at a time, in every pass. A fit makes several passes, so it first
tries `kept_on_device`, which uploads them once if there is room.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

from array_api_compat import is_writeable_array

from .._backends import Array, Backend, move
from .._backends.memory import CPU_BLOCK, GPU_BLOCKS, affordable_block, is_out_of_memory
from .batches import BatchRows, has_mixed_forms
from .dense import DenseRows
from .joining import joined
from .rows import Rows, aligned_height, slices
from .stored import SLAB_BLOCKS
from .upload import arriving_type, upload_array, upload_parts

# Elements in a part. 64 MB take a few milliseconds on the bus, which hides Python's own time.
PART_SIZE = 2**24
COPYING_THREADS = 4  # one copies about 10 GB a second, and a bus takes 25 or 50


def beside(rows: Rows, backend: Backend) -> Rows:
    """`rows`, with their weights and their type as `backend` has them. No values have moved."""
    weights, present = (x if x is None else move(x, backend) for x in (rows.weights, rows.present))
    return replace(
        rows,
        backend=backend,
        source="sent" if rows.ordered else "loader",
        block_size=_block_size(backend, PART_SIZE),
        dtype=backend.float_type(rows.single),
        weights=weights if weights is None else backend.cast(weights, backend.double),
        present=present,
    )


def sent(rows: Rows, backend: Backend) -> Rows:
    home = replace(rows, weights=None, present=None, progress=None)
    return beside(rows, backend).held_as(SentRows, array=_Remote(home, backend))


def kept_on_device(rows: Rows) -> Rows:
    """`SentRows` as one array on the device, if there is room. Otherwise `rows` again."""
    if not isinstance(rows, SentRows):
        return rows
    room = _room(rows)
    if not rows.ordered or has_mixed_forms(rows.array.home):
        rows.array.room = room  # their size shows only in a pass
        return rows
    if _footprint(rows) > room:
        return rows
    try:
        return uploaded(rows)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return rows


def uploaded(rows: Rows) -> Rows:
    """`SentRows` as one array on the device."""
    backend, (n, d) = rows.backend, rows.shape
    rows.begin_pass()
    with backend.exact():
        if rows.sparse or n * d <= rows.block_size or not is_writeable_array(backend.empty):
            first, *others = rows.parts()
            whole = joined([first, *others]) if others else first
        else:
            array = backend.xp.empty((n, d), dtype=rows.array.dtype, device=backend.device)
            for part in rows.parts():
                top = part.start - rows.start
                array[top : top + part.shape[0], :] = backend.cast(part.array, array.dtype)
            whole = DenseRows(array, backend)
    block_size = _block_size(backend, GPU_BLOCKS[1])
    return rows.held_as(type(whole), array=whole.array, source="memory", block_size=block_size)


class SentRows(BatchRows):
    """Its batches are the uploaded parts. A loader at home stays a loader here."""

    def transpose(self) -> Rows:
        return Rows.transpose(self)

    def exact(self, backend: Backend | None = None) -> AbstractContextManager[Any]:
        return self._home.exact(self.backend)

    def begin_pass(self) -> None:
        self._home.begin_pass()

    def counted(self) -> Rows:
        return replace(self, samples=self._home.counted().samples)

    def if_fewer_than(self, most: int) -> Rows | None:
        few = self._home.if_fewer_than(most)
        return few and kept_on_device(sent(few, self.backend))

    def _members(self, least: int) -> Iterator[Rows]:
        return self.array.parts(self.block_size)

    @property
    def _home(self) -> Rows:
        return replace(self.array.home, progress=self.progress)


class _Remote:
    """Stands for the array on the device, and uploads whatever is asked of it."""

    def __init__(self, home: Rows, backend: Backend) -> None:
        self.home, self.backend = home, backend
        self.room = 0.0  # bytes on the device in which the next pass may leave its parts
        self.kept: list[Rows] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.home.shape

    @cached_property
    def dtype(self) -> Any:
        return arriving_type(self.home.array.dtype, self.home.backend, self.backend)

    @cached_property
    def T(self) -> "_Remote":
        return _Remote(self.home.transpose(), self.backend)

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return upload_array(self.home.array[key], self.backend)

    def parts(self, size: int) -> Iterator[Rows]:
        """One pass, in parts of about `size` elements."""
        if self.kept is not None:
            yield from self.kept
            return
        n, d = self.shape
        kept: list[Rows] = []
        room, self.room = self.room, 0.0
        # A loader may fill the same buffer with its next batch, so nothing is read ahead of a copy.
        threads = COPYING_THREADS if self.home.ordered and n * d > size else 0
        for part in upload_parts(self._parts_at_home(size), self.backend, threads):
            room -= _footprint(part)
            if room >= 0:
                kept.append(part)
            else:
                kept.clear()
            yield part
        self.kept = kept or None

    def _parts_at_home(self, size: int) -> Iterator[Rows]:
        # A file is read in slabs of several blocks.
        for part in replace(self.home, block_size=max(1, size // SLAB_BLOCKS)).parts():
            n, d = part.shape
            # However few entries a sparse row has, a pass makes some dense scores of it.
            width = max(16, int(d * part.array.density)) if part.sparse else d
            yield from map(part.part, slices(n, aligned_height(size, width)))


def _block_size(backend: Backend, most: int) -> int:
    return affordable_block(backend.memory(), 2**10, most) if backend.gpu else CPU_BLOCK


def _room(rows: Rows) -> float:
    """The bytes that the rows may take, beside their blocks' copies and a direct fit's matrices."""
    free, (n, d) = rows.backend.memory(), rows.shape
    matrices = 4 * 8 * (min(n, d) if rows.ordered else d) ** 2
    # Where the matrices would take more than half, an iteration on uploaded rows is quicker.
    return max(free / 2, 0.9 * free - matrices)


def _footprint(rows: Rows) -> float:
    """The bytes that they take on the device."""
    n, d = rows.shape
    if rows.density is not None:  # with its indices, its transpose, and the sort that makes that
        return 80 * n * d * rows.density
    return n * d * getattr(rows.array.dtype, "itemsize", 8)
