"""The wanted eigenpairs of a covariance or Gram matrix that has been formed."""

from collections.abc import Callable

from .._backends import Array, Backend
from .._contract import Contract
from .._linalg import descending_eigh
from .._request import Request
from . import select
from .lanczos import Goal, Operator, lanczos


def leading_pairs(
    matrix: Array,
    backend: Backend,
    request: Request,
    count: Callable[[Array], int],
    contract: Contract,
) -> tuple[Array, Array]:
    """Descending eigenvalues on the host, and their vectors: `count` of them, or else all."""
    size = matrix.shape[0]
    steps = 0 if request.needs_all else select.steps_before_eigh(size, request.k, backend.gpu)
    if steps:
        # Steps are cheap here, so go on until the residual alone proves the contract.
        goal = Goal(
            count,
            contract,
            tol=contract.rtol / 5,
            width=select.block_width(request.k, sparse=False),
            patience=lambda taken, _: taken < steps,
        )
        operator = Operator(lambda vectors: matrix @ vectors, size, backend, matrix.dtype)
        pairs = lanczos(operator, goal, request.generator())
        if pairs.converged:
            return pairs.values[: pairs.k], pairs.vectors[:, : pairs.k]
    return descending_eigh(matrix, backend)


def rounding(values: Array, product_error: float, matrix: Array, backend: Backend) -> float:
    """How far any eigenvalue may be off, from forming the matrix and from solving it."""
    return product_error + 8 * backend.eps(matrix.dtype) * abs(float(values[0]))
