"""Measuring the error that rounding has left in a product, on the data itself.

Probes are a few random mixtures of many directions. If E is the error in a scatter matrix and G
holds the probes, each off-diagonal entry of `G.T @ E @ G` is a sample of the Frobenius norm of E
in the directions that were mixed. So one thin pass shows the error along all of them.
"""

import math
from dataclasses import replace

from .._backends import HOST, Array, backend_of, to_host
from .._backends.base import SUM_RUN
from .._data.centered import Centered, Centering
from .._data.rows import Rows
from .contract import FLOAT32
from .eigenpairs import Eigenpairs

PROBES = 8  # they give 28 samples, and cost a product no more than one vector would
SAFETY = 2  # for the spread of those samples
SAMPLE_ROWS = 2**14  # enough to hold the product's longest runs
SAMPLE_STEP = 31  # at least; it is odd, so as not to keep pace with a pattern in the rows
SAMPLE_SAFETY = 4  # for the rows that a sample leaves out
MEAN_ROUNDINGS = SUM_RUN / 6  # in the means, at worst; a sample of products does not show those


def by_probes(rows: Rows, pairs: Eigenpairs, allowed: Array) -> Array:
    """The errors of the leading values, which are each `allowed` so much."""
    with rows.between_passes():
        probes, expected = probes_for(pairs, allowed)
        data = Centered.of(rows, pairs.scaling, rows.dtype)
        measured = data.scatter_along(rows.backend.cast(probes, rows.dtype))
    return probed_errors(pairs, allowed, to_host(measured - expected))


def by_sample(rows: Rows, pairs: Eigenpairs) -> Array:
    """The errors left by a narrow float32 product, from a sample multiplied in float64 too.

    The sample's error, relative to the diagonal, bounds the product's by a diagonal matrix. Adding
    and subtracting that brackets every eigenvalue.
    """
    backend, host, (n, d), moments = rows.backend, HOST.xp, rows.shape, pairs.scaling.moments
    if pairs.matrix is None or moments.unit is not None:
        return pairs.values + math.inf
    sample = replace(rows.part(slice(0, n, max(SAMPLE_STEP, n // SAMPLE_ROWS) | 1)), progress=None)
    ((_, block),) = sample.blocks(sample.shape[0], rows.dtype)
    mean = backend.cast(moments.shift, rows.dtype)[None, :]
    values = Centering(after=mean, left=sample.root_weights(rows.dtype)).dense(block)
    both = [backend.scatter(backend.cast(values, dtype)) for dtype in (rows.dtype, backend.double)]
    read = to_host(backend.xp.concat([*both, pairs.matrix, pairs.rounding[None, :]], axis=0))
    (rough, exact, matrix), rounding = read[:-1].reshape(-1, d, d), read[-1]

    lengths = host.sqrt(host.where(exact.diagonal() > 0, exact.diagonal(), 1.0))
    roundings = host.linalg.norm((rough - exact) / lengths / lengths[:, None]) / FLOAT32.eps
    bound = host.diag(SAMPLE_SAFETY * (roundings + MEAN_ROUNDINGS) * rounding)
    brackets = host.linalg.eigvalsh(host.stack([matrix - bound, matrix + bound]))[:, ::-1]
    return abs(brackets[:, : len(pairs.values)] - pairs.values).max(axis=0)


def probes_for(pairs: Eigenpairs, allowed: Array) -> tuple[Array, Array]:
    """(side, PROBES) probes, and the scatter that they would have if the pairs were right.

    Their `error_norm` is under 1 only if each leading value is within what it is `allowed`.
    """
    backend, (side, m) = pairs.scaling.backend, pairs.vectors.shape
    room = room_for(pairs.values, allowed)
    weights = mixtures(m) / room[:, None] ** 0.5
    upload = HOST.xp.concat([weights, (weights.T * pairs.values) @ weights])
    upload = backend.asarray(upload, backend.double)
    within, expected = pairs.vectors @ upload[:m, :], upload[m:, :]
    if m == side or pairs.matrix is None:
        return within, expected
    rest = probes_beyond(pairs.vectors) / float(room[-1]) ** 0.5
    cross = (2 * within + rest).T @ (pairs.matrix @ rest)
    return within + rest, expected + (cross + cross.T) / 2


def probed_errors(pairs: Eigenpairs, allowed: Array, difference: Array) -> Array:
    """From how far the scatter along `probes_for(pairs, allowed)` was from the expected one."""
    return pairs.convergence_errors[: len(allowed)] + error_norm(difference) * allowed


def room_for(values: Array, allowed: Array) -> Array:
    """What each value may be off by. A later one may move all the way to the last wanted one."""
    k = allowed.shape[0]
    return backend_of(values).xp.concat([allowed, allowed[-1] + values[k - 1] - values[k:]])


def probes_beyond(vectors: Array) -> Array:
    """Probes of all the directions that are orthogonal to `vectors`."""
    probes = backend_of(vectors).asarray(mixtures(vectors.shape[0], seed=1), vectors.dtype)
    return probes - vectors @ (vectors.T @ probes)


def mixtures(count: int, seed: int = 0) -> Array:
    """(count, PROBES) on the host. Every row has the same length, so none is slighted."""
    rows = HOST.xp.random.default_rng(seed).standard_normal((count, PROBES))
    return rows / HOST.xp.sqrt((rows * rows).mean(axis=1, keepdims=True))


def error_norm(difference: Array) -> Array:
    """The Frobenius norm of E, with SAFETY, from `G.T @ E @ G`. Its diagonal holds E's trace."""
    xp = backend_of(difference).xp
    samples = xp.triu(difference, k=1)
    return SAFETY * xp.sqrt(xp.sum(samples * samples) / (PROBES * (PROBES - 1) / 2))
