"""Fitted: everything that a fit leaves behind."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ._backends import Array, Backend, DType, backend_of, move
from ._contract import Contract
from ._moments import split_sum
from ._spectrum import Spectrum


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

    @classmethod
    def of(cls, spectrum: Spectrum, solver: str, dtype: DType, like: Array) -> "Fitted":
        scaling, values, moments = spectrum.scaling, spectrum.values, spectrum.scaling.moments
        backend, (d, k) = moments.backend, spectrum.vectors.shape
        contract = Contract.of(backend, dtype)
        to_deviation = scaling.unit / math.sqrt(moments.weight - 1)
        axes_left = min(max(moments.weight, moments.rows), d) - k
        noise = math.sqrt(spectrum.discarded / axes_left) if axes_left > 0 else 0.0
        if noise <= contract.floor(values[0]):
            noise = 0.0
        return cls(
            _with_standard_signs(backend.cast(spectrum.vectors.T, dtype), contract),
            backend.asarray(values * to_deviation, dtype),
            backend.asarray(values**2 / (scaling.total or 1.0), dtype),
            _null_axes(spectrum, contract),
            backend.asarray(noise * to_deviation, dtype),
            *split_sum(moments.shift, moments.offset, backend, dtype),
            backend.cast(scaling.scale, dtype),
            moments.rows,
            moments.weight,
            solver,
            like,
        )

    @property
    def backend(self) -> Backend:
        return backend_of(self.components)

    @property
    def single(self) -> bool:
        return self.components.dtype == self.backend.xp.float32

    def publish(self, derive: Callable[["Fitted"], Array]) -> Array:
        """An array derived from this model, in the user's library and on their device."""
        with self.backend.exact():
            return move(derive(self), backend_of(self.like))

    def at_home(self) -> "Fitted":
        """With every array in the user's library."""
        home = backend_of(self.like)
        return self.to(home, home.precision(self.single))

    def to(self, backend: Backend, dtype: DType) -> "Fitted":
        if self.backend == backend and self.components.dtype == dtype:
            return self
        names = "components", "deviations", "shares", "noise", "scale"
        arrays = {name: move(getattr(self, name), backend, dtype) for name in names}
        with self.backend.exact():
            mean, low = split_sum(self.mean, self.mean_low, backend, dtype)
        return replace(self, **arrays, null=move(self.null, backend), mean=mean, mean_low=low)


def _with_standard_signs(components: Array, contract: Contract) -> Array:
    """Make the largest loading positive. Of near ties the first, so rounding cannot flip it."""
    backend, k = backend_of(components), components.shape[0]
    xp, sizes = backend.xp, abs(components)
    near = sizes >= xp.max(sizes, axis=1, keepdims=True) * (1 - math.sqrt(contract.eps))
    first = xp.argmax(backend.cast(near, xp.int8), axis=1)
    leading = components[xp.arange(k, device=backend.device), first]
    return components * xp.sign(leading)[:, None] + 0.0  # adding zero turns -0.0 into 0.0


def _null_axes(spectrum: Spectrum, contract: Contract) -> Array:
    """Which components are no larger than the rounding in the solver, or in the input itself."""
    scaling, vectors = spectrum.scaling, spectrum.vectors
    backend, moments = scaling.moments.backend, scaling.moments
    solver = max(contract.floor(float(spectrum.values[0])), math.sqrt(spectrum.blur))
    # Storing a value rounds it by under 0.3 eps of its size, in root mean square.
    aspect = 1 + math.sqrt(vectors.shape[0] / moments.rows)
    grain = 0.35 * contract.eps * aspect * math.sqrt(moments.weight)
    sizes = backend.cast(moments.shift * scaling.factor, vectors.dtype)
    margins = backend.asarray((spectrum.values - solver) / grain, vectors.dtype)
    return margins <= backend.xp.sqrt((sizes * sizes) @ (vectors * vectors))
