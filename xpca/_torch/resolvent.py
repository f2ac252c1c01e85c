"""Solving `(shift_i - C) u_i = g_i` outside the kept components of a covariance C.

All the systems share one block Lanczos basis, in which C is a small matrix. Its eigenpairs solve
every system at once (Galerkin's method), and show which shifts tie with a discarded eigenvalue.
A thick restart bounds the memory, and keeps the leading pairs, whose small gaps slow the solve.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends import Array, DType, backend_of, move, to_host
from .._solvers import lanczos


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
    width, room = max(k, 16), d - k  # BLAS takes about as long for any fewer than 16 vectors.
    if room <= 5 * width:  # A few blocks would span all the room, so one block does it at once.
        width = room
    start = move(np.random.default_rng(0).random((d, width)) - 0.5, backend, dtype)
    if width < room:
        lengths = xp.linalg.vector_norm(targets, axis=0)
        start[:, :k] = xp.where(lengths > 0, targets / lengths, start[:, :k])
    # The basis holds four blocks, or about as many vectors as the fit's own iteration does.
    limit = min(max(4 * width, 160), room - width)

    krylov = lanczos.KrylovBasis(times, start, locked=move(kept, backend, dtype))
    solution, left_out = xp.zeros_like(targets), 0.0
    for step in range(1, lanczos.MOST_STEPS + 1):
        krylov.grow()
        values, rotation = krylov.ritz_pairs()
        along, so_far = (
            rotation.T @ to_host(krylov.vectors.T @ move(x, backend, dtype))
            for x in (targets, solution)
        )
        # Along each Ritz vector the solution is `target / (shift - value)`. A tie may have passed
        # for a small gap before the last restart, and what it added then is taken back.
        ties = tied(values)
        update = rotation @ np.where(ties, -so_far, along / (shifts - values[:, None]))
        # Only the newest block's image leaves the basis, so the residuals lie in the next block.
        residuals = to_host(krylov.next_block.T @ krylov.image) @ update[-width:]
        converged = bool((np.linalg.vector_norm(residuals, axis=0) <= allowed).all())
        finished = converged or step == lanczos.MOST_STEPS
        if finished or krylov.size + width > limit:
            solution = solution + krylov.combined(update)
            left_out = max(left_out, float(abs(along * ties).max()))
            if finished:
                break
            # What is left to solve are the same systems, with the residuals as their targets.
            targets = krylov.next_block @ move(residuals, backend, dtype)
            krylov.restart(values[: limit // 3], rotation[:, : limit // 3])
    return Solved(solution, left_out, converged)
