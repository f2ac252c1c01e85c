"""Arrays that are read by slicing: HDF5, Zarr, and arrays whose leading axes will not flatten.

Each part is fetched in one call, as a slab of whole rows, and is then an ordinary array in memory.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import HOST, Array, DType, backend_of
from . import dense, sparse_formats
from .rows import PART_SIZE, Rows

# A CPU fetches this many blocks at a time, to spread the cost of a call.
SLAB_BLOCKS = 8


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
        # A slab of 4 d rows repays merging its d x d scatter, if 128 MB of float64 hold them.
        height = max(blocks * self.block_height(), min(4 * d, max(1, PART_SIZE // 8 // d)))
        # A compressed chunk is decoded whole, so end on a chunk's edge where memory allows.
        chunk, largest = self.array.chunks[0], max(1, PART_SIZE // 2 // d)
        if chunk > largest:
            height = largest
        else:
            height = chunk * max(1, height // chunk)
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
    """The indices that cover `start:stop` of an array of that shape if it were flat.

    Each comes with the count that it covers. Whole entries of the first axis take one slice, and a
    partial entry at either end is cut up in the same way along the next axis.
    """
    inner = math.prod(shape[1:])
    while start < stop:
        entry, skip = divmod(start, inner)
        whole = (stop - start) // inner
        if whole and not skip:
            count = whole * inner
            yield (slice(entry, entry + whole),), count
        else:
            count = min(inner - skip, stop - start)
            for index, size in _runs(shape[1:], skip, skip + count):
                yield (entry, *index), size
        start += count
