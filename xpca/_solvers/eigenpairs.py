"""Eigenpairs: what every solver returns, and what the driver improves."""

import math
from dataclasses import dataclass
from functools import cached_property

from .._backends import HOST, Array, to_host
from .._data.moments import Scaling


@dataclass(frozen=True)
class Eigenpairs:
    """Leading eigenpairs of `Z.T @ Z` for the Z that `scaling` describes, or of `Z @ Z.T`."""

    scaling: Scaling
    values: Array  # (m,) descending, on the host
    vectors: Array  # (side, m), in double precision
    convergence: Array | float = 0.0  # (m,), what stopping an iteration left in each value
    transposed: bool = False  # whether they belong to `Z @ Z.T`
    matrix: Array = None  # the rough product that they came from, if one was formed
    rounding: Array = None  # (d,), the size of one rounding in each column's products
    bound: Array | float = math.inf  # on each value's rounding, where that can be proved
    images: Array = None  # (d, m), `Z.T @ vectors`, once transposed pairs are polished

    @property
    def convergence_errors(self) -> Array:
        """(m,) `convergence`, which a direct solver leaves as a single zero."""
        return self.convergence + HOST.xp.zeros(len(self.values))

    @property
    def proved_errors(self) -> Array:
        """(m,) Those that need no measuring. They are infinite where there is no proof."""
        return self.bound + self.convergence_errors

    @cached_property
    def column_sizes(self) -> tuple[Array, Array]:
        """For each pair, the sum of squares and the rounding of the columns that it involves."""
        if self.rounding is None:
            return tuple(HOST.xp.full((2, len(self.values)), math.inf))
        columns = self.scaling.backend.xp.stack([self.scaling.norms**2, self.rounding])
        return tuple(to_host(columns @ (self.vectors * self.vectors)).astype(float))
