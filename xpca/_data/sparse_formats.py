"""The sparse matrices of SciPy, CuPy and PyTorch, as `Sparse` blocks.

Each is held as the three arrays of compressed rows, and is wrapped in its library's own type, with
no copy, whenever a product is needed.
"""

import sys
import warnings
from importlib import import_module
from typing import Any, Self

from .._backends import HOST, Array, Backend, backend_of, is_instance
from .sparse import Sparse, SparseRows

# These are PyTorch's warnings. Version 2.11 gives the second even if the checks are switched off.
TORCH_NOTICES = "Sparse CSR tensor support is in beta|Sparse invariant checks"


def open_rows(x: Any) -> SparseRows | None:
    """The rows of a sparse matrix in any layout. `x` itself is never changed."""
    kind = _kind(x)
    if not kind:
        return None
    if x.ndim != 2:
        raise ValueError(f"Sparse input must have two axes, not {x.ndim}. Reshape your data.")
    matrix = kind.of(x)
    return SparseRows(matrix, matrix.backend, density=matrix.density)


def is_sparse(x: Any) -> bool:
    return _kind(x) is not None


def is_offered(backend: Backend) -> bool:
    """Whether it has sparse products. MPS has no compressed rows."""
    return backend is HOST or (backend.library in ("torch", "cupy") and backend.has_float64)


def assembled(backend: Backend, arrays: list[Array], shape: tuple[int, int]) -> Sparse:
    """The matrix of those values, columns and starts, which `backend` holds."""
    values, columns, starts = arrays
    if backend.library == "torch":
        return _Torch(backend, values, columns.long(), starts.long(), shape).announced()
    return (_SciPy if backend is HOST else _CuPy)(backend, values, columns, starts, shape)


def _kind(x: Any) -> Any:
    if is_instance(x, "torch", "Tensor"):
        return None if x.layout == sys.modules["torch"].strided else _Torch
    if hasattr(x, "tocsr"):
        for kind in _SciPy, _CuPy:
            module = sys.modules.get(kind.module)
            if module and module.issparse(x):
                return kind
    return None


class _SciPy(Sparse):
    module = "scipy.sparse"

    @classmethod
    def of(cls, matrix: Any) -> Self:
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        arrays = matrix.data, matrix.indices, matrix.indptr
        return cls(backend_of(matrix.data), *arrays, matrix.shape)

    def _matrix(self, layout: str = "csr") -> Any:
        """These arrays as a matrix; read as "csc", they are its transpose."""
        shape = self.shape if layout == "csr" else self.shape[::-1]
        # Filled in afterwards, because the constructor copies views of larger arrays.
        matrix = getattr(import_module(self.module), f"{layout}_array")(shape, dtype=self.dtype)
        matrix.data, matrix.indices, matrix.indptr = self.values, self.columns, self.starts
        return matrix

    def dense(self) -> Array:
        return self._matrix().toarray()

    def take(self, rows: Array) -> Self:
        return self.of(self._matrix()[rows])

    def plus(self, other: Self) -> Self:
        return self.of(self._matrix() + other._matrix())

    def times(self, vectors: Array) -> Array:
        return self._matrix() @ vectors

    def transpose_times(self, vectors: Array) -> Array:
        return self._matrix("csc") @ vectors

    def sparse_scatter(self) -> Array:
        return (self._matrix("csc") @ self._matrix()).toarray()

    def transposed(self) -> Self:
        return self.of(self._matrix("csc"))


class _CuPy(_SciPy):
    module = "cupyx.scipy.sparse"

    @classmethod
    def of(cls, matrix: Any) -> Self:
        with matrix.data.device:
            return super().of(matrix)

    def _matrix(self, layout: str = "csr") -> Any:
        arrays = self.values, self.columns, self.starts
        matrix = import_module(self.module).csr_matrix(arrays, shape=self.shape)
        matrix.has_canonical_format = True  # or each product would check again
        return matrix if layout == "csr" else matrix.T

    def repeat_over_rows(self, values: Array) -> Array:
        # Not every CuPy 14 can `repeat` by an array of counts.
        return values[self._matrix().tocoo().row]


class _Torch(Sparse):
    @classmethod
    def of(cls, matrix: Any) -> Self:
        if matrix.dense_dim():
            raise ValueError("Sparse tensors with dense axes are not supported. Use to_dense().")
        torch = sys.modules["torch"]
        if matrix.requires_grad and torch.is_grad_enabled():
            raise ValueError("Gradients do not flow through sparse input. Use detach().")
        if matrix.device.type == "mps":  # which has no compressed rows
            matrix = matrix.cpu()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", TORCH_NOTICES)
            if matrix.layout != torch.sparse_csr:
                matrix = matrix.to_sparse_coo().coalesce().to_sparse_csr()
            arrays = matrix.values().detach(), matrix.col_indices(), matrix.crow_indices()
        return cls(backend_of(matrix), *arrays, tuple(matrix.shape)).announced()

    def announced(self) -> Self:
        """Build the tensor once with its warnings hidden. PyTorch gives each of them only once."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", TORCH_NOTICES)
            self._matrix()
        return self

    def _matrix(self) -> Any:
        arrays = self.starts, self.columns, self.values
        return sys.modules["torch"].sparse_csr_tensor(
            *arrays, self.shape, device=self.backend.device, check_invariants=False
        )

    def dense(self) -> Array:
        return self._matrix().to_dense()

    def take(self, rows: Array) -> Self:
        return self.of(self._matrix().to_sparse_coo().index_select(0, rows))

    def plus(self, other: Self) -> Self:
        return self.of(self._matrix().to_sparse_coo() + other._matrix().to_sparse_coo())

    def times(self, vectors: Array) -> Array:
        return self._matrix() @ vectors

    def transpose_times(self, vectors: Array) -> Array:
        # On CUDA, torch would convert the transpose to compressed rows at every product.
        return self.T.times(vectors) if self.backend.gpu else self._matrix().t() @ vectors

    def sparse_scatter(self) -> Array:
        entries = self._matrix().to_sparse_coo()
        return (entries.t() @ entries).to_dense()

    def transposed(self) -> Self:
        return self.of(self._matrix().t())
