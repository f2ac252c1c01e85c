"""Leading eigenpairs of a positive semidefinite operator, by thick-restart block Lanczos."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .._backends import HOST, Array, Backend, DType, to_host
from .._contract import Contract
from .._linalg import descending_eigh, identity, orthonormalize

SAFETY = 4  # an estimated error must be this many times smaller than the contract allows


@dataclass(frozen=True)
class Operator:
    times: Callable[[Array], Array]
    size: int
    backend: Backend
    dtype: DType

    def noise(self, largest: float) -> float:
        """What rounding in the products may do to an eigenvalue."""
        return 4 * self.backend.eps(self.dtype) * abs(largest)


@dataclass(frozen=True)
class Goal:
    count: Callable[[Array], int]  # how many pairs are wanted, given the leading eigenvalues
    contract: Contract
    tol: float | None  # a relative residual to reach, in place of the contract
    width: int  # vectors multiplied at a time
    patience: Callable[[int, Array], bool]  # whether to go on after so many steps, at these values


@dataclass(frozen=True)
class Pairs:
    """The `k` wanted eigenpairs, and up to a block of rougher ones after them."""

    k: int
    values: Array  # descending, on the host
    vectors: Array  # columns
    converged: bool


def basis_limit(k: int, width: int) -> int:
    """Vectors held before a restart."""
    return 2 * k + 8 * width


def lanczos(operator: Operator, goal: Goal, generator: Any) -> Pairs:
    backend, xp, width = operator.backend, operator.backend.xp, goal.width
    if operator.size <= 4 * width:
        return _all_pairs(operator, goal)

    def random_block() -> Array:
        return backend.asarray(generator.standard_normal((operator.size, width)), operator.dtype)

    basis = block = orthonormalize(random_block(), backend)
    projected = xp.zeros((0, 0), dtype=backend.wide, device=backend.device)  # basis.T @ A @ basis
    steps = 0
    while True:
        steps += 1
        image = operator.times(block)
        coupling = basis.T @ image
        remainder = image - basis @ coupling
        projected = _bordered(projected, backend.cast(coupling, backend.wide), xp)
        values, rotation = descending_eigh(projected, backend)

        k, held = goal.count(values), basis.shape[1]
        ritz = backend.cast(rotation[:, : min(k + width, held)], operator.dtype)
        if k + width // 2 < held:
            # Only the newest block leaves the basis, so this is each pair's whole residual.
            residuals = to_host(xp.linalg.vector_norm(remainder @ ritz[-width:, :], axis=0))
            if _settled(operator, goal, k, values, residuals):
                if _may_hide_copies(operator, goal, k, values, residuals):
                    return lanczos(operator, replace(goal, width=k), generator)
                return Pairs(k, values[: ritz.shape[1]], basis @ ritz, converged=True)
        if not goal.patience(steps, values):
            return Pairs(k, values[: ritz.shape[1]], basis @ ritz, converged=False)
        if min(held, k + width) + 2 * width > operator.size:
            return _all_pairs(operator, goal)

        block = _next_block(remainder, basis, random_block, backend)
        if held + width > min(basis_limit(k, width), operator.size - width):
            basis, kept = basis @ ritz, ritz.shape[1]
            kept_values = backend.asarray(values[:kept].copy(), backend.wide)
            projected = identity(kept, backend, backend.wide) * kept_values
        basis = xp.concat([basis, block], axis=1)


def estimated_errors(values: Array, residuals: Array, k: int, reach: int) -> Array:
    """How far the first `k` Ritz values may lie below their eigenvalues.

    The error is at most the residual, and about residual**2 / gap. The gap is to the part of
    the spectrum that the block has not captured, taken to begin `reach` places further down.
    """
    xp = HOST.xp
    gaps = values[:k] - (values[reach : k + reach] + residuals[reach : k + reach])
    return residuals[:k] * xp.where(gaps > residuals[:k], residuals[:k] / gaps, 1.0)


def _settled(operator: Operator, goal: Goal, k: int, values: Array, residuals: Array) -> bool:
    if goal.tol:
        good = residuals[:k] <= goal.tol * values[:k]
    else:
        errors = estimated_errors(values, residuals, k, goal.width // 2)
        good = SAFETY * errors <= goal.contract.allowance(values[:k])
    return bool((good | (residuals[:k] <= operator.noise(values[0]) / 2)).all())


def _may_hide_copies(
    operator: Operator, goal: Goal, k: int, values: Array, residuals: Array
) -> bool:
    """Whether a whole block of values coincide: more copies than that would go unseen."""
    allowed = goal.contract.allowance(values[:k]) + operator.noise(values[0])
    return any(
        values[i] - values[end - 1] <= 8 * residuals[i:end].max() + 2 * allowed[i]
        and values[i] - values[k - 1] > allowed[k - 1] / 2
        for i, end in enumerate(range(goal.width, k))
    )


def _next_block(
    remainder: Array, basis: Array, random_block: Callable[[], Array], backend: Backend
) -> Array:
    """Orthonormal columns that span `remainder` and are orthogonal to `basis`."""
    eps, block = backend.eps(basis.dtype), remainder
    for _ in range(10):
        block = orthonormalize(block, backend)
        overlap = basis.T @ block
        block = block - basis @ overlap
        lost = float(backend.xp.sum(overlap * overlap))
        if lost <= eps:
            return block
        if lost > 0.25:  # the iteration has run dry in some direction, so give it a new one
            block = block + random_block() * (eps / basis.shape[0] ** 0.5)
    raise ArithmeticError("The Krylov basis could not be extended. Use another svd_solver.")


def _bordered(matrix: Array, columns: Array, xp: Any) -> Array:
    """A symmetric `matrix` grown by new last `columns`, and the rows that mirror them."""
    size = matrix.shape[0]
    side, corner = columns[:size, :], columns[size:, :]
    top = xp.concat([matrix, side], axis=1)
    return xp.concat([top, xp.concat([side.T, (corner + corner.T) / 2], axis=1)], axis=0)


def _all_pairs(operator: Operator, goal: Goal) -> Pairs:
    """The answer when a basis would span the whole space anyway."""
    backend = operator.backend
    matrix = operator.times(identity(operator.size, backend, operator.dtype))
    values, vectors = descending_eigh(backend.cast(matrix + matrix.T, backend.wide) / 2, backend)
    k = min(goal.count(values), operator.size)
    kept = min(k + goal.width, operator.size)
    return Pairs(k, values[:kept], backend.cast(vectors[:, :kept], operator.dtype), converged=True)
