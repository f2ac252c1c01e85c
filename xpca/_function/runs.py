"""Sums and QR of many rows, taken a run of rows at a time.

Rounding grows with the length of a sum, and linearly where values repeat, as in one-hot columns.
Work that is no more precise than its result cannot afford that.
"""

from .._backends import Array, tracing
from . import householder

# A sum of this many equal values loses 20 roundings at worst, which the contract allows.
RUN = 128


def column_sums(A: Array) -> Array:
    """The (..., 1, d) sums of the (..., n, d) rows."""
    xp = tracing.namespace(A)
    if A.shape[-2] < 2 * RUN:
        return xp.sum(A, axis=-2, keepdims=True)
    runs, rest = _split(A, RUN)
    return column_sums(xp.concat([xp.sum(runs, axis=-2), rest], axis=-2))


def svd(A: Array) -> tuple[Array, Array]:
    """The singular values of a tall matrix, and its right singular vectors as rows."""
    xp, run = tracing.namespace(A), _run_for(A)
    if A.shape[-2] < 2 * run:
        return tracing.svd(householder.triangle(A) if _is_too_tall(A) else A)[1:]
    runs, rest = _split(A, run)
    return svd(xp.concat([_join(householder.triangle(runs)), rest], axis=-2))


def left_svd(A: Array) -> tuple[Array, Array]:
    """The singular values of a tall matrix, and its left singular vectors as columns."""
    xp, run, d = tracing.namespace(A), _run_for(A), A.shape[-1]
    if A.shape[-2] < 2 * run:
        Q, R = householder.qr(A) if _is_too_tall(A) else (None, A)
        left, values, _ = tracing.svd(R)
        return values, left if Q is None else Q @ left
    runs, rest = _split(A, run)
    Q, R = householder.qr(runs)
    # Make the next level wait for Q. XLA's CPU threads can deadlock in two batched LAPACK calls.
    R = R + 0 * Q[..., :1, :1]
    values, left = left_svd(xp.concat([_join(R), rest], axis=-2))
    factored = runs.shape[-3] * d
    turned = Q @ xp.reshape(left[..., :factored, :], R.shape)
    return values, xp.concat([_join(turned), left[..., factored:, :]], axis=-2)


def _is_too_tall(A: Array) -> bool:
    """Whether a GPU would take the SVD of these items one at a time, but not of their triangles."""
    return householder.is_quicker(A) and A.shape[-2] > tracing.BATCHED_DIMENSION


def _run_for(A: Array) -> int:
    """The rows in a run. QR reduces each run to d rows, so runs of 4 d shrink A fourfold."""
    return max(RUN, 4 * A.shape[-1])


def _split(A: Array, run: int) -> tuple[Array, Array]:
    """A (..., count, run, d) stack of runs, and the rows that are left. Some always are."""
    *batch, n, d = A.shape
    count = (n - 1) // run
    runs = tracing.namespace(A).reshape(A[..., : count * run, :], (*batch, count, run, d))
    return runs, A[..., count * run :, :]


def _join(runs: Array) -> Array:
    *batch, count, run, d = runs.shape
    return tracing.namespace(runs).reshape(runs, (*batch, count * run, d))
