"""Choosing a solver, as a pure function of the problem's shape.

Costs are seconds on a model machine. Only their ratios matter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from .._backends import Array, DType
from .._blocks import scatter_costs
from .._request import Request
from .._rows import Rows
from .lanczos import basis_limit

MAX_STEPS = 1000
POLISH_ROUNDS = 3
SMALL_SIDE = 128  # below it, a few blocks would span the whole space
MAX_GPU_EIGH = 23_000  # cuSOLVER's syevd fails on matrices not much larger


@dataclass(frozen=True)
class Machine:
    flops: float  # float32 operations a second in a large product; float64 is half that
    stream: float  # elements a second that a thin product reads
    sparse: float  # multiply-adds a second in a sparse product
    eigh: tuple[float, float]  # seconds for a side of 1: the cubic and the quadratic term
    step: float  # fixed seconds in a Lanczos step


CPU = Machine(flops=1e11, stream=2e9, sparse=2.7e9, eigh=(1.5e-10, 1.4e-7), step=1e-3)
# From an H100's published rates, not from measurement.
GPU = Machine(flops=5e13, stream=6e11, sparse=2e11, eigh=(1.5e-12, 1e-8), step=5e-3)


@dataclass(frozen=True)
class Problem:
    n: int
    d: int
    k: int | None  # None for a fraction of the variance
    double: bool = False
    density: float | None = None  # None for dense data
    gpu: bool = False
    stored: bool = False  # each pass reads it afresh, from a file or a cluster

    @classmethod
    def of(cls, rows: Rows, request: Request) -> "Problem":
        k = min(rows.shape) if request.needs_all else request.k
        double = rows.dtype != rows.backend.xp.float32
        density = rows.array.density if rows.sparse else None
        return cls(*rows.shape, k, double, density, rows.backend.gpu, rows.stored)

    @property
    def machine(self) -> Machine:
        return GPU if self.gpu else CPU

    @property
    def short(self) -> int:
        return min(self.n, self.d)


def route(problem: Problem, memory: float) -> list[str]:
    """The solvers for "auto" to try, in order, until one meets the contract."""
    if is_tiny(problem.n, problem.d):
        return ["full"]
    direct = ["covariance_eigh", "full"] if problem.n >= problem.d else ["gram_eigh"]
    direct = [solver for solver in direct if bytes_needed(solver, problem) <= memory]
    if not direct or (problem.gpu and problem.short > MAX_GPU_EIGH):
        return ["krylov"]
    if problem.short < SMALL_SIDE:
        iterate = False
    elif problem.k is None:  # worth a short try, if one fits into a small share of the time
        iterate = _steps_within(problem, direct_seconds(problem) / 4) >= 8
    else:
        iterate = krylov_seconds(problem, expected_steps(problem)) < direct_seconds(problem)
    return ["krylov", *direct] if iterate else direct


def is_tiny(n: int, d: int) -> bool:
    """Whether an SVD takes less time than the fixed costs of any other solver."""
    return n * d * min(n, d) <= 40_000


def bytes_needed(solver: str, problem: Problem) -> float:
    """Roughly the solver's peak memory: its matrix, with copies and LAPACK's workspace."""
    n, d, k = problem.n, problem.d, problem.k or 1
    if solver == "krylov":
        basis = min(problem.short, basis_limit(k, block_width(problem.k, sparse=False)))
        return (8 if problem.double else 4) * (2 * basis * problem.short + 4 * basis**2 + 3 * k * d)
    side = {"covariance_eigh": d, "gram_eigh": n, "full": problem.short}[solver]
    copies = 12 if solver == "full" else 6 if 8 * k > side else 4
    return 8 * (copies * side**2 + k * d)


def block_width(k: int | None, sparse: bool) -> int:
    """Wider blocks use BLAS better; narrower ones need fewer products in all."""
    if k is None:
        return 32
    return max(16 if sparse or k <= 24 else 32, k // 64 * 16)


def expected_steps(problem: Problem) -> int:
    """Lanczos steps for a spectrum that decays as real data's tends to, like 1 / i."""
    return _expected_steps(problem.k or 32, problem.density is not None, tight=problem.double)


def direct_seconds(problem: Problem) -> float:
    machine, side, long = problem.machine, problem.short, max(problem.n, problem.d)
    flops = machine.flops / (2 if problem.gpu else 1)  # only NumPy has the symmetric product
    product = long * side**2 / flops * (2 if problem.double else 1)
    if problem.density is not None and problem.n >= problem.d:
        product *= 1.3 * min(scatter_costs(problem.density, side, problem.gpu).values())
    passes = 1 if problem.n >= problem.d else 4
    handling = passes * _pass_seconds(problem, 0) + 8 * side**2 / machine.stream
    solve = _eigh_seconds(machine, side)
    if problem.k:
        solve = min(solve, _formed_seconds(machine, side, problem.k))
    return product + handling + solve


def krylov_seconds(problem: Problem, steps: int) -> float:
    k, width = problem.k, block_width(problem.k, problem.density is not None)
    # On a CPU, a dense tile is still in cache for the second product.
    fused = problem.density is None and not problem.gpu
    step = _pass_seconds(problem, 2 * width) if fused else 2 * _pass_seconds(problem, width)
    iteration = _lanczos_seconds(problem.machine, problem.short, k, width, steps, step)
    return 2 * _pass_seconds(problem, 0) + iteration + _pass_seconds(problem, k or width)


def steps_before_eigh(side: int, k: int | None, gpu: bool) -> int:
    """Lanczos steps worth spending on a formed matrix before a full eigh; 0 for none."""
    if side < SMALL_SIDE:
        return 0
    machine, width = GPU if gpu else CPU, block_width(k, sparse=False)
    budget = _eigh_seconds(machine, side)
    if k and 2 * _formed_seconds(machine, side, k) > budget:
        return 0
    step = _formed_step_seconds(machine, side, width)
    steps = _most_steps(
        lambda steps: _lanczos_seconds(machine, side, k, width, steps, step),
        budget if k else budget / 4,
    )
    return steps if steps >= 6 else 0


def precisions(rows: Rows, request: Request, side: int) -> list[DType]:
    """The types in which to form a matrix of this `side`, until one resolves the components."""
    wide, (n, d) = rows.backend.wide, rows.shape
    # Starting in the widest type costs little beside a full eigh, or when all is small.
    many = request.needs_all or 4 * (request.k or 0) > side
    cheap = n * d * side < 2e7 or (many and n * d < 8 * side**2)
    return [wide] if rows.dtype == wide or cheap else [rows.dtype, wide]


def stream_needs_precision(n: int, d: int, k: int | None) -> bool:
    """Whether to multiply a batch in the widest type. A stream gets no second try."""
    return not k or 4 * k > d or n * d * d < 1e8


@dataclass(frozen=True)
class Patience:
    """Decides after each Lanczos step whether going on beats a direct solver."""

    problem: Problem
    total: float
    count: Callable[[Array], int]
    may_give_up: bool

    def __call__(self, steps: int, values: Array) -> bool:
        problem = self.problem
        if steps >= MAX_STEPS or not self.may_give_up:
            return steps < MAX_STEPS
        direct, spent = direct_seconds(problem), krylov_seconds(problem, steps)
        if problem.k is None:
            return spent < direct / (4 if self.count(values) > len(values) // 2 else 1)
        expected = expected_steps(problem)
        if steps > 1 and self._flat(values):
            expected *= 5
        remaining = krylov_seconds(problem, max(expected, steps * 3 // 2)) - spent
        return remaining < direct

    def _flat(self, values: Array) -> bool:
        """Whether the last wanted value is in a bulk of noise, where iteration is slow."""
        k, n, d = self.problem.k or 1, self.problem.n, self.problem.d
        last = k if len(values) >= 2 * k + 8 else min(k, len(values) // 8)  # of those to trust
        mean = (self.total - values[:last].sum()) / (self.problem.short - last)
        edge = (1 + math.sqrt(min(n, d) / max(n, d))) ** 2  # Marchenko and Pastur
        return bool(values[last - 1] < 1.1 * edge * mean)


def _expected_steps(k: int, sparse: bool, tight: bool) -> int:
    blocks = k / block_width(k, sparse)
    return math.ceil((4 + 2.8 * blocks) * (1.4 if tight else 1))


def _pass_seconds(problem: Problem, width: int) -> float:
    """To multiply the data by `width` vectors."""
    machine, size = problem.machine, problem.n * problem.d * (2 if problem.double else 1)
    if problem.density is not None:
        return size * problem.density * (8 + width) / machine.sparse
    reading = size / machine.stream * (8 if problem.stored else 1)
    writing = 4 * max(problem.n, problem.d) * width / machine.stream
    return reading + 2 * size * width / machine.flops + writing


def _eigh_seconds(machine: Machine, side: int) -> float:
    cubic, quadratic = machine.eigh
    return cubic * side**3 + quadratic * side**2


def _formed_step_seconds(machine: Machine, side: int, width: int) -> float:
    return 2 * side**2 * (1 / machine.stream + 2 * width / machine.flops)


def _formed_seconds(machine: Machine, side: int, k: int) -> float:
    width, steps = block_width(k, sparse=False), _expected_steps(k, sparse=False, tight=True)
    step = _formed_step_seconds(machine, side, width)
    return _lanczos_seconds(machine, side, k, width, steps, step)


def _lanczos_seconds(
    machine: Machine, side: int, k: int | None, width: int, steps: int, product: float
) -> float:
    held = min(steps * width, basis_limit(k, width) if k else side)
    typical = int(0.6 * held)
    upkeep = 24 * side * typical * width / machine.flops + _eigh_seconds(machine, typical)
    return steps * (machine.step + product + upkeep)


def _steps_within(problem: Problem, budget: float) -> int:
    return _most_steps(lambda steps: krylov_seconds(problem, steps), budget)


def _most_steps(seconds: Callable[[int], float], budget: float) -> int:
    return next((s for s in range(MAX_STEPS) if seconds(s + 1) > budget), MAX_STEPS)
