"""Try the routes from the quickest, until a result is proved or measured to be accurate."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from .._backends import Array
from .._backends.memory import is_out_of_memory
from .._costs import DOUBLE
from .._data import within_memory
from .._data.rows import PassCounter, Rows
from .._data.scan import THREAD_ROWS, adding_type
from .._errors import warn_unresolved
from .eigenpairs import Eigenpairs, Spectrum
from .linalg import orthonormalize
from .measure import measure, precise_enough
from .polish import power_step, with_complement
from .problem import Problem, dtype_for
from .proof import prove
from .request import Request
from .routes import Route, routes
from .tolerances import LOGGER, Check, log_attempt, promised_tolerances, tolerances

LIGHT_SIDE = 512  # up to which eigh gains less from threads than their spinning costs a pass
MOST_ITERATIONS = 50  # of the subspace, when no other route is left
MOST_POLISHED = 4096  # directions, in the last resort; their matrices take about a gigabyte
PATIENCE = 4  # iterations without a smaller error, after which only rounding is left


def solve(
    rows: Rows, request: Request, solver: str, first: Route | None = None
) -> tuple[Spectrum, str]:
    """The spectrum, and the name of the solver that found it. A `first` route jumps the queue."""
    plan = routes(Problem.of(rows, request), solver, rows.backend)
    plan = [first, *plan] if first else plan
    while True:
        try:
            with rows.between_passes() if _is_all_passes(rows) else nullcontext():
                return within_memory(partial(_first_accurate, request, plan, solver), rows)
        except (MemoryError, RuntimeError) as error:
            plan = [route for route in plan if route.memory < plan[0].memory]
            if not plan or not is_out_of_memory(error):
                raise
            LOGGER.debug("%(outcome)s", {"outcome": "out of memory; trying leaner routes"})


def _first_accurate(
    request: Request, plan: list[Route], asked: str, rows: Rows
) -> tuple[Spectrum, str]:
    passes = rows.passes or PassCounter()  # a loader has had its first
    rows = replace(rows, passes=passes)
    while plan:
        route, dtype = plan[0], dtype_for(plan[0].precision, rows)
        others = [other for other in plan if other.solver != route.solver]
        if not (found := route.run(rows, request, dtype, _quickest(others))):
            log_attempt(route.solver, dtype, passes.take(), "gave up, as it would be slow")
            plan = others
            continue

        plan = [other for other in plan if other.precision > route.precision]
        found = replace(found, total_eps=rows.backend.eps(adding_type(rows, dtype)))
        solver, tolerance = route.solver, tolerances(found, request)
        pairs = prove(found, tolerance) if route.precision == DOUBLE else found
        if not (check := Check.of("proved", pairs, tolerance)).passed:
            pairs, check = _measured(rows, pairs, request, tolerance, _quickest(plan))
        if check.passed or not plan:
            break
        log_attempt(solver, dtype, passes.take(), "rejected", check)

    vectors = _components(rows, pairs, check.k)
    promised = check
    if not check.passed:  # the fit aims higher than the contract, and warns only if it misses that
        promised = Check.of(check.how, pairs, promised_tolerances(pairs, request))
    log_attempt(solver, dtype, passes.take(), "accepted" if promised.passed else "warned", check)
    if not promised.passed:
        remedy = "Ask for fewer components" + ("." if asked == "auto" else ", or use 'auto'.")
        warn_unresolved(f"svd_solver={solver!r}", remedy, (promised.ratios[:-1] <= 1).all())
    return Spectrum.of(pairs, vectors), solver


def _measured(
    rows: Rows, pairs: Eigenpairs, request: Request, tolerance: Array, budget: float
) -> tuple[Eigenpairs, Check]:
    """Measure the pairs. While they miss, polish more of them, and after that iterate.

    The iteration may come to nothing, so it gets only half of the next route's `budget`. If there
    is no next route, the last resort is to polish every direction.
    """
    (side, m), problem = pairs.vectors.shape, Problem.of(rows, request)
    each = problem.pass_seconds(2 * m, DOUBLE) + problem.pass_seconds(m)
    iterations = int(min(MOST_ITERATIONS, budget / 2 / each)) if m < side else 0
    pairs, tolerance = measure(rows, pairs, request, tolerance, again=False)
    misses = []
    while not (check := Check.of("measured", pairs, tolerance)).passed:
        if pairs.polished == m:
            misses.append(check.ratios.max())
            if len(misses) <= iterations and min(misses) in misses[-PATIENCE:]:
                pairs = power_step(rows, pairs)
            elif budget == math.inf and m < side <= MOST_POLISHED:
                pairs, m, iterations = with_complement(pairs), side, 0
            else:
                break
        pairs, tolerance = measure(rows, pairs, request, tolerance, again=True)
    return pairs, check


def _components(rows: Rows, pairs: Eigenpairs, k: int) -> Array:
    """(d, k) Transposed pairs need a pass for these, unless a polish has made it."""
    if not pairs.transposed:
        return pairs.vectors[:, :k]
    backend, images = rows.backend, pairs.images
    if images is None:
        data = precise_enough(rows, pairs, pairs.values[k - 1])
        images = data.times(backend.cast(pairs.vectors[:, :k], data.dtype))
    # In order, so that no trace of a large axis stays in a small one.
    return backend.cast(orthonormalize(images[:, :k], backend).vectors, backend.double)


def _is_all_passes(rows: Rows) -> bool:
    """Whether even the product has threads of its own, and the work between passes is light."""
    d = rows.shape[1]
    return d <= LIGHT_SIDE and rows.threads(THREAD_ROWS * d) > 1


def _quickest(plan: list[Route]) -> float:
    return plan[0].seconds if plan else math.inf
