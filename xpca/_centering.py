"""Two ways to multiply by a centred block: centre it first, or correct the product after.

Both have the same steps. `enter` and `leave` run once for a whole pass, on the vectors that
are as long as a row; the others run on each block, which lies `at` some rows.
"""

from dataclasses import dataclass
from typing import Any

from ._backends import Array
from ._blocks import Block, Dense


@dataclass(frozen=True)
class Eager:
    """`(block - mean - mean_low) * factors`, each term being a single row or a single column."""

    mean: Array
    mean_low: Array
    factors: tuple[Array, ...]

    def transpose(self) -> "Eager":
        return Eager(self.mean.T, self.mean_low.T, tuple(factor.T for factor in self.factors))

    def form(self, at: slice, block: Block) -> Dense:
        z = block.dense() - _cut(self.mean, at)
        z -= _cut(self.mean_low, at)
        for factor in self.factors:
            z *= _cut(factor, at)
        return Dense(block.backend, z)

    def enter(self, vectors: Array) -> Array:
        return vectors

    def times(self, at: slice, tile: Block, entered: Array) -> Array:
        return tile.times(entered)

    def transpose_times(self, at: slice, tile: Block, vectors: Array) -> Array:
        return tile.transpose_times(vectors)

    def leave(self, total: Array) -> Array:
        return total


@dataclass(frozen=True)
class Deferred:
    """`left * (block - a @ b.T) * right.T`. Each term is a column, or 1 x 1 if it is all ones.

    Nothing is copied and sparse blocks stay sparse, but a large mean would cancel digits.
    """

    xp: Any
    left: Array
    a: Array
    b: Array
    right: Array

    def transpose(self) -> "Deferred":
        return Deferred(self.xp, self.right, self.b, self.a, self.left)

    def form(self, at: slice, block: Block) -> Block:
        return block

    def enter(self, vectors: Array) -> tuple[Array, Array]:
        vectors = vectors * self.right
        return vectors, self.xp.sum(self.b * vectors, axis=0)

    def times(self, at: slice, tile: Block, entered: tuple[Array, Array]) -> Array:
        vectors, along_b = entered
        image = tile.times(vectors)
        image -= _cut(self.a, at) * along_b
        image *= _cut(self.left, at)
        return image

    def transpose_times(self, at: slice, tile: Block, vectors: Array) -> Array:
        """The raw product, and one more row that `leave` needs for the correction."""
        vectors = vectors * _cut(self.left, at)
        along_a = self.xp.sum(_cut(self.a, at) * vectors, axis=0, keepdims=True)
        return self.xp.concat([tile.transpose_times(vectors), along_a], axis=0)

    def leave(self, total: Array) -> Array:
        return (total[:-1, :] - self.b * total[-1:, :]) * self.right


def _cut(term: Array, at: slice) -> Array:
    return term if term.shape[0] == 1 else term[at, :]
