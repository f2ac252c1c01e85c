"""Probes: a few random mixtures of many directions, which show the error along all of them.

If E is the error in a scatter matrix and G holds the probes, each off-diagonal entry of
`G.T @ E @ G` is a sample of the Frobenius norm of E in the directions that were mixed.
"""

from typing import NamedTuple

from .._backends import HOST, Array, Backend, backend_of
from .eigenpairs import Eigenpairs

PROBES = 8  # they give 28 samples, and cost a product no more than one vector would
SAFETY = 2  # for the spread of those samples


class Probes(NamedTuple):
    vectors: Array  # (side, PROBES)
    expected: Array  # (PROBES, PROBES), their scatter if the eigenpairs are right


def mixtures(count: int, seed: int = 0) -> Array:
    """(count, PROBES) on the host. Every row has the same length, so none is slighted."""
    rows = HOST.xp.random.default_rng(seed).standard_normal((count, PROBES))
    return rows / HOST.xp.sqrt((rows * rows).mean(axis=1, keepdims=True))


def beyond(vectors: Array, backend: Backend) -> Array:
    """Probes of all the directions that are orthogonal to `vectors`."""
    probes = backend.asarray(mixtures(vectors.shape[0], seed=1), vectors.dtype)
    return probes - vectors @ (vectors.T @ probes)


def in_units_of(allowed: Array, pairs: Eigenpairs) -> Probes:
    """Probes whose error is under 1 only if each leading value is within what it is `allowed`.

    A later direction may be off by its whole distance from the last of those values.
    """
    backend, (side, m), k = pairs.scaling.moments.backend, pairs.vectors.shape, len(allowed)
    room = HOST.xp.concat([allowed, allowed[-1] + pairs.values[k - 1] - pairs.values[k:]])
    weights = mixtures(m) / room[:, None] ** 0.5
    upload = HOST.xp.concat([weights, (weights.T * pairs.values) @ weights])
    upload = backend.asarray(upload, backend.double)
    within, expected = pairs.vectors @ upload[:m, :], upload[m:, :]
    if m == side or pairs.matrix is None:
        return Probes(within, expected)
    rest = beyond(pairs.vectors, backend) / float(room[-1]) ** 0.5
    cross = (2 * within + rest).T @ (pairs.matrix @ rest)
    return Probes(within + rest, expected + (cross + cross.T) / 2)


def error_norm(difference: Array) -> Array:
    """The Frobenius norm of E, with SAFETY, from `G.T @ E @ G`. Its diagonal holds E's trace."""
    xp = backend_of(difference).xp
    samples = xp.triu(difference, k=1)
    return SAFETY * xp.sqrt(xp.sum(samples * samples) / (PROBES * (PROBES - 1) / 2))
