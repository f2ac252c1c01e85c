"""Scaling: how the input becomes the matrix that is decomposed."""

import math
from dataclasses import dataclass

from ._backends import Array
from ._moments import ORDINARY, Moments, unit_for


@dataclass(frozen=True)
class Scaling:
    """Describes `Z = sqrt(weights) * (X - mean) / (scale * unit)`."""

    moments: Moments  # about the mean, or about zero if the data is not centred
    scale: Array  # (d,), ones unless standardizing
    unit: float  # a power of two that keeps Z's squares in range
    factor: Array  # (d,), 1 / (scale * unit); zero for a constant column
    norms: Array  # (d,), of Z's columns; exactly zero for a constant one
    total: float  # Z's sum of squares

    @classmethod
    def of(cls, moments: Moments, center: bool, standardize: bool) -> "Scaling":
        _require_spread(moments)
        backend, xp = moments.backend, moments.backend.xp
        spread = moments.norms
        moments = moments if center else moments.about_origin()
        norms, scale, unit = moments.norms, xp.ones_like(spread), 1.0
        if standardize:
            scale = xp.where(spread > 0, spread / math.sqrt(moments.weight - 1), scale)
            norms = norms / scale
        factor = xp.sign(norms) / scale
        if not ORDINARY[0] < float(largest := xp.max(norms)) < ORDINARY[1]:
            unit = float(unit_for(largest, backend))
            norms, factor = norms / unit, factor / unit
        return cls(moments, scale, unit, factor, norms, float(norms @ norms))

    @property
    def reach(self) -> Array:
        """(d,) The length that each column of Z would have from its mean alone."""
        moments = self.moments
        mean = moments.backend.xp.abs(moments.shift + moments.offset)
        return mean * self.factor * math.sqrt(moments.weight)


def _require_spread(moments: Moments) -> None:
    if moments.weight > 1:
        return
    if moments.weight == moments.rows == 1:
        raise ValueError("PCA needs at least 2 rows to measure variance, but got 1 sample.")
    if not moments.weight:
        raise ValueError("Every sample weight is zero, so no rows are left to fit.")
    raise ValueError(
        f"The sample weights sum to {moments.weight:g}. "
        "Weights count rows, so their sum must exceed 1: rescale them, as in w * len(w) / w.sum()."
    )
