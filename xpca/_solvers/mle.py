"""Choosing k by Laplace's approximation to the evidence (Minka, NIPS 2000)."""

import math

import numpy as np

from .._backends import Array
from .contract import Contract


def most_likely_rank(squares: Array, n: float, contract: Contract) -> int:
    """The rank of greatest evidence, from all d squared singular values of n rows."""
    d = squares.shape[0]
    rank = contract.rank(squares)
    if rank < d or d == 1:  # no noise is left over, so the evidence is unbounded there
        return max(rank, 1)

    def log_gap(larger: Array, smaller: Array) -> Array:
        # A tie would give infinite evidence, so values are held a tolerance apart.
        return np.log(np.maximum(larger - smaller, contract.rtol * larger))

    def up_to_k(terms: Array) -> Array:
        return np.cumsum(terms)[: d - 1]

    # Each array below holds one term of the evidence, for k = 1 ... d - 1.
    values = squares / squares[0]
    k = np.arange(1, d)
    noise = np.cumsum(values[::-1])[::-1][1:] / (d - k)
    log_kept = up_to_k(np.log(values))
    freedom = d * k - k * (k + 1) / 2

    halves = [(d - i) / 2 for i in range(d)]
    prior = up_to_k(np.asarray([math.lgamma(h) - h * math.log(math.pi) for h in halves]))
    likelihood = -n / 2 * (log_kept + (d - k) * np.log(noise))

    gaps = np.triu(log_gap(values[:, None], values), k=1)
    gaps_to_noise = np.triu(log_gap(values[:-1, None], noise)).sum(axis=0)
    hessian = (
        up_to_k(gaps.sum(axis=1))
        + (up_to_k(gaps.sum(axis=0)) - (k - 1) * log_kept)
        + (d - k) * (gaps_to_noise - log_kept - k * np.log(noise))
    )
    volume = (freedom + k) / 2 * math.log(2 * math.pi / n) - k * math.log(2)
    return int(np.argmax(prior + likelihood + volume - hessian / 2)) + 1
