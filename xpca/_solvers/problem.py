"""The shape of a fit, and estimated seconds for the solvers' building blocks."""

import math
from typing import NamedTuple

from .._backends import DType
from .._costs import CPU, DOUBLE, HALF, RESULT_MOVES, SINGLE, Costs, Machine, machine_for
from .._data.rows import Rows
from .contract import FLOAT32, FLOAT64
from .probes import PROBES
from .request import OVERSAMPLING, Request

MANY = 4  # k counts as many above a quarter of the side, and the last values are then in doubt


class Estimate(NamedTuple):
    """One way to run a solver."""

    seconds: float
    precision: int  # of the products that would give its accuracy
    memory: float  # its peak, in bytes


class Problem(NamedTuple):
    n: int
    d: int
    k: int | None  # None for a fraction of the variance
    precision: int = SINGLE  # of the results
    highest: int = DOUBLE  # the device's precision
    machine: Machine = CPU
    costs: Costs = Costs()

    @classmethod
    def of(cls, rows: Rows, request: Request) -> "Problem":
        k, machine = request.k_of(min(rows.shape)), machine_for(rows.backend)
        highest = DOUBLE if rows.backend.has_float64 else SINGLE
        return cls(*rows.shape, k, SINGLE if rows.single else DOUBLE, highest, machine, rows.costs)

    @property
    def short(self) -> int:
        return min(self.n, self.d)

    @property
    def rtol(self) -> float:
        return (FLOAT32 if self.precision == SINGLE else FLOAT64).rtol

    @property
    def ordered(self) -> bool:
        """As for `Rows`. If not, each pass may run a network, and there is no transpose."""
        return self.costs.by_columns < math.inf

    @property
    def wants_many(self) -> bool:
        return MANY * (self.k or OVERSAMPLING) > self.short

    def precisions(self, *, tensor_cores: bool) -> list[int]:
        """Those worth trying. Tensor cores need dense blocks, and few components to polish."""
        dense = self.costs.multiply == 1
        half = tensor_cores and dense and not self.wants_many and self.machine.rate(HALF)
        lowest = HALF if half and self.precision == SINGLE else self.precision
        return sorted({lowest, self.precision, self.highest})

    def pass_seconds(self, width: int = 0, precision: int | None = None) -> float:
        """To read the data and multiply it by `width` vectors."""
        machine, costs, size = self.machine, self.costs, self.n * self.d
        precision = precision or self.precision
        converting = machine.converting * min(costs.multiply, 1) * (precision != self.precision)
        moved = size * (costs.read * self.precision / SINGLE + converting)
        moved += RESULT_MOVES * max(self.n, self.d) * width
        multiplying = 2 * size * width * costs.multiply / machine.rate(max(precision, SINGLE))
        return machine.step + moved / machine.stream + multiplying

    def measure_seconds(self, precision: int) -> float:
        """To learn the error of a product. In float64, a proof usually settles it."""
        if precision == DOUBLE:
            return 0.0
        if self.wants_many:
            polishing = self.machine.eigh_seconds(self.short)
            return self.pass_seconds(self.short + PROBES, SINGLE) + polishing
        width = (self.k or 0) + OVERSAMPLING if precision == HALF else PROBES
        return self.pass_seconds(width + PROBES, SINGLE)


def dtype_for(precision: int, rows: Rows) -> DType:
    backend, xp = rows.backend, rows.backend.xp
    if precision > HALF:
        return backend.float_type(single=precision == SINGLE)
    # Only input that came in float16 is sure to fit its range.
    fits = rows.input_eps == backend.eps(xp.float16) and rows.weights is None
    return xp.float16 if fits else xp.bfloat16
