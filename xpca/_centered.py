"""Centered: the centred, scaled and weighted data as an operator. It is never formed whole."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ._backends import Array, Backend, DType
from ._blocks import Block, total
from ._centering import Deferred, Eager
from ._moments import split_sum
from ._rows import Fold, Rows
from ._scaling import Scaling

T = TypeVar("T")
TILE_HEIGHT = 512  # few enough rows to still be in cache for the second product


@dataclass(frozen=True)
class Centered:
    """The matrix Z that a `Scaling` describes, or its transpose."""

    rows: Rows
    eager: Eager
    centering: Any  # for products: a `Deferred` where that is safe, or else `eager`

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, dtype: DType) -> "Centered":
        backend, xp, moments = rows.backend, rows.backend.xp, scaling.moments
        mean, low = split_sum(moments.shift, moments.offset, backend, dtype)
        reach = scaling.reach
        if rows.sparse:
            # Only a nearly full column can have a large mean, so centring it adds few entries.
            large = xp.where(reach > 3 * scaling.norms, mean, 0.0)
            if xp.any(large != 0):
                values = rows.array.map(lambda values: backend.cast(values, dtype))
                rows, mean = replace(rows, array=values.minus(large)), mean - large

        root = one = xp.ones((1, 1), dtype=dtype, device=backend.device)
        factor, factors = backend.cast(scaling.factor, dtype), []
        if scaling.unit != 1 or xp.any(scaling.scale != 1):
            factors.append(factor[None, :])
        if rows.weights is not None:
            root = backend.cast(xp.sqrt(rows.weights), dtype)[:, None]
            factors.append(root)
        eager = Eager(mean[None, :], low[None, :], tuple(factors))
        if rows.sparse or (scaling.unit == 1 and float(reach @ reach) <= 4 * scaling.total):
            return cls(rows, eager, Deferred(xp, root, one, (mean + low)[:, None], factor[:, None]))
        return cls(rows, eager, eager)

    @property
    def backend(self) -> Backend:
        return self.rows.backend

    @property
    def dtype(self) -> DType:
        return self.eager.mean.dtype

    def transpose(self) -> "Centered":
        return Centered(self.rows.transpose(), self.eager.transpose(), self.centering.transpose())

    def carefully(self) -> "Centered":
        """Centred before multiplying, if dense. A deferred mean leaves a trace on null axes."""
        return self if self.rows.sparse else replace(self, centering=self.eager)

    def times(self, vectors: Array) -> Array:
        """`Z @ vectors`"""
        how, entered, xp = self.centering, self.centering.enter(vectors), self.backend.xp

        def stack(pieces: Iterable[Array]) -> Array:
            return xp.concat(list(pieces), axis=0)

        return self._products(lambda at, tile: how.times(at, tile, entered), stack)

    def transpose_times(self, vectors: Array) -> Array:
        """`Z.T @ vectors`"""
        how = self.centering
        return how.leave(self._products(lambda at, t: how.transpose_times(at, t, vectors[at, :])))

    def normal_times(self, vectors: Array) -> Array:
        """`Z.T @ Z @ vectors`, in one pass."""
        how, entered = self.centering, self.centering.enter(vectors)

        def there_and_back(at: slice, tile: Block) -> Array:
            return how.transpose_times(at, tile, how.times(at, tile, entered))

        return how.leave(self._products(there_and_back))

    def scatter_along(self, vectors: Array) -> Array:
        """`(Z @ vectors).T @ (Z @ vectors)`, in the widest type."""
        how, entered, backend = self.centering, self.centering.enter(vectors), self.backend
        return self._products(lambda at, tile: backend.scatter(how.times(at, tile, entered)))

    def repeated_products(self) -> AbstractContextManager[Any]:
        """A context for a run of products. Idle BLAS threads spin, and would slow ours."""
        threaded = self.rows.threads(TILE_HEIGHT) > 1
        return self.backend.own_threads() if threaded else nullcontext()

    def reduce(
        self, summarize: Callable[[Array], T], fold: Fold[T], height: int, least: int = 1
    ) -> T:
        """Fold summaries of dense blocks of Z. `least` is as in `Rows.reduce`."""
        return self._over(self.eager, lambda _, tile: summarize(tile.values), fold, height, least)

    def _products(
        self, product: Callable[[slice, Block], Array], fold: Fold[Array] = total
    ) -> Array:
        rows = self.rows
        height = rows.sparse_height() if rows.sparse else rows.height(TILE_HEIGHT)
        return self._over(self.centering, product, fold, height, TILE_HEIGHT)

    def _over(
        self,
        centering: Eager | Deferred,
        summarize: Callable[[slice, Block], T],
        fold: Fold[T],
        height: int,
        least: int,
    ) -> T:
        dtype = self.dtype  # the closures go to Dask's workers, and must not hold `self`

        def one_block(start: int, where: slice, block: Block) -> T:
            at = slice(start + where.start, start + where.stop)
            return summarize(at, centering.form(at, block))

        def one_part(part: Rows) -> T:
            return fold(one_block(part.start, *block) for block in part.blocks(height, dtype))

        return self.rows.reduce(one_part, fold, least)
