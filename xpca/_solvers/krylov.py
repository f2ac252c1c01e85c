"""The leading components by iteration, on the data's shorter side and without forming a matrix."""

import math
from functools import partial

from .._backends import Array, DType, move
from .._data.centered import Centered
from .._data.rows import Rows
from .._data.scan import scan_columns
from .contract import Contract
from .costs import TYPICAL_K, Problem, measure_seconds, pass_seconds
from .eigenpairs import Eigenpairs
from .lanczos import (
    SMALL_SIDE,
    Goal,
    Operator,
    RitzPairs,
    basis_limit,
    expected_steps,
    lanczos,
    upkeep_seconds,
)
from .request import SPARE, Request

SQUARES = True
MAX_STEPS = 1000
WIDTHS = (16, 32)  # of a block, at least: below them a product is no quicker
FRACTION_RISK = 4  # a fraction may need many components, so it is worth only a short try
FLAT_SLOWDOWN = 5  # in the steps, for a value inside a bulk of noise
NEAR_THE_BULK = 1.1  # times its edge


def run(
    rows: Rows, request: Request, problem: Problem, dtype: DType, rival: float
) -> Eigenpairs | None:
    """None if a solver that takes `rival` seconds would be quicker than going on."""
    with rows.between_passes():
        return _iterate(rows, request, problem, dtype, rival)


def _iterate(
    rows: Rows, request: Request, problem: Problem, dtype: DType, rival: float
) -> Eigenpairs | None:
    backend, transposed = rows.backend, problem.n < problem.d
    scaling = scan_columns(rows, request.options)
    data = Centered.of(rows, scaling, dtype)
    data = data.transpose() if transposed else data

    contract, bits = Contract.of(backend, rows.dtype), backend.xp.finfo(dtype).bits
    count = partial(request.count_from, scaling=scaling, contract=contract)
    width = problem.short if request.needs_all else _width(problem)
    checks = range(1, MAX_STEPS + 1)
    goal = Goal(count, contract._replace(eps=backend.eps(dtype)), request.tol, width, checks)
    operator = Operator(data.normal_times, problem.short, backend, dtype)
    for pairs in lanczos(operator, goal, request.generator()):
        if not pairs.converged and _seconds_left(pairs, problem, bits, scaling.total) > rival:
            return None
    kept = min(request.with_spare(pairs.k, problem.short), len(pairs.values))
    vectors = move(pairs.vectors(kept), backend, backend.double)
    rounding = None if transposed else backend.eps(dtype) * scaling.norms**2
    values, errors = pairs.values[:kept], pairs.errors[:kept]
    return Eigenpairs(scaling, values, vectors, transposed, None, rounding, math.inf, errors)


def precisions(problem: Problem) -> list[int]:
    return problem.precisions(tensor_cores=False)


def seconds(problem: Problem, bits: int) -> float:
    if problem.short < SMALL_SIDE or 3 * (problem.k or 0) > problem.short:
        return math.inf  # it would form the whole matrix, slowly
    passes = 2 * pass_seconds(problem, 0, problem.bits) + measure_seconds(problem, 32)
    total = passes + _steps_seconds(problem, bits, _expected_steps(problem))
    return total if problem.k else FRACTION_RISK * total


def memory(problem: Problem, bits: int) -> float:
    """The basis and its copy, the projected problem, and the results in float64."""
    k = problem.k or 1
    basis = min(problem.short, basis_limit(k, _width(problem)))
    return bits / 8 * 2 * basis * problem.short + 8 * (4 * basis**2 + 3 * (k + SPARE) * problem.d)


def side(problem: Problem) -> int:
    return min(problem.short, basis_limit(problem.k or 1, _width(problem)))


def _width(problem: Problem) -> int:
    """Narrow blocks need fewer products in all; wide ones need fewer reads of the data."""
    k, (narrow, wide) = problem.k or TYPICAL_K, WIDTHS
    reading_dominates = problem.costs.read >= problem.costs.multiply
    least = wide if reading_dominates and 2 * k > narrow + wide else narrow
    return max(least, k // (4 * narrow) * narrow)


def _expected_steps(problem: Problem) -> int:
    return expected_steps(problem.k, _width(problem), tight=problem.bits == 64)


def _steps_seconds(problem: Problem, bits: int, steps: int) -> float:
    width = _width(problem)
    held = min(steps * width, basis_limit(problem.k or TYPICAL_K, width))
    upkeep = sum(upkeep_seconds(problem.machine, problem.short, width, 2 * held // 3))  # on average
    # On a CPU, a dense tile is still in cache for the second product.
    fused = problem.costs.multiply == 1 and math.isinf(problem.machine.largest_eigh)
    reads = 1 if fused else 2
    return steps * (upkeep + reads * pass_seconds(problem, 2 * width // reads, bits))


def _seconds_left(pairs: RitzPairs, problem: Problem, bits: int, total: float) -> float:
    spent = _steps_seconds(problem, bits, pairs.steps)
    if problem.k is None:  # how long it will take cannot be known, so limit what is spent
        return spent * (FRACTION_RISK if 2 * pairs.k > len(pairs.values) else 1)
    expected = _expected_steps(problem)
    if pairs.steps > 1 and _in_noise(pairs.values, problem, total):
        expected *= FLAT_SLOWDOWN
    return _steps_seconds(problem, bits, max(expected, pairs.steps * 3 // 2)) - spent


def _in_noise(values: Array, problem: Problem, total: float) -> bool:
    """Whether the last wanted value is in a bulk of noise, where iteration is slow."""
    k, ratio = problem.k or 1, problem.short / max(problem.n, problem.d)
    trusted = k if len(values) >= 2 * k + SPARE // 2 else min(k, len(values) // 8)
    mean = (total - values[:trusted].sum()) / (problem.short - trusted)
    edge = mean * (1 + math.sqrt(ratio)) ** 2  # Marchenko and Pastur
    return bool(values[trusted - 1] < NEAR_THE_BULK * edge)
