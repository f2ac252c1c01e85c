"""Arrays that are read by slicing: HDF5, Zarr, and axes that will not flatten."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import HOST, Array, DType, backend_of
from . import dense, sparse_formats
from .rows import PART_SIZE, Rows

SLAB_BLOCKS = 8  # blocks fetched at a time on a CPU, to spread the cost of a call
SLAB_ROWS = 4  # times d: the rows that repay a slab its own d x d scatter
SLAB_SIZES = (PART_SIZE // 8, PART_SIZE // 2)  # most elements for that, and for a whole chunk


@dataclass(frozen=True)
class Sliced:
    """A matrix whose slices are read, or worked out, when they are asked for."""

    read: Callable[[slice, slice], Array]
    shape: tuple[int, int]
    dtype: DType
    chunks: tuple[int, int] = (1, 1)

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return self.read(*key)

    @property
    def T(self) -> "Sliced":
        shape, chunks = self.shape[::-1], self.chunks[::-1]
        return Sliced(lambda rows, columns: self.read(columns, rows).T, shape, self.dtype, chunks)


class StoredRows(Rows):
    def part(self, where: slice) -> Rows:
        return opened(super().part(where))

    def part_height(self, threads: int) -> int:
        n, d = self.shape
        blocks = 1 if self.backend.gpu else SLAB_BLOCKS
        usual, largest = (max(1, size // d) for size in SLAB_SIZES)
        height = max(blocks * self.block_height(), min(SLAB_ROWS * d, usual))
        # A compressed chunk is decoded whole, so end on a chunk's edge where memory allows.
        chunk = self.array.chunks[0]
        height = largest if chunk > largest else chunk * max(1, height // chunk)
        return min(height, max(1, math.ceil(n / threads)))


def open_rows(x: Any) -> StoredRows | None:
    backend = backend_of(x)
    has_numpy_type = isinstance(getattr(x, "dtype", None), np.dtype) and hasattr(x, "__getitem__")
    in_file = backend is HOST and has_numpy_type and not isinstance(x, np.ndarray)
    if not in_file and (len(x.shape) == 2 or backend.flatten(x).ndim == 2):
        return None
    x = x if in_file else dense.plain(x)
    shape = math.prod(x.shape[:-1]), x.shape[-1]

    def read(rows: slice, columns: slice) -> Array:
        if len(x.shape) == 2:
            return x[rows, columns]
        pieces = [
            backend.xp.reshape(backend.asarray(x[(*index, ..., columns)]), (count, -1))
            for index, count in _runs(x.shape[:-1], *rows.indices(shape[0])[:2])
        ] or [backend.xp.reshape(backend.asarray(x[...]), shape)]
        return backend.join(pieces)

    chunks = len(x.shape) == 2 and getattr(x, "chunks", None)
    return StoredRows(Sliced(read, shape, x.dtype, chunks or (1, 1)), backend, "file")


def opened(part: Rows) -> Rows:
    """`part`, whose array has just been read, in the container that suits that array."""
    rows = sparse_formats.open_rows(part.array) or dense.open_rows(part.array)
    return part.held_as(type(rows), array=rows.array, backend=rows.backend, density=rows.density)


def _runs(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Indices of the flat range `start:stop`, and their sizes: whole entries, and ragged ends."""
    inner = math.prod(shape[1:])
    while start < stop:
        entry, skip = divmod(start, inner)
        if whole := 0 if skip else (stop - start) // inner:
            count = whole * inner
            yield (slice(entry, entry + whole),), count
        else:
            count = min(inner - skip, stop - start)
            yield from (((entry, *i), size) for i, size in _runs(shape[1:], skip, skip + count))
        start += count
