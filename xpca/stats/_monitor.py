"""Judging rows by limits that are kept in the model, as the command does."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from ._limits import Limits, limits_for, with_residuals
from ._model import Estimator, fitted
from ._quality import outlier_contributions, samples


class Diagnostics(NamedTuple):
    t2: Array
    q: Array
    outlier: Array


def keep_limits(pca: Estimator, X: Any) -> None:
    """Put in the model what its limits need of the ordinary rows `X`, so that it is saved too."""
    pca._keep(with_residuals(pca, X))


def kept_limits(pca: Estimator, alpha: float) -> Limits | None:
    model = fitted(pca)
    return limits_for(model, alpha) if model.residuals else None


def diagnose(pca: Estimator, rows: Array, limits: Limits) -> Diagnostics:
    t2, q, *_ = samples(pca, rows)
    return Diagnostics(t2, q, (t2 > limits.t2) | (q > limits.q))


def top_contributors(pca: Estimator, rows: Array, limits: Limits) -> Array:
    """Of NumPy rows, the column that adds most to T² or Q, whichever is higher for its limit."""
    t2, q = outlier_contributions(pca, rows)
    by_q = q.sum(axis=1) * limits.t2 > t2.sum(axis=1) * limits.q
    return np.where(by_q, q.argmax(axis=1), t2.argmax(axis=1))
