"""Polishing rough eigenpairs, from the scores of all the rows along them.

Rough eigenvectors are good even where their values are not. Solving the small problem within
their span (Rayleigh-Ritz) leaves only an error of second order, about residual**2 / gap.
"""

from dataclasses import replace

import numpy as np

from .._backends import Array, move, to_host
from .._data.centered import Centered
from .._data.rows import Rows
from .contract import EIGH_ROUNDINGS, FLOAT64, WORST_ROUNDINGS
from .eigenpairs import Discarded, Eigenpairs
from .linalg import graded_eigh, orthonormalize, second_order, where_to_factor
from .probes import SAFETY, error_norm, row_norms
from .tolerances import closeness


def polish(
    pairs: Eigenpairs,
    k: int,
    slack: Array,
    probes: Array,
    scatter: Array,
    scores: list[Array],
    eps: float,
) -> Eigenpairs:
    """All the pairs after those that have a `slack`, given the `scatter` along them and the probes.

    The probes are of the earlier pairs if there are any, and else of the directions beyond.
    """
    backend, xp = pairs.scaling.backend, pairs.scaling.backend.xp
    start, (side, m) = len(slack), pairs.vectors.shape
    count, scatter = m - start, where_to_factor(scatter, backend)
    finest = FLOAT64.floor(abs(pairs.values[0]) ** 0.5) ** 2 / m  # as the errors may be added up
    values, rotation, rounding = graded_eigh(scatter[:count, :count], backend, lambda _: finest)
    rounding += WORST_ROUNDINGS * eps * abs(values)
    coupling, probed = np.split(to_host(scatter[:, count:]), [count])
    residuals = SAFETY * row_norms(to_host(rotation).T @ coupling)

    if start:
        gaps = abs(pairs.values[:start] - values[:, None])
        mixing = _mixing(values, residuals[:, None] * slack**0.5, gaps)
        # What mixing gives to a smaller value it takes from a larger. The true one is at least 0.
        taken, missed = mixing.sum(axis=0), np.minimum(mixing.max(axis=1), abs(values))
    elif m < side:
        taken, missed = np.zeros(0), _missed_beyond(pairs, k, values, residuals, probes, probed)
    else:
        taken, missed = np.zeros(0), np.zeros(m)

    rotation = move(rotation, backend, backend.double)
    vectors = xp.concat([pairs.vectors[:, :start], pairs.vectors[:, start:] @ rotation], axis=1)
    values = np.concat([pairs.values[:start], values])
    errors = np.concat([pairs.errors[:start] + taken, missed + rounding])
    errors = np.fmin(errors, pairs.errors + abs(values - pairs.values))
    # A polished value that has risen past trusted ones leaves them all in doubt by so much.
    values, highest = np.minimum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1]
    images = xp.concat(scores, axis=0) @ backend.cast(rotation, scores[0].dtype) if scores else None
    return replace(
        pairs,
        values=values,
        vectors=vectors,
        solver_errors=np.concat([pairs.solver_errors[:start], missed]),
        errors=errors + (highest - values),
        polished=count,
        images=images,
    )


def with_leftover(pairs: Eigenpairs, k: int, beyond: float, eps: float) -> Eigenpairs:
    """With the discarded squares added up from polished values, and what lies `beyond` them."""
    squares = max(0.0, float(pairs.values[k:].sum())) + beyond
    blur = EIGH_ROUNDINGS * eps * pairs.scaling.total**0.5  # in the residuals' length
    missed = min(float(pairs.solver_errors[:k].sum()), squares)  # by the vectors, and counted in it
    error = missed + blur * (2 * squares**0.5 + blur)
    return replace(pairs, leftover=Discarded(k, squares, error))


def power_step(rows: Rows, pairs: Eigenpairs) -> Eigenpairs:
    """A step of subspace iteration. It converges at once where the spectrum falls steeply."""
    data = Centered.of(rows, pairs.scaling, rows.backend.double, exactly=True)
    images = (data.transpose() if pairs.transposed else data).normal_times(pairs.vectors)
    return replace(pairs, vectors=orthonormalize(images, rows.backend).vectors, matrix=None)


def with_complement(pairs: Eigenpairs) -> Eigenpairs:
    """With all the other directions too, of which nothing is known."""
    backend, (side, m) = pairs.scaling.backend, pairs.vectors.shape
    others = np.random.default_rng(0).standard_normal((side, side - m))
    others = orthonormalize(backend.asarray(others, backend.double), backend, pairs.vectors).vectors
    values = np.pad(pairs.values, (0, side - m), mode="edge")
    vectors = backend.xp.concat([pairs.vectors, others], axis=1)
    whole = Eigenpairs.unchecked(pairs.scaling, values, vectors, np.full(side, np.inf))
    return replace(whole, transposed=pairs.transposed, total_eps=pairs.total_eps, polished=side)


def _missed_beyond(
    rough: Eigenpairs, k: int, values: Array, residuals: Array, probes: Array, probed: Array
) -> Array:
    """How far each polished value may lie below its eigenvalue, for the directions left out."""
    # What lies beyond can add no more than its norm, which is sampled poorly if it is of rank 1.
    whole = SAFETY * error_norm(probed)
    # The solver's rounding may have ranked a large direction too low.
    if rough.matrix is not None:
        hidden = error_norm(probed - to_host(probes.T @ (rough.matrix @ probes)))
    else:  # it shows in how far the last values moved
        hidden = SAFETY * abs(values - rough.values)[k - 1 :].max()
    gaps = values - min(values[-1] + residuals[-1] / SAFETY + hidden, whole)
    missed = _mixing(values, residuals[:, None], gaps[:, None])[:, 0]
    return np.minimum(missed + np.maximum(-gaps, 0.0), whole)


def _mixing(values: Array, residuals: Array, gaps: Array) -> Array:
    """The error in each value from its residual along each of some other directions.

    Values that lie within that error of each other can pool their residuals in one direction.
    """
    near = closeness(values, values, second_order(residuals, gaps).max(axis=1))
    return second_order((near**2 @ residuals**2) ** 0.5, gaps)
