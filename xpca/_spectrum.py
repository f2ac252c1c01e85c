"""Spectrum: what every solver returns."""

from dataclasses import dataclass

from ._backends import Array
from ._scaling import Scaling


@dataclass(frozen=True)
class Spectrum:
    """The kept singular values and right singular vectors of the matrix `scaling` describes."""

    scaling: Scaling
    values: Array  # (k,) descending, on the host
    vectors: Array  # (d, k), on the device
    discarded: float  # the sum of the squares of the other singular values
    slack: float = 0.0  # how far `discarded` may be off
    blur: float = 0.0  # if the contract is not met, how far a squared value may be off

    @classmethod
    def leading(
        cls, scaling: Scaling, values: Array, vectors: Array, slack: float, blur: float = 0.0
    ) -> "Spectrum":
        """From the kept components alone: the rest is whatever they leave of the total."""
        discarded = max(0.0, scaling.total - float(values @ values))
        return cls(scaling, values, vectors, discarded, slack, blur)

    @classmethod
    def truncated(cls, scaling: Scaling, values: Array, vectors: Array, k: int) -> "Spectrum":
        """From all the components, known to full accuracy."""
        return cls(scaling, values[:k], vectors[:, :k], float(values[k:] @ values[k:]))
