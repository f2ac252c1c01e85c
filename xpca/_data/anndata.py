"""Sparse matrices in an AnnData file, HDF5 or Zarr, read a run of rows at a time.

The file holds the three arrays of compressed rows or columns, which are sliced directly.
"""

from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from .._backends import HOST, is_instance
from .sparse import SPARSE_HEIGHT
from .stored import Sliced, StoredRows

# Cutting across the compressed axis reads every entry. So many are in memory at a time.
SLAB_ENTRIES = 2**21


class _BackedRows(StoredRows):
    def part_height(self, threads: int) -> int:
        return SPARSE_HEIGHT


def open_rows(x: Any) -> StoredRows | None:
    if not any(is_instance(x, "anndata.abc", name) for name in ("CSRDataset", "CSCDataset")):
        return None
    # The file's layout is specified. AnnData's own slicing fails with some SciPy versions, and
    # reads the whole matrix to cut across its compressed axis.
    values, indices, starts = x.group["data"], x.group["indices"], x.group["indptr"]
    scipy = import_module("scipy.sparse")
    by_rows = x.format == "csr"
    n, d = x.shape if by_rows else x.shape[::-1]

    def slab(start: int, stop: int) -> Any:
        edges = starts[start : stop + 1]
        entries = slice(int(edges[0]), int(edges[-1]))
        arrays = values[entries], indices[entries], edges - edges[0]
        return scipy.csr_array(arrays, (stop - start, d))

    def read(rows: slice, columns: slice) -> Any:
        """A run of whole rows, or of whole columns."""
        if columns == slice(None):
            return slab(*rows.indices(n)[:2])
        cuts = np.searchsorted(starts[:], np.arange(0, values.shape[0], SLAB_ENTRIES)).tolist()
        return scipy.vstack([slab(*run)[:, columns] for run in pairwise(sorted({0, *cuts, n}))])

    matrix = Sliced(read, (n, d), x.dtype)
    density = values.shape[0] / max(1, n * d)
    return _BackedRows(matrix if by_rows else matrix.T, HOST, "file", density)
