"""A block of rows, dense or sparse, with the same few operations on either."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Any, Self

from ._backends import Array, Backend, DType
from ._backends.portable import PRODUCT_RUN

PANEL_WIDTH = 256


def scatter_costs(density: float, d: int, gpu: bool) -> dict[str, float]:
    """The ways to form a sparse block's scatter, and their times beside densifying it."""
    costs = {"dense": 1.0, "sparse": (density / 0.03) ** 2}
    if d >= 4 * PANEL_WIDTH and not gpu:
        costs["panels"] = 0.15 + 9 * density
    return costs


def total(terms: Any) -> Array:
    """The sum of arrays that nothing else refers to, added in place."""
    return reduce(iadd, terms)


@dataclass(frozen=True)
class Dense:
    backend: Backend
    values: Array  # (n, d)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def dense(self) -> Array:
        return self.values

    def map(self, function: Callable[[Array], Array]) -> "Dense":
        return Dense(self.backend, function(self.values))

    def minus(self, row: Array) -> "Dense":
        return Dense(self.backend, self.values - row)

    def scale_rows(self, factors: Array) -> "Dense":
        return Dense(self.backend, self.values * factors[:, None])

    def scale_columns(self, factors: Array) -> "Dense":
        return Dense(self.backend, self.values * factors)

    def times(self, vectors: Array) -> Array:
        return self.backend.multiply(self.values, vectors)

    def transpose_times(self, vectors: Array) -> Array:
        return self.backend.multiply(self.values.T, vectors)

    def column_sums(self) -> Array:
        return self.backend.column_sums(self.values)

    def scatter(self) -> Array:
        return self.backend.scatter(self.values)


@dataclass(frozen=True)
class Sparse(ABC):
    """Compressed sparse rows. A subclass supplies the products from its library."""

    backend: Backend
    values: Array  # (entries,)
    columns: Array  # (entries,), ascending within each row
    starts: Array  # (n + 1,), where each row begins
    shape: tuple[int, int]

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

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function that leaves zero as zero."""
        return replace(self, values=function(self.values))

    def minus(self, row: Array) -> Self:
        """Subtract `row` from every row. Each column where it is not zero fills up."""
        xp, n = self.backend.xp, self.shape[0]
        (filled,) = xp.nonzero(row)
        if not filled.shape[0]:
            return self
        values, columns = xp.tile(-xp.take(row, filled), (n,)), xp.tile(filled, (n,))
        starts = xp.arange(n + 1, device=self.backend.device) * filled.shape[0]
        return self.plus(type(self)(self.backend, values, columns, starts, self.shape))

    def scale_rows(self, factors: Array) -> Self:
        lengths = self.starts[1:] - self.starts[:-1]
        return self.map(lambda values: values * self.backend.xp.repeat(factors, lengths))

    def scale_columns(self, factors: Array) -> Self:
        return self.map(lambda values: values * self.backend.xp.take(factors, self.columns))

    def column_sums(self) -> Array:
        backend = self.backend
        ones = backend.xp.ones((self.shape[0], 1), dtype=backend.wide, device=backend.device)
        return self._widened().transpose_times(ones)[:, 0]

    def scatter(self) -> Array:
        n, d = self.shape
        costs = scatter_costs(self.density, d, self.backend.gpu)
        way = min(costs, key=costs.__getitem__)
        if way == "sparse":
            return self._widened().sparse_scatter()
        if way == "panels":
            return self._scatter_by_panels()
        height = max(self.backend.block_size() // d, 4 * d)
        pieces = (self[start : start + height, :].dense() for start in range(0, n, height))
        return total(map(self.backend.scatter, pieces))

    def _scatter_by_panels(self) -> Array:
        """One triangle, from sparse columns times dense panels that stay in cache."""
        backend, (n, d) = self.backend, self.shape
        tops, lefts = range(0, n, PRODUCT_RUN), range(0, d, PANEL_WIDTH)
        pieces = list(backend.map(lambda top: self[top : top + PRODUCT_RUN, :].T, tops))

        def panel(left: int) -> Array:
            terms = (p[left:, :].times(p[left : left + PANEL_WIDTH, :].dense().T) for p in pieces)
            return reduce(iadd, terms, backend.cast(next(terms), backend.wide))

        scatter = backend.xp.empty((d, d), dtype=backend.wide, device=backend.device)
        for left, sums in zip(lefts, backend.map(panel, lefts), strict=True):
            scatter[left:, left : left + PANEL_WIDTH] = sums
            scatter[left : left + PANEL_WIDTH, left:] = sums.T
        return scatter

    def _widened(self) -> Self:
        """Sparse kernels add one term at a time, so their long sums need the widest type."""
        return self.map(lambda values: self.backend.cast(values, self.backend.wide))

    @abstractmethod
    def dense(self) -> Array: ...

    @abstractmethod
    def plus(self, other: Self) -> Self: ...

    @abstractmethod
    def times(self, vectors: Array) -> Array: ...

    @abstractmethod
    def transpose_times(self, vectors: Array) -> Array: ...

    @abstractmethod
    def sparse_scatter(self) -> Array: ...

    @property
    @abstractmethod
    def T(self) -> Self: ...


Block = Dense | Sparse
