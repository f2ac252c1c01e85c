"""The accuracy contract: `|s - s_ref| <= rtol * s_ref + 20 * eps * s_ref[0]`."""

from typing import NamedTuple

from .._backends import Array

FLOOR = 20  # roundings of the largest singular value
STORAGE_ROUNDING = 0.35  # of eps: storing moves a value by under 0.3, in root mean square
WORST_ROUNDINGS = 64  # that a sum may be off by, which happens when its terms are all equal
EIGH_ROUNDINGS = 8  # of its largest value, that eigh, or a QR and an SVD, may leave in each
NOISE_RTOL = 1e-2  # of the discarded variance, which is held to this much besides
TIE = 8  # roundings of the largest singular value, within which two cannot be told apart


class Contract(NamedTuple):
    rtol: float
    eps: float

    def floor(self, largest: Array) -> Array:
        """The singular value that cannot be told from zero beside the `largest` one."""
        return FLOOR * self.eps * largest

    def allowed(self, squares: Array, largest: Array = None) -> Array:
        """How far each of these descending squared singular values may be off."""
        values = abs(squares) ** 0.5
        margin = self.rtol * values + self.floor(values[0] if largest is None else largest)
        return margin * (values + abs(values - margin))

    def rank(self, squares: Array) -> int:
        """How many of them are above the floor."""
        return int((squares > self.floor(abs(squares[0]) ** 0.5) ** 2).sum())


FLOAT32 = Contract(rtol=5e-5, eps=2.0**-23)
FLOAT64 = Contract(rtol=1e-8, eps=2.0**-52)


def rounding_floor(squares: Array, mean_squares: Array, input_eps: Array, eps: float) -> Array:
    """What cannot be told from rounding, in a column's sum of `squares` about its mean.

    Values were rounded once to be stored, and their deviations a few times to be computed.
    """
    storing = (STORAGE_ROUNDING * input_eps) ** 2 * (squares + mean_squares)
    return storing + (FLOOR * eps) ** 2 * squares
