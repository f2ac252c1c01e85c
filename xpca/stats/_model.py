"""What the statistics and plots need to know of a fitted model, found through its public API."""

import copy
from typing import Any, TypeAlias

import numpy as np

import xpca

from .._backends import Array, backend_of, to_host

Model: TypeAlias = "xpca.PCA | xpca.IncrementalPCA"


def plain(pca: Model) -> Model:
    """A shallow copy, which has no gradients and returns arrays whatever `set_output` was told."""
    if not isinstance(pca, xpca.PCA | xpca.IncrementalPCA):
        raise TypeError(
            f"Expected a fitted xpca.PCA or xpca.IncrementalPCA first, not {type(pca).__name__}."
        )
    if not pca.n_components_:  # this also raises NotFittedError
        raise ValueError("The model has no components. Fit it with a larger n_components.")
    return copy.copy(pca).set_output(transform="default")


def filled(pca: Any, X: Array) -> Array:
    """`X`, with its gaps filled if the model was made to fill them."""
    return pca.impute(X) if getattr(pca, "missing", None) == "impute" else X


def exact_mean(pca: Model) -> Array:
    """(d,) The mean in NumPy's float64. A float32 `mean_` can be off by much of a deviation."""
    return pca.inverse_transform(np.zeros((1, pca.n_components_)))[0]


def deviations(pca: Model) -> Array:
    """(k,) The standard deviation of each component in NumPy's float64, or 0 if it is null."""
    backend = backend_of(loadings := pca.loadings_)
    with backend.exact():
        # Not the root of `explained_variance_`, which may be out of its type's range.
        lengths = as_float64(backend.xp.sum(loadings.T * pca.components_, axis=1))
        step = as_float64(backend.xp.sum(loadings, axis=1)) * as_float64(pca.scale_)
    # One deviation along every axis whitens to ones, except that null components score exactly 0.
    whitened = plain(pca).set_params(whiten=True).transform((exact_mean(pca) + step)[None, :])
    return np.where(whitened[0] == 0, 0.0, lengths)


def as_float64(x: Array) -> Array:
    return to_host(x).astype(np.float64)
