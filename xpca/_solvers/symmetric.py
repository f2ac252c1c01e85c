"""The wanted eigenpairs of a covariance or Gram matrix that has been formed, and their cost."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .._backends import HOST, Array, Backend, move
from .._backends.numpy import eigenvectors_in_float32
from .contract import Contract
from .costs import MANY, Machine, Problem, eigh_seconds
from .lanczos import (
    SMALL_SIDE,
    Goal,
    Operator,
    expected_steps,
    lanczos,
    upkeep_seconds,
)
from .linalg import eigh, orthonormalize
from .request import Request

CACHED_SIDE = 1024  # up to which a matrix stays in a CPU's cache from one step to the next
WIDTHS = (
    8,
    16,
    32,
    64,
    128,
)  # of a block. Narrow ones need fewer products, and wide ones fewer steps
CHECKS = 4  # at least, in as many steps again as were expected
FRACTION_BUDGET = 0.25  # of an eigh, to spend on finding out whether a fraction needs few pairs
FLOAT32_EIGH = 0.65  # with its polish, against one in float64
FLAT_ENOUGH = 4  # k over the effective rank, up to which float32 should resolve value k
RISK = 0.1  # that many components in float32 turn out to need the product again


def leading_pairs(
    matrix: Array,
    backend: Backend,
    problem: Problem,
    request: Request,
    count: Callable[[Array], int],
    contract: Contract,
) -> tuple[Array, Array, Array | float]:
    """`Eigenpairs.values`, `vectors` and `convergence`, by Lanczos if that beats a full eigh."""
    side = matrix.shape[0]
    width, checks, likely = _plan(problem.machine, side, problem.k)
    if backend is HOST and request.k and contract.eps > HOST.eps(float) and side >= SMALL_SIDE:
        worthwhile = FLOAT32_EIGH * eigh_seconds(problem.machine, side) < likely
        if worthwhile and (found := _from_float32(matrix, request, contract)):
            return found
    if checks:
        # Steps are cheap here, so go on until the residual alone proves the contract.
        goal = Goal(count, contract, contract.rtol, width, checks)
        operator = Operator(lambda vectors: matrix @ vectors, side, backend, matrix.dtype)
        for pairs in lanczos(operator, goal, request.generator()):
            if pairs.converged:
                kept = min(request.with_spare(pairs.k, side), len(pairs.values))
                vectors = move(pairs.vectors(kept), backend, backend.double)
                return pairs.values[:kept], vectors, pairs.errors[:kept]
    values, vectors = eigh(matrix, backend)
    kept = request.with_spare(count(values), side)
    return values[:kept], move(vectors[:, :kept], backend, backend.double), 0.0


def _from_float32(matrix: Array, request: Request, contract: Contract) -> Any:
    """Eigenvectors in float32, polished on the matrix. None where the spectrum is too steep."""
    k, side = request.k or 1, len(matrix)
    kept = request.with_spare(k, side)
    effective_rank = matrix.trace() ** 2 / HOST.xp.vdot(matrix, matrix)
    if kept == side or not FLAT_ENOUGH * effective_rank > k:
        return None
    basis = orthonormalize(eigenvectors_in_float32(matrix)[:, -kept:].astype(float), HOST).vectors
    images = matrix @ basis
    values, rotation = eigh(basis.T @ images, HOST)
    vectors = basis @ rotation
    residuals = HOST.xp.linalg.norm(images @ rotation - vectors * values, axis=0)
    return (values, vectors, residuals) if (residuals <= contract.rtol * values)[:k].all() else None


def seconds(problem: Problem, side: int, bits: int) -> float:
    """To form the matrix of this `side` and solve it, without the passes over the data."""
    machine = problem.machine
    product = problem.n * problem.d * side * problem.costs.scatter / machine.rate(bits)
    handling = 8 * side**2 / machine.stream  # adding it up and centring it, in float64
    total = product + handling + _plan(machine, side, problem.k)[2]
    many = MANY * (problem.k or 0) > side
    return total * (1 + RISK) if many and bits < problem.double else total


def memory(problem: Problem, side: int) -> float:
    """The matrix in float64, with its copies and LAPACK's workspace; more for many vectors."""
    k = problem.k or 1
    return 8 * ((6 if 8 * k > side else 4) * side**2 + k * problem.d)


@lru_cache
def _plan(machine: Machine, side: int, k: int | None) -> tuple[int, range, float]:
    """Lanczos's block width, its checks before it gives way to eigh, and the likely seconds."""
    direct = eigh_seconds(machine, side)
    likely, width, steps, step, check = min(_lanczos_costs(machine, side, k, w) for w in WIDTHS)
    budget = direct * (1 if k else FRACTION_BUDGET)
    if side < SMALL_SIDE or likely > budget:
        return width, range(0), direct
    stride = min(math.ceil(check / step), steps // CHECKS)
    most = max(int(budget / (step + check / stride)), steps + 2 * stride)
    return width, range(steps, most + 1, stride), likely if k else direct


def _lanczos_costs(
    machine: Machine, side: int, k: int | None, width: int
) -> tuple[float, int, int, float, float]:
    """The likely seconds, with the width, the steps, and the seconds of a step and of a check."""
    steps = expected_steps(k, width, tight=True)
    upkeep, check = upkeep_seconds(machine, side, width, steps * width)
    reading = 0 if side <= CACHED_SIDE else 2 * side**2 / machine.stream
    step = upkeep + reading + 2 * side**2 * width / machine.rate(64)
    fits = (steps + 2) * width < side
    return steps * step + check if fits else math.inf, width, steps, step, check
