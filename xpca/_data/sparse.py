"""Sparse matrices in memory, as blocks of compressed rows.

Centring would fill a sparse matrix in, so the mean is corrected after each product instead. This
module has what every library shares, and sparse_formats.py supplies each library's products.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

from .._backends import Array, Backend, DType
from .._backends.memory import CPU_BLOCK
from .rows import Rows, total

# A block of this many rows outweighs the dense vectors that go with each block.
SPARSE_HEIGHT = 2**14
# The product of 4 d dense rows outweighs adding its d x d result to the sum.
DENSE_ROWS = 4


def quickest_scatter(density: float, gpu: bool) -> tuple[str, float]:
    """The quicker way to form a sparse block's scatter, and its work beside a dense product's."""
    dense = 1.3  # Filling in the zeros adds 30% to the product.
    # A sparse-by-sparse product multiplies only pairs of stored entries, and breaks even where 3%
    # are stored.
    sparse = dense * (density / 0.03) ** 2
    # A GPU never uses it, because cuSPARSE's product fails, or gives zeros, past about 1e9 terms.
    if sparse < dense and not gpu:
        return "sparse", sparse
    return "dense", dense


class SparseRows(Rows):
    def longest_row(self) -> int:
        starts = self.array.starts
        return int(self.backend.xp.max(starts[1:] - starts[:-1]))

    def block_height(self, least: int = 1, width: int | None = None) -> int:
        n, d = self.shape
        if width:
            return super().block_height(least, width)
        if self.backend.gpu:  # One block keeps its transpose, unless a pass must change its values.
            return max(n, 1)
        return max(SPARSE_HEIGHT, d, DENSE_ROWS * min(least, DENSE_ROWS * d))

    def block(self, where: slice, dtype: DType) -> "Sparse":
        whole = where.stop - where.start == self.shape[0]
        return (self.array if whole else self.array[where, :]).astype(dtype)


@dataclass(frozen=True)
class Sparse(ABC):
    """Compressed sparse rows."""

    backend: Backend
    values: Array  # (entries,)
    columns: Array  # (entries,), ascending within each row
    starts: Array  # (n + 1,), where each row begins
    shape: tuple[int, int]
    _casts: dict[DType, Any] = field(default_factory=dict, init=False)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def density(self) -> float:
        return self.values.shape[0] / max(1, self.shape[0] * self.shape[1])

    def __getitem__(self, key: tuple[slice, slice]) -> Self:
        """A run of whole rows, sharing this matrix's memory."""
        start, stop, _ = key[0].indices(self.shape[0])
        starts = self.starts[start : stop + 1]
        first, last = int(starts[0]), int(starts[-1])
        values, columns = self.values[first:last], self.columns[first:last]
        shape = (stop - start, self.shape[1])
        return type(self)(self.backend, values, columns, starts - first, shape)

    @classmethod
    def stack(cls, pieces: list[Self]) -> Self:
        """A copy of their rows, one piece after another."""
        backend, xp, d = pieces[0].backend, pieces[0].backend.xp, pieces[0].shape[1]
        offsets = list(accumulate((piece.values.shape[0] for piece in pieces), initial=0))
        ends = [piece.starts[1:] + offset for piece, offset in zip(pieces, offsets, strict=False)]
        starts = xp.concat([pieces[0].starts[:1], *ends])
        values = xp.concat([piece.values for piece in pieces])
        columns = xp.concat([piece.columns for piece in pieces])
        return cls(backend, values, columns, starts, (starts.shape[0] - 1, d))

    def map(self, function: Callable[..., Array], *terms: Array) -> Self:
        values = function(self.values, *map(self._at_entries, terms))
        return self if values is self.values else replace(self, values=values)

    def astype(self, dtype: DType) -> Self:
        """Every pass gets the same object, so that its transpose is formed only once."""
        if dtype == self.dtype:
            return self
        if dtype not in self._casts:
            self._casts[dtype] = replace(self, values=self.backend.cast(self.values, dtype))
        return self._casts[dtype]

    def minus(self, term: Array) -> Self:
        """Subtract one row or one column. Wherever `term` is not zero, the matrix fills in."""
        if term.shape != (1, self.shape[1]):
            return self.T.minus(term.T).T
        backend, xp, n = self.backend, self.backend.xp, self.shape[0]
        (columns,) = xp.nonzero(term[0, :])
        if not columns.shape[0]:
            return self
        values = xp.tile(-xp.take(term[0, :], columns), (n,))
        starts = xp.arange(n + 1, device=backend.device) * columns.shape[0]
        return self.plus(type(self)(backend, values, xp.tile(columns, (n,)), starts, self.shape))

    @cached_property
    def T(self) -> Self:
        """The transpose, again in compressed rows. Forming it sorts the entries."""
        transpose = self.transposed()
        if transpose.values.shape != self.values.shape:
            raise ValueError("The sparse matrix has two entries in one place. Add them up first.")
        return transpose

    def column_sums(self) -> Array:
        """The column sums, in float64.

        A sparse kernel adds one term at a time, which is exact only if the terms have half of
        float64's digits. So float64 entries are split into two such halves.
        """
        if self.dtype != self.backend.double:
            return self._column_sums_of(lambda x: x)
        high = self._column_sums_of(_leading_digits)
        return high + self._column_sums_of(lambda x: x - _leading_digits(x))

    def column_moments(self) -> tuple[Array, Array]:
        return self.column_sums(), self._column_sums_of(lambda x: x * x)

    def scatter(self) -> Array:
        backend, (n, d) = self.backend, self.shape
        way, _ = quickest_scatter(self.density, backend.gpu)
        if way == "sparse":
            return self.astype(backend.double).sparse_scatter()
        size = 2**24 if backend.gpu else CPU_BLOCK  # A smaller block would leave a GPU idle.
        height = max(size // d, DENSE_ROWS * d)
        pieces = (self[start : start + height, :].dense() for start in range(0, n, height))
        return total(map(backend.scatter, pieces))

    def _column_sums_of(self, function: Callable[[Array], Array]) -> Array:
        """The column sums of a function of the entries, in double precision."""
        backend, matrix = self.backend, self.astype(self.backend.double)
        ones = backend.xp.ones((self.shape[0], 1), dtype=backend.double, device=backend.device)
        if backend.gpu:
            # Its product needs the transpose, and a mapped matrix would form a new one.
            return matrix.T.map(function).times(ones)[:, 0]
        return matrix.map(function).transpose_times(ones)[:, 0]

    def _at_entries(self, term: Array) -> Array:
        """The value of a single row or column at each stored entry."""
        if term.shape == (1, self.shape[1]):
            return self.backend.xp.take(term[0, :], self.columns)
        return self.repeat_over_rows(term[:, 0])

    def repeat_over_rows(self, values: Array) -> Array:
        return self.backend.xp.repeat(values, self.starts[1:] - self.starts[:-1])

    @abstractmethod
    def dense(self) -> Array: ...

    @abstractmethod
    def take(self, rows: Array) -> Self: ...

    @abstractmethod
    def plus(self, other: Self) -> Self: ...

    @abstractmethod
    def times(self, vectors: Array) -> Array: ...

    @abstractmethod
    def transpose_times(self, vectors: Array) -> Array: ...

    @abstractmethod
    def sparse_scatter(self) -> Array: ...

    @abstractmethod
    def transposed(self) -> Self: ...


def _leading_digits(x: Array) -> Array:
    """The first 26 bits of each float64, by Veltkamp's splitting."""
    scaled = x * (2.0**27 + 1)
    scaled -= scaled - x
    return scaled
