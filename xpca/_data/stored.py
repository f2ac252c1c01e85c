"""Arrays that are read by slicing: HDF5, Zarr, and axes that will not flatten."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._backends import HOST, Array, Backend, backend_of
from . import dense, sparse_formats
from .rows import PART_SIZE, Costs, Rows, block_size_for
from .sparse import sparse_costs

SLAB_BLOCKS = 8  # blocks fetched at a time on a CPU, to spread the cost of a call
READ_COST = 8  # a file, against memory
ENTRY_COST = 3  # to fetch a sparse entry from a cached file, against reading a dense element


class StoredRows(Rows):
    def costs(self) -> Costs:
        return Costs(read=READ_COST)

    def transposed_array(self) -> Array:
        return _Transposed(self.array)

    def part(self, start: int, stop: int) -> Rows:
        return opened(super().part(start, stop))

    def part_height(self, threads: int) -> int:
        n, d = self.shape
        blocks = 1 if self.backend.gpu else SLAB_BLOCKS
        largest = max(1, PART_SIZE // 2 // d)
        # Each slab has its own d x d scatter to merge, which a few times d rows repay.
        height = max(blocks * self.dense_height(), min(4 * d, largest // 4))
        # A compressed chunk is decoded whole, so end on a chunk's edge where memory allows.
        chunk = _chunks(self.array)[0]
        height = largest if chunk > largest else chunk * max(1, height // chunk)
        return min(height, max(1, math.ceil(n / threads)))


def open_rows(x: Any) -> StoredRows | None:
    backend = backend_of(x)
    in_file = backend is HOST and _slices_into_numpy(x)
    if not in_file and (len(x.shape) == 2 or backend.flatten(x).ndim == 2):
        return None
    array = x if len(x.shape) == 2 else _Flattened(x if in_file else dense.plain(x), backend)
    size = block_size_for(math.prod(x.shape), backend)
    return StoredRows(array, backend, backend.eps(x.dtype), size)


def stored_sparse_costs(density: float, d: int, gpu: bool) -> Costs:
    costs = sparse_costs(density, d, gpu)
    return costs._replace(read=costs.read + ENTRY_COST * density)


def opened(part: Rows) -> Rows:
    """`part`, whose array has just been read, in the container that suits that array."""
    rows = sparse_formats.open_rows(part.array) or dense.open_rows(part.array)
    return replace(type(rows)(**vars(part)), array=rows.array, backend=rows.backend)


def _slices_into_numpy(x: Any) -> bool:
    return (
        not isinstance(x, HOST.xp.ndarray)
        and isinstance(getattr(x, "dtype", None), HOST.xp.dtype)
        and hasattr(x, "__getitem__")
    )


def _chunks(x: Any) -> tuple[int, ...]:
    return getattr(x, "chunks", None) or (1, 1)


class _Flattened:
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
        self.array, self.shape, self.chunks = array, array.shape[::-1], _chunks(array)[::-1]

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return self.array[key[::-1]].T
