"""Run a solver, measure its error, and then accept, polish or take a more exact route."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from .._backends import HOST, Array, to_host
from .._backends.memory import is_out_of_memory
from .._data.rows import Rows, within_memory
from .._errors import warn_unresolved
from .contract import Contract
from .costs import Problem, dtype_for
from .eigenpairs import Eigenpairs
from .linalg import HOST_SIDE
from .measure import confirm_null, iterate, measure, spot_check
from .request import POLISHED_SHARE, Request
from .routes import SOLVERS, Route, routes
from .spectrum import TOTAL_ROUNDINGS, Spectrum, from_rows

# The contract lets a component be lost beside the largest one. The driver aims higher, at
# resolving it beside this many times its own columns, so that it can still be whitened.
OWN_COLUMNS = 50
LIKELY_ROUNDINGS = 2  # in an eigenvalue. This only picks what to polish first; the pass checks it
ITERATIONS = 3  # before the SVD takes over
LAST_ITERATIONS = 50  # when nothing can


class Attempt(NamedTuple):
    solver: str
    pairs: Eigenpairs
    errors: Array  # (k,), of the wanted values
    allowed: Array  # (k,)


def solve(rows: Rows, request: Request, solver: str) -> tuple[Spectrum, str]:
    """The spectrum, and the name of the solver that found it."""
    problem = Problem.of(rows, request)
    plan = routes(problem, solver, rows.backend)
    while True:
        try:
            return within_memory(partial(_solve, request, problem, plan, solver), rows)
        except (MemoryError, RuntimeError) as error:
            plan = [route for route in plan if route.memory < plan[0].memory]
            if not plan or not is_out_of_memory(error):
                raise


def _solve(
    request: Request, problem: Problem, plan: list[Route], solver: str, rows: Rows
) -> tuple[Spectrum, str]:
    for attempt in _attempts(rows, request, problem, plan):
        if (attempt.errors <= attempt.allowed).all():
            break
    else:
        squares = attempt.pairs.values[: len(attempt.errors)]
        if not (attempt.errors <= _allowed(rows, request, squares)).all():
            remedy = "Ask for fewer components" + ("." if solver == "auto" else ", or use 'auto'.")
            warn_unresolved(f"svd_solver={attempt.solver!r}", remedy)
    return from_rows(rows, attempt.pairs, attempt.errors), attempt.solver


def _attempts(
    rows: Rows, request: Request, problem: Problem, plan: list[Route]
) -> Iterator[Attempt]:
    """Ever more accurate answers, each at the least further cost."""
    while plan:
        route, *plan = plan
        others = [other for other in plan if other.solver != route.solver]
        rival = others[0].seconds if others else math.inf
        pairs = SOLVERS[route.solver].run(
            rows, request, problem, dtype_for(route.bits, rows), rival
        )
        if pairs is None:
            plan = others
            continue
        plan = [r for r in plan if r.bits > route.bits or not SOLVERS[r.solver].SQUARES]
        iterations = LAST_ITERATIONS
        if plan:
            iterations = ITERATIONS if route.bits == problem.double else 0
        narrow = problem.is_narrow and route.bits == 32 < problem.double
        for polished in _refinements(rows, request, pairs, iterations, narrow):
            yield Attempt(route.solver, *polished)


def _refinements(
    rows: Rows, request: Request, pairs: Eigenpairs, iterations: int, narrow: bool
) -> Iterator[tuple[Eigenpairs, Array, Array]]:
    """Pairs, their errors and what is allowed. With no `iterations`, a better route is waiting."""
    (side, m), k = pairs.vectors.shape, _count(rows, request, pairs)
    if not pairs.transposed:  # which need a pass in any case, for their components
        yield pairs, _proved(pairs)[:k], _allowed(rows, request, pairs.values[:k], own=0.0)

    allowed, likely = _expectations(rows, request, pairs, k)
    start = _first_to_polish(pairs, allowed, likely)
    if narrow and start == m and pairs.matrix is not None:
        yield pairs, spot_check(rows, pairs)[:k], allowed
    if 0 < start < m and _are_null(pairs, allowed, likely, start):
        null, errors = confirm_null(rows, pairs, start)
        wanted = null.values[: _count(rows, request, null)]  # "mle" goes by the polished values
        errors = HOST.xp.fmin(errors, _proved(null))[: len(wanted)]
        yield null, errors, _allowed(rows, request, wanted, own=0.0)

    # Polish what is in doubt, then everything, and then iterate between polishes.
    passes = [(start, False)] * bool(start) + [(0, False)] + [(0, True)] * iterations
    for start, iterating in passes:
        if not iterations and not pairs.transposed and m - start > POLISHED_SHARE * side:
            return
        with rows.between_passes() if m - start <= HOST_SIDE else nullcontext():
            pairs = iterate(rows, pairs) if iterating else pairs
            pairs, errors = measure(rows, pairs, allowed, start)
        if start < m:
            k = _count(rows, request, pairs)
            allowed, _ = _expectations(rows, request, pairs, k)
        yield pairs, HOST.xp.fmin(errors, _proved(pairs))[:k], allowed


def _count(rows: Rows, request: Request, pairs: Eigenpairs) -> int:
    contract = Contract.of(rows.backend, rows.dtype)
    return min(len(pairs.values), request.count_from(pairs.values, pairs.scaling, contract))


def _are_null(pairs: Eigenpairs, allowed: Array, likely: Array, start: int) -> bool:
    """Whether the pairs from `start` on look like dependent columns, and the others are proved."""
    proved = (_proved(pairs)[:start] <= allowed[:start]).all()
    return bool(proved and (pairs.values[start:] <= TOTAL_ROUNDINGS * likely[start:]).all())


def _proved(pairs: Eigenpairs) -> Array:
    """The errors that need no measuring, and are infinite where there is no proof."""
    return pairs.bound + pairs.convergence + 0 * pairs.values


def _expectations(rows: Rows, request: Request, pairs: Eigenpairs, k: int) -> tuple[Array, Array]:
    """The error allowed in each wanted value, and the error likely in every value."""
    backend, squares = rows.backend, pairs.values[:k]
    if pairs.rounding is None:
        return _allowed(rows, request, squares), HOST.xp.full(len(pairs.values), math.inf)
    columns = backend.xp.stack([pairs.scaling.norms**2, pairs.rounding])
    own, rounding = to_host(columns @ (pairs.vectors * pairs.vectors)).astype(float)
    likely = LIKELY_ROUNDINGS * (rounding + backend.eps(backend.double) * pairs.values[0])
    return _allowed(rows, request, squares, own[:k] ** 0.5), likely


def _allowed(rows: Rows, request: Request, squares: Array, own: Array | float = math.inf) -> Array:
    """By the contract, made stricter for components whose `own` columns are small."""
    backend, contract = rows.backend, Contract.of(rows.backend, rows.dtype)
    largest = abs(squares[0]) ** 0.5
    finest = largest * backend.eps(backend.double) / contract.eps  # that the device can resolve
    allowed = contract.allowed(squares, HOST.xp.minimum(largest, finest + OWN_COLUMNS * own))
    return HOST.xp.maximum(allowed, 2 * request.tol * squares) if request.tol else allowed


def _first_to_polish(pairs: Eigenpairs, allowed: Array, likely: Array) -> int:
    """Where the doubtful pairs begin; the number of pairs, if none is in doubt."""
    (side, m), k = pairs.vectors.shape, len(allowed)
    trusted = int(HOST.xp.argmax(HOST.xp.append(likely[:k] >= allowed, True)))
    if trusted == k:
        return m
    if m < side or not trusted:
        return 0
    # Take in those neighbours whose mixing with the doubtful pairs would still be too much.
    gaps = pairs.values[:trusted] - pairs.values[trusted]
    mixing = LIKELY_ROUNDINGS**2 * likely[:trusted] * likely[trusted:k].max() / side / gaps
    return int((HOST.xp.cumulative_sum(mixing) < allowed[trusted:].min()).sum())
