"""Measuring the error of some eigenpairs, in one thin pass over all the rows.

The last pairs, which may be none or all, are in doubt. The rows are projected on those, to polish
them, and on probes of everything else. The probes give the residuals of the polished pairs, and
the errors of the trusted ones before them.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, to_host
from .._data.centered import Centered, Centering
from .._data.rows import Block, Rows, totals
from .contract import Contract
from .eigenpairs import Eigenpairs
from .linalg import HOST_SIDE
from .polish import polish, with_leftover
from .probes import PROBES, SAFETY, probes_beyond, probes_for, reach_beyond, row_norms
from .request import Request
from .tolerances import closeness, slack_for, tolerances

LIKELY_ROUNDINGS = 2.5  # in an entry of a product. It picks what to polish; the pass checks that
AGREEING = 3  # times its columns' squares, up to which that holds for a value too
# Shares of the largest singular value.
SMALL_COMPONENT = 1e-3  # below it, float32 scores have too few digits left
NEARLY_NULL = 1e-6  # below it, a mean that is corrected after a float64 product leaves a trace


class _Doubts(NamedTuple):
    start: int  # the first pair to polish
    earlier: bool  # whether those before it need measuring too, as they are not proved
    discarded: bool  # whether subtracting the kept values from the total may be too rough


class _Projections(NamedTuple):
    """Over the rows of Z, for the vectors V to polish and the probes G; 0 where not needed."""

    scatter: Array  # of the scores `Z @ [V, G]`
    back: Array  # `Z.T @ Z @ G`
    beyond: Array  # the sum of squares that V leaves
    scores: list[Array]  # `Z @ V`, a block at a time, if they are few, and give the components


def measure(
    rows: Rows, pairs: Eigenpairs, request: Request, tolerance: Array, *, again: bool
) -> tuple[Eigenpairs, Array]:
    """The pairs with their errors, and their new tolerances. Doing it `again` polishes more."""
    backend, k, m = rows.backend, len(tolerance) - 1, len(pairs.values)
    doubts = _doubts(pairs, request, tolerance, again)
    slack, discarded = slack_for(pairs.values, tolerance[:k])[: doubts.start], pairs.discarded(k)
    smallest = min(pairs.values[k - 1], discarded.squares if doubts.discarded else np.inf)
    data = precise_enough(rows, pairs, smallest)
    # Tensor cores may test values, but never supply them.
    if pairs.from_half and doubts.start == m and data.dtype == rows.dtype:
        data = replace(data, on_tensor_cores=True)

    with rows.between_passes() if m - doubts.start <= HOST_SIDE else nullcontext():
        probes = probes_for(pairs, slack) if doubts.start else probes_beyond(pairs.vectors)
        probes = backend.cast(probes, data.dtype)
        sums = _one_pass(data, pairs, probes, doubts)
        probes, eps = backend.cast(probes, backend.double), backend.eps(data.dtype)
        if doubts.earlier:
            unseen = _truncation(pairs) if data.on_tensor_cores else 0.0
            pairs = _with_trusted_errors(pairs, slack, probes, sums.back, unseen)
        if doubts.start == m:
            return pairs, tolerance
        pairs = polish(pairs, k, slack, probes, sums.scatter, sums.scores, eps)
    if doubts.discarded and m < pairs.vectors.shape[0]:
        k = request.wanted(pairs.values, pairs.scaling)
        pairs = with_leftover(pairs, k, float(sums.beyond), eps)
    return pairs, tolerances(pairs, request)


def precise_enough(rows: Rows, pairs: Eigenpairs, smallest: float) -> Centered:
    """Z, or its transpose if the pairs are, in a form that resolves that squared value."""
    share = smallest / pairs.values[0]
    dtype = rows.product_type if share >= SMALL_COMPONENT**2 else rows.backend.double
    exactly = not share >= NEARLY_NULL**2 and dtype == rows.dtype
    data = Centered.of(rows, pairs.scaling, dtype, exactly=exactly)
    return data.transpose() if pairs.transposed else data


def _doubts(pairs: Eigenpairs, request: Request, tolerance: Array, again: bool) -> _Doubts:
    k, (side, m) = len(tolerance) - 1, pairs.vectors.shape
    slack, rounding = slack_for(pairs.values, tolerance[:k]), _likely_rounding(pairs)
    doubtful = unproved = ~(pairs.error_bounds(k) <= tolerance)
    # Probes get a first try at those that they are likely to pass, unless all are among the last
    # few, which are quicker to polish than to probe.
    if not again and unproved[: max(0, side - PROBES)].any():
        likely = np.sqrt(rounding * slack * np.cumulative_sum(rounding / slack))
        expected = replace(pairs, errors=likely + pairs.solver_errors)
        doubtful = unproved & ~(expected.error_bounds(k) <= tolerance)

    start = int(doubtful.argmax()) if doubtful.any() else m
    # One set of probes cannot serve both the pairs before and the directions beyond. Transposed
    # pairs need all their scores in any case, for their components.
    no_further = again and start >= m - pairs.polished
    if no_further or (m < side and (start < m or pairs.transposed)):
        start = 0
    elif 0 < start < k:
        start = _with_neighbours(pairs.values[:k], rounding[:k], slack[:k], start, request.contract)
    return _Doubts(start, bool(unproved[: min(start, k)].any()), bool(doubtful[k]))


def _likely_rounding(pairs: Eigenpairs) -> Array:
    """(m,) Rounding in the columns is multiplied by the scores, which are large if many agree."""
    squares, rounding = pairs.column_sizes
    return LIKELY_ROUNDINGS * rounding * np.sqrt(np.fmax(1, pairs.values / squares / AGREEING))


def _with_neighbours(
    values: Array, rounding: Array, slack: Array, start: int, contract: Contract
) -> int:
    """An earlier `start`, which takes in the pairs that would still mix too much with the rest."""
    gaps = values[:start] - values[start]
    mixing = np.cumulative_sum(rounding[:start] * rounding[start:].max() / gaps)
    null = contract.floor(values[0] ** 0.5) ** 2
    least = np.where(values > rounding, slack, np.minimum(slack, null))[start:].min()
    return int((mixing < least).sum())


def _one_pass(data: Centered, pairs: Eigenpairs, probes: Array, doubts: _Doubts) -> _Projections:
    backend, (side, m) = data.rows.backend, pairs.vectors.shape
    count, polished = m - doubts.start, backend.cast(pairs.vectors[:, doubts.start :], data.dtype)
    vectors = backend.xp.concat([polished, probes], axis=1)
    with_beyond, with_scores = doubts.discarded and m < side, pairs.transposed and m < side

    def one_tile(centering: Centering, tile: Block) -> tuple[Any, ...]:
        scores, back, beyond = centering.times(tile, vectors), 0, 0
        if doubts.earlier:
            back = centering.transpose_times(tile, scores[:, count:], exactly=True)
            back = backend.cast(back, backend.double)
        if with_beyond:
            residuals = centering.dense(tile)
            residuals -= scores[:, :count] @ polished.T
            beyond = backend.xp.sum(backend.column_moments(residuals)[1])
        scatter = backend.scatter(scores) if count else 0
        return scatter, back, beyond, [scores[:, :count]] if with_scores else []

    return _Projections(*data.reduce_tiles(one_tile, totals, dense=with_beyond))


def _truncation(pairs: Eigenpairs) -> Array:
    """What a pass on tensor cores cannot see of each value's error.

    They cut their sums towards zero, so a product and a pass may agree and both be low. Each of the
    pass's two products is taken to lose the share that was measured on the diagonal.
    """
    squares, rounding = pairs.column_sizes
    return 2 * rounding / squares * abs(pairs.values)


def _with_trusted_errors(
    pairs: Eigenpairs, slack: Array, probes: Array, back: Array, unseen: Array
) -> Eigenpairs:
    """For the leading pairs, from how far `Z.T @ Z @ probes` is from what the solver claims."""
    xp, start = pairs.scaling.backend.xp, len(slack)
    values, vectors = pairs.values[:start], pairs.vectors[:, :start]
    if reach_beyond(pairs):  # those directions count as one more pair, no larger than the last
        miss = back - pairs.matrix @ probes
        along = vectors.T @ miss
        beyond = xp.linalg.vector_norm(miss - vectors @ along, axis=0, keepdims=True)
        miss = to_host(xp.concat([along, beyond], axis=0))
        values, slack = np.append(values, values[-1]), np.append(slack, slack[-1])
    else:
        found, mixed = np.hsplit(to_host(vectors.T @ xp.concat([back, probes], axis=1)), 2)
        miss = found - values[:, None] * mixed
    residuals = SAFETY * row_norms(miss) * slack**0.5
    # Values that lie too close to be told apart share their residuals.
    reach = closeness(values[:start], values, slack[:start])
    measured = np.sqrt((reach * reach) @ residuals**2) + pairs.solver_errors[:start] + unseen
    measured = np.concat([measured, pairs.errors[start:]])
    return replace(pairs, errors=np.fmin(pairs.errors, measured))
