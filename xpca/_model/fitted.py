"""Fitted: everything that a fit leaves behind.

A model never changes. Its arrays are never written into and never given to the user, so any number
of estimators and threads can share them. An edit makes a new model, as edits.py describes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import steps
from .._backends import HOST, Array, Backend, DType, backend_of, move, to_host, tracing, worker_for
from .._data.centered import Centered
from .._data.lost_digits import require_normal
from .._data.moments import Options, split_sum
from .._solvers.contract import FLOAT32, FLOAT64, null_floor, rounding_floor
from .._solvers.request import count_for_fraction
from .._solvers.solve import Solution
from .ignored import Columns, padded, used, without

TRACE = 32  # roundings in a loading, which can go and leave the components orthonormal
PER_COMPONENT = ("components", "deviations", "shares", "null")
ARRAYS = (*PER_COMPONENT, "noise", "mean", "mean_low", "scale")


class Tail(NamedTuple):
    """Some order statistics of a sample. The ranks run from 1, for its largest, to its size."""

    ranks: tuple[int, ...]
    values: tuple[float, ...]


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
    options: Options  # that it was fitted with, whatever the estimator's parameters are now
    missing: str = "error"  # likewise
    had_weights: bool = False  # whether `PCA.fit` was given any, even if they add up to `rows`
    rotated: bool = False  # whether the user has assigned axes that `deviations` do not describe
    empty: Columns = ()  # those that had no values, whose `mean` is NaN
    unweighted: Columns = ()  # those of weight zero
    column_means: Array = None  # (d,), if it is not centred, and so `mean` is zeros
    gap_noise: float | None = None  # the deviation by which a fit with gaps shrank its scores
    # Control limits come from the T² and the Q of ordinary new rows. T² has no tail if it follows
    # the F distribution, and Q is in units of the first variance.
    t2_tail: Tail | None = None
    q_tail: Tail | None = None
    # An older file has instead the residuals' root mean square length, and their θ2 and θ3.
    residuals: tuple[float, ...] | None = None
    every_axis: bool = False  # whether all d may have variance, as in a covariance that was given
    tracked_weight: Array = None  # `weight` as a tensor, if gradients flow to the sample weights

    @classmethod
    def of(cls, solution: Solution, single: bool, input_eps: Array, like: Array) -> "Fitted":
        """In the user's units and precision. `input_eps` is as for `Rows`."""
        Z, (values, vectors, _, _), discarded, solver = solution
        backend, moments, unweighted = Z.backend, Z.moments, Z.options.unweighted
        xp, dtype = backend.xp, backend.float_type(single)
        if single and (backend.flushes or backend_of(like).flushes):
            require_normal(moments.deviations, moments.subnormals, Z.options.rescales)
        vectors = move(vectors, backend, backend.double)
        if unweighted:
            vectors = _within_weighted(vectors, unweighted, backend)
        d, k = vectors.shape[0] - len(unweighted), vectors.shape[1]

        values = np.maximum(values, 0.0)
        null, noise = _rounding(Z, values, vectors, discarded, input_eps, backend.eps(dtype))
        to_variance = 1 / (moments.weight - 1)
        axes_left = min(max(moments.weight, moments.rows), d) - k
        noise = noise / axes_left if axes_left > 0 else 0.0
        deviations = np.sqrt(values * to_variance)
        deviations = deviations if Z.unit == 1 else deviations * Z.unit
        figures = deviations, values / (Z.total or 1.0), [math.sqrt(noise * to_variance) * Z.unit]
        figures = backend.cast(
            backend.asarray(np.concat(figures), backend.double), dtype
        )  # one wait

        mean, mean_low = moments.mean_in(dtype)
        return cls(
            components=_finished_axes(vectors.T, Z.squares, dtype, backend),
            deviations=figures[:k],
            shares=figures[k : 2 * k],
            null=null,
            noise=figures[2 * k, ...],
            mean=mean,
            mean_low=mean_low,
            scale=xp.ones_like(mean) if Z.scale is None else backend.cast(Z.scale, dtype),
            rows=moments.rows,
            weight=moments.weight,
            solver=solver,
            like=like,
            options=Z.options,
            unweighted=unweighted,
            column_means=None if Z.options.center else backend.cast(Z.spread.mean, dtype),
        )

    @property
    def backend(self) -> Backend:
        return backend_of(self.components)

    @property
    def single(self) -> bool:
        return self.components.dtype == self.backend.xp.float32

    @property
    def weighted(self) -> bool:
        return self.had_weights or self.weight != self.rows

    @property
    def total_weight(self) -> Any:
        """`weight`, for whatever should have a derivative in it."""
        return self.weight if self.tracked_weight is None else self.tracked_weight

    @property
    def count(self) -> Any:
        """How many rows the data stands for. A row counts once, even with a weight under 1."""
        if (weight := self.tracked_weight) is None:
            return max(self.weight, self.rows)
        return self.backend.xp.maximum(weight, weight.new_tensor(self.rows))

    @property
    def axes_left(self) -> Any:
        """How many axes share the noise."""
        axes = self.width if self.every_axis else min(self.width, self.count)
        return axes - self.components.shape[0]

    @property
    def ignored(self) -> Columns:
        """The columns that take no part. Their loadings are 0 and their scale is 1."""
        return tuple(sorted({*self.empty, *self.unweighted}))

    @property
    def width(self) -> int:
        """How many columns take part."""
        return self.components.shape[1] - len(self.ignored)

    @property
    def used(self) -> Array:
        """(d,) False in the `ignored` columns."""
        return self.backend.asarray(used(self.components.shape[1], self.ignored))

    def masked(self, x: Array) -> Array:
        """(..., d) `x` with zeros in the `ignored` columns."""
        return self.backend.xp.where(self.used, x, 0.0) if self.empty or self.unweighted else x

    def blanked(self, x: Array, value: float = math.nan) -> Array:
        """(..., d) `x` with `value` in the `empty` columns."""
        return (
            self.backend.xp.where(self.backend.xp.isnan(self.mean), value, x) if self.empty else x
        )

    def with_zero_means(self) -> "Fitted":
        """In the `empty` columns, for products with their zero loadings."""
        with self.backend.exact():
            return replace(self, mean=self.blanked(self.mean, 0.0)) if self.empty else self

    @property
    def loadings(self) -> Array:
        """(d, k)"""
        self.require_variances()
        return self.components.T * self.deviations

    def require_variances(self) -> None:
        """Refuse to go on if the variances are not those of the axes."""
        if self.rotated:
            raise ValueError(
                "components_ was assigned new axes, but explained_variance_ still belongs to the "
                "old ones. Now assign explained_variance_ the variances along the new axes."
            )

    def detached(self) -> "Fitted":
        """Out of any graph of gradients, which could not be copied."""
        tracked = {name: x for name, x in vars(self).items() if tracing.requires_grad(x)}
        return replace(self, **{name: x.detach() for name, x in tracked.items()})

    def finished(self, n_components: Any) -> "Fitted":
        """Solvers find at least one component, and may work in another library or place."""
        fitted = self.truncated(0) if n_components == 0 else self
        if self.backend is HOST and not backend_of(self.like).gpu:
            return fitted  # the model of any array on a CPU is kept in NumPy
        return fitted.placed_like(self.like)

    def truncated(self, k: int) -> "Fitted":
        """The first `k` components. The variance of the others joins the noise."""
        xp, found = self.backend.xp, self.components.shape[0]
        if k == found:
            return self
        with tracing.outside_inference(), self.backend.exact():
            unit = xp.maximum(xp.max(self.deviations), self.noise)  # keeps the squares in range
            unit = xp.where(unit > 0, unit, 1.0)
            dropped = xp.where(self.null[k:], 0.0, self.deviations[k:] / unit)
            discarded = (self.noise / unit) ** 2 * self.axes_left + dropped @ dropped
            kept = {name: getattr(self, name)[:k, ...] + 0 for name in PER_COMPONENT[:-1]}
            noise = unit * tracing.safe_sqrt(discarded / (self.axes_left + found - k))
        smaller = replace(self, **kept, null=self.null[:k], noise=noise, gap_noise=None)
        return smaller.without_limits()

    def without_limits(self) -> "Fitted":
        """For a change to the model after which ordinary rows would have another T² or Q."""
        return replace(self, t2_tail=None, q_tail=None, residuals=None)

    def count_for(self, fraction: float) -> int | None:
        """How many components hold more than `fraction` of the variance; None if these do not."""
        self.require_variances()
        shares = to_host(self.shares).astype(float)
        count = count_for_fraction(shares, fraction, FLOAT32 if self.single else FLOAT64)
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
        with tracing.outside_inference():
            moved = self.to(backend, backend.float_type(self.single or not origin.has_float64))
        return replace(moved, like=origin.empty)

    def to(self, backend: Backend, dtype: DType) -> "Fitted":
        if self.backend == backend and self.components.dtype == dtype:
            return self
        names = ["components", "deviations", "shares", "noise", "scale"]
        names += ["column_means"] * (self.column_means is not None)
        arrays = {name: move(getattr(self, name), backend, dtype) for name in names}
        with self.backend.exact():
            mean, low = split_sum(self.mean, self.mean_low, backend, dtype)
        if self.empty:
            with backend.exact():
                low = backend.xp.where(backend.xp.isnan(mean), 0.0, low)
        arrays |= {"null": move(self.null, backend), "mean": mean, "mean_low": low}
        tracked = self.tracked_weight if backend.xp is self.backend.xp else None
        weight = None if tracked is None else move(tracked, backend, dtype)
        return replace(self, **arrays, tracked_weight=weight)


def _rounding(
    Z: Centered, values: Array, vectors: Array, discarded: float, input_eps: Array, eps: float
) -> tuple[Array, float]:
    """The components that rounding could have made; and `discarded`, or 0 if it could make that."""
    backend, xp, moments = Z.backend, Z.backend.xp, Z.moments
    floor = null_floor(math.sqrt(values[0]), math.sqrt(moments.weight - 1) / Z.unit, eps) ** 2
    least = min(float(values[-1]), discarded or math.inf)
    # The largest singular value of noise is this many times its average one.
    aspect = 1 + math.sqrt(vectors.shape[0] / moments.rows)

    # Usually all are far above the rounding of all the columns together.
    if Z.factor is None and isinstance(input_eps, float):
        whole = rounding_floor(Z.total, moments.weight * moments.size, input_eps, eps)
        if least > floor + aspect**2 * whole:
            return xp.zeros(len(values), dtype=xp.bool, device=backend.device), discarded

    if not isinstance(input_eps, float):
        input_eps = backend.asarray(input_eps, backend.double)
    floors = rounding_floor(Z.squares, Z.mean_squares(), input_eps, eps)
    along = floors @ (vectors * vectors)
    null = backend.asarray(values - floor, backend.double) <= aspect**2 * along
    is_noise = discarded and least > floor and discarded > float(xp.sum(floors) - xp.sum(along))
    return null, discarded if is_noise else 0.0


def _within_weighted(vectors: Array, unweighted: Columns, backend: Backend) -> Array:
    """A solver takes the `unweighted` columns for constants, so its null axes may lie in them."""
    # Unlike Gram-Schmidt, Householder's QR completes a basis where an axis has vanished.
    return padded(backend.xp.linalg.qr(without(vectors.T, unweighted).T)[0].T, unweighted, 0.0).T


def _finished_axes(axes: Array, squares: Array, dtype: DType, backend: Backend) -> Array:
    """With standard signs, no trace of rounding on constant columns, and in C order."""
    xp = backend.xp
    axes = backend.cast(axes, dtype)
    if backend.gpu or not xp.all(squares):  # asking a GPU would take longer than doing it
        axes = xp.where((squares > 0) | (abs(axes) > TRACE * backend.eps(dtype)), axes, 0.0)
    return in_c_order(steps._with_standard_signs(axes), backend)


def in_c_order(x: Array, backend: Backend) -> Array:
    """The array API has no word for a layout, but flattening copies any other into this one."""
    return backend.xp.reshape(backend.xp.reshape(x, (-1,)), x.shape)
