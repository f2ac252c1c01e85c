"""Fitted: everything that a fit leaves behind."""

import math
from dataclasses import dataclass, replace

from ._backends import Array, Backend, DType, backend_of, move
from ._contract import Contract
from ._moments import move_split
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

    @classmethod
    def of(cls, spectrum: Spectrum, solver: str, home: Backend, dtype: DType) -> "Fitted":
        """The model for a `spectrum`, in arrays of `dtype` on `home`."""
        scaling, values = spectrum.scaling, spectrum.values
        moments, contract = scaling.moments, Contract.of(home, dtype)
        d, k = spectrum.vectors.shape
        to_deviation = scaling.unit / math.sqrt(moments.weight - 1)
        axes_left = min(max(moments.weight, moments.rows), d) - k
        noise = math.sqrt(spectrum.discarded / axes_left) if axes_left > 0 else 0.0
        if noise <= contract.floor(values[0]):
            noise = 0.0
        return cls(
            move(_with_standard_signs(spectrum.vectors.T, contract), home, dtype),
            home.asarray(values * to_deviation, dtype),
            home.asarray(values**2 / (scaling.total or 1.0), dtype),
            move(_null_axes(spectrum, contract), home),
            home.asarray(noise * to_deviation, dtype),
            *move_split(moments.shift, moments.offset, home, dtype),
            move(scaling.scale, home, dtype),
            moments.rows,
            moments.weight,
            solver,
        )

    @property
    def backend(self) -> Backend:
        return backend_of(self.components)

    def to(self, backend: Backend, dtype: DType) -> "Fitted":
        if self.backend == backend and self.components.dtype == dtype:
            return self
        names = "components", "deviations", "shares", "noise", "scale"
        arrays = {name: move(getattr(self, name), backend, dtype) for name in names}
        mean, low = move_split(self.mean, self.mean_low, backend, dtype)
        return replace(self, **arrays, null=move(self.null, backend), mean=mean, mean_low=low)


def _with_standard_signs(components: Array, contract: Contract) -> Array:
    """Make the largest loading positive. Of near ties the first, so rounding cannot flip it."""
    xp = backend_of(components).xp
    sizes = xp.abs(components)
    near = sizes >= xp.max(sizes, axis=1, keepdims=True) * (1 - math.sqrt(contract.eps))
    first = xp.argmax(xp.astype(near, xp.int8), axis=1, keepdims=True)
    return components * xp.sign(xp.take_along_axis(components, first, axis=1)) + 0.0  # no -0.0


def _null_axes(spectrum: Spectrum, contract: Contract) -> Array:
    """Which components are no larger than the rounding in the solver, or in the input itself."""
    scaling, vectors = spectrum.scaling, spectrum.vectors
    backend, xp = scaling.moments.backend, scaling.moments.backend.xp
    solver = max(contract.floor(float(spectrum.values[0])), math.sqrt(spectrum.blur))
    # Storing a value rounds it by under 0.3 eps of its size, in root mean square.
    aspect = 1 + math.sqrt(vectors.shape[0] / scaling.moments.rows)
    grain = backend.cast(scaling.reach * (0.35 * contract.eps * aspect), vectors.dtype)
    stored = xp.sqrt((grain * grain) @ (vectors * vectors))
    return backend.asarray(spectrum.values - solver, vectors.dtype) <= stored
