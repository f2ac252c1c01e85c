"""Leading eigenpairs of a positive semidefinite operator, by thick-restart block Lanczos."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._backends import HOST, Array, Backend, DType, move, to_host
from .._data.moments import Scaling
from .costs import SINGLE, TYPICAL_K, Machine
from .eigenpairs import Eigenpairs
from .linalg import eigh, orthonormalize, second_order
from .request import SPARE, Request

SAFETY = 4  # an estimated error must be this many times smaller than the contract allows
FEWEST_BLOCKS = 4  # if so many span the whole space, forming the matrix is quicker
SMALL_SIDE = 128  # below it, that is so for the usual widths
BLOCKS_HELD = 8  # beside 2k vectors, before a restart
# Steps to converge, fitted to spectra that decay as real data's tends to, like 1 / i.
BASE_STEPS, TIGHT_BASE_STEPS, STEPS_PER_BLOCK = 4.5, 7.5, 2.4
ORTHOGONALIZING = 8  # operations for each entry of the basis and vector of a block


class Operator(NamedTuple):
    times: Callable[[Array], Array]
    side: int
    backend: Backend
    dtype: DType


class Progress(NamedTuple):
    steps: int
    k: int  # the pairs that are wanted, as far as can be told yet
    values: Array  # of the whole basis, descending, on the host


def lanczos(
    operator: Operator,
    scaling: Scaling,
    request: Request,
    width: int,
    checks: range,
    give_up: Callable[[Progress], bool],
) -> Eigenpairs | None:
    """Multiply `width` vectors at a time, and test the pairs after each of the steps in `checks`.

    The pairs are returned once they converge, or at the last check; or else None on giving up.
    """
    backend, side = operator.backend, operator.side
    if side <= FEWEST_BLOCKS * width:
        return _by_forming(operator, scaling, request)
    start = backend.asarray(request.generator().random((side, width)) - 0.5, operator.dtype)
    basis = block = orthonormalize(start, backend).vectors
    projected = HOST.xp.zeros((0, 0))  # basis.T @ A @ basis
    limit = min(checks.start * width, side - width)  # vectors to hold

    for steps in range(1, checks.stop):
        block, coupling, remainder = orthonormalize(operator.times(block), backend, basis)
        projected, held = bordered(projected, coupling), basis.shape[1]
        if steps in checks or held + width > limit:
            values, rotation = map(to_host, eigh(projected, backend))
            k = request.wanted(values, scaling)
            # Only the newest block leaves the basis, so this is each pair's whole residual.
            newest = rotation[-width:]
            residuals = abs(((remainder @ newest) * newest).sum(axis=0)) ** 0.5
            errors, converged = _judge(values, residuals, k, width, request, backend)

            if converged and _may_hide_copies(values, residuals, k, width, request):
                return lanczos(operator, scaling, request, k, range(1, checks.stop), give_up)
            if not converged and give_up(Progress(steps, k, values)):
                break
            if converged or steps >= checks[-1]:
                kept = request.with_spare(k, side)
                vectors = basis @ move(rotation[:, :kept], backend, basis.dtype)
                vectors = backend.cast(vectors, backend.double)
                return Eigenpairs(scaling, values[:kept], vectors, errors[:kept])

            kept = min(held, k + max(width, SPARE))
            limit = max(limit, min(basis_limit(k, width), side - width))
            if kept + 2 * width > side:
                return _by_forming(operator, scaling, request)
            if held + width > limit:  # restart from the leading pairs
                basis = basis @ move(rotation[:, :kept], backend, basis.dtype)
                projected = HOST.xp.diag(values[:kept])
        basis = backend.xp.concat([basis, block], axis=1)
    return None


def whole_eigh(matrix: Array, scaling: Scaling, request: Request) -> Eigenpairs:
    backend = scaling.backend
    values, vectors = eigh(matrix, scaling.backend)
    kept = request.with_spare(request.wanted(values, scaling), len(values))
    return Eigenpairs(scaling, values[:kept], move(vectors[:, :kept], backend, backend.double))


def bordered(matrix: Array, columns: Array) -> Array:
    """A symmetric `matrix` grown by new last `columns`, and the rows that mirror them."""
    old, size = len(matrix), len(columns)
    grown = HOST.xp.empty((size, size))
    grown[:old, :old], grown[:, old:], grown[old:, :] = matrix, columns, columns.T
    return grown


def basis_limit(k: int, width: int) -> int:
    """Vectors held before a restart."""
    return 2 * k + BLOCKS_HELD * width


def expected_steps(k: int | None, width: int, *, tight: bool) -> int:
    """A `tight` goal is float64's contract, or a residual as small as float32's."""
    base = TIGHT_BASE_STEPS if tight else BASE_STEPS
    return math.ceil(base + STEPS_PER_BLOCK * (k or TYPICAL_K) / width)


def step_seconds(machine: Machine, side: int, width: int, held: int) -> float:
    """What a step takes beside its product and its check, with `held` vectors in the basis."""
    return machine.step + ORTHOGONALIZING * side * held * width / machine.rate(SINGLE)


def _judge(
    values: Array, residuals: Array, k: int, width: int, request: Request, backend: Backend
) -> tuple[Array, bool]:
    """How far each value may lie below its eigenvalue, and whether the first k have converged."""
    # The part of the spectrum that the basis has missed is taken to begin half a block further.
    down, gaps = width // 2, HOST.xp.zeros_like(values)
    gaps[:-down] = values[:-down] - (values[down:] + residuals[down:])
    errors = second_order(residuals, gaps)
    if request.tol:
        good = residuals[:k] <= request.tol * values[:k]
    else:
        good = SAFETY * errors[:k] <= request.contract.allowed(values[:k])
    # The projected problem resolves nothing smaller than this.
    good |= residuals[:k] <= 2 * backend.eps(backend.double) * abs(values[0])
    return errors, k + down < len(values) and good.all()


def _may_hide_copies(values: Array, residuals: Array, k: int, width: int, request: Request) -> bool:
    """Whether a whole block of values coincide: more copies than that would go unseen."""
    allowed = request.contract.allowed(values[:k])
    return any(
        values[i] - values[end - 1] <= 2 * (SAFETY * residuals[i:end].max() + allowed[i])
        and values[i] - values[k - 1] > allowed[k - 1] / 2
        for i, end in enumerate(range(width, k))
    )


def _by_forming(operator: Operator, scaling: Scaling, request: Request) -> Eigenpairs:
    """The answer when a basis would span the whole space anyway."""
    backend = operator.backend
    identity = backend.xp.eye(operator.side, dtype=operator.dtype, device=backend.device)
    matrix = backend.cast(operator.times(identity), backend.double)
    return whole_eigh((matrix + matrix.T) / 2, scaling, request)
