"""Leading eigenpairs of a positive semidefinite operator, by thick-restart block Lanczos."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends import Array, Backend, DType, move, to_host
from .._data.moments import Scaling
from .contract import EIGH_ROUNDINGS, FLOAT64
from .eigenpairs import Eigenpairs
from .forecast import LanczosCost, extrapolate
from .linalg import eigh, graded_eigh, orthonormalize, second_order, symmetrized
from .request import OVERSAMPLING, Request
from .tolerances import OWN_COLUMNS

MARGIN = 4  # an estimated error must be this many times smaller than the contract allows
FEWEST_BLOCKS = 4  # if so many span the whole space, forming the matrix is quicker
SMALL_SIDE = 128  # below it, that is so for the usual widths
MAX_STEPS = 1000
FIRST_CHECK = 2  # steps; the values of the first alone say nothing of the spectrum
EIGH_SHARE = 0.1  # of the error aimed for, that eigh may take up


class Operator(NamedTuple):
    times: Callable[[Array], Array]
    side: int
    backend: Backend
    dtype: DType


def lanczos(
    operator: Operator, scaling: Scaling, request: Request, cost: LanczosCost, budget: float
) -> Eigenpairs | None:
    """The pairs once they converge; or None, on finding that it would take over `budget` more."""
    backend, side, width = operator.backend, operator.side, cost.width
    if side <= FEWEST_BLOCKS * width:
        return _by_forming(operator, scaling, request)
    start = backend.asarray(request.generator().random((side, width)) - 0.5, operator.dtype)
    basis = block = orthonormalize(start, backend).vectors
    projected = np.zeros((0, 0))  # basis.T @ A @ basis
    due, limit = FIRST_CHECK, side - width  # the step of the next check, and the vectors to hold

    steps = 0
    while True:
        steps += 1
        block, coupling, remainder = orthonormalize(operator.times(block), backend, basis)
        projected, held = bordered(projected, coupling), basis.shape[1]
        if steps >= min(due, MAX_STEPS) or held + width > limit:
            values, rotation = map(to_host, eigh(projected, backend))
            k = request.wanted(values, scaling)
            # Only the newest block leaves the basis, so this is each pair's whole residual.
            newest = rotation[-width:]
            residuals = abs(((remainder @ newest) * newest).sum(axis=0)) ** 0.5
            errors, converged = ritz_errors(values, residuals, k, width, request, backend)

            if converged and _may_hide_copies(values, residuals, k, width, request):
                wider = cost._replace(width=k, product=cost.product * k / width)
                return lanczos(operator, scaling, request, wider, budget)
            if converged or steps == MAX_STEPS:
                kept = request.with_spare(k, side)
                vectors = basis @ move(rotation[:, :kept], backend, basis.dtype)
                vectors = orthonormalize(backend.cast(vectors, backend.double), backend).vectors
                return Eigenpairs.unchecked(scaling, values[:kept], vectors, errors[:kept])

            likely_k, decay = extrapolate(values, side, scaling, request)
            needed = cost.steps(likely_k, accuracy(request), decay)
            if cost.seconds_left(likely_k, steps, needed) > budget:
                return None
            due = cost.next_check(steps, needed, held)

            kept = min(held, k + max(width, OVERSAMPLING))
            limit = min(cost.basis_limit(max(k, likely_k)), side - width)
            if kept + 2 * width > side:
                return _by_forming(operator, scaling, request)
            if held + width > limit:  # restart from the leading pairs
                basis = basis @ move(rotation[:, :kept], backend, basis.dtype)
                projected = np.diag(values[:kept])
        basis = backend.xp.concat([basis, block], axis=1)


def whole_eigh(matrix: Array, scaling: Scaling, request: Request) -> Eigenpairs:
    def strictest(values: Array) -> float:
        beside = min(values[0] ** 0.5, OWN_COLUMNS * scaling.least)
        return EIGH_SHARE * request.allowed(values[: request.wanted(values, scaling)], beside).min()

    values, vectors, errors = graded_eigh(matrix, scaling.backend, strictest)
    kept = request.with_spare(request.wanted(values, scaling), len(values))
    return Eigenpairs.unchecked(scaling, values[:kept], vectors[:, :kept], errors[:kept])


def accuracy(request: Request) -> float:
    """The relative error in a value at which the iteration stops. `tol` is for its root."""
    return min(request.tol, 0.5) ** 2 if request.tol else request.contract.rtol / MARGIN


def bordered(matrix: Array, columns: Array) -> Array:
    """A symmetric `matrix` grown by new last `columns`, and the rows that mirror them."""
    old, size = len(matrix), len(columns)
    grown = np.empty((size, size))
    grown[:old, :old], grown[:, old:], grown[old:, :] = matrix, columns, columns.T
    return grown


def ritz_errors(
    values: Array, residuals: Array, k: int, width: int, request: Request, backend: Backend
) -> tuple[Array, bool]:
    """How far each value may be from its eigenvalue, and whether the first k have converged."""
    # The part of the spectrum that the basis has missed is taken to begin half a block further.
    down, gaps = width // 2, np.zeros_like(values)
    gaps[:-down] = values[:-down] - (values[down:] + residuals[down:])
    errors = second_order(residuals, gaps)
    if request.tol:
        good = residuals[:k] <= request.tol * values[:k]
    else:
        good = MARGIN * errors[:k] <= request.contract.allowed(values[:k])
    # The projected problem resolves nothing smaller than this.
    good |= residuals[:k] <= 2 * backend.eps(backend.double) * abs(values[0])
    rounding = EIGH_ROUNDINGS * FLOAT64.eps * abs(values[0])
    return errors + rounding, k + down < len(values) and good.all()


def _may_hide_copies(values: Array, residuals: Array, k: int, width: int, request: Request) -> bool:
    """Whether a whole block of values coincide: more copies than that would go unseen."""
    allowed = request.contract.allowed(values[:k])
    return any(
        values[i] - values[end - 1] <= 2 * (MARGIN * residuals[i:end].max() + allowed[i])
        and values[i] - values[k - 1] > allowed[k - 1] / 2
        for i, end in enumerate(range(width, k))
    )


def _by_forming(operator: Operator, scaling: Scaling, request: Request) -> Eigenpairs:
    """The answer when a basis would span the whole space anyway."""
    backend = operator.backend
    identity = backend.xp.eye(operator.side, dtype=operator.dtype, device=backend.device)
    matrix = backend.cast(operator.times(identity), backend.double)
    return whole_eigh(symmetrized(matrix), scaling, request)
