"""Z, the matrix that PCA decomposes, as an operator. It is never formed whole.

    Z = sqrt(weights) * (X - mean) / (scale * unit)

A solver asks two things of it: the product `Z.T @ Z`, and the pass `project`. Both read the rows a
block at a time, so they work on every container.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import mul
from typing import Any, NamedTuple, Self, TypeVar

from .._backends import Array, Backend, DType, backend_of, floats, move, tracing
from .dense import Dense
from .moments import Moments, Options, diagonal, product_rounding, times_on_both_sides, unit_for
from .rows import Block, Fold, Rows, cut, total, totals

T = TypeVar("T")
# A block of so few rows is still in cache for the second product of a pass.
TILE_HEIGHT = 512


@dataclass
class Centered:
    """Z, or its transpose. A stream's has no `rows`, and is known only by its moments."""

    rows: Rows | None
    moments: Moments  # of X: about its mean, or about zero if it is not centred
    options: Options
    spread: Moments  # of X about its mean even if it is not centred, for the scale and the means
    scale: Array  # (d,), from standardizing and the feature weights; it may be None for ones
    unit: float  # a power of two that keeps Z's squares in range
    # This is all that a column is multiplied by: 1 / (scale * unit), or 0 if its weight is zero. It
    # is None for ones. `moments.unit` is a separate matter, which `in_own_units` undoes.
    factor: Array
    squares: Array  # (d,), the sum of squares in each column of Z
    total: float  # the sum of those
    backend: Backend
    most_components: int  # min(n, d), not counting the rows and columns of weight zero
    transposed: bool = False
    passes: int = 0  # how many passes this operator has made over the rows
    _centerings: dict[Any, "Centering"] = field(default_factory=dict)

    @classmethod
    def of(cls, moments: Moments, options: Options, rows: Rows | None = None) -> Self:
        moments.require_spread()
        plain = not options.rescales and moments.unit is None
        if plain and options.center and moments.in_safe_range:
            return cls.unscaled(moments, rows)

        backend, xp, spread = moments.backend, moments.backend.xp, moments
        if not options.center:
            moments = moments.about(moments.shift * 0, moments.shift * 0)
        scale = counted = xp.ones_like(moments.shift)
        if options.standardize:
            scale = xp.where(spread.norms > 0, spread.norms / math.sqrt(spread.weight - 1), scale)
        if options.feature_weight:
            weights = backend.asarray(options.feature_weight, backend.double)
            scale = xp.where(weights > 0, scale / xp.sqrt(weights), 1.0)
            counted = xp.sign(weights)  # 0 for a column of weight zero, and otherwise 1
        norms = moments.norms * counted / scale
        unit = float(unit_for(xp.max(norms), backend))
        # A constant column is zero in Z whatever its factor, and a huge one might overflow.
        factor = counted * xp.sign(norms) / scale / unit
        squares = (norms / unit) ** 2
        total = float(xp.sum(squares))
        most = min(moments.rows, squares.shape[0] - len(options.unweighted))
        is_scaled = not plain or unit != 1 or moments.unit is not None  # `about` may have set one
        return cls(
            rows=rows,
            moments=moments,
            options=options,
            spread=spread,
            scale=scale,
            unit=unit,
            factor=factor if is_scaled else None,
            squares=squares,
            total=total,
            backend=backend,
            most_components=most,
        )

    @classmethod
    def unscaled(cls, moments: Moments, rows: Rows | None) -> Self:
        """The centred rows in their own units, however few they are."""
        return cls(
            rows=rows,
            moments=moments,
            options=Options(),
            spread=moments,
            scale=None,
            unit=1.0,
            factor=None,
            squares=moments.squares,
            total=moments.total,
            backend=moments.backend,
            most_components=min(moments.rows, moments.shift.shape[0]),
        )

    @property
    def dimension(self) -> int:
        """The dimension of `Z.T @ Z`."""
        return self._rows.shape[0] if self.transposed else self.squares.shape[0]

    def transpose(self) -> Self:
        return replace(self, transposed=not self.transposed, _centerings={})

    def mean_squares(self) -> Array:
        """`weight * mean**2` for each column in Z's units, and 0 for a constant column."""
        mean = self.moments.mean if self.factor is None else self.moments.mean * self.factor
        return mean * mean * (self.backend.xp.sign(self.squares) * self.moments.weight)

    def in_own_units(self, products: Array) -> Array:
        """Convert the scatter of the moments, or their (d,) error, to the units of Z."""
        if self.factor is None:
            return products
        unit = self.moments.unit
        return times_on_both_sides(products, self.factor if unit is None else self.factor * unit)

    def scatter(self, dtype: DType) -> tuple[Array, Array]:
        """`Z.T @ Z` as multiplied in `dtype`, and its `error` as `Moments` defines that.

        Only the transpose needs a pass. Otherwise the first pass has formed the product already.
        """
        if not self.transposed:
            return self.in_own_units(self.moments.scatter), self.in_own_units(self.moments.error)
        backend, xp, n = self.backend, self.backend.xp, self.dimension
        if dtype != backend.adding_type(dtype) and dtype == xp.float16:
            # No entry exceeds its column's norm, so this rules out overflow in float16.
            fits = float(xp.max(self.squares)) < float(xp.finfo(dtype).max) ** 2
            fits = fits and float16_holds(self.total / n / self.squares.shape[0])
            dtype = dtype if fits else xp.bfloat16
        # A block of 8 n columns outweighs adding its n x n product to the sum.
        height = min(8 * n, 8192)
        gram = self.reduce(
            lambda block: backend.scatter(backend.cast(block, dtype)),
            total,
            backend.adding_type(dtype),
            least=height,
            thread_rows=16 * n,
        )
        return gram, product_rounding(self.squares.shape[0], height) * diagonal(gram)

    def project(
        self, vectors: Array, dtype: DType, *, gram: bool = True, exactly: bool = False
    ) -> tuple[Array, Array]:
        """`Y.T @ Y` and `Z.T @ Y` for the scores `Y = Z @ vectors`, in one pass.

        The products are in `dtype`, and the results in double precision, beside `vectors`. Without
        `gram` the first is left out. `exactly` is as for `centering`.
        """
        backend, place = self.backend, backend_of(vectors)
        adding = backend.adding_type(dtype)
        vectors = move(vectors, backend, adding)

        # A pass with no `gram` is one of probes. They measure an error that is as small as
        # rounding, so their sums are in float64. A GPU always sums so, since it costs nothing
        # there.
        summing = adding if gram and not backend.gpu else backend.double

        def one_tile(centering: Centering, tile: Block) -> tuple[Array, Array, Array]:
            scores = centering.times(tile, vectors)
            image = backend.cast(centering.transpose_times(tile, scores), summing)
            weighted = scores if centering.left is None else scores * centering.left
            return backend.scatter(scores) if gram else 0, image, backend.column_sums(weighted)

        centering = self.centering(adding, exactly)
        H, W, sums = self._reduce_tiles(one_tile, totals, dtype, centering)
        W = backend.cast(W, backend.double)
        if not self.transposed:
            # `transpose_times` takes the scores to sum to zero, which holds only up to rounding.
            mean = centering.after if centering.right is None else centering.after * centering.right
            W -= backend.cast(mean.T, backend.double) * sums
        return move(H, place, place.double) if gram else None, move(W, place, place.double)

    def times(self, vectors: Array) -> Array:
        """`Z.T @ Z @ vectors` in the vectors' own type. It is a quicker, less exact `project`."""

        def one_tile(centering: Centering, tile: Block) -> Array:
            return centering.transpose_times(tile, centering.times(tile, vectors))

        return self._reduce_tiles(one_tile, total, vectors.dtype, self.centering(vectors.dtype))

    def scores(self, vectors: Array, dtype: DType) -> Array:
        """`Z @ vectors`. Those of the transpose are the axes of wide data."""
        vectors = move(vectors, self.backend, dtype)

        def one_tile(centering: Centering, tile: Block) -> list[Array]:
            return [centering.times(tile, vectors)]

        return self.backend.join(self._reduce_tiles(one_tile, total, dtype, self.centering(dtype)))

    def reduce(
        self,
        summarize: Callable[[Array], T],
        fold: Fold[T],
        dtype: DType,
        *,
        exactly: bool = False,
        **sizes: int,
    ) -> T:
        """Fold summaries of dense blocks of Z. `sizes` are as for `Rows.reduce_blocks`."""
        rows, at = self._begin_pass(), self.centering(dtype, exactly).at

        def one_block(where: slice, block: Block) -> T:
            return summarize(at(where).dense(block))

        return rows.reduce_blocks(one_block, dtype, fold, width=rows.shape[1], **sizes)

    def centering(self, dtype: DType, exactly: bool = False) -> "Centering":
        """What turns a block of the rows into one of Z.

        A small mean is corrected after a product, which spares a copy of the block. `exactly`
        subtracts it first in any case, since its rounding would show in a null component.
        """
        key = dtype, exactly
        if key not in self._centerings:
            centering = self._new_centering(dtype, exactly)
            self._centerings[key] = centering.transpose() if self.transposed else centering
        return self._centerings[key]

    def _new_centering(self, dtype: DType, exactly: bool) -> "Centering":
        rows, backend, xp, factor = self._rows, self.backend, self.backend.xp, self.factor
        large = large_means(self.moments.mean, self.moments.deviations, each=rows.sparse)
        first = bool(xp.any(large)) or (exactly and not rows.sparse)
        if first and rows.sparse:  # Only the columns with large means are allowed to fill in.
            first = large
        centering = Centering.of(*self.moments.mean_in(dtype), first)
        centering = centering._replace(left=rows.root_weights(dtype))
        if factor is None:
            return centering

        # Beyond 2**40, the data times a vector might leave float32's range before it is scaled.
        nonzero, row = xp.where(factor > 0, factor, 1.0), backend.cast(factor, dtype)[None, :]
        if max(floats(backend, xp.max(factor), 1 / xp.min(nonzero))) > 2.0**40:
            return centering.scaled_first(row)
        return centering._replace(right=row)

    def _reduce_tiles(
        self,
        term: Callable[["Centering", Block], T],
        fold: Fold[T],
        dtype: DType,
        centering: "Centering",
    ) -> T:
        """Fold `term(centering, tile)` over short blocks, which may be sparse.

        Each tile is shifted once for both its products, and `centering` is what is left to apply.
        """

        # This goes to Dask's workers, so it must not refer to the rows.
        def one_tile(where: slice, tile: Block) -> T:
            own = centering.at(where)
            return term(own._replace(before=None, factor=None), own.shifted(tile))

        rows = self._begin_pass()
        return rows.reduce_blocks(one_tile, dtype, fold, least=TILE_HEIGHT, thread_rows=TILE_HEIGHT)

    def _begin_pass(self) -> Rows:
        self.passes += 1
        return self._rows.transpose() if self.transposed else self._rows

    @property
    def _rows(self) -> Rows:
        assert self.rows is not None
        return self.rows


def float16_holds(mean_square: float) -> bool:
    """Whether values of that size keep their digits in float16. One that overflowed gives NaN."""
    return 2.0**-20 < mean_square < math.inf


def large_means(means: Array, deviations: Array, *, each: bool) -> Array:
    """Which means must be taken away before a product, rather than corrected after it.

    A mean of m standard deviations that is left in multiplies the rounding by about 1 + m**2.

    Taking any mean away costs a dense block one copy, so there is one answer for all columns. With
    `each` there is an answer for each column. That suits sparse blocks, which fill in, and half
    precision, which rounds.
    """
    xp = tracing.namespace(means)
    sizes = xp.where(means == 0, 0.0, abs(means) / deviations)
    if each:
        return sizes > 3  # A column with such a mean is at least 90% full, so little fills in.
    # Small means cost the worst column 6 bits, and the average one under 2. NaN counts as large.
    return ~((xp.max(sizes) < 8) & (xp.mean(sizes) < 1.5))


class Centering(NamedTuple):
    """How a block of the rows becomes a block of Z, by this formula. Any term may be None.

        left * ((block - before) * factor - after) * right

    `before` and `factor` are applied to the block, which copies it. The other three are applied to
    the thin side of a product, so that with those alone nothing is copied and a sparse block stays
    sparse. `left` is a column and `right` is a row. The others are rows, or columns once they are
    transposed.
    """

    before: Array = None
    factor: Array = None
    after: Array = None
    left: Array = None
    right: Array = None

    @classmethod
    def of(cls, mean: Array, low: Array, first: Array | bool = True) -> "Centering":
        """The centering that subtracts the mean. `low` is the remainder of rounding it.

        `first` says where the mean is subtracted before a product: in all columns, in none, or in
        those that it marks. Elsewhere the mean is small, so `low` is negligible and is dropped.
        """
        mean, low = mean[None, :], low[None, :]
        if isinstance(first, bool):
            return cls(before=mean, after=low) if first else cls(after=mean)
        xp = tracing.namespace(mean)
        return cls(before=xp.where(first, mean, 0.0), after=xp.where(first, low, mean))

    def scaled_first(self, factor: Array) -> "Centering":
        """This times a row of factors, which is applied before a product to keep it in range."""
        return self._replace(factor=factor, after=self.after * factor)

    def transpose(self) -> "Centering":
        terms = self.before, self.factor, self.after, self.right, self.left
        return Centering(*(None if term is None else term.T for term in terms))

    def at(self, where: slice) -> "Centering":
        """The centering of the block that lies at those rows."""
        return Centering(*(cut(term, where) for term in self))

    def shifted(self, block: Block) -> Block:
        """`(block - before) * factor`"""
        block = block if self.before is None else block.minus(self.before)
        return block if self.factor is None else block.map(mul, self.factor)

    def dense(self, block: Block) -> Array:
        """A centred copy of the block."""
        block = block if isinstance(block, Dense) else Dense(block.backend, block.dense())
        shifted = self.shifted(block)
        if shifted is block:
            values = block.dense() - self.after
        else:  # Shifting has made a copy already.
            values = shifted.dense()
            values -= self.after
        return _times_in_place(_times_in_place(values, self.left), self.right)

    def times(self, block: Block, vectors: Array) -> Array:
        vectors = vectors if self.right is None else vectors * self.right.T
        product, after = self.shifted(block).times(vectors), self.after
        if after is not None and after.shape[1] > 1:
            product -= after @ vectors
        elif after is not None:  # It is a column, since the block is transposed.
            product -= after * tracing.namespace(vectors).sum(vectors, axis=0)
        return _times_in_place(product, self.left)

    def transpose_times(self, block: Block, scores: Array) -> Array:
        """The block's term in `Z.T @ scores`, for scores that came from `times`.

        Centred scores sum to zero, so a mean that is taken after the product drops out.
        """
        scores = scores if self.left is None else scores * self.left
        product, after = self.shifted(block).transpose_times(scores), self.after.T
        if after.shape == (1, scores.shape[0]):  # the block is transposed
            product -= after @ scores
        return _times_in_place(product, None if self.right is None else self.right.T)


def _times_in_place(owned: Array, term: Array) -> Array:
    if term is not None:
        owned *= term
    return owned
