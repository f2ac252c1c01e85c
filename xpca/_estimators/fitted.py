"""Fitted: everything that a fit leaves behind."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .. import steps
from .._backends import HOST, Array, Backend, DType, backend_of, move, to_host, tracing, worker_for
from .._data.integers import warn_of_rounding
from .._data.moments import Moments, split_sum
from .._data.rows import Names
from .._solvers.contract import FLOOR, Contract
from .._solvers.spectrum import Spectrum

STORAGE_ROUNDING = 0.35  # of eps: storing moves a value by under 0.3, in root mean square
TRACE = 32  # roundings in a loading, which can go and leave the components orthonormal
PER_COMPONENT = ("components", "deviations", "shares", "null")
ARRAYS = (*PER_COMPONENT, "noise", "mean", "mean_low", "scale")


@dataclass(frozen=True)
class Fitted:
    """Spreads are kept as standard deviations, whose squares may be out of the type's range."""

    components: Array  # (k, d)
    deviations: Array  # (k,)
    shares: Array  # (k,), of the total variance
    null: Array  # (k,), true where a component is only rounding
    noise: Array  # (), the deviation along each discarded axis
    mean: Array  # (d,)
    mean_low: Array  # (d,), what rounding took from `mean`
    scale: Array  # (d,)
    rows: int
    weight: float
    solver: str
    like: Array  # an empty array of the user's library and device; the above may be NumPy's
    rotated: bool = False  # whether the user has assigned axes that `deviations` do not describe
    empty: tuple[int, ...] = ()  # the columns that had no values
    gap_noise: float | None = None  # the deviation by which a fit with gaps shrank its scores

    @classmethod
    def of(
        cls, spectrum: Spectrum, solver: str, single: bool, input_eps: Array, like: Array
    ) -> "Fitted":
        scaling, backend = spectrum.scaling, spectrum.scaling.backend
        moments = scaling.moments
        xp = backend.xp
        dtype = backend.float_type(single)
        d, k = spectrum.vectors.shape
        upload = HOST.xp.array([spectrum.values, spectrum.values * spectrum.resolved])
        upload = backend.asarray(upload, backend.double)
        values, resolved = upload[0, :], upload[1, :]

        # What rounding alone puts into each component, and into all the discarded ones.
        eps, squares = backend.eps(dtype), scaling.norms**2
        stored = HOST.xp.maximum(input_eps, eps)
        stored = backend.asarray(stored, backend.double) if stored.ndim else float(stored)
        floors = rounding_floor(squares, scaling.mean_norms() ** 2, stored, eps)
        rounding = floors @ (spectrum.vectors * spectrum.vectors)
        aspect = 1 + math.sqrt(d / moments.rows)  # noise's largest singular value, over its average
        null = resolved <= aspect * xp.sqrt(rounding)
        is_noise = backend.cast(xp.sum(floors) - xp.sum(rounding) < spectrum.discarded, dtype)

        to_deviation = scaling.unit / math.sqrt(moments.weight - 1)
        axes_left = _dimensions(moments.rows, moments.weight, d) - k
        noise = math.sqrt(spectrum.discarded / axes_left) * to_deviation if axes_left > 0 else 0.0
        mean, mean_low = moments.mean_in(dtype)
        return cls(
            components=finished_axes(spectrum.vectors.T, scaling.norms > 0, dtype, backend),
            deviations=backend.cast(values * to_deviation, dtype),
            shares=backend.cast(values * values / (scaling.total or 1.0), dtype),
            null=null,
            noise=is_noise * noise,
            mean=mean,
            mean_low=mean_low,
            scale=backend.cast(scaling.scale, dtype),
            rows=moments.rows,
            weight=moments.weight,
            solver=solver,
            like=like,
        )

    @property
    def backend(self) -> Backend:
        return backend_of(self.components)

    @property
    def single(self) -> bool:
        return self.components.dtype == self.backend.xp.float32

    @property
    def axes_left(self) -> float:
        """How many axes share the noise."""
        k, d = self.components.shape
        return _dimensions(self.rows, self.weight, d - len(self.empty)) - k

    @cached_property
    def variances(self) -> Array:
        """The array that `explained_variance_` hands out, and that the user may write into."""
        return self.deviations**2

    def with_edits(self) -> "Fitted":
        """With whatever has been written into `variances`."""
        if "variances" not in vars(self):
            return self
        xp = self.backend.xp
        with self.backend.exact():
            same = self.variances == self.deviations**2
            return replace(self, deviations=xp.where(same, self.deviations, self.variances**0.5))

    def finished(self, n_components: Any) -> "Fitted":
        """Solvers find at least one component, and may work in another library on a GPU."""
        fitted = self.truncated(0) if n_components == 0 else self
        return fitted if self.backend is HOST else fitted.placed_like(self.like)

    def truncated(self, k: int) -> "Fitted":
        """The first `k` components. The variance of the others joins the noise."""
        xp, found = self.backend.xp, self.components.shape[0]
        if k == found:
            return self
        with self.backend.exact():
            unit = xp.maximum(xp.max(self.deviations), self.noise)  # keeps the squares in range
            unit = xp.where(unit > 0, unit, 1.0)
            dropped = xp.where(self.null[k:], 0.0, self.deviations[k:] / unit)
            discarded = (self.noise / unit) ** 2 * self.axes_left + dropped @ dropped
            kept = {name: getattr(self, name)[:k, ...] + 0 for name in PER_COMPONENT[:-1]}
            noise = unit * tracing.safe_sqrt(discarded / (self.axes_left + found - k))
        return replace(self, **kept, null=self.null[:k], noise=noise, gap_noise=None)

    def count_for(self, fraction: float) -> int | None:
        """How many components hold more than `fraction` of the variance; None if these do not."""
        shares, null = to_host(self.shares).astype(float), to_host(self.null)
        count = int((HOST.xp.cumulative_sum(shares[~null]) <= fraction).sum()) + 1
        return min(count, len(shares)) if count <= len(shares) or not self.noise else None

    @tracing.uncompiled
    def publish(self, derive: Callable[["Fitted"], Array]) -> Array:
        """An array derived from this model, in the user's library and on their device."""
        with self.backend.exact():
            return move(derive(self), backend_of(self.like))

    def in_users_library(self) -> "Fitted":
        origin = backend_of(self.like)
        return self.to(origin, origin.float_type(self.single))

    def placed_like(self, like: Array) -> "Fitted":
        """For a user of the library and device of `like`, and kept where such arrays are worked."""
        origin = backend_of(like)
        backend = worker_for(origin)
        moved = self.to(backend, backend.float_type(self.single or not origin.has_float64))
        return replace(moved, like=origin.empty)

    def to(self, backend: Backend, dtype: DType) -> "Fitted":
        if self.backend == backend and self.components.dtype == dtype:
            return self
        names = "components", "deviations", "shares", "noise", "scale"
        arrays = {name: move(getattr(self, name), backend, dtype) for name in names}
        with self.backend.exact():
            mean, low = split_sum(self.mean, self.mean_low, backend, dtype)
        return replace(self, **arrays, null=move(self.null, backend), mean=mean, mean_low=low)


def check_integers(moments: Moments, input_eps: Array, contract: Contract, names: Names) -> None:
    """Warn of integer columns that were rounded. Those are the ones whose `input_eps` is 0."""
    if HOST.asarray(input_eps).all():
        return
    sizes = moments.shift + moments.offset, moments.deviations
    means, deviations = to_host(moments.backend.xp.stack(sizes))
    warn_of_rounding(means * (input_eps == 0), deviations, contract.eps, contract.rtol, names)


def finished_axes(axes: Array, varies: Array, dtype: DType, backend: Backend) -> Array:
    """With standard signs, no trace of rounding on constant columns, and in C order."""
    xp = backend.xp
    axes = backend.cast(axes, dtype)
    if backend.gpu or not xp.all(varies):  # asking a GPU would take longer than doing it
        axes = xp.where(varies | (abs(axes) > TRACE * backend.eps(dtype)), axes, 0.0)
    return in_c_order(steps._with_standard_signs(axes), backend)


def in_c_order(x: Array, backend: Backend) -> Array:
    """The array API has no word for a layout, but flattening copies any other into this one."""
    return backend.xp.reshape(backend.xp.reshape(x, (-1,)), x.shape)


def _dimensions(rows: int, weight: float, d: int) -> float:
    """How many axes the data could have variance along."""
    return min(max(weight, rows), d)


def rounding_floor(squares: Array, mean_squares: Array, input_eps: Array, eps: float) -> Array:
    """What cannot be told from rounding, in a column's sum of `squares` about its mean.

    Values were rounded once to be stored, and their deviations a few times to be computed.
    """
    storing = (STORAGE_ROUNDING * input_eps) ** 2 * (squares + mean_squares)
    return storing + (FLOOR * eps) ** 2 * squares
