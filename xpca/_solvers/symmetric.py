"""The wanted eigenpairs of a covariance or Gram matrix that has been formed, and their cost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

from .. import steps
from .._backends import Array, backend_of, move
from .._costs import DOUBLE, Machine, machine_for
from .._data.moments import Scaling
from . import subspace
from .eigenpairs import Eigenpairs
from .forecast import LanczosCost
from .lanczos import SMALL_SIDE, Operator, lanczos, ritz_errors, whole_eigh
from .linalg import orthonormalize, where_to_factor
from .problem import Estimate, Problem
from .request import OVERSAMPLING, Request

WIDTHS = (8, 16, 32, 64, 128)  # of a block: small ones need fewer products, large ones fewer steps
COPIES = (4, 7)  # of the matrix at the peak: with Lanczos, and with LAPACK's workspace
LANCZOS_SHARE = 1 / 8  # of the side: more pairs than that are likely to come from LAPACK
USUAL_ROUNDS = 4  # of subspace iteration


def leading_pairs(matrix: Array, scaling: Scaling, request: Request) -> Eigenpairs:
    """By iteration while that promises to be quicker, and otherwise by eigh."""
    backend, side, k = scaling.backend, matrix.shape[0], request.k
    machine, rtol, pairs = machine_for(backend), request.contract.rtol, None
    cost, seconds = (
        _lanczos_cost(machine, side, request.k_of(side), rtol),
        machine.eigh_seconds(side),
    )
    # Steps are cheap here, so go on until the residual alone proves the contract.
    tight = request._replace(tol=rtol)
    # Lanczos needs fewer products than the filter, but waits for a GPU after each of them.
    if k and backend.gpu and backend.has_float64:
        pairs = _filtered(matrix, scaling, tight, k, cost.worth(k, rtol**2) if cost else seconds)
    if cost and not pairs:
        operator = Operator(partial(backend.multiply, matrix.T), side, backend, matrix.dtype)
        pairs = lanczos(operator, scaling, tight, cost, seconds)
    return replace(pairs or whole_eigh(matrix, scaling, request), matrix=matrix)


def _filtered(
    matrix: Array, scaling: Scaling, request: Request, k: int, seconds: float
) -> Eigenpairs | None:
    """By subspace iteration; None if that would take longer than so many `seconds`."""
    backend, side = scaling.backend, matrix.shape[0]
    machine, width = machine_for(backend), subspace.width_for(k, OVERSAMPLING)
    product, solving = product_seconds(machine, side, width), machine.eigh_seconds(width)
    if width >= side or USUAL_ROUNDS * (machine.step + solving) > seconds:
        return None

    def allowed(squares: Array) -> Array:
        return request.contract.rtol * squares

    # A batch of one can have its small matrices factored on the host.
    def orthonormal_rows(block: Array) -> Array:
        return orthonormalize(block[0, ...].T, backend).vectors.T[None, ...]

    def small_eigh(small: Array) -> tuple[Array, Array]:
        values, rows = steps._descending_eigh(where_to_factor(small[0, ...], backend))
        both = move(backend_of(rows).xp.concat([values[None, :], rows]), backend)  # in one wait
        return both[:1, :], both[None, 1:, :]

    start = backend.asarray(request.generator().random((width, side)) - 0.5)
    budget = subspace.Budget(seconds / product, 1 + (machine.step + solving) / product)
    ritz = subspace.iterate(
        lambda block: block @ matrix[None, ...],
        start,
        k,
        allowed,
        budget,
        orthonormal_rows,
        small_eigh,
    )
    values, residuals = ritz.squares[0], ritz.residuals[0]
    errors, converged = ritz_errors(values, residuals, k, OVERSAMPLING, request, backend)
    kept = k + OVERSAMPLING
    pairs = Eigenpairs.unchecked(scaling, values[:kept], ritz.axes[0, :kept, :].T, errors[:kept])
    return pairs if converged else None


def estimates(problem: Problem, side: int) -> Iterator[Estimate]:
    """To form the matrix of this `side` and solve it, without the passes over the data."""
    machine, k, rtol = problem.machine, problem.k, problem.rtol
    if side > machine.largest_eigh:
        return
    cost = k and _lanczos_cost(machine, side, k, rtol)
    solving = cost.worth(k, rtol**2) if cost else machine.eigh_seconds(side)
    for precision in problem.precisions(tensor_cores=True):
        product = problem.n * problem.d * side * problem.costs.scatter / machine.rate(precision)
        yield Estimate(product + solving, precision, memory(side, problem.d, k))


def memory(side: int, d: int, k: int | None) -> float:
    return DOUBLE * (COPIES[(k or 1) > LANCZOS_SHARE * side] * side**2 + (k or 1) * d)


def product_seconds(machine: Machine, side: int, width: int) -> float:
    return 2 * side**2 / machine.stream + 2 * side**2 * width / machine.rate(DOUBLE)


@lru_cache
def _lanczos_cost(machine: Machine, side: int, k: int | None, rtol: float) -> LanczosCost | None:
    """With the best width of block; None if Lanczos is not worth a try."""

    def cost(width: int) -> LanczosCost:
        return LanczosCost(
            machine, side, width, product_seconds(machine, side, width), checks_each=False
        )

    # Trying costs only two steps here, so a fraction is taken to need few values.
    seconds, best = min((option.worth(k or 1, rtol**2), option) for option in map(cost, WIDTHS))
    return best if side >= SMALL_SIDE and seconds < machine.eigh_seconds(side) else None
