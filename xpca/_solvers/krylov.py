"""The leading components by iteration, without forming a matrix."""

import math
from collections.abc import Iterator
from dataclasses import replace

from .._backends import DType
from .._costs import CPU, DOUBLE, SINGLE
from .._data.centered import Centered
from .._data.rows import Rows
from .._data.scan import scan_columns
from .eigenpairs import Eigenpairs
from .forecast import LanczosCost
from .lanczos import MARGIN, SMALL_SIDE, Operator, lanczos
from .problem import Estimate, Problem
from .request import OVERSAMPLING, POLISHED_SHARE, Request

WIDTHS = (16, 32)  # of a block, at least: below them a product is no quicker
# Where a pass may run a network, a block holds twice the wanted vectors, which saves about a third
# of the steps. It is sized for at least the first of these k, and for the second given a fraction.
LOADER_KS = (32, 128)
MOST_BLOCKS = 4  # for the k wanted vectors; more would take too many steps
PROJECTED_COPIES, RESULT_COPIES = 4, 3  # held at once, with eigh's workspace and the polish


def run(rows: Rows, request: Request, dtype: DType, budget: float) -> Eigenpairs | None:
    backend, problem = rows.backend, Problem.of(rows, request)
    side = _side(problem)
    transposed = side < problem.d
    cost = _lanczos_cost(problem, SINGLE if dtype == backend.xp.float32 else DOUBLE)
    cost = cost._replace(width=problem.short) if request.needs_all else cost
    # In a higher precision than the results', it resolves smaller components too.
    request = request._replace(contract=request.contract._replace(eps=backend.eps(dtype)))

    with rows.between_passes():
        scaling = scan_columns(rows, request.options, dtype)
        data = Centered.of(rows, scaling, dtype)
        data = data.transpose() if transposed else data
        operator = Operator(data.normal_times, side, backend, dtype)
        pairs = lanczos(operator, scaling, request, cost, budget)
    rounding = None if transposed else backend.eps(dtype) * scaling.norms**2
    return pairs and replace(pairs, transposed=transposed, rounding=rounding)


def estimates(problem: Problem) -> Iterator[Estimate]:
    k, side = problem.k or 1, _side(problem)
    basis = min(side, _lanczos_cost(problem, problem.precision).basis_limit(k))
    if basis > problem.machine.largest_eigh:
        return
    rtol = problem.rtol / MARGIN
    passes = 2 * problem.pass_seconds() + problem.measure_seconds(SINGLE)
    results = DOUBLE * (
        PROJECTED_COPIES * basis**2 + RESULT_COPIES * (k + OVERSAMPLING) * problem.d
    )
    for precision in problem.precisions(tensor_cores=False):
        seconds = passes + _lanczos_cost(problem, precision).worth(problem.k, rtol)
        if side < SMALL_SIDE or k > POLISHED_SHARE * problem.short:
            seconds = math.inf  # it would form the whole matrix, slowly
        yield Estimate(seconds, precision, results + 2 * precision * basis * side)


def _side(problem: Problem) -> int:
    """The length of the vectors: the shorter side, unless the data is slower to read that way."""
    return problem.short if problem.costs.by_columns == 1 else problem.d


def _lanczos_cost(problem: Problem, precision: int) -> LanczosCost:
    """Small blocks need fewer products in all; large ones need fewer reads of the data."""
    k, (least, more) = problem.k or WIDTHS[-1], WIDTHS
    reading_dominates = problem.costs.read >= problem.costs.multiply
    width = more if reading_dominates and 2 * k > least + more else least
    width = max(width, k // (MOST_BLOCKS * least) * least)
    if not problem.ordered:
        width = min(2 * max(problem.k or LOADER_KS[1], LOADER_KS[0]), problem.n) + OVERSAMPLING
    # On a CPU, a dense tile is still in cache for the second product.
    reads = 1 if problem.costs.multiply == 1 and problem.machine == CPU else 2
    product = reads * problem.pass_seconds(2 * width // reads, precision)
    return LanczosCost(problem.machine, _side(problem), width, product, checks_each=True)
