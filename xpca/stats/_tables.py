"""The shape of a table in any container that the estimators take."""

import math
from typing import Any

from .._backends import is_instance
from .._data.batches import spelled_out
from .._data.dask import is_dask


def as_table(X: Any) -> Any:
    """`X` as something with rows, a known shape and no gradient."""
    if is_instance(X, "dask.dataframe", "DataFrame"):
        raise TypeError(
            "A Dask frame has no known length. Pass X.compute(), or X.to_dask_array() with the "
            "columns in the model's order."
        )
    if not hasattr(X, "shape"):
        X = spelled_out(X, "X")
    elif is_dask(X) and math.isnan(math.prod(X.shape)):
        X = X.copy().compute_chunk_sizes()
    elif is_instance(X, "torch", "Tensor"):
        X = X.detach()
    if len(X.shape) < 2:
        raise ValueError(
            f"X must hold rows of features, but has shape {tuple(X.shape)}. "
            "Use X.reshape(1, -1) if it is one sample."
        )
    if not count_rows(X):
        raise ValueError(f"X has no rows: its shape is {tuple(X.shape)}.")
    return X


def count_rows(X: Any) -> int:
    return math.prod(X.shape[:-1])
