"""Polishing rough eigenpairs, in one thin pass over the data.

Rough eigenvectors are good even where their values are not. Solving the small problem within
their span (Rayleigh-Ritz) leaves only an error of second order, about residual**2 / gap. Probes
of the directions outside that span measure the residuals in the same pass.
"""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from .._backends import HOST, Array, move, to_host
from .._data.centered import Centered
from .._data.rows import Rows
from . import measure
from .contract import EIGH_ROUNDINGS, FLOAT64, WORST_ROUNDINGS
from .eigenpairs import Eigenpairs
from .linalg import HOST_SIDE, eigh, graded_eigh, orthonormalize, second_order, where_to_factor

LIKELY_ROUNDINGS = 2  # in an eigenvalue. This only picks what to polish first; the pass checks it
# Shares of the largest singular value.
SMALL_COMPONENT = 1e-3  # below it, float32 scores have too few digits left for a polish
NEARLY_NULL = 1e-6  # below it, a mean that is corrected after a float64 product leaves a trace


class _Polished(NamedTuple):
    pairs: Eigenpairs
    rounding: Array  # (m,), that the polish itself may leave
    residuals: Array  # of the polished pairs, along the probes
    probed: Array  # (PROBES, PROBES), the scatter along the probes


def first_in_doubt(pairs: Eigenpairs, allowed: Array) -> int:
    """Where the pairs to polish begin; the number of pairs, if none is in doubt."""
    side, m = pairs.vectors.shape
    k = len(allowed)
    likely = _likely_errors(pairs)
    trusted = int(HOST.xp.argmax(HOST.xp.append(likely[:k] >= allowed, True)))
    if trusted == k:
        return m
    if m < side or not trusted:
        return 0
    # Take in those neighbours whose mixing with the doubtful pairs would still be too much.
    gaps = pairs.values[:trusted] - pairs.values[trusted]
    mixing = LIKELY_ROUNDINGS**2 * likely[:trusted] * likely[trusted:k].max() / side / gaps
    return int((HOST.xp.cumulative_sum(mixing) < allowed[trusted:].min()).sum())


def every_pair(rows: Rows, pairs: Eigenpairs, allowed: Array) -> tuple[Eigenpairs, Array]:
    """The polished pairs, and the errors that the smaller directions could still leave."""
    side, m = pairs.vectors.shape
    if m == side:
        return _rayleigh_ritz(rows, pairs, allowed, 0, pairs.vectors[:, :0])[:2]
    probes = measure.probes_beyond(pairs.vectors)
    polished, rounding, residuals, probed = _rayleigh_ritz(rows, pairs, allowed, 0, probes)
    outside = polished.values[-1] + residuals[-1]  # the largest value that was left out
    # The solver's rounding may have ranked a larger one too low.
    if pairs.matrix is not None:
        outside += measure.error_norm(probed - to_host(probes.T @ (pairs.matrix @ probes)))
    else:  # it shows in how far the last values moved, and can hide no more than lies outside
        moved = abs(polished.values - pairs.values)[len(allowed) - 1 :].max()
        outside += min(measure.SAFETY * moved, measure.error_norm(probed))
    gaps = polished.values - outside
    errors = measure.SAFETY * second_order(residuals, gaps) + HOST.xp.maximum(-gaps, 0.0)
    return polished, errors + rounding


def last_pairs(
    rows: Rows, pairs: Eigenpairs, allowed: Array, start: int
) -> tuple[Eigenpairs, Array]:
    """Polish all from number `start` to the last of the side, and probe those before it."""
    first = Eigenpairs(pairs.scaling, pairs.values[:start], pairs.vectors[:, :start])
    probes, expected = measure.probes_for(first, allowed[:start])
    polished, rounding, residuals, probed = _rayleigh_ritz(rows, pairs, allowed, start, probes)
    # The probes weighed each larger direction by its allowed error, and not by its gap.
    gaps = abs(first.values - polished.values[start:, None])
    shares = allowed[:start] / (gaps + allowed[:start])
    later = (measure.SAFETY * residuals) ** 2 * shares.max(axis=1)
    earlier = measure.probed_errors(pairs, allowed[:start], probed - to_host(expected))
    # What mixing takes from one value, it gives to another.
    return polished, HOST.xp.concat([earlier + later.max(), later]) + rounding


def look_null(pairs: Eigenpairs, allowed: Array, start: int) -> bool:
    """Whether the pairs from `start` on may be mere rounding, and the others are proved."""
    small = pairs.values[start:] <= WORST_ROUNDINGS * _likely_errors(pairs)[start:]
    return bool(small.all() and (pairs.proved_errors[:start] <= allowed[:start]).all())


def null_pairs(
    rows: Rows, pairs: Eigenpairs, allowed: Array, start: int
) -> tuple[Eigenpairs, Array]:
    """As `last_pairs`, with no probes: the true values lie between zero and the polished ones."""
    polished = _rayleigh_ritz(rows, pairs, allowed, start, pairs.vectors[:, :0]).pairs
    return polished, HOST.xp.concat([HOST.xp.full(start, math.inf), polished.values[start:]])


def iterate(rows: Rows, pairs: Eigenpairs) -> Eigenpairs:
    """A step of subspace iteration. It converges at once where the spectrum falls steeply."""
    data = Centered.of(rows, pairs.scaling, rows.backend.double, exactly=True)
    images = (data.transpose() if pairs.transposed else data).normal_times(pairs.vectors)
    return replace(pairs, vectors=orthonormalize(images, rows.backend).vectors, matrix=None)


def _likely_errors(pairs: Eigenpairs) -> Array:
    backend, (_, rounding) = pairs.scaling.backend, pairs.column_sizes
    return LIKELY_ROUNDINGS * (rounding + backend.eps(backend.double) * pairs.values[0])


def _rayleigh_ritz(
    rows: Rows, pairs: Eigenpairs, allowed: Array, start: int, probes: Array
) -> _Polished:
    backend, xp, host = rows.backend, rows.backend.xp, HOST.xp
    size = len(pairs.values) - start
    smallest = pairs.values[len(allowed) - 1] / pairs.values[0]
    dtype = backend.double if smallest < SMALL_COMPONENT**2 else rows.product_type
    exactly = bool(smallest < NEARLY_NULL**2 and dtype == rows.dtype)
    data = Centered.of(rows, pairs.scaling, dtype, exactly=exactly)
    graded = EIGH_ROUNDINGS * FLOAT64.eps * pairs.values[start] > allowed[-1]

    vectors = backend.cast(xp.concat([pairs.vectors[:, start:], probes], axis=1), dtype)
    with rows.between_passes() if size <= HOST_SIDE else nullcontext():
        images = data.transpose().times(vectors) if pairs.transposed else None
        scatter = data.scatter_along(vectors) if images is None else backend.scatter(images)
        scatter = where_to_factor(scatter, backend)
        values, rotation = (graded_eigh if graded else eigh)(scatter[:size, :size], backend)
    coupling, probed = host.split(to_host(scatter[:, size:]), [size])
    residuals = (((to_host(rotation).T @ coupling) ** 2).sum(axis=1) / measure.PROBES) ** 0.5

    rotation = move(rotation, backend, backend.double)
    vectors = xp.concat([pairs.vectors[:, :start], pairs.vectors[:, start:] @ rotation], axis=1)
    values = host.minimum.accumulate(host.concat([pairs.values[:start], values]))
    if images is not None:
        images = images[:, :size] @ backend.cast(rotation, dtype)
    rounding = WORST_ROUNDINGS * backend.eps(dtype) * abs(values)
    pairs = replace(
        pairs, values=values, vectors=vectors, images=images, bound=pairs.bound + rounding
    )
    return _Polished(pairs, rounding, residuals, probed)
