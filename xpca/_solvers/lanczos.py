"""Leading eigenpairs of a positive semidefinite operator, by thick-restart block Lanczos."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._backends import HOST, Array, Backend, DType, backend_of, move, to_host
from .contract import Contract
from .costs import TYPICAL_K, Machine, eigh_seconds
from .linalg import eigh, orthonormalize
from .request import SPARE

SAFETY = 4  # an estimated error must be this many times smaller than the contract allows
SMALL_SIDE = 128  # below it, a few blocks would span the whole space
BLOCKS_HELD = 8  # beside 2k vectors, before a restart


@dataclass(frozen=True)
class Operator:
    times: Callable[[Array], Array]
    side: int
    backend: Backend
    dtype: DType


@dataclass(frozen=True)
class Goal:
    count: Callable[[Array], int]  # how many pairs are wanted, given the leading eigenvalues
    contract: Contract
    tol: float | None  # a relative residual to reach, in place of the contract
    width: int  # vectors multiplied at a time
    checks: range  # the steps after which to solve the projected problem, which may be dear


class RitzPairs(NamedTuple):
    """The `k` wanted pairs, and up to a block of rougher ones after them."""

    steps: int
    k: int
    values: Array  # of the whole basis, descending, on the host
    errors: Array  # how far each may lie below its eigenvalue
    converged: bool
    vectors: Callable[[int], Array]  # the first so many, as columns


def lanczos(operator: Operator, goal: Goal, generator: Any) -> Iterator[RitzPairs]:
    """The pairs at each check, until they have converged. The caller may stop sooner."""
    backend, xp, width, side = operator.backend, operator.backend.xp, goal.width, operator.side
    if side <= 4 * width:
        yield _all_pairs(operator, goal)
        return
    start = backend.asarray(generator.random((side, width)) - 0.5, operator.dtype)
    basis = block = orthonormalize(start, backend).vectors
    projected = HOST.xp.zeros((0, 0))  # basis.T @ A @ basis
    limit = goal.checks.start * width
    for steps in range(1, goal.checks.stop):
        block, coupling, remainder = orthonormalize(operator.times(block), backend, basis)
        projected, held = bordered(projected, coupling), basis.shape[1]
        if steps in goal.checks or held + width > min(limit, side - width):
            values, rotation = _ritz(projected, backend)
            k = goal.count(values)
            # Only the newest block leaves the basis, so this is each pair's whole residual.
            newest = rotation[-width:, :]
            residuals = abs(((remainder @ newest) * newest).sum(axis=0)) ** 0.5
            pairs = _judged(steps, k, values, residuals, goal, backend, _rotate(basis, rotation))
            if pairs.converged and _may_hide_copies(goal, k, values, residuals):
                wider = replace(goal, width=k, checks=range(1, goal.checks.stop))
                yield from lanczos(operator, wider, generator)
                return
            yield pairs
            kept, limit = min(held, k + max(width, SPARE)), max(limit, basis_limit(k, width))
            if pairs.converged:
                return
            if kept + 2 * width > side:
                yield _all_pairs(operator, goal)
                return
            if held + width > min(limit, side - width):
                basis, projected = pairs.vectors(kept), HOST.xp.diag(values[:kept])
        basis = xp.concat([basis, block], axis=1)


def basis_limit(k: int, width: int) -> int:
    """Vectors held before a restart."""
    return 2 * k + BLOCKS_HELD * width


def expected_steps(k: int | None, width: int, *, tight: bool) -> int:
    """Fitted to spectra that decay as real data's tends to, like 1 / i.

    A `tight` goal is float64's contract, or a residual as small as float32's.
    """
    return math.ceil((7.5 if tight else 4.5) + 2.4 * (k or TYPICAL_K) / width)


def upkeep_seconds(machine: Machine, side: int, width: int, held: int) -> tuple[float, float]:
    """Beside its product, what a step takes with `held` vectors, and what a check takes."""
    return machine.step + 8 * side * held * width / machine.rate(32), eigh_seconds(machine, held)


def _judged(
    steps: int, k: int, values: Array, residuals: Array, goal: Goal, backend: Backend, vectors: Any
) -> RitzPairs:
    """An error is at most the residual, and about residual**2 / gap.

    The gap is to the part of the spectrum that the block has not captured, which is taken to
    begin half a block further down.
    """
    xp, down = HOST.xp, goal.width // 2
    gaps = xp.zeros_like(values)
    gaps[:-down] = values[:-down] - (values[down:] + residuals[down:])
    errors = residuals * xp.where(gaps > residuals, residuals / gaps, 1.0)
    if goal.tol:
        good = residuals[:k] <= goal.tol * values[:k]
    else:
        good = SAFETY * errors[:k] <= goal.contract.allowed(values[:k])
    # The projected problem resolves nothing smaller than this.
    good |= residuals[:k] <= 2 * backend.eps(backend.double) * abs(values[0])
    return RitzPairs(steps, k, values, errors, k + down < len(values) and good.all(), vectors)


def _may_hide_copies(goal: Goal, k: int, values: Array, residuals: Array) -> bool:
    """Whether a whole block of values coincide: more copies than that would go unseen."""
    allowed = goal.contract.allowed(values[:k])
    return any(
        values[i] - values[end - 1] <= 2 * (SAFETY * residuals[i:end].max() + allowed[i])
        and values[i] - values[k - 1] > allowed[k - 1] / 2
        for i, end in enumerate(range(goal.width, k))
    )


def _ritz(projected: Array, backend: Backend) -> tuple[Array, Array]:
    values, rotation = eigh(projected, backend)
    return values, to_host(rotation)


def _rotate(basis: Array, rotation: Array) -> Callable[[int], Array]:
    return lambda count: basis @ move(rotation[:, :count], backend_of(basis), basis.dtype)


def bordered(matrix: Array, columns: Array) -> Array:
    """A symmetric `matrix` grown by new last `columns`, and the rows that mirror them."""
    old, size = len(matrix), len(columns)
    grown = HOST.xp.empty((size, size))
    grown[:old, :old], grown[:, old:], grown[old:, :] = matrix, columns, columns.T
    return grown


def _all_pairs(operator: Operator, goal: Goal) -> RitzPairs:
    """The answer when a basis would span the whole space anyway."""
    backend = operator.backend
    identity = backend.xp.eye(operator.side, dtype=operator.dtype, device=backend.device)
    matrix = backend.cast(operator.times(identity), backend.double)
    values, vectors = eigh((matrix + matrix.T) / 2, backend)
    k = min(goal.count(values), operator.side)
    return RitzPairs(0, k, values, values * 0, True, lambda count: vectors[:, :count])
