"""Proving the error of a product formed in float64, by the classical bound on a rounded sum.

An entry of the product is off by at most `terms` roundings of the lengths of its two columns. So
the error between two axes is at most `terms * a[i] * a[j]`, where `a` is `sqrt(rounding)` times
the axes' magnitudes. That is small for an axis of small columns, whatever the other columns hold.
"""

from dataclasses import replace

import numpy as np

from .._backends import Array, to_host
from .._backends.numpy import BLAS_RUN
from .eigenpairs import Eigenpairs
from .tolerances import closeness


def roundings_in_sum(shape: tuple[int, int], height: int) -> float:
    """In an entry of a product formed by blocks of that `height`, and then turned to the axes."""
    length, side = shape
    run = min(length, height, BLAS_RUN)
    return run + length / run + side


def prove(pairs: Eigenpairs, tolerance: Array) -> Eigenpairs:
    """With the errors that can be proved."""
    if pairs.matrix is None:
        return pairs
    xp, (side, m) = pairs.scaling.backend.xp, pairs.vectors.shape
    norm = pairs.terms * pairs.scaling.total_error  # bounds that of the error matrix
    k, values, errors = len(tolerance) - 1, pairs.values, norm + pairs.solver_errors
    if (errors[:k] <= tolerance[:k]).all():
        return replace(pairs, errors=errors)

    bounds = pairs.terms * to_host(xp.sqrt(pairs.rounding) @ abs(pairs.vectors)) ** 2
    if m < side:  # the other axes count as one more, no larger than the last
        values, bounds = np.append(values, values[-1]), np.append(bounds, norm)
    graded = closeness(values[:k], values, tolerance[:k]) @ bounds + pairs.solver_errors[:k]
    errors[:k] = np.where(graded <= tolerance[:k], np.minimum(graded, errors[:k]), errors[:k])
    return replace(pairs, errors=errors)
