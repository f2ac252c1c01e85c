"""The centred, scaled and weighted data as an operator. It is never formed whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import mul
from typing import NamedTuple, TypeVar

from .._backends import Array, DType, backend_of, floats, tracing
from .dense import Dense
from .moments import Scaling
from .rows import Block, Fold, Rows, cut, total

T = TypeVar("T")
TILE_HEIGHT = 512  # few enough rows to still be in cache for the second product
SAFE_FACTOR = 2.0**40  # within it, data times vectors stays in float32's range until it is scaled

# Means are measured in standard deviations of their column. Left in during a product, a mean
# of m multiplies the rounding by about 1 + m**2.
LARGE_MEAN = 3  # only a column that is at least 90% full can have a larger one
SMALL_MEANS = (8, 1.5)  # the largest and the average at which a dense copy is not worth making


def large_means(means: Array, deviations: Array, *, each: bool) -> Array:
    """Which means must be taken away before a product, rather than corrected after it.

    Taking any costs a dense block one copy, so there is one answer for all of them. With `each`
    there is one for each, for sparse blocks, which fill in, and for half precision, which rounds.
    """
    xp, (largest, average) = tracing.namespace(means), SMALL_MEANS
    sizes = xp.where(means == 0, 0.0, abs(means) / deviations)
    return sizes > LARGE_MEAN if each else ~((xp.max(sizes) < largest) & (xp.mean(sizes) < average))


class Centering(NamedTuple):
    """Stands for `left * ((block - before) * factor - after) * right`. Any term may be None.

    `left` is a column and `right` a row. The others are rows, or once transposed columns. With no
    `before` and no `factor`, a product copies nothing, and a sparse block stays sparse.
    """

    before: Array = None
    factor: Array = None
    after: Array = None
    left: Array = None
    right: Array = None

    @classmethod
    def of(cls, mean: Array, low: Array, first: Array | bool = True) -> "Centering":
        """To take `mean + low` away: `first` in all columns, in none, or in those marked."""
        mean, low = mean[None, :], low[None, :]
        if isinstance(first, bool):
            return cls(before=mean, after=low) if first else cls(after=mean)
        xp = tracing.namespace(mean)
        return cls(before=xp.where(first, mean, 0.0), after=xp.where(first, low, mean))

    def scaled_first(self, factor: Array) -> "Centering":
        """Times a row of factors, which is applied before a product so that it stays in range."""
        return self._replace(factor=factor, after=self.after * factor)

    def transpose(self) -> "Centering":
        terms = self.before, self.factor, self.after, self.right, self.left
        return Centering(*(None if term is None else term.T for term in terms))

    def at(self, where: slice) -> "Centering":
        """For a block that lies at those rows."""
        return Centering(*(cut(term, where) for term in self))

    def shifted(self, block: Block) -> Block:
        """`(block - before) * factor`"""
        block = block if self.before is None else block.minus(self.before)
        return block if self.factor is None else block.map(mul, self.factor)

    def dense(self, block: Block) -> Array:
        """A centred copy of the block."""
        block = Dense(block.backend, block.dense())
        if (shifted := self.shifted(block)) is block:
            values = block.dense() - self.after
        else:  # which is a copy already
            values = shifted.dense()
            values -= self.after
        return _times_in_place(_times_in_place(values, self.left), self.right)

    def times(self, block: Block, vectors: Array) -> Array:
        vectors = vectors if self.right is None else vectors * self.right.T
        product, after = self.shifted(block).times(vectors), self.after
        if after is not None:
            xp = tracing.namespace(vectors)
            product -= after @ vectors if after.shape[1] > 1 else after * xp.sum(vectors, axis=0)
        return _times_in_place(product, self.left)

    def transpose_times(self, block: Block, scores: Array, *, exactly: bool = False) -> Array:
        """The block's term in `Z.T @ scores`, for scores that came from `times`.

        Centred scores sum to zero, so a mean that is taken after the product drops out. `exactly`
        does not count on that, as it holds only to the rounding of the mean.
        """
        scores = scores if self.left is None else scores * self.left
        product, after = self.shifted(block).transpose_times(scores), self.after.T
        if after.shape == (1, scores.shape[0]):  # the block is transposed
            product -= after @ scores
        elif exactly:
            backend = backend_of(scores)
            product -= after * backend.cast(backend.column_sums(scores), scores.dtype)
        return _times_in_place(product, None if self.right is None else self.right.T)


@dataclass(frozen=True)
class Centered:
    """The matrix Z: all the rows under a `Centering`, multiplied in `dtype`."""

    rows: Rows
    dtype: DType
    centering: Centering
    on_tensor_cores: bool = False  # whether tiles in half precision are multiplied as they are

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, dtype: DType, *, exactly: bool = False) -> "Centered":
        """`exactly` takes even a small mean first, as it would leave a trace on null axes."""
        backend, xp, factor = rows.backend, rows.backend.xp, scaling.factor
        large = large_means(scaling.mean_norms(), scaling.norms, each=rows.sparse)
        first = bool(xp.any(large)) or (exactly and not rows.sparse)
        first = large if first and rows.sparse else first  # only those columns are to fill in
        centering = Centering.of(*scaling.moments.mean_in(dtype), first)
        centering = centering._replace(left=rows.root_weights(dtype))

        nonzero = xp.where(factor > 0, factor, 1.0)
        plain, *extremes = floats(backend, xp.all(factor == 1), xp.max(factor), 1 / xp.min(nonzero))
        if max(extremes) > SAFE_FACTOR:
            centering = centering.scaled_first(backend.cast(factor, dtype)[None, :])
        elif not plain:
            centering = centering._replace(right=backend.cast(factor, dtype)[None, :])
        return cls(rows, dtype, centering)

    def transpose(self) -> "Centered":
        return replace(self, rows=self.rows.transpose(), centering=self.centering.transpose())

    def times(self, vectors: Array) -> Array:
        """`Z @ vectors`"""
        blocks = self.reduce_tiles(lambda centering, tile: [centering.times(tile, vectors)])
        return self.rows.backend.join(blocks)

    def normal_times(self, vectors: Array) -> Array:
        """`Z.T @ Z @ vectors`, in one pass."""
        return self.reduce_tiles(
            lambda centering, tile: centering.transpose_times(tile, centering.times(tile, vectors))
        )

    def scatter_along(self, vectors: Array) -> Array:
        """`(Z @ vectors).T @ (Z @ vectors)`, in double precision."""
        scatter = self.rows.backend.scatter
        return self.reduce_tiles(lambda centering, tile: scatter(centering.times(tile, vectors)))

    def reduce(self, summarize: Callable[[Array], T], fold: Fold[T], **sizes: int) -> T:
        """Fold summaries of dense blocks of Z. `sizes` are as for `Rows.reduce_blocks`."""
        rows, at = self.rows, self.centering.at

        def one_block(where: slice, block: Block) -> T:
            return summarize(at(where).dense(block))

        return rows.reduce_blocks(one_block, self.dtype, fold, width=rows.shape[1], **sizes)

    def reduce_tiles(
        self, term: Callable[[Centering, Block], T], fold: Fold[T] = total, *, dense: bool = False
    ) -> T:
        """Fold terms of shifted tiles, each given what is left of its centering.

        A tile may be sparse. `dense` makes it small enough to be filled in.
        """
        at = self.centering.at  # the closure goes to Dask's workers, and so must not hold `self`

        def one_tile(where: slice, tile: Block) -> T:
            centering = at(where)
            return term(centering._replace(before=None, factor=None), centering.shifted(tile))

        sizes = {"least": TILE_HEIGHT, "thread_rows": TILE_HEIGHT}
        width = self.rows.shape[1] if dense else None
        dtype = self.rows.array.dtype if self.on_tensor_cores else self.dtype
        return self.rows.reduce_blocks(one_tile, dtype, fold, width=width, **sizes)


def _times_in_place(owned: Array, term: Array) -> Array:
    if term is not None:
        owned *= term
    return owned
