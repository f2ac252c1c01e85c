"""One thin pass over the data, which measures rough eigenpairs and polishes those in doubt.

Rough eigenvectors are good even where their values are not. Solving the small problem within
their span (Rayleigh-Ritz) leaves only an error of second order, which probes measure too.
"""

import math
from dataclasses import replace

from .._backends import HOST, Array, DType, backend_of, move, to_host
from .._backends.base import SUM_RUN
from .._data.centered import Centered
from .._data.rows import Rows
from . import probes
from .eigenpairs import Eigenpairs
from .linalg import eigh, graded_eigh, orthonormalize, where_to_factor
from .probes import PROBES

# Shares of the largest singular value.
SMALL_COMPONENT = 1e-3  # below it, a polish in float32 would blur a component
NEARLY_NULL = 1e-6  # below it, a mean that is corrected after a float64 product leaves a trace
SAMPLE_ROWS = 2**14  # enough to hold the product's longest runs
SAMPLE_STEP = 31  # at least; it is odd, so as not to keep pace with a pattern in the rows
SAMPLE_SAFETY = 4  # for the rows that a sample leaves out
MEAN_ROUNDINGS = SUM_RUN / 6  # in the means, at worst; a sample of products does not show those
POLISH_ROUNDINGS = 64  # in a polished value at worst, relative to itself
EIGH_ROUNDINGS = 8  # of its largest eigenvalue, that eigh may leave in each


def measure(rows: Rows, pairs: Eigenpairs, allowed: Array, start: int) -> tuple[Eigenpairs, Array]:
    """The pairs, polished from number `start` on, and each value's error.

    Those before `start` are probed. A polish that starts late must run to the last of all pairs.
    """
    backend, (side, m) = rows.backend, pairs.vectors.shape
    size, columns = m - start, [pairs.vectors[:, start:]]
    if start:
        first = replace(
            pairs, values=pairs.values[:start], vectors=pairs.vectors[:, :start], matrix=None
        )
        check = probes.in_units_of(allowed[:start], first if size else pairs)
        columns.append(check.vectors)
    elif m < side:
        columns.append(probes.beyond(pairs.vectors, backend))

    data = _operator(rows, pairs, len(allowed), polishing=size > 0)
    vectors = backend.cast(backend.xp.concat(columns, axis=1), data.dtype)
    images = data.times(vectors) if pairs.transposed else None
    scatter = data.scatter_along(vectors) if images is None else backend.scatter(images)
    scatter = where_to_factor(scatter, backend)
    coupling, probed = HOST.xp.split(to_host(scatter[:, size:]), [size])

    errors = HOST.xp.zeros(m)
    if start:
        miss = probes.error_norm(probed - to_host(check.expected))
        errors += pairs.convergence
        errors[: len(allowed[:start])] += miss * allowed[:start]
    if not size:
        return pairs, errors

    graded = EIGH_ROUNDINGS * HOST.eps(float) * pairs.values[start] > allowed[-1]
    values, rotation = (graded_eigh if graded else eigh)(scatter[:size, :size], backend)
    residuals = (((to_host(rotation).T @ coupling) ** 2).sum(axis=1) / PROBES) ** 0.5
    if start:
        errors[start:] = _from_larger(values, residuals, pairs.values[:start], allowed[:start])
        errors[:start] += errors[start:].max()  # what mixing takes from one, it gives to another
    elif m < side:
        errors = _from_smaller(values, residuals, _hidden(pairs, vectors[:, size:], probed))
    pairs = _rotated(pairs, start, values, rotation, images)
    own = POLISH_ROUNDINGS * backend.eps(data.dtype) * abs(pairs.values)
    return replace(pairs, bound=pairs.bound + own), errors + own


def confirm_null(rows: Rows, pairs: Eigenpairs, start: int) -> tuple[Eigenpairs, Array]:
    """Polish the last pairs with no probes. Their true values lie between zero and the result."""
    data = _operator(rows, pairs, len(pairs.values), polishing=True)
    scatter = data.scatter_along(rows.backend.cast(pairs.vectors[:, start:], data.dtype))
    pairs = _rotated(pairs, start, *graded_eigh(scatter, rows.backend), images=None)
    return pairs, HOST.xp.where(HOST.xp.arange(len(pairs.values)) < start, math.inf, pairs.values)


def spot_check(rows: Rows, pairs: Eigenpairs) -> Array:
    """The errors left by a narrow float32 product, from a sample multiplied in float64 too.

    The sample's error, relative to the diagonal, bounds the product's by a diagonal matrix. Adding
    and subtracting that brackets every eigenvalue.
    """
    backend, xp, host, scaling = rows.backend, rows.backend.xp, HOST.xp, pairs.scaling
    sample = rows.every(max(SAMPLE_STEP, rows.shape[0] // SAMPLE_ROWS) | 1)
    if sample is None or scaling.moments.unit is not None:
        return pairs.values + math.inf
    ((_, block),) = sample.blocks(sample.shape[0], rows.dtype)
    values = block.dense() - backend.cast(scaling.moments.shift, rows.dtype)
    if sample.weights is not None:
        values *= backend.cast(xp.sqrt(sample.weights), rows.dtype)[:, None]
    both = [backend.scatter(backend.cast(values, dtype)) for dtype in (rows.dtype, backend.double)]
    read = to_host(xp.concat([*both, pairs.matrix, pairs.rounding[None, :]], axis=0))
    (rough, exact, matrix), rounding = host.split(read[:-1], 3), read[-1]

    lengths = host.sqrt(host.where(exact.diagonal() > 0, exact.diagonal(), 1.0))
    measured = host.linalg.norm((rough - exact) / lengths / lengths[:, None]) / backend.eps(
        rows.dtype
    )
    bound = host.diag(SAMPLE_SAFETY * (measured + MEAN_ROUNDINGS) * rounding)
    brackets = host.linalg.eigvalsh(host.stack([matrix - bound, matrix + bound]))[:, ::-1]
    return abs(brackets[:, : len(pairs.values)] - pairs.values).max(axis=0)


def iterate(rows: Rows, pairs: Eigenpairs) -> Eigenpairs:
    """A step of subspace iteration. It converges at once where the spectrum falls steeply."""
    data = Centered.of(rows, pairs.scaling, rows.backend.double, exactly=True)
    images = (data.transpose() if pairs.transposed else data).normal_times(pairs.vectors)
    return replace(pairs, vectors=orthonormalize(images, rows.backend).vectors, matrix=None)


def _operator(rows: Rows, pairs: Eigenpairs, k: int, polishing: bool) -> Centered:
    """A probe's rounding only adds to the error that it shows, but a polish must be right."""
    small = polishing and pairs.values[k - 1] < SMALL_COMPONENT**2 * pairs.values[0]
    double = small or (polishing and not rows.adds_in_runs)
    dtype: DType = rows.backend.double if double else rows.dtype
    exactly = pairs.values[k - 1] < NEARLY_NULL**2 * pairs.values[0] and dtype == rows.dtype
    data = Centered.of(rows, pairs.scaling, dtype, exactly=bool(polishing and exactly))
    return data.transpose() if pairs.transposed else data


def _from_larger(values: Array, residuals: Array, larger: Array, allowed: Array) -> Array:
    """What the larger directions could do to polished values: about residual**2 / gap.

    The probes weighed each of those directions by its `allowed` error, and not by its gap.
    """
    shares = allowed / (abs(larger - values[:, None]) + allowed)
    return (probes.SAFETY * residuals) ** 2 * shares.max(axis=1)


def _hidden(pairs: Eigenpairs, outside: Array, measured: Array) -> float:
    """How far the rough matrix may have ranked one of the smaller directions too low."""
    if pairs.matrix is None:
        return 0.0
    outside = backend_of(outside).cast(outside, pairs.matrix.dtype)
    return probes.error_norm(measured - to_host(outside.T @ (pairs.matrix @ outside)))


def _from_smaller(values: Array, residuals: Array, hidden: float) -> Array:
    """What the smaller directions could do to polished values: about residual**2 / gap."""
    gaps = values - (values[-1] + residuals[-1] + hidden)
    share = HOST.xp.where(gaps > residuals, residuals / gaps, 1.0)
    return probes.SAFETY * residuals * share + HOST.xp.maximum(-gaps, 0.0)


def _rotated(
    pairs: Eigenpairs, start: int, values: Array, rotation: Array, images: Array
) -> Eigenpairs:
    backend, xp = pairs.scaling.moments.backend, pairs.scaling.moments.backend.xp
    rotation = move(rotation, backend, backend.double)
    vectors = xp.concat([pairs.vectors[:, :start], pairs.vectors[:, start:] @ rotation], axis=1)
    values = HOST.xp.minimum.accumulate(HOST.xp.concat([pairs.values[:start], values]))
    if images is not None:
        images = images[:, : len(values)] @ backend.cast(rotation, images.dtype)
    return replace(pairs, values=values, vectors=vectors, images=images)
