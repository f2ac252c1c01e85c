"""The model of a `PCA` or an `IncrementalPCA` that scikit-learn has fitted."""

from typing import Any

import numpy as np

from .._backends import HOST, backend_of, is_instance, to_host
from .._data.moments import Options, split_sum
from .._solvers.contract import null_floor
from .fitted import Fitted
from .validation import require_valid


def is_sklearn_pca(x: Any) -> bool:
    return any(is_instance(x, "sklearn.decomposition", name) for name in ("PCA", "IncrementalPCA"))


def converted(theirs: Any) -> Fitted:
    """With the same axes, signs and variances, in the library and type of its `components_`."""
    components = np.array(to_host(theirs.components_), order="C")
    dtype = components.dtype

    def copy_of(name: str) -> Any:
        return np.array(to_host(getattr(theirs, name)), np.float64)

    rows = int(theirs.n_samples_ if hasattr(theirs, "n_samples_") else theirs.n_samples_seen_)
    mean = copy_of("mean_")  # which an IncrementalPCA holds in float64 even for float32 data
    with HOST.exact():
        mean, mean_low = split_sum(mean, np.zeros_like(mean), HOST, dtype)
        deviations = np.sqrt(copy_of("explained_variance_"))
        noise = np.sqrt(copy_of("noise_variance_").clip(0))
    floor = null_floor(deviations.max(initial=0), 1.0, HOST.eps(dtype))
    model = Fitted(
        components=components,
        deviations=deviations.astype(dtype),
        shares=np.nan_to_num(copy_of("explained_variance_ratio_")).astype(dtype),  # 0 if constant
        null=deviations <= floor,
        noise=np.asarray(noise, dtype),
        mean=mean,
        mean_low=mean_low,
        scale=np.ones_like(mean),
        rows=rows,
        weight=float(rows),
        solver="sklearn",
        like=HOST.empty,
        options=Options(),
    )
    try:
        require_valid(model)
    except ValueError as error:
        advice = "If its attributes were edited, convert it as it was fitted, and edit the result."
        raise ValueError(
            f"Cannot convert this {type(theirs).__name__}: {error}. {advice}"
        ) from None
    return model.placed_like(backend_of(theirs.components_).empty)
