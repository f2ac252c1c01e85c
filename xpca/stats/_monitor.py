"""Judging a table by the limits that suit it, as the command and the outlier plot do."""

from typing import Any

import numpy as np

from .._backends import Array
from ._distances import Distances, measure_sample
from ._limits import (
    Limits,
    advice_on_fitted_rows,
    calibrated,
    limits_for_fitted_rows,
    limits_for_new_rows,
    require_ordinary,
)
from ._model import Estimator, fitted
from ._overlap import Overlap
from ._quality import outlier_contributions
from ._scaled import ScaledRows


def measure_fitted(data: ScaledRows) -> Distances:
    """For rows known to be the fitted ones. Moments may miss that if imputing did not converge."""
    return measure_sample(data)._replace(overlap=Overlap.EXACT)


def keep_limits(pca: Estimator, X: Any) -> None:
    """Put in the model what its limits need of `X`, the fitted rows, so that it is saved too."""
    data = ScaledRows(pca, X)
    pca._keep(calibrated(data, measure_fitted(data)))


def has_limits(pca: Estimator) -> bool:
    model = fitted(pca)
    return model.q_tail is not None or model.residuals is not None


def limits_for(pca: Estimator, judged: Distances, alpha: float, reference: Any = None) -> Limits:
    """The limits for the `judged` rows. New rows never set their own, as faults would raise them.

    `reference` holds ordinary rows that set them. Without it, fitted rows set their own, and new
    rows are held to those that the model keeps.
    """
    model, are_fitted = fitted(pca), judged.overlap >= Overlap.NEARLY
    if reference is not None:
        ordinary = measure_sample(data := ScaledRows(pca, reference))
        if not are_fitted:
            return limits_for_new_rows(calibrated(data, ordinary), alpha)
        if ordinary.overlap < Overlap.NEARLY:
            require_ordinary(data, ordinary.sample())
        return limits_for_fitted_rows(model, ordinary, alpha)
    if are_fitted:
        return limits_for_fitted_rows(model, judged, alpha)
    if not has_limits(pca):
        raise ValueError(
            "X has another number of rows, mean or variance than the model was fitted on, so its "
            "faults could raise its own limits and hide. Give ordinary rows as reference=, such "
            "as those that were fitted, or give limits= from stats.control_limits. "
            f"{advice_on_fitted_rows(model)}".strip()
        )
    return limits_for_new_rows(model, alpha)


def top_contributors(pca: Estimator, rows: Array, limits: Limits) -> Array:
    """Of NumPy rows, the column that adds most to T² or Q, whichever is higher for its limit."""
    t2, q = outlier_contributions(pca, rows)
    by_q = q.sum(axis=1) * limits.t2 > t2.sum(axis=1) * limits.q
    return np.where(by_q, q.argmax(axis=1), t2.argmax(axis=1))
