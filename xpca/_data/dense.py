"""Dense arrays in memory, whose blocks are slices that are cast only when they are read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend, DType, backend_of, tracing
from .arrays import refuse_dataset
from .integers import is_integral, largest_exact, lost_in_cast, with_exact_integers
from .rows import Block, Rows


@dataclass(slots=True)
class Dense:
    """A dense `Block`."""

    backend: Backend
    values: Array  # (n, d)
    integers: Array = None  # the integers that the values were cast from; see integers.py

    def dense(self) -> Array:
        return self.values

    def map(self, function: Callable[..., Array], *terms: Array) -> "Dense":
        return Dense(self.backend, function(self.values, *terms), self.integers)

    def minus(self, term: Array) -> "Dense":
        backend, difference = self.backend, self.values - term
        if self.integers is not None:
            # What the cast lost matters only if subtracting a huge term leaves a small difference.
            # A tracer cannot ask that, so it always puts it back.
            dtype = self.values.dtype
            limit = largest_exact(backend.eps(dtype)) / 2
            if not tracing.is_readable(self.values) or backend.xp.max(abs(term)) > limit:
                difference += lost_in_cast(self.integers, backend, dtype)
        return Dense(backend, difference)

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
        if values.dtype != dtype and is_integral(values.dtype, self.backend):
            return Dense(self.backend, self.backend.cast(values, dtype), integers=values)
        return Dense(self.backend, self.backend.cast(values, dtype))


def holding(block: Block, values: Array) -> Dense:
    """`block` with its gaps filled, as `values`. It keeps the integers that it came from."""
    return Dense(block.backend, values, block.integers if isinstance(block, Dense) else None)


def open_rows(x: Any) -> DenseRows:
    backend, x = backend_of(x), plain(x)
    return DenseRows(backend.flatten(x) if x.ndim > 2 else x, backend)


def plain(x: Any) -> Array:
    """`x` as an array of numbers, with no mask."""
    if backend_of(x) is not HOST:
        return x
    refuse_dataset(x)
    if hasattr(x, "mask") and np.ma.is_masked(x):
        row, column = divmod(int(np.argmax(x.mask)), x.shape[-1])
        raise ValueError(
            f"Input has a masked entry at row {row}, column {column}. "
            'Fill the masked entries, drop their rows, or use PCA(missing="impute") or "mean".'
        )
    x = np.asarray(x)
    return with_exact_integers(x.astype(float), x) if x.dtype == object else x
