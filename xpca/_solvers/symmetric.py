"""The wanted eigenpairs of a covariance or Gram matrix that has been formed, and their cost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from .._backends import Array
from .._data.moments import Scaling
from .contract import FLOAT32, FLOAT64
from .costs import DOUBLE, SINGLE, Estimate, Machine, Problem, machine_for
from .eigenpairs import Eigenpairs
from .forecast import Pace
from .lanczos import SMALL_SIDE, Operator, lanczos, whole_eigh
from .request import Request

WIDTHS = (8, 16, 32, 64, 128)  # of a block: small ones need fewer products, large ones fewer steps
COPIES = (4, 7)  # of the matrix at the peak: with Lanczos, and with LAPACK's workspace
LANCZOS_SHARE = 1 / 8  # of the side: more pairs than that are likely to come from LAPACK


def leading_pairs(matrix: Array, scaling: Scaling, request: Request) -> Eigenpairs:
    """By Lanczos while that promises to be quicker, and otherwise by eigh."""
    backend, side = scaling.backend, matrix.shape[0]
    machine, rtol, pairs = machine_for(backend), request.contract.rtol, None
    if pace := _pace(machine, side, request.k_of(side), rtol):
        operator = Operator(lambda vectors: matrix @ vectors, side, backend, matrix.dtype)
        # Steps are cheap here, so go on until the residual alone proves the contract.
        tight = request._replace(tol=rtol)
        pairs = lanczos(operator, scaling, tight, pace, machine.eigh_seconds(side))
    return replace(pairs or whole_eigh(matrix, scaling, request), matrix=matrix)


def estimates(problem: Problem, side: int) -> Iterator[Estimate]:
    """To form the matrix of this `side` and solve it, without the passes over the data."""
    machine, k = problem.machine, problem.k
    if side > machine.largest_eigh:
        return
    rtol = (FLOAT32 if problem.precision == SINGLE else FLOAT64).rtol
    pace = k and _pace(machine, side, k, rtol)
    solving = pace.worth(k, rtol**2) if pace else machine.eigh_seconds(side)
    for precision in problem.precisions(tensor_cores=True):
        product = problem.n * problem.d * side * problem.costs.scatter / machine.rate(precision)
        yield Estimate(product + solving, precision, memory(side, problem.d, k))


def memory(side: int, d: int, k: int | None) -> float:
    return DOUBLE * (COPIES[(k or 1) > LANCZOS_SHARE * side] * side**2 + (k or 1) * d)


@lru_cache
def _pace(machine: Machine, side: int, k: int | None, rtol: float) -> Pace | None:
    """With the best width of block; None if Lanczos is not worth a try."""

    def pace(width: int) -> Pace:
        reading, multiplying = 2 * side**2 / machine.stream, 2 * side**2 * width
        product = reading + multiplying / machine.rate(DOUBLE)
        return Pace(machine, side, width, product, checks_each=False)

    # Trying costs only two steps here, so a fraction is taken to need few values.
    seconds, best = min((option.worth(k or 1, rtol**2), option) for option in map(pace, WIDTHS))
    return best if side >= SMALL_SIDE and seconds < machine.eigh_seconds(side) else None
