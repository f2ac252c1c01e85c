"""Scaling: how the input becomes the matrix that is decomposed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .._backends import Array, floats
from .moments import ORDINARY, Moments, unit_for

# The divisor is the sum of the weights less 1. Weights meant to sum to 1 miss it by rounding,
# which in half precision comes to nearly 1%.
LEAST_WEIGHT = 1.01


class Options(NamedTuple):
    center: bool = True
    standardize: bool = False
    feature_weight: tuple[float, ...] | None = None

    @property
    def rescales(self) -> bool:
        """Whether a column that is negligible in the input may not be so in the result."""
        return self.standardize or bool(self.feature_weight)


@dataclass(frozen=True)
class Scaling:
    """Describes `Z = sqrt(weights) * (X - mean) / (scale * unit)`."""

    moments: Moments  # about the mean, or about zero if the data is not centred
    scale: Array  # (d,), ones unless standardizing or weighting the features
    unit: float  # a power of two that keeps Z's squares in range
    factor: Array  # (d,), 1 / (scale * unit); zero for a constant column
    norms: Array  # (d,), of Z's columns
    total: float  # Z's sum of squares
    rescales: bool  # whether Z's scatter differs from that of `moments`
    error: Array  # (d,), `Moments.error` for Z
    total_error: float

    @classmethod
    def of(cls, moments: Moments, options: Options) -> "Scaling":
        _require_spread(moments)
        backend, xp, spread = moments.backend, moments.backend.xp, moments.norms
        if not options.center:
            moments = moments.about(spread * 0, spread * 0)
        scale, unit = xp.ones_like(spread), 1.0
        if options.standardize:
            scale = xp.where(spread > 0, spread / math.sqrt(moments.weight - 1), scale)
        if options.feature_weight:
            scale = scale / xp.sqrt(backend.asarray(options.feature_weight, backend.double))
        norms = moments.norms / scale
        factor = xp.sign(norms) / scale
        rescales = options.rescales or moments.unit is not None
        error = moments.error * _ratio(moments, factor) ** 2 if rescales else moments.error
        largest, *totals = floats(backend, xp.max(norms), norms @ norms, xp.sum(error))
        if not ORDINARY[0] < largest < ORDINARY[1]:
            unit, rescales = float(unit_for(xp.max(norms), backend)), True
            norms, factor = norms / unit, factor / unit
            error = moments.error * _ratio(moments, factor) * _ratio(moments, factor)
            totals = floats(backend, norms @ norms, xp.sum(error))
        return cls(moments, scale, unit, factor, norms, totals[0], rescales, error, totals[1])

    def scatter(self) -> Array:
        """(d, d) `Z.T @ Z`"""
        if not self.rescales:
            return self.moments.scatter
        ratio = _ratio(self.moments, self.factor)
        scatter = self.moments.scatter * ratio
        scatter *= ratio[:, None]
        return scatter

    def mean_norms(self) -> Array:
        """(d,) The length that each column of Z would have from its mean alone."""
        moments = self.moments
        return abs(moments.shift + moments.offset) * self.factor * math.sqrt(moments.weight)

    def relative_means(self) -> Array:
        """(d,) The size of each mean in standard deviations; zero for a constant column."""
        return self.mean_norms() / self.moments.backend.xp.where(self.norms > 0, self.norms, 1.0)


def _ratio(moments: Moments, factor: Array) -> Array:
    return factor if moments.unit is None else factor * moments.unit


def _require_spread(moments: Moments) -> None:
    if moments.weight > LEAST_WEIGHT:
        return
    if moments.weight == moments.rows == 1:
        raise ValueError("PCA needs at least 2 rows to measure variance, but got 1 sample.")
    if not moments.weight:
        raise ValueError("Every sample weight is zero, so no rows are left to fit.")
    raise ValueError(
        f"The sample weights sum to {moments.weight:g}. Weights count rows, so their sum must be "
        "well above 1: rescale them, as in w * len(w) / w.sum()."
    )
