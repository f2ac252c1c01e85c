"""Simulated tables whose truth is known."""

import numpy as np
from scipy.stats import beta, gamma


def low_rank(rng, n, d, rank, noise=1.0):
    signal = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d))
    return signal + noise * rng.normal(size=(n, d))


def with_gaps(rng, X, share):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def box_limit(q, alpha=0.05):
    """The quantile of the gamma distribution with the mean and variance of `q`."""
    return gamma.isf(alpha, q.mean() ** 2 / q.var(), scale=q.var() / q.mean())


def beta_limit(n, k, alpha=0.05):
    """Tracy, Young and Mason's limit for the T² of a fitted row."""
    return (n - 1) ** 2 / n * beta.isf(alpha, k / 2, (n - k - 1) / 2)
