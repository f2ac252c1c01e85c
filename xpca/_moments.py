"""Moments: all that PCA needs to know of some rows, in a form that merges exactly."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from ._backends import Array, Backend, DType, backend_of, move

ORDINARY = (2.0**-12, 2.0**20)  # norms whose fourth powers are safe in float32


@dataclass(frozen=True)
class Moments:
    """The weight, mean and scatter of some rows. Arrays are in the device's widest type.

    The mean is `shift + offset`, kept apart because their sum would round away digits that
    matter when the mean is far larger than the spread.
    """

    rows: int  # those of positive weight
    weight: float
    shift: Array  # (d,)
    offset: Array  # (d,)
    unit: Array  # (d,), powers of two in which `scatter` and `error` measure each column
    scatter: Array  # (d, d), the sum of products of deviations; or (d,), its diagonal alone
    error: Array  # (d,), how much rounding each column's products may carry

    @property
    def backend(self) -> Backend:
        return backend_of(self.shift)

    @cached_property
    def norms(self) -> Array:
        """(d,) The length of each centred column."""
        xp = self.backend.xp
        return xp.sqrt(xp.abs(diagonal(self.scatter))) * self.unit

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque)."""
        if not other.weight or not self.weight:
            return self if self.weight else other
        xp = self.backend.xp
        weight = self.weight + other.weight
        apart = (other.shift - self.shift) + (other.offset - self.offset)
        between = apart * math.sqrt(self.weight / weight * other.weight)
        norms = xp.maximum(xp.maximum(self.norms, other.norms), xp.abs(between))
        unit = unit_for(norms, self.backend)
        a, b = self.in_units(unit), other.in_units(unit)

        scatter = outer(between / unit, like=self.scatter)
        scatter += a.scatter
        scatter += b.scatter
        offset = self.offset + apart * (other.weight / weight)
        shift, offset = split_sum(self.shift, offset, self.backend, offset.dtype)
        error = a.error + b.error + self.backend.eps(unit.dtype) * (between / unit) ** 2
        return Moments(self.rows + other.rows, weight, shift, offset, unit, scatter, error)

    def in_units(self, unit: Array) -> "Moments":
        xp = self.backend.xp
        ratio = xp.where(diagonal(self.scatter) == 0, 1.0, self.unit / unit)
        if xp.all(ratio == 1):
            return replace(self, unit=unit)
        scatter = self.scatter * ratio
        scatter *= ratio[:, None] if scatter.ndim == 2 else ratio
        return replace(self, unit=unit, scatter=scatter, error=self.error * ratio * ratio)

    def to(self, backend: Backend) -> "Moments":
        if backend == self.backend:
            return self
        with self.backend.exact():
            mean = split_sum(self.shift, self.offset, backend, backend.wide)
        arrays = (move(x, backend, backend.wide) for x in (self.unit, self.scatter, self.error))
        return Moments(self.rows, self.weight, *mean, *arrays)

    def about_origin(self) -> "Moments":
        """The same rows as if their mean were zero, which is what `center=False` asks for."""
        zero = self.backend.xp.zeros_like(self.shift)
        # Any two equal weights with means at +m and -m have the scatter of m about zero.
        half = replace(self, weight=self.weight / 2)
        mirror = replace(half, rows=0, shift=-self.shift, offset=-self.offset)
        both = half.merge(replace(mirror, scatter=self.scatter * 0, error=zero))
        return replace(both, shift=zero, offset=zero)


def merge_all(parts: Iterable[Moments]) -> Moments:
    return reduce(Moments.merge, parts)


def unit_for(norms: Array, backend: Backend) -> Array:
    """Powers of two that bring `norms` into ORDINARY.

    They are 2**32 apart, so that for most data all are 1 and nothing needs scaling.
    """
    xp = backend.xp
    steps = xp.round((xp.log2(xp.where(norms > 0, norms, 1.0)) - 4) / 32)
    limit = 3.0 if norms.dtype == xp.float32 else 31.0
    return 2.0 ** (32 * xp.where(xp.abs(steps) > limit, xp.sign(steps) * limit, steps))


def split_sum(high: Array, low: Array, backend: Backend, dtype: DType) -> tuple[Array, Array]:
    """`high + low` as two arrays of `dtype` on `backend`: rounded, and what rounding took."""
    source = backend_of(high)
    rounded = high + low
    if dtype == backend.xp.float32:
        rounded = source.cast(source.cast(rounded, source.xp.float32), high.dtype)
    return move(rounded, backend, dtype), move((high - rounded) + low, backend, dtype)


def diagonal(scatter: Array) -> Array:
    return scatter if scatter.ndim == 1 else backend_of(scatter).xp.linalg.diagonal(scatter)


def outer(vector: Array, like: Array) -> Array:
    """The outer product of `vector` with itself, or only its diagonal if `like` is a vector."""
    return vector * (vector[:, None] if like.ndim == 2 else vector)
