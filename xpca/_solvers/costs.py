"""The cost table, and estimated seconds for the solvers' building blocks.

Estimates only rank the routes, so a model machine will do. They depend on the problem's shape
alone. A container adds its own `Costs`, as multiples of a dense array's.
"""

import math
from typing import NamedTuple

from .._backends import Backend, DType
from .._data.rows import Costs, Rows
from .probes import PROBES
from .request import SPARE, Request

HALF, SINGLE, DOUBLE = 2, 4, 8  # precisions, as the bytes in a number; HALF means tensor cores


class Machine(NamedTuple):
    flops: tuple[float, float, float]  # a second in a large product, in each precision
    stream: float  # float32 elements a second that a thin product reads
    eigh: tuple[float, float, float]  # seconds for a side of 1: cubic, square and linear terms
    converting: float  # reads that a change of precision adds to a pass
    step: float  # fixed seconds in a pass or a Lanczos step
    affordable_side: int  # of a matrix worth forming on the chance that a loader's rows are many
    largest_eigh: float = math.inf

    def rate(self, precision: int) -> float:
        return self.flops[(HALF, SINGLE, DOUBLE).index(precision)]

    def eigh_seconds(self, side: float) -> float:
        cubic, square, linear = self.eigh
        return ((cubic * side + square) * side + linear) * side


# The table. The CPU is two cores with OpenBLAS, and the GPU is an H100.
CPU = Machine(
    flops=(0, 1e11, 5e10),
    stream=2e9,
    eigh=(1.5e-10, 9e-8, 0),
    converting=1,
    step=2.5e-4,
    affordable_side=4096,
)
GPU = Machine(
    flops=(6e14, 5e13, 5e13),
    stream=6e11,
    eigh=(1.3e-12, 0, 1e-5),
    converting=4,
    step=8e-4,
    affordable_side=16_384,
    largest_eigh=23_000,  # cuSOLVER's fails on sides not much larger
)
TENSOR_CORES = (8, 0)  # the compute capability from which they take bfloat16
FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}  # those of the data centre cards
SLOW_FLOAT64 = 32  # times as long, or more, that the other cards take
RESULT_MOVES = 4  # times that a thin product's result is written or read
ORTHOGONALIZING = 8  # operations for each entry of a Lanczos basis and vector of a block
QR_SLOWDOWN = 10  # of a blocked QR, against a symmetric product of the same rows
# How long an iteration takes is known only once it has begun. So it is tried only where, on the
# steepest spectrum, it would be this many times quicker: for a given k, and for a fraction.
ITERATION_MARGINS = (2, 8)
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
    def ordered(self) -> bool:
        """As for `Rows`. If not, each pass may run a network, and there is no transpose."""
        return self.costs.by_columns < math.inf

    @property
    def wants_many(self) -> bool:
        return MANY * (self.k or SPARE) > self.short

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
        width = (self.k or 0) + SPARE if precision == HALF else PROBES
        return self.pass_seconds(width + PROBES, SINGLE)


def machine_for(backend: Backend) -> Machine:
    if not backend.gpu:
        return CPU
    (half, single, double), capability = GPU.flops, backend.capability()
    if not capability or capability < TENSOR_CORES:
        half = 0
    if capability and capability not in FAST_FLOAT64:
        double /= SLOW_FLOAT64
    return GPU._replace(flops=(half, single, double))


def dtype_for(precision: int, rows: Rows) -> DType:
    backend, xp = rows.backend, rows.backend.xp
    if precision > HALF:
        return backend.float_type(single=precision == SINGLE)
    # Only input that came in float16 is sure to fit its range.
    fits = rows.input_eps == backend.eps(xp.float16) and rows.weights is None
    return xp.float16 if fits else xp.bfloat16
