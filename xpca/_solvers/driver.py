"""Run a solver, measure its error, and then accept, polish or take a more exact route."""

import math
from collections.abc import Iterator
from functools import partial

from .._backends import HOST, Array
from .._backends.memory import is_out_of_memory
from .._data import within_memory
from .._data.rows import Rows
from .._errors import warn_unresolved
from . import measure, polish
from .costs import SINGLE, Problem, dtype_for
from .eigenpairs import Eigenpairs
from .request import POLISHED_SHARE, Request
from .routes import SOLVERS, Route, routes
from .spectrum import Spectrum, from_rows

# The contract lets a component be lost beside the largest one. The driver aims higher, at
# resolving it beside this many times its own columns, so that it can still be whitened.
OWN_COLUMNS = 50
ITERATIONS = 3  # of the subspace, before the SVD takes over
LAST_ITERATIONS = 50  # when nothing can


def solve(rows: Rows, request: Request, solver: str) -> tuple[Spectrum, str]:
    """The spectrum, and the name of the solver that found it."""
    plan = routes(Problem.of(rows, request), solver, rows.backend)
    while True:
        try:
            return within_memory(partial(_first_accurate, request, plan, solver), rows)
        except (MemoryError, RuntimeError) as error:
            plan = [route for route in plan if route.memory < plan[0].memory]
            if not plan or not is_out_of_memory(error):
                raise


def _first_accurate(
    request: Request, plan: list[Route], asked: str, rows: Rows
) -> tuple[Spectrum, str]:
    for solver, pairs, measured in _attempts(rows, request, plan):
        aim = _aim(request, pairs)
        errors = HOST.xp.fmin(measured[: len(aim)], pairs.proved_errors[: len(aim)])
        if (errors <= aim).all():
            return from_rows(rows, pairs, errors), solver
    if not (errors <= request.allowed(pairs.values[: len(aim)])).all():
        remedy = "Ask for fewer components" + ("." if asked == "auto" else ", or use 'auto'.")
        warn_unresolved(f"svd_solver={solver!r}", remedy)
    return from_rows(rows, pairs, errors), solver


def _attempts(
    rows: Rows, request: Request, plan: list[Route]
) -> Iterator[tuple[str, Eigenpairs, Array]]:
    """A solver's name, its pairs and their errors: each time more accurate, at the least cost."""
    problem = Problem.of(rows, request)
    while plan:
        route = plan[0]
        others = [other for other in plan if other.solver != plan[0].solver]
        budget = others[0].seconds if others else math.inf
        rough = SOLVERS[route.solver].run(rows, request, dtype_for(route.precision, rows), budget)
        if rough is None:
            plan = others
            continue
        plan = [other for other in plan if other.precision > route.precision]
        iterations = LAST_ITERATIONS
        if plan:
            iterations = ITERATIONS if route.precision == problem.highest else 0
        sampled = problem.is_narrow and route.precision == SINGLE < problem.highest
        for pairs, errors in _refinements(rows, request, rough, iterations, sampled):
            yield route.solver, pairs, errors


def _refinements(
    rows: Rows, request: Request, pairs: Eigenpairs, iterations: int, sampled: bool
) -> Iterator[tuple[Eigenpairs, Array]]:
    """With no `iterations`, a higher precision is waiting, and is quicker than a large polish."""
    (side, m), aim = pairs.vectors.shape, _aim(request, pairs)
    most = side if iterations or pairs.transposed else POLISHED_SHARE * side

    # 1. What is known already. Transposed pairs need a pass in any case, for their components.
    if not pairs.transposed:
        yield pairs, pairs.proved_errors

    # 2. Measure, and polish in the same pass those pairs that are in doubt.
    start = polish.first_in_doubt(pairs, aim)
    if start == m:
        if sampled:
            yield pairs, measure.by_sample(rows, pairs)
        yield pairs, measure.by_probes(rows, pairs, aim)
    elif start:
        if polish.look_null(pairs, aim, start):
            yield polish.null_pairs(rows, pairs, aim, start)
        if m - start <= most:
            pairs, errors = polish.last_pairs(rows, pairs, aim, start)
            yield pairs, errors

    # 3. Polish them all, and then iterate between polishes.
    for done in range(1 + iterations if m <= most else 0):
        aim = _aim(request, pairs)
        pairs = polish.iterate(rows, pairs) if done else pairs
        pairs, errors = polish.every_pair(rows, pairs, aim)
        yield pairs, errors


def _aim(request: Request, pairs: Eigenpairs) -> Array:
    """The error allowed in each wanted value: under the contract's, if its columns are small."""
    backend, (squares, _) = pairs.scaling.backend, pairs.column_sizes
    k = request.wanted(pairs.values, pairs.scaling)
    largest = abs(pairs.values[0]) ** 0.5
    # The device's own precision sets a limit to that.
    finest = largest * backend.eps(backend.double) / request.contract.eps
    beside = HOST.xp.minimum(largest, finest + OWN_COLUMNS * squares[:k] ** 0.5)
    return request.allowed(pairs.values[:k], beside)
