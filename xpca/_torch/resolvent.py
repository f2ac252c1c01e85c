"""Solving `(shift_i - C) u_i = g_i` outside the kept components of a covariance C.

All the systems share one block Lanczos basis, in which C is a small matrix. Its eigenpairs solve
every system at once (Galerkin's method), and show which shifts tie with a discarded eigenvalue.
A thick restart bounds the memory, and keeps the leading pairs, whose small gaps slow the solve.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends import Array, DType, backend_of, move, to_host
from .._solvers.linalg import bordered, eigh, orthonormalize

LEAST_WIDTH = 16  # of a block, since BLAS takes about as long for any fewer vectors
LEAST_BLOCKS = 4  # held before a restart
LEAST_BASIS = 160  # vectors held before a restart: about as many as the forward iteration holds
RESTART_SHARE = 1 / 3  # of the basis, that a restart keeps
MAX_STEPS = 1000


class Solved(NamedTuple):
    vectors: Array  # (d, k)
    left_out: float  # the largest part of a right-hand side that lay along a tied direction
    converged: bool


def solve(
    times: Callable[[Array], Array],
    dtype: DType,
    kept: Array,
    shifts: Array,
    targets: Array,
    allowed: Array,
    tied: Callable[[Array], Array],
) -> Solved:
    """Iterate until the residual of each column of the (d, k) `targets` is `allowed`.

    `times` multiplies by C, in `dtype`. The columns of `kept` are the components, to which
    `targets` are orthogonal. Given m eigenvalues, `tied` marks the (m, k) gaps to leave out. Small
    arrays are on the host.
    """
    backend, xp, (d, k) = backend_of(kept), backend_of(kept).xp, kept.shape
    width, room = max(k, LEAST_WIDTH), d - k
    if room <= (LEAST_BLOCKS + 1) * width:  # a few blocks would span it all, so one does
        width = room
    limit = min(max(LEAST_BLOCKS * width, LEAST_BASIS), room - width)

    def upload(x: Array) -> Array:
        return move(x, backend, dtype)

    basis = upload(kept)
    block = upload(np.random.default_rng(0).random((d, width)) - 0.5)
    if width < room:
        lengths = xp.linalg.vector_norm(targets, axis=0)
        block[:, :k] = xp.where(lengths > 0, targets / lengths, block[:, :k])
    block = orthonormalize(block, backend, basis).vectors
    solution = xp.zeros_like(targets)
    projected = np.zeros((0, 0))
    left_out = 0.0
    for step in range(1, MAX_STEPS + 1):
        basis, image = xp.concat([basis, block], axis=1), times(block)
        new = basis[:, k:]
        if width < room:
            block, coupling, _ = orthonormalize(image, backend, basis)
        else:
            block, coupling = block[:, :0], to_host(basis.T @ image)
        projected = bordered(projected, coupling[k:])
        values, rotation = map(to_host, eigh(projected, backend))

        along, so_far = (rotation.T @ to_host(new.T @ upload(x)) for x in (targets, solution))
        ties = tied(values)
        # Before a restart, a tie may have passed for a small gap. What that added is taken back.
        update = rotation @ np.where(ties, -so_far, along / (shifts - values[:, None]))
        # Only the newest block's image leaves the basis, so the residuals lie in the next block.
        residuals = to_host(block.T @ image) @ update[-width:]
        converged = bool((np.linalg.vector_norm(residuals, axis=0) <= allowed).all())
        finished = converged or step == MAX_STEPS
        if finished or len(values) + width > limit:
            solution = solution + new @ upload(update)
            left_out = max(left_out, float(abs(along * ties).max()))
            if finished:
                break
            targets, leading = block @ upload(residuals), int(RESTART_SHARE * limit)
            basis = xp.concat([basis[:, :k], new @ upload(rotation[:, :leading])], axis=1)
            projected = np.diag(values[:leading])
    return Solved(solution, left_out, converged)
