"""The accuracy contract: `|s - s_ref| <= rtol * s_ref + 20 * eps * s_ref[0]`."""

from typing import NamedTuple

from .._backends import Array, Backend, DType

RTOL = {"float32": 5e-5, "float64": 1e-8}
FLOOR = 20  # roundings of the largest singular value


class Contract(NamedTuple):
    rtol: float
    eps: float

    @classmethod
    def of(cls, backend: Backend, dtype: DType) -> "Contract":
        return cls(
            RTOL["float32" if dtype == backend.xp.float32 else "float64"], backend.eps(dtype)
        )

    def floor(self, largest: Array) -> Array:
        """The singular value that cannot be told from zero beside the `largest` one."""
        return FLOOR * self.eps * largest

    def allowed(self, squares: Array, largest: Array = None) -> Array:
        """How far each of these descending squared singular values may be off."""
        values = abs(squares) ** 0.5
        margin = self.rtol * values + self.floor(values[0] if largest is None else largest)
        return margin * (values + abs(values - margin))

    def rank(self, squares: Array) -> int:
        """How many of them are above the floor."""
        return int((squares > self.floor(abs(squares[0]) ** 0.5) ** 2).sum())
