"""The wanted eigenpairs of a covariance or Gram matrix that has been formed, and their cost."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from .._backends import HOST, Array
from .._backends.numpy import eigenvectors_in_float32
from .._data.moments import Scaling
from .contract import FLOAT32
from .costs import DOUBLE, MANY, Estimate, Machine, Problem, machine_for
from .eigenpairs import Eigenpairs
from .lanczos import SMALL_SIDE, Operator, expected_steps, lanczos, step_seconds, whole_eigh
from .linalg import eigh, orthonormalize
from .request import Request

CACHED_SIDE = 1024  # up to which a matrix stays in a CPU's cache from one step to the next
WIDTHS = (8, 16, 32, 64, 128)  # of a block: small ones need fewer products, large ones fewer steps
CHECKS = 4  # at least, in as many steps again as were expected
FRACTION_BUDGET = 0.25  # of an eigh, to spend on finding out whether a fraction needs few pairs
FLOAT32_EIGH = 0.65  # with its polish, against one in float64
FLAT_ENOUGH = 4  # k over the effective rank, up to which float32 should resolve value k
RISK = 0.1  # that many components in float32 turn out to need the product again
HANDLING = 8  # float32 reads of the matrix that it takes to add it up and centre it in float64
COPIES = (4, 6)  # of the matrix at the peak: with Lanczos, and with LAPACK's workspace
LANCZOS_SHARE = 1 / 8  # of the side: more pairs than that are likely to come from LAPACK


class _Plan(NamedTuple):
    seconds: float  # likely
    width: int = 0  # of Lanczos's blocks
    checks: range = range(0)  # the steps after which it tests its pairs; after the last, eigh runs


def leading_pairs(matrix: Array, scaling: Scaling, request: Request) -> Eigenpairs:
    """By the quickest method that is accurate."""
    backend, side = scaling.backend, matrix.shape[0]
    machine, pairs = machine_for(backend), None
    seconds, width, checks = _plan(machine, side, request.k_of(side))
    if (
        backend is HOST
        and side >= SMALL_SIDE
        and FLOAT32_EIGH * machine.eigh_seconds(side) < seconds
    ):
        pairs = _from_float32(matrix, scaling, request)
    if checks and not pairs:
        operator = Operator(lambda vectors: matrix @ vectors, side, backend, matrix.dtype)
        # Steps are cheap here, so go on until the residual alone proves the contract.
        tight = request._replace(tol=request.contract.rtol)
        pairs = lanczos(operator, scaling, tight, width, checks, lambda at: at.steps >= checks[-1])
    return replace(pairs or whole_eigh(matrix, scaling, request), matrix=matrix)


def _from_float32(matrix: Array, scaling: Scaling, request: Request) -> Eigenpairs | None:
    """Eigenvectors in float32, polished on the matrix. None where that would not be enough."""
    k, side = request.k, len(matrix)
    if not k or request.contract != FLOAT32 or (kept := request.with_spare(k, side)) == side:
        return None
    effective_rank = matrix.trace() ** 2 / HOST.xp.vdot(matrix, matrix)
    if not FLAT_ENOUGH * effective_rank > k:
        return None
    basis = orthonormalize(eigenvectors_in_float32(matrix)[:, -kept:].astype(float), HOST).vectors
    images = matrix @ basis
    values, rotation = eigh(basis.T @ images, HOST)
    vectors = basis @ rotation
    residuals = HOST.xp.linalg.norm(images @ rotation - vectors * values, axis=0)
    accurate = (residuals <= FLOAT32.rtol * values)[:k].all()
    return Eigenpairs(scaling, values, vectors, residuals) if accurate else None


def estimates(problem: Problem, side: int) -> Iterator[Estimate]:
    """To form the matrix of this `side` and solve it, without the passes over the data."""
    machine, many = problem.machine, MANY * (problem.k or 0) > side
    if side > machine.largest_eigh:
        return
    solving = HANDLING * side**2 / machine.stream + _plan(machine, side, problem.k).seconds
    for precision in problem.precisions(tensor_cores=True):
        product = problem.n * problem.d * side * problem.costs.scatter / machine.rate(precision)
        risk = RISK if many and precision < problem.highest else 0
        yield Estimate(
            (product + solving) * (1 + risk), precision, memory(side, problem.d, problem.k)
        )


def memory(side: int, d: int, k: int | None) -> float:
    return DOUBLE * (COPIES[(k or 1) > LANCZOS_SHARE * side] * side**2 + (k or 1) * d)


@lru_cache
def _plan(machine: Machine, side: int, k: int | None) -> _Plan:
    direct = machine.eigh_seconds(side)
    budget = direct * (1 if k else FRACTION_BUDGET)
    best = min(_lanczos_plan(machine, side, k, width, budget) for width in WIDTHS)
    if side < SMALL_SIDE or best.seconds > budget:
        return _Plan(direct)
    return best if k else best._replace(seconds=direct)


def _lanczos_plan(machine: Machine, side: int, k: int | None, width: int, budget: float) -> _Plan:
    steps = expected_steps(k, width, tight=True)
    if (steps + 2) * width >= side:
        return _Plan(math.inf, width)
    reading = 0 if side <= CACHED_SIDE else 2 * side**2 / machine.stream
    product = reading + 2 * side**2 * width / machine.rate(DOUBLE)
    step = product + step_seconds(machine, side, width, held=steps * width)
    check = machine.eigh_seconds(steps * width)
    stride = min(math.ceil(check / step), steps // CHECKS)
    most = max(int(budget / (step + check / stride)), steps + 2 * stride)
    return _Plan(steps * step + check, width, range(steps, most + 1, stride))
