"""Probes: a few random mixtures of many directions, which show the error along all of them.

If E is the error in a scatter matrix and G holds the probes, each row of `E @ G` samples the length
of that row of E, and each off-diagonal entry of `G.T @ E @ G` samples E's Frobenius norm.
"""

import numpy as np

from .._backends import Array, backend_of
from .eigenpairs import Eigenpairs

PROBES = 8  # they cost a product no more than one vector would
SAFETY = 2  # for the spread of so few samples


def probes_for(pairs: Eigenpairs, slack: Array) -> Array:
    """(side, PROBES) Of the leading pairs, each in units of the error that it has `slack` for.

    If a matrix was formed, the directions beyond the pairs are probed too, like the last pair.
    """
    backend, count = pairs.scaling.backend, len(slack)
    weights = mixtures(count) / slack[:, None] ** 0.5
    probes = pairs.vectors[:, :count] @ backend.asarray(weights, backend.double)
    if not reach_beyond(pairs):
        return probes
    return probes + probes_beyond(pairs.vectors) / float(slack[-1]) ** 0.5


def reach_beyond(pairs: Eigenpairs) -> bool:
    """Whether there are other directions, and a claim about them to test."""
    return pairs.matrix is not None and pairs.vectors.shape[1] < pairs.vectors.shape[0]


def probes_beyond(vectors: Array) -> Array:
    """Probes of all the directions that are orthogonal to `vectors`."""
    probes = backend_of(vectors).asarray(mixtures(vectors.shape[0], seed=1), vectors.dtype)
    return probes - vectors @ (vectors.T @ probes)


def mixtures(count: int, seed: int = 0) -> Array:
    """(count, PROBES) on the host. Every row has the same length, so none is slighted."""
    rows = np.random.default_rng(seed).standard_normal((count, PROBES))
    return rows / np.sqrt((rows * rows).mean(axis=1, keepdims=True))


def row_norms(probed: Array) -> Array:
    """The length of each row of E, from `E @ G` on the host."""
    return np.sqrt((probed * probed).mean(axis=1))


def error_norm(difference: Array) -> Array:
    """The Frobenius norm of E, with SAFETY, from `G.T @ E @ G`. Its diagonal holds E's trace."""
    xp = backend_of(difference).xp
    samples = xp.triu(difference, k=1)
    return SAFETY * xp.sqrt(xp.sum(samples * samples) / (PROBES * (PROBES - 1) / 2))
