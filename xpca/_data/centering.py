"""Taking the mean from a block: before a product where it must be, and after it where it can."""

from dataclasses import dataclass

from .._backends import Array, Backend
from .rows import Block, cut

# Means are measured in standard deviations of their column. Left in during a product, a mean
# of m multiplies the rounding by about 1 + m**2.
LARGE_MEAN = 3  # only a column that is at least 90% full can have a larger one
SMALL_MEANS = (8, 1.5)  # the largest and the average at which a copy is not worth making


def are_small(means: Array, backend: Backend) -> Array:
    """Whether means of these sizes can all be corrected after a product."""
    largest, average = SMALL_MEANS
    return (backend.xp.max(means) < largest) & (backend.xp.mean(means) < average)


@dataclass(frozen=True)
class Centering:
    """Stands for `(block - before) * factor - after`.

    Each term is a single row, or once transposed a single column. With no `before` and no
    `factor`, nothing is copied and a sparse block stays sparse.
    """

    backend: Backend
    before: Array
    after: Array  # None only in `times`, and for zeros
    factor: Array = None

    @classmethod
    def of(cls, backend: Backend, mean: Array, low: Array, first: Array | bool) -> "Centering":
        """To take `mean + low` away: `first` in all columns, in none, or in those marked."""
        mean, low = mean[None, :], low[None, :]
        if isinstance(first, bool):
            return cls(backend, mean, low) if first else cls(backend, None, mean)
        xp = backend.xp
        return cls(backend, xp.where(first, mean, 0.0), xp.where(first, low, mean))

    def scaled_first(self, factor: Array) -> "Centering":
        """Times a row of factors, which is applied before a product so that it stays in range."""
        return Centering(self.backend, self.before, self.after * factor, factor)

    def transpose(self) -> "Centering":
        terms = (None if x is None else x.T for x in (self.before, self.after, self.factor))
        return Centering(self.backend, *terms)

    def begin(self, block: Block, at: slice = slice(None)) -> Block:
        """The part that comes before a product, for a block that lies `at` some rows."""
        block = block if self.before is None else block.minus(cut(self.before, at))
        return block if self.factor is None else block.scaled(cut(self.factor, at))

    def dense(self, begun: Block, at: slice = slice(None)) -> Array:
        return begun.dense() - cut(self.after, at)

    def times(self, begun: Block, vectors: Array, at: slice = slice(None)) -> Array:
        product = begun.times(vectors)
        if self.after is not None:
            product -= self._broadcast_times(cut(self.after, at), vectors)
        return product

    def transpose_times(self, begun: Block, vectors: Array, at: slice = slice(None)) -> Array:
        """For `vectors` that came from `times`, and only as a term of the sum over all blocks."""
        product = begun.transpose_times(vectors)
        if self.after.shape[1] == 1:  # else they are centred scores, whose sum is zero
            product -= self._broadcast_times(cut(self.after, at).T, vectors)
        return product

    def _broadcast_times(self, term: Array, vectors: Array) -> Array:
        """The product with `vectors` of a matrix whose rows, or columns, are all `term`."""
        if term.shape[1] > 1:
            return term @ vectors
        return term * self.backend.xp.sum(vectors, axis=0)
