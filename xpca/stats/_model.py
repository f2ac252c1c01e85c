"""Reading the arguments of the statistics and plots: a fitted model, its rows, and settings."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from .. import _data
from .._backends import Array, to_host, tracing
from .._data import frames
from .._data.labels import named
from .._data.rows import Rows
from .._data.weights import with_weights
from .._estimators.incremental import IncrementalPCA
from .._estimators.parameters import is_fraction, is_integer, require
from .._estimators.pca import PCA
from .._model.fitted import Fitted

Estimator: TypeAlias = PCA | IncrementalPCA


def fitted(pca: Estimator) -> Fitted:
    """The estimator's model, without gradients."""
    if not isinstance(pca, Estimator):
        raise TypeError(
            f"Expected a fitted xpca.PCA or xpca.IncrementalPCA first, not {type(pca).__name__}."
        )
    if not pca.n_components_:  # this also raises NotFittedError
        raise ValueError("The model has no components. Fit it with a larger n_components.")
    return pca._model.detached()


def read_for(pca: Estimator, X: Any, *, gaps: bool = False, sample_weight: Array = None) -> Rows:
    """The rows of `X`, which must have the model's columns. Coordinates are checked only here."""
    rows = _data.read_detached(X, gaps=gaps or pca._expects_gaps())
    pca._column_check(pca.n_features_in_)(rows.shape[1], rows.names)
    if not rows.shape[0]:
        raise ValueError(f"X has no rows: its shape is {(*rows.samples, rows.shape[1])}.")
    if sample_weight is not None:
        frames.check_by_row("sample_weight", sample_weight, X)
        if tracing.requires_grad(sample_weight):
            sample_weight = tracing.stop_gradient(sample_weight)
        rows = with_weights(rows, sample_weight)
    return replace(rows, names=named(rows.names))


def deviations(model: Fitted) -> Array:
    """The standard deviation of each component in NumPy's float64, or 0 if it is null."""
    return np.where(to_host(model.null), 0.0, as_float64(model.deviations))


def host_loadings(model: Fitted) -> Array:
    """The (d, k) loadings in NumPy's float64."""
    with model.backend.exact():
        return as_float64(model.loadings)


def as_float64(x: Array) -> Array:
    return to_host(x).astype(np.float64)


def require_probability(name: str, value: Any) -> None:
    require(is_fraction(value), name, value, "a number between 0 and 1")


def require_count(name: str, value: Any, least: int = 1) -> None:
    require(is_integer(value) and value >= least, name, value, f"an integer of at least {least}")


def generator(random_state: Any) -> np.random.Generator:
    """The array API has none. Drawing on the host gives every device the same result."""
    return np.random.default_rng(0 if random_state is None else random_state)
