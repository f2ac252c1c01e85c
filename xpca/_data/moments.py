"""Moments: all that PCA needs to know of some rows, and the options that rescale them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from .._backends import Array, Backend, DType, backend_of, floats, move
from .._backends.base import PRODUCT_RUN
from .._backends.tracing import namespace
from .._errors import TooFewRowsError

# The divisor is the sum of the weights less 1. Weights meant to sum to 1 miss it by rounding,
# which in half precision comes to nearly 1%.
LEAST_WEIGHT = 1.01


@dataclass
class Moments:
    """The weight, mean and scatter of some rows, in double precision. They merge exactly.

    The mean is `shift + offset`, kept apart because their sum would round away digits that
    matter when the mean is far larger than the spread. If the products were in float64, rounding
    has moved entry (i, j) of the scatter by at most `sqrt(error[i] * error[j])`.
    """

    rows: int  # those of positive weight
    weight: float
    shift: Array  # (d,)
    offset: Array  # (d,)
    scatter: Array  # (d, d), the sum of products of deviations; or (d,), its diagonal alone
    error: Array  # (d,)
    unit: Array = None  # (d,), powers of two in which those two measure each column; None for ones
    subnormals: Array = 0  # (d,) on the host: how many values the library took for zero
    squares: Array = field(init=False)  # (d,), the diagonal of the scatter
    _sizes: list[float] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.squares = abs(diagonal(self.scatter))

    @property  # not cached, since a pickle's arrays may be loaded onto another device
    def backend(self) -> Backend:
        return backend_of(self.shift)

    @property
    def total(self) -> float:
        """The sum of the squares."""
        return (self._sizes or self._read_sizes())[0]

    @property
    def size(self) -> float:
        """The squared length of the mean."""
        return (self._sizes or self._read_sizes())[1]

    def _read_sizes(self) -> list[float]:
        """Both at once, and only once, since that waits for a GPU."""
        backend, mean = backend_of(self.shift), self.shift + self.offset
        self._sizes = floats(backend, backend.xp.sum(self.squares), mean @ mean)
        return self._sizes

    @cached_property
    def norms(self) -> Array:
        """(d,) The length of each centred column."""
        norms = self.backend.xp.sqrt(self.squares)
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

        scatter = backend.add_outer(a.scatter + b.scatter, between, between)
        # From the heavier side, so that a distant mean of little weight leaves no rounding.
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        offset = heavy.offset + heavy._distance(light) * (light.weight / weight)
        shift, offset = split_sum(heavy.shift, offset, backend, offset.dtype)
        # Each merge rounds the sum once, and m such roundings add up to about sqrt(m) of them.
        share = math.sqrt(min(a.weight, b.weight) / weight)
        rounded = 4 * between * between + share * diagonal(scatter)
        error = a.error + b.error + backend.eps(scatter.dtype) / 4 * rounded
        subnormals = a.subnormals + b.subnormals
        return Moments(a.rows + b.rows, weight, shift, offset, scatter, error, unit, subnormals)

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
        self.require_spread()
        half = self.scatter / (self.weight - 1) / 2
        matrix = half + half.T  # a GPU's product may round its two triangles differently
        return matrix if self.unit is None else times_on_both_sides(matrix, self.unit)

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
        scatter = times_on_both_sides(self.scatter, ratio)
        return replace(self, unit=unit, scatter=scatter, error=self.error * ratio * ratio)

    def to(self, backend: Backend) -> "Moments":
        if backend == self.backend:
            return self
        with self.backend.exact():
            mean = split_sum(self.shift, self.offset, backend, backend.double)
        scatter, error = (move(x, backend, backend.double) for x in (self.scatter, self.error))
        unit = None if self.unit is None else move(self.unit, backend, backend.double)
        with backend.exact():
            return Moments(self.rows, self.weight, *mean, scatter, error, unit, self.subnormals)

    def columns(self) -> "Moments":
        """With only the diagonal of the scatter."""
        return replace(self, scatter=self.squares)

    @property
    def in_safe_range(self) -> bool:
        """Whether float32 holds `total**2` unscaled, as the length of `Z.T @ Z @ v` needs."""
        return self.unit is None and 2.0**-24 < self.total < 2.0**50

    def require_spread(self) -> None:
        """Refuse rows that are too few to have a variance."""
        if self.weight > LEAST_WEIGHT:
            return
        if self.weight == self.rows == 1:
            raise TooFewRowsError(
                "PCA needs at least 2 rows to measure variance, but got 1 sample."
            )
        if not self.weight:
            raise TooFewRowsError("Every sample weight is zero, so no rows are left to fit.")
        raise TooFewRowsError(
            f"The sample weights sum to {self.weight:g}. Weights count rows, so their sum must be "
            "well above 1: rescale them, as in w * len(w) / w.sum()."
        )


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
        weights = self.feature_weight
        return tuple(j for j, weight in enumerate(weights) if not weight) if weights else ()


def product_rounding(length: int, height: int) -> float:
    """The classical bound on an entry's error in a float64 product, over its columns' lengths.

    Each addition may round by half an epsilon. The `length` terms are added in runs, the runs in
    blocks of `height` terms, and then the blocks.
    """
    height = max(1, min(length, height))
    return 2.0**-53 * (min(height, PRODUCT_RUN) + height / PRODUCT_RUN + length / height + 2)


def unit_for(norms: Array, backend: Backend) -> Array:
    """Powers of two that bring `norms` to where their fourth powers are safe in float32."""
    xp, (low, high) = backend.xp, (-12, 20)  # the exponents of that range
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
    return scatter if scatter.ndim == 1 else namespace(scatter).linalg.diagonal(scatter)


def times_on_both_sides(scatter: Array, ratio: Array) -> Array:
    scatter = scatter * ratio
    scatter *= ratio[:, None] if scatter.ndim == 2 else ratio
    return scatter
