"""Centered: the centred, scaled and weighted data as an operator. It is never formed whole."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from .._backends import Array, Backend, DType, floats
from .centering import LARGE_MEAN, Centering, are_small
from .moments import split_sum
from .rows import Block, Fold, Rows, cut, total
from .scaling import Scaling

T = TypeVar("T")
TILE_HEIGHT = 512  # few enough rows to still be in cache for the second product
SAFE_FACTOR = 2.0**40  # within it, data times vectors stays in float32's range until it is scaled


@dataclass(frozen=True)
class Centered:
    """The matrix Z that a `Scaling` describes, or its transpose."""

    rows: Rows
    dtype: DType
    factors: "_Factors"

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, dtype: DType, *, exactly: bool = False) -> "Centered":
        """`exactly` takes even a small mean first, as it would leave a trace on null axes."""
        backend, xp, factor = rows.backend, rows.backend.xp, scaling.factor
        means = scaling.relative_means()
        small, largest_mean, lowest, highest, smallest = floats(
            backend,
            are_small(means, backend),
            xp.max(means),
            xp.min(factor),
            xp.max(factor),
            xp.min(xp.where(factor > 0, factor, 1.0)),
        )
        first = exactly or not small
        if rows.sparse:
            first = largest_mean > LARGE_MEAN and means > LARGE_MEAN
        mean = split_sum(scaling.moments.shift, scaling.moments.offset, backend, dtype)
        centering = Centering.of(backend, *mean, first)
        factor = None if lowest == highest == 1 else backend.cast(factor, dtype)[None, :]
        if max(highest, 1 / smallest) > SAFE_FACTOR:
            centering, factor = centering.scaled_first(factor), None
        return cls.using(rows, dtype, centering, factor)

    @classmethod
    def using(
        cls, rows: Rows, dtype: DType, centering: Centering, factor: Array = None
    ) -> "Centered":
        backend, roots = rows.backend, None
        if rows.weights is not None:
            roots = backend.cast(backend.xp.sqrt(rows.weights), dtype)[:, None]
        return cls(rows, dtype, _Factors(centering, roots, factor))

    @property
    def backend(self) -> Backend:
        return self.rows.backend

    def transpose(self) -> "Centered":
        return Centered(self.rows.transpose(), self.dtype, self.factors.transpose())

    def times(self, vectors: Array) -> Array:
        """`Z @ vectors`"""
        z, xp = self.factors, self.backend.xp

        def stack(pieces: Iterable[Array]) -> Array:
            first, *others = pieces
            return xp.concat([first, *others], axis=0) if others else first

        vectors = z.scaled(vectors)
        return self._over_tiles(lambda at, tile: z.times(tile, vectors, at), stack)

    def normal_times(self, vectors: Array) -> Array:
        """`Z.T @ Z @ vectors`, in one pass."""
        z, vectors = self.factors, self.factors.scaled(vectors)

        def there_and_back(at: slice, tile: Block) -> Array:
            return z.transpose_times(tile, z.times(tile, vectors, at), at)

        return z.scaled(self._over_tiles(there_and_back, total))

    def scatter_along(self, vectors: Array) -> Array:
        """`(Z @ vectors).T @ (Z @ vectors)`, in double precision."""
        z, vectors, backend = self.factors, self.factors.scaled(vectors), self.backend
        return self._over_tiles(lambda at, tile: backend.scatter(z.times(tile, vectors, at)), total)

    def reduce(
        self, summarize: Callable[[Array], T], fold: Fold[T], height: int, least: int = 1
    ) -> T:
        """Fold summaries of dense blocks of Z, which are copies. `least` is as in `Rows.reduce`."""
        z = self.factors
        return self._over(
            lambda at, tile: summarize(z.dense(tile, at)),
            fold,
            lambda part: part.dense_height(height),
            least,
        )

    def _over_tiles(self, product: Callable[[slice, Block], Array], fold: Fold[Array]) -> Array:
        return self._over(product, fold, lambda part: part.height(TILE_HEIGHT), TILE_HEIGHT)

    def _over(
        self,
        summarize: Callable[[slice, Block], T],
        fold: Fold[T],
        height: Callable[[Rows], int],
        least: int,
    ) -> T:
        # The closures go to Dask's workers, and so must not hold `self`.
        dtype, centering = self.dtype, self.factors.centering

        def one_block(start: int, where: slice, block: Block) -> T:
            at = slice(start + where.start, start + where.stop)
            return summarize(at, centering.begin(block, at))

        def one_part(part: Rows) -> T:
            return fold(one_block(part.start, *block) for block in part.blocks(height(part), dtype))

        return self.rows.reduce(one_part, fold, least)


def checksum(rows: Rows, centering: Centering, scatter: Array, vectors: Array) -> Array:
    """`vectors.T @ E @ vectors`, for the error E in a `scatter` of the rows, with no wait."""
    measured = Centered.using(rows, vectors.dtype, centering).scatter_along(vectors)
    vectors = rows.backend.cast(vectors, scatter.dtype)
    return vectors.T @ (scatter @ vectors) - measured


@dataclass(frozen=True)
class _Factors:
    """Z as `left * centred data * right`: a column, a `Centering` and a row. None means ones."""

    centering: Centering
    left: Array
    right: Array

    def transpose(self) -> "_Factors":
        left, right = (None if x is None else x.T for x in (self.right, self.left))
        return _Factors(self.centering.transpose(), left, right)

    def scaled(self, vectors: Array) -> Array:
        """Vectors as long as a row, times `right`. The products below leave that to the caller."""
        return vectors if self.right is None else vectors * self.right.T

    def times(self, tile: Block, vectors: Array, at: slice) -> Array:
        return self._times_left(self.centering.times(tile, vectors, at), at)

    def transpose_times(self, tile: Block, vectors: Array, at: slice) -> Array:
        return self.centering.transpose_times(tile, self._times_left(vectors, at), at)

    def dense(self, tile: Block, at: slice) -> Array:
        block = self._times_left(self.centering.dense(tile, at), at)
        if self.right is not None:
            block *= self.right
        return block

    def _times_left(self, owned: Array, at: slice) -> Array:
        if self.left is not None:
            owned *= cut(self.left, at)
        return owned
