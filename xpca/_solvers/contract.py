"""The accuracy contract, which docs/method.md states in full.

|s - s_ref| <= rtol * s_ref + 20 * eps * s_ref[0]       for each singular value
sin(angle to the true axis) * relative gap <= angle     for each axis
"""

from typing import NamedTuple

from .._backends import Array

FLOOR = 20  # roundings of the largest singular value
NOISE_RTOL = 1e-2  # of the discarded variance, which is held to this much besides
WORST_ROUNDINGS = 64  # that a sum may be off by, which happens when its terms are all equal
TIE = 8  # roundings of the largest singular value, within which two cannot be told apart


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
EIGH_ROUNDING = 8 * FLOAT64.eps  # of the largest eigenvalue, that `eigh` may leave in each


def rounding_floor(squares: Array, mean_squares: Array, input_eps: Array, eps: float) -> Array:
    """What cannot be told from rounding, in a column's sum of `squares` about its mean.

    Storing a value moves it by under 0.35 `input_eps` of itself, in root mean square. Computing
    with its deviation rounds that a few more times.
    """
    storing = (0.35 * input_eps) ** 2
    return (storing + (FLOOR * eps) ** 2) * squares + storing * mean_squares


def null_floor(first: float, one: float, eps: float) -> float:
    """The singular value under which a component is null, whichever columns it involves.

    Under 20 of its roundings of the `first`, float64 itself sees nothing. And a deviation under
    `eps * min(1, the largest deviation)` is what a network leaves in a dead direction. A large
    column, such as one of prices, does not raise that above eps. `one` is the singular value that
    stands for a deviation of 1.
    """
    return max(FLOAT64.floor(first), eps * min(one, first))
