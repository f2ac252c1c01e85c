"""Sparse matrices in an AnnData file, HDF5 or Zarr, read in slabs."""

from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from typing import Any

from .._backends import HOST, Array, is_instance
from .rows import Costs
from .sparse import SPARSE_HEIGHT
from .stored import StoredRows, stored_sparse_costs

SLAB_ENTRIES = (
    2**21
)  # stored entries in memory at a time, while searching every column for some rows


def open_rows(x: Any) -> StoredRows | None:
    if not any(is_instance(x, "anndata.abc", name) for name in ("CSRDataset", "CSCDataset")):
        return None
    # The file's layout is specified. AnnData's own slicing fails with some SciPy versions, and
    # reads the whole matrix to cut across its compressed axis.
    arrays = x.group["data"], x.group["indices"], x.group["indptr"]
    return _BackedRows(_Compressed(*arrays, x.shape, x.format == "csr"), HOST, HOST.eps(x.dtype))


class _BackedRows(StoredRows):
    sparse = True

    def costs(self) -> Costs:
        n, d = self.shape
        return stored_sparse_costs(self.array.values.shape[0] / max(1, n * d), d, gpu=False)

    def transposed_array(self) -> Array:
        return self.array.T

    def part_height(self, threads: int) -> int:
        return SPARSE_HEIGHT


@dataclass(frozen=True)
class _Compressed:
    """The three arrays of a CSR or CSC matrix, on disk."""

    values: Any
    indices: Any
    starts: Any
    shape: tuple[int, int]
    by_rows: bool

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def T(self) -> "_Compressed":
        return _Compressed(
            self.values, self.indices, self.starts, self.shape[::-1], not self.by_rows
        )

    def __getitem__(self, key: tuple[slice, slice]) -> Any:
        """A run of whole rows."""
        start, stop, _ = key[0].indices(self.shape[0])
        if self.by_rows:
            return self._compressed_rows(start, stop)
        np, d = HOST.xp, self.shape[1]
        edges = np.searchsorted(self.starts[:], np.arange(0, self.values.shape[0], SLAB_ENTRIES))
        runs = pairwise(sorted({0, *edges.tolist(), d}))
        pieces = [self.T._compressed_rows(*run)[:, start:stop] for run in runs]
        return import_module("scipy.sparse").vstack(pieces).T

    def _compressed_rows(self, start: int, stop: int) -> Any:
        starts = self.starts[start : stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        arrays = self.values[entries], self.indices[entries], starts - starts[0]
        return import_module("scipy.sparse").csr_array(arrays, (stop - start, self.shape[1]))
