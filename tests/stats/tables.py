"""Simulated tables whose truth is known."""

import numpy as np


def low_rank(rng, n, d, rank, noise=1.0):
    signal = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d))
    return signal + noise * rng.normal(size=(n, d))


def with_gaps(rng, X, share):
    return np.where(rng.random(X.shape) < share, np.nan, X)
