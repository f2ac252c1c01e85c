"""The accuracy contract, which docs/method.md states in full.

|s - s_ref| <= rtol * s_ref + 20 * eps * s_ref[0]       for each singular value
sin(angle to the true axis) * relative gap <= angle     for each axis
"""

from typing import NamedTuple

from .._backends import Array

# The contract's second term lets a singular value be off by this many roundings of the largest.
FLOOR = 20
# Two singular values within this many roundings of the largest one count as equal.
TIE = 8
# The variance that the kept components leave out is right to this relative error.
NOISE_RTOL = 1e-2
# A long sum may be off by this many roundings, which happens when its terms are all equal.
WORST_ROUNDINGS = 64


class Contract(NamedTuple):
    rtol: float
    eps: float  # of the results' type
    angle: float

    def floor(self, largest: Array) -> Array:
        """The singular value that cannot be told from zero beside the `largest` one."""
        return FLOOR * self.eps * largest

    def rank(self, squares: Array) -> int:
        """How many of these descending squared singular values are above that floor."""
        return int((squares > self.floor(abs(squares[0]) ** 0.5) ** 2).sum())


FLOAT32 = Contract(rtol=5e-5, eps=2.0**-23, angle=5e-4)
FLOAT64 = Contract(rtol=1e-8, eps=2.0**-52, angle=1e-5)
# `eigh` may leave an error of this share of the largest eigenvalue in every eigenvalue.
EIGH_ROUNDING = 8 * FLOAT64.eps


def rounding_floor(squares: Array, mean_squares: Array, input_eps: Array, eps: float) -> Array:
    """The part of a column's sum of `squares` about its mean that rounding alone could explain.

    Storing a value moves it by under `0.35 * input_eps` of itself, in root mean square. That
    applies to the deviations and to the mean, whose share of the raw sum of squares is
    `mean_squares`. Computing with the deviations rounds them up to FLOOR more times.
    """
    storing = (0.35 * input_eps) ** 2
    return (storing + (FLOOR * eps) ** 2) * squares + storing * mean_squares


def null_floor(first: float, one: float, eps: float) -> float:
    """The singular value under which a component is null, whichever columns it involves.

    `first` is the largest singular value. `one` is the singular value that a component would have
    if its standard deviation were 1.

    There are two floors. Even float64 cannot resolve less than `20 * eps64 * first`. The other is
    for a neural network's activations. Layer normalization removes a direction from them, but
    leaves a rounding of up to `eps * min(1, the largest deviation)` there, which must not be
    whitened. The 1 keeps a large column, such as prices, from raising that floor.
    """
    return max(FLOAT64.floor(first), eps * min(one, first))
