"""Eigenpairs: what every solver returns, and what the driver improves."""

import math
from dataclasses import dataclass

from .._backends import Array
from .._data.scaling import Scaling


@dataclass(frozen=True)
class Eigenpairs:
    """Leading eigenpairs of `Z.T @ Z` for the Z that `scaling` describes, or of `Z @ Z.T`."""

    scaling: Scaling
    values: Array  # (m,) descending, on the host
    vectors: Array  # (side, m), in double precision
    transposed: bool = False  # whether they belong to `Z @ Z.T`
    matrix: Array = None  # the rough product that they came from, if one was formed
    rounding: Array = None  # (side,), the size of one rounding in each column's products
    bound: Array | float = math.inf  # on each value's rounding, where that can be proved
    convergence: Array | float = 0.0  # (m,), what stopping an iteration left in each value
    images: Array = None  # (d, m), `Z.T @ vectors`, once transposed pairs are polished
