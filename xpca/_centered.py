"""Centered: the centred, scaled and weighted data as an operator. It is never formed whole."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ._backends import Array, Backend, DType
from ._blocks import Block, Dense, total
from ._moments import move_split
from ._rows import Fold, Rows
from ._scaling import Scaling
from ._scan import VIEW_HEIGHT

T = TypeVar("T")


@dataclass(frozen=True)
class Centered:
    """`(rows - mean - mean_low) * factor * root`, or its transpose.

    The four terms broadcast against `rows`, so transposing all five transposes the whole.
    """

    rows: Rows
    mean: Array
    mean_low: Array
    factor: Array
    root: Array  # the square roots of the weights, or None
    scaled: bool  # whether `factor` does more than drop constant columns
    deferred: bool  # whether products may multiply the raw rows, and correct for the mean after

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, dtype: DType) -> "Centered":
        backend, xp, moments = rows.backend, rows.backend.xp, scaling.moments
        mean, low = move_split(moments.shift, moments.offset, backend, dtype)
        scaled = scaling.unit != 1 or bool(xp.any(scaling.scale != 1))
        reach = scaling.reach
        if rows.sparse:
            # Only a nearly full column can have a large mean, so centring it adds few entries.
            large = xp.where(reach > 3 * scaling.norms, mean, 0.0)
            if xp.any(large != 0):
                values = rows.array.map(lambda values: backend.cast(values, dtype))
                rows, mean = replace(rows, array=values.minus(large)), mean - large
            deferred = True
        else:
            in_place = not rows.stored and rows.array.dtype == dtype and scaling.unit == 1
            deferred = in_place and float(reach @ reach) <= 4 * scaling.total
        root = None if rows.weights is None else backend.cast(xp.sqrt(rows.weights), dtype)[:, None]
        factor = backend.cast(scaling.factor, dtype)
        return cls(rows, mean[None, :], low[None, :], factor[None, :], root, scaled, deferred)

    @property
    def backend(self) -> Backend:
        return self.rows.backend

    @property
    def dtype(self) -> DType:
        return self.mean.dtype

    def transpose(self) -> "Centered":
        root = None if self.root is None else self.root.T
        terms = self.mean.T, self.mean_low.T, self.factor.T, root
        return Centered(self.rows.transpose(), *terms, self.scaled, self.deferred)

    def carefully(self) -> "Centered":
        """Centred before multiplying, if dense. A deferred mean leaves a trace on null axes."""
        return replace(self, deferred=self.rows.sparse)

    def times(self, vectors: Array) -> Array:
        """`Z @ vectors`"""
        return self._products(lambda _, tile: tile.times(vectors), self._stack)

    def transpose_times(self, vectors: Array) -> Array:
        """`Z.T @ vectors`"""
        return self._products(lambda at, tile: tile.transpose_times(vectors[at, :]), total)

    def normal_times(self, vectors: Array) -> Array:
        """`Z.T @ Z @ vectors`, in one pass."""
        return self._products(lambda _, tile: tile.transpose_times(tile.times(vectors)), total)

    def scatter_along(self, vectors: Array) -> Array:
        """`(Z @ vectors).T @ (Z @ vectors)`, in the widest type."""
        backend = self.backend
        return self._products(lambda _, tile: backend.scatter(tile.times(vectors)), total)

    def repeated_products(self) -> AbstractContextManager[Any]:
        """A context for a run of products. Idle BLAS threads spin, and would slow ours."""
        return nullcontext() if self._left_to_blas else self.backend.own_threads()

    def reduce(
        self, summarize: Callable[[Array], T], fold: Fold[T], height: int, least: float = 1
    ) -> T:
        """Fold summaries of dense blocks of Z. `least` is as in `Rows.reduce`."""
        return self._over(
            Centered._formed, lambda _, tile: summarize(tile.values), fold, height, least
        )

    @property
    def _left_to_blas(self) -> bool:
        return self.deferred and not self.rows.sparse

    def _products(self, product: Callable[[slice, Any], Array], fold: Fold[Array]) -> Array:
        if self._left_to_blas:
            return self._over(Centered._deferred, product, fold, VIEW_HEIGHT, math.inf)
        if self.deferred:
            return self._over(Centered._deferred, product, fold, self.rows.sparse_height(), 1)
        return self._over(Centered._formed, product, fold, self.rows.height(256), 256)

    def _over(
        self,
        make_tile: Callable[["Centered", slice, Block], Any],
        summarize: Callable[[slice, Any], T],
        fold: Fold[T],
        height: int,
        least: float,
    ) -> T:
        terms = replace(self, rows=None)  # type: ignore[arg-type]  # Dask ships this to workers

        def one_block(start: int, where: slice, block: Block) -> T:
            at = slice(start + where.start, start + where.stop)
            return summarize(at, make_tile(terms, at, block))

        def one_part(part: Rows) -> T:
            return fold(one_block(part.start, *b) for b in part.blocks(height, terms.dtype))

        return self.rows.reduce(one_part, fold, least)

    @property
    def _stack(self) -> Fold[Array]:
        xp = self.backend.xp
        return lambda pieces: xp.concat(list(pieces), axis=0)

    def _formed(self, at: slice, block: Block) -> Dense:
        z = block.dense() - _cut(self.mean, at)
        z -= _cut(self.mean_low, at)
        if self.scaled:
            z *= _cut(self.factor, at)
        if self.root is not None:
            z *= _cut(self.root, at)
        return Dense(block.backend, z)

    def _deferred(self, at: slice, block: Block) -> "_Deferred":
        terms = [_cut(term, at) for term in (self.factor, self.root) if term is not None]
        return _Deferred(block, _cut(self.mean, at) + _cut(self.mean_low, at), terms)


def _cut(term: Array, at: slice) -> Array:
    return term if term.shape[0] == 1 else term[at, :]


@dataclass(frozen=True)
class _Deferred:
    """`(block - mean)` times `factors`, with the corrections applied to the thin vectors.

    The mean and each factor is a single row or a single column.
    """

    block: Block
    mean: Array
    factors: list[Array]

    def times(self, vectors: Array) -> Array:
        return self._product(self.block.times, self.mean, self.factors, vectors)

    def transpose_times(self, vectors: Array) -> Array:
        factors = [factor.T for factor in self.factors]
        return self._product(self.block.transpose_times, self.mean.T, factors, vectors)

    def _product(
        self, multiply: Callable[[Array], Array], mean: Array, factors: list[Array], vectors: Array
    ) -> Array:
        for row in (factor for factor in factors if factor.shape[1] > 1):
            vectors = vectors * row.T
        result = multiply(vectors)
        if mean.shape[1] > 1:
            result -= mean @ vectors
        else:
            result -= mean * self.block.backend.xp.sum(vectors, axis=0)
        for column in (factor for factor in factors if factor.shape[1] == 1):
            result *= column
        return result
