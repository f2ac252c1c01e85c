"""What every solver returns, with what is known of its error, and what is kept of that."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._backends import Array, move, to_host
from .._data.moments import Scaling
from .contract import FLOAT64, FLOOR, WORST_ROUNDINGS


class Discarded(NamedTuple):
    """The sum of squares that the first k pairs leave. It gives the noise variance."""

    k: int
    squares: float
    error: float


@dataclass(frozen=True)
class Eigenpairs:
    """Leading eigenpairs of `Z.T @ Z` for the Z that `scaling` describes, or of `Z @ Z.T`."""

    scaling: Scaling
    values: Array  # (m,) descending, on the host
    vectors: Array  # (side, m), in double precision
    solver_errors: Array  # (m,), what eigh or an iteration left in each, given exact products
    errors: Array  # (m,), the whole error of each; infinite until it is proved or measured
    transposed: bool = False  # whether they belong to `Z @ Z.T`

    # What the solver knows of its products.
    matrix: Array = None  # the product that the pairs came from, if one was formed
    rounding: Array = None  # (side,), the size of one rounding in each diagonal entry
    terms: float = math.inf  # the most roundings that an entry can have had
    total_eps: float = FLOAT64.eps  # of the type in which the total was added up
    from_half: bool = False  # whether tensor cores multiplied input that came in half precision

    # What a measuring pass leaves.
    polished: int = 0  # how many of the last pairs it solved again
    images: Array = None  # (d, m), `Z.T @ vectors`, if a few transposed pairs were polished
    leftover: Discarded | None = None

    @classmethod
    def unchecked(
        cls, scaling: Scaling, values: Array, vectors: Array, solver_errors: Array
    ) -> "Eigenpairs":
        vectors = move(vectors, scaling.backend, scaling.backend.double)
        return cls(scaling, values, vectors, solver_errors, np.full(len(values), math.inf))

    def error_bounds(self, k: int) -> Array:
        """(k + 1,) For each of the first k values, and then for the sum of the others."""
        return np.append(self.errors[:k], self.discarded(k).error)

    def discarded(self, k: int) -> Discarded:
        """As it was measured; or else by subtracting or by adding up, whichever is known better."""
        total, values, errors = self.scaling.total, self.values, self.errors
        if k >= self.scaling.most_components:
            return Discarded(k, 0.0, 0.0)
        if self.leftover and self.leftover.k == k:
            return self.leftover
        squares = total - values[:k].sum()
        error = errors[:k].sum() + WORST_ROUNDINGS * self.total_eps * total
        if len(values) == self.vectors.shape[0] and errors[k:].sum() < error:
            squares, error = values[k:].sum(), errors[k:].sum()
        return Discarded(k, max(0.0, float(squares)), float(error))

    @cached_property
    def column_sizes(self) -> tuple[Array, Array]:
        """For each pair, the sum of squares and the rounding of the columns that it involves.

        A constant column has nothing to resolve, and so counts as large.
        """
        xp, scaling, weights = self.scaling.backend.xp, self.scaling, self.vectors * self.vectors
        squares = scaling.norms**2
        if self.transposed:  # the components are not known yet, so go by rank
            padded = xp.concat([-xp.sort(-squares), xp.zeros_like(weights[0, :])])
            squares = padded[: len(self.values)]
        squares = xp.where(squares > 0, squares, scaling.total)
        own = squares if self.transposed else squares @ weights
        rounding = own * 0 if self.rounding is None else self.rounding @ weights
        return tuple(to_host(xp.stack([own, rounding])).astype(float))


class Spectrum(NamedTuple):
    """The accepted result of a fit, in the units of Z."""

    scaling: Scaling
    values: Array  # (k,) singular values, descending, on the host
    vectors: Array  # (d, k) right singular vectors, on the device and in double precision
    resolved: Array  # (k,) on the host, false where a value is within its error of zero
    discarded: float  # the sum of the squares of the other singular values

    @classmethod
    def of(cls, pairs: Eigenpairs, vectors: Array) -> "Spectrum":
        backend, k = pairs.scaling.backend, vectors.shape[1]
        squares = np.maximum(pairs.values[:k], 0.0)
        floor = (FLOOR * backend.eps(backend.double)) ** 2 * squares[0]
        resolved = squares > np.maximum(pairs.errors[:k], floor)
        _, discarded, error = pairs.discarded(k)
        noise = discarded if resolved[-1] and discarded > error else 0.0
        return cls(pairs.scaling, squares**0.5, vectors, resolved, noise)
