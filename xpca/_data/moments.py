"""Moments: all that PCA needs to know of some rows, in a form that merges exactly."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from .._backends import Array, Backend, DType, backend_of, move

ORDINARY = (2.0**-12, 2.0**20)  # norms whose fourth powers are safe in float32


@dataclass(frozen=True)
class Moments:
    """The weight, mean and scatter of some rows. Arrays are in double precision.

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

    @cached_property
    def backend(self) -> Backend:
        return backend_of(self.shift)

    @cached_property
    def norms(self) -> Array:
        """(d,) The length of each centred column."""
        norms = self.backend.xp.sqrt(abs(diagonal(self.scatter)))
        return norms if self.unit is None else norms * self.unit

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque)."""
        if not other.weight or not self.weight:
            return self if self.weight else other
        backend, xp = self.backend, self.backend.xp
        weight = self.weight + other.weight
        apart = (other.shift - self.shift) + (other.offset - self.offset)
        between = apart * math.sqrt(self.weight / weight * other.weight)
        a, b, unit = self, other, None
        if self.unit is not None or other.unit is not None:
            unit = unit_for(xp.maximum(xp.maximum(a.norms, b.norms), abs(between)), backend)
            a, b, between = a.in_units(unit), b.in_units(unit), between / unit

        scatter = outer(between, like=self.scatter)
        scatter += a.scatter
        scatter += b.scatter
        offset = self.offset + apart * (other.weight / weight)
        shift, offset = split_sum(self.shift, offset, backend, offset.dtype)
        # Each merge rounds the sum once, and m such roundings add up to about sqrt(m) of them.
        share = math.sqrt(min(a.weight, b.weight) / weight) / 4
        rounded = between * between + share * diagonal(scatter)
        error = a.error + b.error + backend.eps(scatter.dtype) * rounded
        return Moments(a.rows + b.rows, weight, shift, offset, scatter, error, unit)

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
        scatter = self.scatter * ratio
        scatter *= ratio[:, None] if scatter.ndim == 2 else ratio
        return replace(self, unit=unit, scatter=scatter, error=self.error * ratio * ratio)

    def to(self, backend: Backend) -> "Moments":
        if backend == self.backend:
            return self
        with self.backend.exact():
            mean = split_sum(self.shift, self.offset, backend, backend.double)
        scatter, error = (move(x, backend, backend.double) for x in (self.scatter, self.error))
        unit = None if self.unit is None else move(self.unit, backend, backend.double)
        return Moments(self.rows, self.weight, *mean, scatter, error, unit)


def merge_all(parts: Iterable[Moments]) -> Moments:
    return reduce(Moments.merge, parts)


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


def outer(vector: Array, like: Array) -> Array:
    """The outer product of `vector` with itself, or only its diagonal if `like` is a vector."""
    return vector * (vector[:, None] if like.ndim == 2 else vector)
