"""Moments: all that PCA needs to know of some rows, as they are and once they are scaled."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .._backends import Array, Backend, DType, backend_of, floats, move

ORDINARY = (2.0**-12, 2.0**20)  # norms whose fourth powers are safe in float32
MERGE_ROUNDING = 0.25  # of eps: what adding two scatters leaves, in root mean square
# The divisor is the sum of the weights less 1. Weights meant to sum to 1 miss it by rounding,
# which in half precision comes to nearly 1%.
LEAST_WEIGHT = 1.01


@dataclass(frozen=True)
class Moments:
    """The weight, mean and scatter of some rows, in double precision. They merge exactly.

    The mean is `shift + offset`, kept apart because their sum would round away digits that
    matter when the mean is far larger than the spread.
    """

    rows: int  # those of positive weight
    weight: float
    shift: Array  # (d,)
    offset: Array  # (d,)
    scatter: Array  # (d, d), the sum of products of deviations; or (d,), its diagonal alone
    error: Array  # (d,), the size of the rounding in each column's products
    unit: Array = None  # (d,), powers of two in which those two measure each column; None for ones

    @property  # not cached, since a pickle's arrays may be loaded onto another device
    def backend(self) -> Backend:
        return backend_of(self.shift)

    @cached_property
    def norms(self) -> Array:
        """(d,) The length of each centred column."""
        norms = self.backend.xp.sqrt(abs(diagonal(self.scatter)))
        return norms if self.unit is None else norms * self.unit

    @property
    def mean(self) -> Array:
        return self.shift + self.offset

    @property
    def deviations(self) -> Array:
        return self.norms / self.weight**0.5

    def mean_in(self, dtype: DType) -> tuple[Array, Array]:
        """The mean rounded to `dtype`, and what rounding took."""
        return split_sum(self.shift, self.offset, self.backend, dtype)

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque)."""
        if not other.weight or not self.weight:
            return self if self.weight else other
        backend, xp = self.backend, self.backend.xp
        weight = self.weight + other.weight
        between = self.between(other)
        a, b, unit = self, other, None
        if self.unit is not None or other.unit is not None:
            unit = unit_for(xp.maximum(xp.maximum(a.norms, b.norms), abs(between)), backend)
            a, b, between = a.in_units(unit), b.in_units(unit), between / unit

        scatter = outer(between, between, like=self.scatter)
        scatter += a.scatter
        scatter += b.scatter
        # From the heavier side, so that a distant mean of little weight leaves no rounding.
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        offset = heavy.offset + heavy._distance(light) * (light.weight / weight)
        shift, offset = split_sum(heavy.shift, offset, backend, offset.dtype)
        # Each merge rounds the sum once, and m such roundings add up to about sqrt(m) of them.
        share = MERGE_ROUNDING * math.sqrt(min(a.weight, b.weight) / weight)
        rounded = between * between + share * diagonal(scatter)
        error = a.error + b.error + backend.eps(scatter.dtype) * rounded
        return Moments(a.rows + b.rows, weight, shift, offset, scatter, error, unit)

    def between(self, other: "Moments") -> Array:
        """(d,) The row whose outer product is what the distance of the means adds to a merge."""
        weight = self.weight + other.weight
        return self._distance(other) * math.sqrt(self.weight / (weight or 1.0) * other.weight)

    def _distance(self, other: "Moments") -> Array:
        return (other.shift - self.shift) + (other.offset - self.offset)

    def aged(self, factor: float) -> "Moments":
        """With the weight of every row times `factor`."""
        scatter, error = self.scatter * factor, self.error * factor
        return replace(self, weight=self.weight * factor, scatter=scatter, error=error)

    def covariance(self) -> Array:
        """In the data's units."""
        _require_spread(self)
        half = self.scatter / (self.weight - 1) / 2
        matrix = half + half.T  # a GPU's product may round its two triangles differently
        return matrix if self.unit is None else _times_on_both_sides(matrix, self.unit)

    def about(self, shift: Array, offset: Array) -> "Moments":
        """The same rows, as if their mean were `shift + offset`."""
        # Two equal weights, one at the mean and one at its mirror image, have that scatter.
        half = replace(self, weight=self.weight / 2, shift=self.shift - shift)
        half = replace(half, offset=self.offset - offset)
        mirror = replace(half, rows=0, shift=-half.shift, offset=-half.offset)
        both = half.merge(replace(mirror, scatter=self.scatter * 0, error=self.error * 0))
        return replace(both, shift=shift, offset=offset)

    def in_units(self, unit: Array) -> "Moments":
        own = 1.0 if self.unit is None else self.unit
        ratio = self.backend.xp.where(diagonal(self.scatter) == 0, 1.0, own / unit)
        scatter = _times_on_both_sides(self.scatter, ratio)
        return replace(self, unit=unit, scatter=scatter, error=self.error * ratio * ratio)

    def to(self, backend: Backend) -> "Moments":
        if backend == self.backend:
            return self
        with self.backend.exact():
            mean = split_sum(self.shift, self.offset, backend, backend.double)
        scatter, error = (move(x, backend, backend.double) for x in (self.scatter, self.error))
        unit = None if self.unit is None else move(self.unit, backend, backend.double)
        return Moments(self.rows, self.weight, *mean, scatter, error, unit)


class Options(NamedTuple):
    center: bool = True
    standardize: bool = False
    feature_weight: tuple[float, ...] | None = None

    @property
    def rescales(self) -> bool:
        """Whether a column that is negligible in the input may not be so in the result."""
        return self.standardize or bool(self.feature_weight)

    @property
    def unweighted(self) -> tuple[int, ...]:
        """The columns of weight zero."""
        return tuple(j for j, weight in enumerate(self.feature_weight or ()) if not weight)


@dataclass(frozen=True)
class Scaling:
    """The matrix that is decomposed: `Z = sqrt(weights) * (X - mean) / (scale * unit)`."""

    moments: Moments  # of X: about its mean, or about zero if it is not centred
    options: Options
    means: Array  # (d,), of X, even if it is not centred
    scale: Array  # (d,), ones unless standardizing or weighting the features
    unit: float  # a power of two that keeps Z's squares in range
    factor: Array  # (d,), 1 / (scale * unit); zero for a column that is constant or unweighted
    ratio: Array  # (d,), of Z's columns to those that `moments` measures; None if they are equal
    norms: Array  # (d,), of Z's columns
    error: Array  # (d,), `Moments.error` for Z
    least: float  # of those norms that are not zero
    total: float  # Z's sum of squares
    total_error: float

    @classmethod
    def of(cls, moments: Moments, options: Options) -> "Scaling":
        _require_spread(moments)
        backend, xp, spread = moments.backend, moments.backend.xp, moments.norms
        means = moments.mean
        if not options.center:
            moments = moments.about(spread * 0, spread * 0)
        scale, lengths = xp.ones_like(spread), moments.norms
        if options.standardize:
            scale = xp.where(spread > 0, spread / math.sqrt(moments.weight - 1), scale)
        if options.feature_weight:
            weights = backend.asarray(options.feature_weight, backend.double)
            scale = xp.where(weights > 0, scale / xp.sqrt(weights), 1.0)
            lengths = xp.where(weights > 0, lengths, 0.0)

        def in_unit(unit: float) -> tuple[Scaling, float]:
            norms, factor = lengths / scale / unit, xp.sign(lengths) / scale / unit
            ratio = factor if options.rescales or unit != 1 else None
            ratio = ratio if moments.unit is None else factor * moments.unit
            error = moments.error if ratio is None else moments.error * ratio * ratio
            least = xp.min(xp.where(norms > 0, norms, math.inf))
            largest, *sizes = floats(backend, xp.max(norms), least, norms @ norms, xp.sum(error))
            fields = moments, options, means, scale, unit, factor, ratio, norms, error
            return cls(*fields, *sizes), largest

        scaling, largest = in_unit(1.0)
        if ORDINARY[0] < largest < ORDINARY[1]:
            return scaling
        return in_unit(float(unit_for(xp.max(scaling.norms), backend)))[0]

    @property
    def backend(self) -> Backend:
        return self.moments.backend

    @cached_property
    def most_components(self) -> int:
        return min(self.moments.rows, self.norms.shape[0] - len(self.options.unweighted))

    def scatter(self) -> Array:
        """(d, d) `Z.T @ Z`"""
        scatter = self.moments.scatter
        return scatter if self.ratio is None else _times_on_both_sides(scatter, self.ratio)

    def mean_norms(self) -> Array:
        """(d,) The length that each column of Z would have from its mean alone."""
        return abs(self.moments.mean) * self.factor * math.sqrt(self.moments.weight)


def unit_for(norms: Array, backend: Backend) -> Array:
    """Powers of two that bring `norms` into ORDINARY, as far as their type can hold such powers."""
    xp, (low, high) = backend.xp, map(math.log2, ORDINARY)
    step = high - low
    steps = xp.round((xp.log2(xp.where(norms > 0, norms, 1.0)) - (low + high) / 2) / step)
    limit = (math.log2(xp.finfo(norms.dtype).max) - 1) // step
    return 2.0 ** (step * xp.where(xp.abs(steps) > limit, xp.sign(steps) * limit, steps))


def split_sum(high: Array, low: Array, backend: Backend, dtype: DType) -> tuple[Array, Array]:
    """`high + low` as two arrays of `dtype` on `backend`: rounded, and what rounding took."""
    rounded = high + low
    if dtype == backend.xp.float32:
        source = backend_of(high)
        rounded = source.cast(source.cast(rounded, source.xp.float32), high.dtype)
    return move(rounded, backend, dtype), move((high - rounded) + low, backend, dtype)


def diagonal(scatter: Array) -> Array:
    return scatter if scatter.ndim == 1 else backend_of(scatter).xp.linalg.diagonal(scatter)


def outer(a: Array, b: Array, like: Array) -> Array:
    """The outer product, or only its diagonal if `like` is a vector."""
    return a * (b[:, None] if like.ndim == 2 else b)


def _times_on_both_sides(scatter: Array, ratio: Array) -> Array:
    scatter = scatter * ratio
    scatter *= ratio[:, None] if scatter.ndim == 2 else ratio
    return scatter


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
