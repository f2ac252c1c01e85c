"""Choosing rows, and fitting a model like the user's to them."""

from dataclasses import replace

import numpy as np

from .._backends import Array
from .._data import joining
from .._data.rows import Rows
from .._estimators.pca import PCA
from ._model import Estimator, as_float64, fitted, generator

# So many rows put 200 beyond a limit of 1%, which gives its false-alarm rate to within 7%.
MOST_ROWS = 20_000


def sampled_indices(n: int) -> Array:
    """Up to MOST_ROWS of n row numbers. They ascend, and are the same on every call."""
    if n <= MOST_ROWS:
        return np.arange(n)
    return np.sort(generator(None).choice(n, MOST_ROWS, replace=False))


def sampled(rows: Rows) -> Rows:
    """Rows that keep one order, and that are few enough to be fitted many times.

    A wide table is copied only if it is a loader, since even a sample might not fit in memory.
    """
    with rows.exact():
        n, d = rows.counted().shape
        if rows.ordered and n <= max(MOST_ROWS, d):
            return rows
        return joining.taken(rows, sampled_indices(n))


def split_weights(rows: Rows, *, sample: bool) -> tuple[Rows, Array]:
    """A copy of the weighted `rows` whose weight is not zero, and those weights on the host."""
    weights = as_float64(rows.weights)
    kept = np.flatnonzero(weights)
    if sample:
        kept = kept[sampled_indices(len(kept))]
    with rows.exact():
        return joining.taken(replace(rows, weights=None, present=None), kept), weights[kept]


def unfitted_like(pca: Estimator, n_components: int) -> PCA:
    """A new estimator with the options that `pca` was fitted with."""
    model = fitted(pca)
    missing = pca._missing() if model.missing == "error" else model.missing
    return PCA(n_components, **model.options._asdict()).set_params(missing=missing)
