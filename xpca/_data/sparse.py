"""Sparse matrices in memory. sparse_formats.py supplies the products from each library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate
from operator import iadd, sub
from typing import Any, Self

from .._backends import Array, Backend, DType, to_host
from .._backends.base import PRODUCT_RUN
from .._backends.memory import CPU_BLOCK
from .._threads import fold_map
from .rows import Rows, total

SPARSE_HEIGHT = 2**14  # rows that outweigh the dense vectors which go with a block
DENSE_ROWS = 4  # times d: the rows, once made dense, that outweigh adding their d x d product
GPU_DENSE_SIZE = 2**24  # elements to make dense at a time, which keep a GPU busy
PANEL_WIDTH = 256  # columns of a dense panel that stays in cache
SPLITTER = 2.0**27 + 1  # Veltkamp's, which cuts a float64 into two halves of its digits


def scatter_work(density: float, d: int, gpu: bool) -> dict[str, float]:
    """The ways to form a sparse block's scatter, and the work of each beside a dense product's."""
    work = {"dense": 1.3}  # which includes filling in the zeros
    if gpu:  # cuSPARSE's sparse-by-sparse product fails, or gives zeros, past about 1e9 terms
        return work
    # That product multiplies only pairs of entries, and breaks even where 3% are stored.
    work["sparse"] = 1.3 * (density / 0.03) ** 2
    if d >= 4 * PANEL_WIDTH:  # with fewer panels, their triangle is most of the square
        work["panels"] = 0.2 + 12 * density  # to make the panels, and to multiply by them
    return work


class SparseRows(Rows):
    def longest_row(self) -> int:
        starts = self.array.starts
        return int(self.backend.xp.max(starts[1:] - starts[:-1]))

    def block_height(self, least: int = 1, width: int | None = None) -> int:
        n, d = self.shape
        if width:
            return super().block_height(least, width)
        if self.backend.gpu:  # one block, so that its transpose is formed once for all passes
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
    # Matrices with the same entries share these, whatever their values. See `_rearranged`.
    layouts: dict[Any, Any] = field(default_factory=dict)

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
        return self.map(lambda values: self.backend.cast(values, dtype))

    def minus(self, term: Array) -> Self:
        """Each row or column where `term` is not zero fills up."""
        if term.shape != (1, self.shape[1]):
            return self.T.minus(term.T).T
        xp = self.backend.xp
        (filled,) = xp.nonzero(term[0, :])
        if not filled.shape[0]:
            return self
        values = xp.take(term[0, :], filled)
        if not self.backend.gpu:
            return self._plus_in(filled, -values)
        # Rounding down leaves an old entry its number, and gives a new one the number 0.
        fraction = xp.full_like(values, 0.5, dtype=self.backend.double)
        wider = self._rearranged(to_host(filled).tobytes(), lambda x: x._plus_in(filled, fraction))
        return wider.map(sub, term)

    @cached_property
    def T(self) -> Self:
        if not self.backend.gpu:
            return self.transposed()
        if "original" in self.layouts:
            return self._laid_out(self.layouts["original"])
        transpose = self._rearranged("transpose", type(self).transposed)
        if "inverse" not in self.layouts:
            sources = self.layouts["transpose"].values
            inverse = self.backend.xp.empty_like(sources)
            inverse[sources - 1] = self._entry_numbers(sources.dtype)
            self.layouts["inverse"] = inverse
        original = replace(self, values=self.layouts["inverse"])
        return replace(transpose, layouts={"original": original})

    def column_sums(self) -> Array:
        # Sparse kernels add one term at a time. In float64, that is exact for half its digits.
        if self.dtype != self.backend.double:
            return self._sums_of(self.values)
        high = self.values * SPLITTER
        high -= high - self.values
        return self._sums_of(high) + self._sums_of(self.values - high)

    def column_moments(self) -> tuple[Array, Array]:
        return self.column_sums(), self._sums_of(self.values * self.values)

    def scatter(self) -> Array:
        backend, (n, d) = self.backend, self.shape
        work = scatter_work(self.density, d, backend.gpu)
        way = min(work, key=work.__getitem__)
        if way == "sparse":
            return self.astype(backend.double).sparse_scatter()
        if way == "panels":
            return self._scatter_by_panels()
        height = max((GPU_DENSE_SIZE if backend.gpu else CPU_BLOCK) // d, DENSE_ROWS * d)
        pieces = (self[start : start + height, :].dense() for start in range(0, n, height))
        return total(map(backend.scatter, pieces))

    def _scatter_by_panels(self) -> Array:
        """One triangle, from sparse columns times dense panels that stay in cache."""
        backend, (n, d) = self.backend, self.shape
        threads = backend.threads()
        tops = range(0, n, PRODUCT_RUN)
        lefts = range(0, d, PANEL_WIDTH)
        pieces = fold_map(list, lambda top: self[top : top + PRODUCT_RUN, :].T, tops, threads)
        scatter = backend.xp.empty((d, d), dtype=backend.double, device=backend.device)

        def fill(left: int) -> None:
            terms = (p[left:, :].times(p[left : left + PANEL_WIDTH, :].dense().T) for p in pieces)
            sums = reduce(iadd, terms, backend.cast(next(terms), backend.double))
            scatter[left:, left : left + PANEL_WIDTH] = sums
            scatter[left : left + PANEL_WIDTH, left:] = sums.T

        fold_map(list, fill, lefts, threads)
        return scatter

    def _plus_in(self, columns: Array, values: Array) -> Self:
        """With `values` added to those `columns` of every row."""
        xp, n = self.backend.xp, self.shape[0]
        starts = xp.arange(n + 1, device=self.backend.device) * columns.shape[0]
        arrays = xp.tile(values, (n,)), xp.tile(columns, (n,)), starts
        return self.plus(type(self)(self.backend, *arrays, self.shape))

    def _rearranged(self, name: Any, rearrange: Callable[[Self], Self]) -> Self:
        """`rearrange(self)`, which takes a GPU a sort. So it is done once, to the entries' numbers.

        Every pass has new values in the same places, and then needs only to gather them.
        """
        if name not in self.layouts:
            numbered = replace(self, values=self._entry_numbers(self.backend.double), layouts={})
            layout = rearrange(numbered).astype(self.backend.xp.int64)
            if self.backend.xp.count_nonzero(layout.values) != self.values.shape[0]:
                raise ValueError(
                    "The sparse matrix has two entries in one place. Add them up first."
                )
            self.layouts[name] = layout
        return self._laid_out(self.layouts[name])

    def _entry_numbers(self, dtype: DType) -> Array:
        """From 1, as 0 stands for a new zero."""
        backend = self.backend
        return backend.xp.arange(1, self.values.shape[0] + 1, dtype=dtype, device=backend.device)

    def _laid_out(self, layout: Self) -> Self:
        xp = self.backend.xp
        zero = xp.zeros(1, dtype=self.dtype, device=self.backend.device)
        return replace(layout, values=xp.take(xp.concat([zero, self.values]), layout.values))

    def _sums_of(self, values: Array) -> Array:
        backend = self.backend
        ones = backend.xp.ones((self.shape[0], 1), dtype=backend.double, device=backend.device)
        matrix = replace(self, values=backend.cast(values, backend.double))
        return matrix.transpose_times(ones)[:, 0]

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
