"""Dense arrays in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .._backends import HOST, Array, Backend, DType, backend_of
from .rows import Block, Rows, block_size_for


@dataclass(frozen=True)
class Dense:
    backend: Backend
    values: Array  # (n, d)

    def dense(self) -> Array:
        return self.values

    def map(self, function: Callable[[Array], Array]) -> "Dense":
        return Dense(self.backend, function(self.values))

    def minus(self, term: Array) -> "Dense":
        return Dense(self.backend, self.values - term)

    def scaled(self, term: Array) -> "Dense":
        return Dense(self.backend, self.values * term)

    def where(self, term: Array) -> "Dense":
        return Dense(self.backend, self.backend.xp.where(term, self.values, 0.0))

    def times(self, vectors: Array) -> Array:
        return self.backend.multiply(self.values, vectors)

    def transpose_times(self, vectors: Array) -> Array:
        return self.backend.multiply(self.values.T, vectors)

    def column_sums(self) -> Array:
        return self.backend.column_sums(self.values)

    def column_moments(self) -> tuple[Array, Array]:
        return self.backend.column_moments(self.values)

    def scatter(self) -> Array:
        return self.backend.scatter(self.values)


class DenseRows(Rows):
    def block(self, where: slice, dtype: DType) -> Dense:
        whole = where.stop - where.start == self.shape[0]
        values = self.array if whole else self.array[where, :]
        return Dense(self.backend, self.backend.cast(values, dtype))

    def map(
        self, function: Callable[[Block], Array], height: int, trailing: tuple[int, ...]
    ) -> Array:
        if self.shape[0] > height:
            return super().map(function, height, trailing)
        ((_, block),) = self.blocks(height, self.dtype)
        return function(block)

    def every(self, step: int) -> Rows:
        weights, present = (
            None if x is None else x[::step, ...] for x in (self.weights, self.present)
        )
        array = self.array[::step, :]
        return replace(self, array=array, weights=weights, present=present, progress=None)


def open_rows(x: Any) -> DenseRows:
    backend, x = backend_of(x), plain(x)
    x = backend.flatten(x) if x.ndim > 2 else x
    return DenseRows(x, backend, backend.eps(x.dtype), block_size_for(math.prod(x.shape), backend))


def plain(x: Any) -> Array:
    """`x` as an array of numbers, with no mask."""
    if backend_of(x) is not HOST:
        return x
    if hasattr(x, "mask") and HOST.xp.ma.is_masked(x):
        row, column = divmod(int(HOST.xp.argmax(x.mask)), x.shape[-1])
        raise ValueError(
            f"Input has a masked entry at row {row}, column {column}. "
            'Fill the masked entries, drop their rows, or use PCA(missing="impute").'
        )
    x = HOST.asarray(x)
    return x.astype(float) if x.dtype == object else x
