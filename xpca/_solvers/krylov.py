"""The leading components by iteration, on the data's shorter side and without forming a matrix."""

import math
from collections.abc import Iterator
from dataclasses import replace

from .._backends import DType
from .._data.centered import Centered
from .._data.rows import Rows
from .._data.scan import scan_columns
from .costs import CPU, DOUBLE, SINGLE, Estimate, Problem
from .eigenpairs import Eigenpairs
from .lanczos import (
    SMALL_SIDE,
    Operator,
    Progress,
    basis_limit,
    expected_steps,
    lanczos,
    step_seconds,
)
from .request import POLISHED_SHARE, SPARE, Request

MAX_STEPS = 1000
WIDTHS = (16, 32)  # of a block, at least: below them a product is no quicker
MOST_BLOCKS = 4  # for the k wanted vectors; more would take too many steps
AVERAGE_BASIS = 2 / 3  # of the largest, between restarts
PROJECTED_COPIES, RESULT_COPIES = 4, 3  # held at once, with eigh's workspace and the polish
FRACTION_RISK = 4  # a fraction may need many components, so it is worth only a short try
OVERRUN = 1.5  # times the steps so far, that a late iteration is expected to take
FLAT_SLOWDOWN = 5  # in the steps, for a value inside a bulk of noise
NEAR_THE_BULK = 1.1  # times its edge
SETTLED_SHARE = 1 / 8  # of a young basis's values, that are near their eigenvalues already


def run(rows: Rows, request: Request, dtype: DType, budget: float) -> Eigenpairs | None:
    backend, problem = rows.backend, Problem.of(rows, request)
    transposed = problem.n < problem.d
    precision = SINGLE if dtype == backend.xp.float32 else DOUBLE
    width = problem.short if request.needs_all else _width(problem)
    # In a higher precision than the results', it resolves smaller components too.
    request = request._replace(contract=request.contract._replace(eps=backend.eps(dtype)))

    def give_up(progress: Progress) -> bool:
        return _seconds_left(progress, problem, precision, scaling.total) > budget

    with rows.between_passes():
        scaling = scan_columns(rows, request.options)
        data = Centered.of(rows, scaling, dtype)
        data = data.transpose() if transposed else data
        operator = Operator(data.normal_times, problem.short, backend, dtype)
        pairs = lanczos(operator, scaling, request, width, range(1, MAX_STEPS + 1), give_up)
    rounding = None if transposed else backend.eps(dtype) * scaling.norms**2
    return pairs and replace(pairs, transposed=transposed, rounding=rounding)


def estimates(problem: Problem) -> Iterator[Estimate]:
    k, short = problem.k or 1, problem.short
    basis = min(short, basis_limit(k, _width(problem)))
    if basis > problem.machine.largest_eigh:
        return
    passes = 2 * problem.pass_seconds() + problem.measure_seconds(SINGLE)
    results = DOUBLE * (PROJECTED_COPIES * basis**2 + RESULT_COPIES * (k + SPARE) * problem.d)
    for precision in problem.precisions(tensor_cores=False):
        seconds = passes + _steps_seconds(problem, precision, _expected_steps(problem))
        if short < SMALL_SIDE or k > POLISHED_SHARE * short:
            seconds = math.inf  # it would form the whole matrix, slowly
        memory = results + 2 * precision * basis * short
        yield Estimate(seconds * (1 if problem.k else FRACTION_RISK), precision, memory)


def _width(problem: Problem) -> int:
    """Small blocks need fewer products in all; large ones need fewer reads of the data."""
    k, (least, more) = problem.likely_k, WIDTHS
    reading_dominates = problem.costs.read >= problem.costs.multiply
    width = more if reading_dominates and 2 * k > least + more else least
    return max(width, k // (MOST_BLOCKS * least) * least)


def _expected_steps(problem: Problem) -> int:
    return expected_steps(problem.k, _width(problem), tight=problem.precision == DOUBLE)


def _steps_seconds(problem: Problem, precision: int, steps: int) -> float:
    machine, width = problem.machine, _width(problem)
    held = int(AVERAGE_BASIS * min(steps * width, basis_limit(problem.likely_k, width)))
    upkeep = step_seconds(machine, problem.short, width, held) + machine.eigh_seconds(held)
    # On a CPU, a dense tile is still in cache for the second product.
    reads = 1 if problem.costs.multiply == 1 and machine == CPU else 2
    return steps * (upkeep + reads * problem.pass_seconds(2 * width // reads, precision))


def _seconds_left(progress: Progress, problem: Problem, precision: int, total: float) -> float:
    steps, k, values = progress
    spent = _steps_seconds(problem, precision, steps)
    if problem.k is None:  # how long it will take cannot be known, so limit what is spent
        return spent * (FRACTION_RISK if 2 * k > len(values) else 1)
    slowdown = FLAT_SLOWDOWN if steps > 1 and _in_noise(progress, problem, total) else 1
    expected = max(slowdown * _expected_steps(problem), int(OVERRUN * steps))
    return _steps_seconds(problem, precision, expected) - spent


def _in_noise(progress: Progress, problem: Problem, total: float) -> bool:
    """Whether the last wanted value is in a bulk of noise, where iteration is slow."""
    _, k, values = progress
    ratio = problem.short / max(problem.n, problem.d)
    young = len(values) < 2 * k + SPARE // 2
    trusted = min(k, int(SETTLED_SHARE * len(values))) if young else k
    mean = (total - values[:trusted].sum()) / (problem.short - trusted)
    edge = mean * (1 + math.sqrt(ratio)) ** 2  # Marchenko and Pastur
    return bool(values[trusted - 1] < NEAR_THE_BULK * edge)
