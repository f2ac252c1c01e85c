"""Estimated seconds for the solvers' building blocks, as pure functions of the problem's shape.

They only rank the solvers, so a model machine will do. `bits` is the precision of the work:
16 for tensor cores, 32 or 64.
"""

import math
from typing import NamedTuple

from .._backends import Backend, DType
from .._data.rows import Costs, Rows
from .probes import PROBES
from .request import SPARE, Request

TYPICAL_K = 32  # taken for a fraction of the variance, whose k is not known yet
MANY = 4  # k counts as many above a quarter of the side
NARROW, MANY_ROWS = 128, 2**16  # columns and rows; see `Problem.is_narrow`
CACHE, CACHE_SPEED_UP = 2**22, 4  # elements that stay in cache from pass to pass


class Machine(NamedTuple):
    flops: tuple[float, float, float]  # a second in a large product, at 16, 32 and 64 bits
    stream: float  # float32 elements a second that a thin product reads
    eigh: tuple[float, float, float]  # seconds for a side of 1: cubic, square and linear terms
    converting: float  # reads that a change of precision adds to a pass
    step: float  # fixed seconds in a pass or a Lanczos step
    largest_eigh: float = math.inf

    def rate(self, bits: int) -> float:
        return self.flops[(16, 32, 64).index(bits)]


CPU = Machine(flops=(0, 1e11, 5e10), stream=2e9, eigh=(1.5e-10, 9e-8, 0), converting=1, step=2.5e-4)
# Measured on an H100. cuSOLVER's eigh fails on sides not much larger than this limit.
GPU = Machine((6e14, 5e13, 5e13), 6e11, (1.3e-12, 0, 1e-5), 4, step=8e-4, largest_eigh=23_000)
TENSOR_CORES = (8, 0)  # the compute capability from which they take bfloat16
FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}  # the others take 32 to 64 times as long


class Problem(NamedTuple):
    n: int
    d: int
    k: int | None  # None for a fraction of the variance
    bits: int = 32  # of the results
    double: int = 64
    machine: Machine = CPU
    costs: Costs = Costs()

    @classmethod
    def of(cls, rows: Rows, request: Request) -> "Problem":
        backend, single = rows.backend, rows.backend.xp.float32
        k = min(rows.shape) if request.needs_all else request.k
        bits, double = (32 if dtype == single else 64 for dtype in (rows.dtype, backend.double))
        return cls(*rows.shape, k, bits, double, _machine(backend), rows.costs())

    @classmethod
    def square(cls, side: int, request: Request, backend: Backend) -> "Problem":
        """For solving a matrix that is already formed."""
        return cls(side, side, side if request.needs_all else request.k, machine=_machine(backend))

    @property
    def short(self) -> int:
        return min(self.n, self.d)

    @property
    def is_narrow(self) -> bool:
        """Whether a second pass would cost so much, beside the product, that a sample must do."""
        return self.d <= NARROW and self.n >= MANY_ROWS and self.costs == Costs()

    def precisions(self, *, tensor_cores: bool) -> list[int]:
        """Those worth trying. Tensor cores need dense blocks, and few components to polish."""
        few = MANY * (self.k or TYPICAL_K) <= self.short
        half = tensor_cores and few and self.machine.rate(16) and self.costs.multiply == 1
        return [16] * bool(half and self.bits == 32) + sorted({self.bits, self.double})


def dtype_for(bits: int, rows: Rows) -> DType:
    xp = rows.backend.xp
    if bits > 16:
        return xp.float32 if bits == 32 else rows.backend.double
    # Only input that came in float16 is sure to fit its range.
    fits = rows.input_eps == rows.backend.eps(xp.float16) and rows.weights is None
    return xp.float16 if fits else xp.bfloat16


def pass_seconds(problem: Problem, width: int, bits: int) -> float:
    """To read the data and multiply it by `width` vectors."""
    machine, costs, size = problem.machine, problem.costs, problem.n * problem.d
    converting = machine.converting * min(costs.multiply, 1) if bits != problem.bits else 0
    moved = size * (costs.read * problem.bits / 32 + converting)
    moved += 4 * max(problem.n, problem.d) * width  # the thin result, written and read again
    stream = machine.stream * (CACHE_SPEED_UP if size <= CACHE else 1)
    return moved / stream + 2 * size * width * costs.multiply / machine.rate(max(bits, 32))


def measure_seconds(problem: Problem, bits: int) -> float:
    """To learn the error of a product. In 64 bits, a bound usually settles it."""
    if bits == 32 and problem.is_narrow:
        return problem.machine.step / 2
    width = PROBES + ((problem.k or TYPICAL_K) + SPARE if bits == 16 else 0)
    return 0.0 if bits == 64 else problem.machine.step + pass_seconds(problem, width, 32)


def eigh_seconds(machine: Machine, side: float) -> float:
    cubic, square, linear = machine.eigh
    return ((cubic * side + square) * side + linear) * side


def _machine(backend: Backend) -> Machine:
    if not backend.gpu:
        return CPU
    half, single, double = GPU.flops
    capability = backend.capability()
    if not capability or capability < TENSOR_CORES:
        half = 0
    if capability and capability not in FAST_FLOAT64:
        double /= 32
    return GPU._replace(flops=(half, single, double))
