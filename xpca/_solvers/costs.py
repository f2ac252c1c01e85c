"""Estimated seconds for the solvers' building blocks, as pure functions of the problem's shape.

They only rank the solvers, so a model machine will do.
"""

import math
from typing import NamedTuple

from .._backends import Backend, DType
from .._data.rows import Costs, Rows
from .measure import PROBES
from .request import SPARE, Request

HALF, SINGLE, DOUBLE = 2, 4, 8  # precisions, as the bytes in a number; HALF means tensor cores
TYPICAL_K = 32  # taken for a fraction of the variance, whose k is not known yet
MANY = 4  # k counts as many above a quarter of the side
NARROW, MANY_ROWS = 128, 2**16  # columns and rows; see `Problem.is_narrow`
CACHE, CACHE_SPEED_UP = 2**22, 4  # elements that stay in cache from pass to pass
RESULT_MOVES = 4  # times that a thin product's result is written or read


class Machine(NamedTuple):
    flops: tuple[float, float, float]  # a second in a large product, in each precision
    stream: float  # float32 elements a second that a thin product reads
    eigh: tuple[float, float, float]  # seconds for a side of 1: cubic, square and linear terms
    converting: float  # reads that a change of precision adds to a pass
    step: float  # fixed seconds in a pass or a Lanczos step
    largest_eigh: float = math.inf

    def rate(self, precision: int) -> float:
        return self.flops[(HALF, SINGLE, DOUBLE).index(precision)]

    def eigh_seconds(self, side: float) -> float:
        cubic, square, linear = self.eigh
        return ((cubic * side + square) * side + linear) * side


CPU = Machine(flops=(0, 1e11, 5e10), stream=2e9, eigh=(1.5e-10, 9e-8, 0), converting=1, step=2.5e-4)
# Measured on an H100. cuSOLVER's eigh fails on sides not much larger than this limit.
GPU = Machine((6e14, 5e13, 5e13), 6e11, (1.3e-12, 0, 1e-5), 4, step=8e-4, largest_eigh=23_000)
TENSOR_CORES = (8, 0)  # the compute capability from which they take bfloat16
FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}  # those of the data centre cards
SLOW_FLOAT64 = 32  # times as long, or more, that the other cards take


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
    def likely_k(self) -> int:
        return self.k or TYPICAL_K

    @property
    def is_narrow(self) -> bool:
        """Whether a second pass would cost so much, beside the product, that a sample must do."""
        return self.d <= NARROW and self.n >= MANY_ROWS and self.costs == Costs()

    def precisions(self, *, tensor_cores: bool) -> list[int]:
        """Those worth trying. Tensor cores need dense blocks, and few components to polish."""
        few = MANY * self.likely_k <= self.short
        dense = self.costs.multiply == 1
        half = tensor_cores and few and dense and self.machine.rate(HALF)
        lowest = HALF if half and self.precision == SINGLE else self.precision
        return sorted({lowest, self.precision, self.highest})

    def pass_seconds(self, width: int = 0, precision: int | None = None) -> float:
        """To read the data and multiply it by `width` vectors."""
        machine, costs, size = self.machine, self.costs, self.n * self.d
        precision = precision or self.precision
        converting = machine.converting * min(costs.multiply, 1) * (precision != self.precision)
        moved = size * (costs.read * self.precision / SINGLE + converting)
        moved += RESULT_MOVES * max(self.n, self.d) * width
        reading = moved / machine.stream / (CACHE_SPEED_UP if size <= CACHE else 1)
        return reading + 2 * size * width * costs.multiply / machine.rate(max(precision, SINGLE))

    def measure_seconds(self, precision: int) -> float:
        """To learn the error of a product. In float64, a bound usually settles it."""
        if precision == DOUBLE:
            return 0.0
        if precision == SINGLE and self.is_narrow:
            return self.machine.step / 2
        polished = self.likely_k + SPARE if precision == HALF else 0
        return self.machine.step + self.pass_seconds(PROBES + polished, SINGLE)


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
