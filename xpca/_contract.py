"""The accuracy contract: `|s - s_ref| <= rtol * s_ref + 20 * eps * s_ref[0]`."""

from dataclasses import dataclass

from ._backends import Array, Backend, DType


@dataclass(frozen=True)
class Contract:
    rtol: float
    eps: float

    @classmethod
    def of(cls, backend: Backend, dtype: DType) -> "Contract":
        return cls(5e-5 if dtype == backend.xp.float32 else 1e-8, backend.eps(dtype))

    def floor(self, largest: float) -> float:
        """The singular value that cannot be told from zero beside the `largest` one."""
        return 20 * self.eps * largest

    def allowance(self, squares: Array) -> Array:
        """How far each of these descending squared singular values may be off."""
        values = abs(squares) ** 0.5
        margin = self.rtol * values + self.floor(values[0])
        return margin * (values + abs(values - margin))
