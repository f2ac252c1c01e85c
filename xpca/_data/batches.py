"""Telling a stream of batches from one array written as nested lists."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._backends import HOST, Array, backend_of


def is_batches(X: Any) -> bool:
    if hasattr(X, "__array__") or hasattr(X, "shape") or isinstance(X, str | bytes | dict):
        return False
    if isinstance(X, Sequence):
        return bool(X) and len(getattr(batch_data(X[0]), "shape", ())) >= 2
    return isinstance(X, Iterable)


def batch_data(batch: Any) -> Any:
    """The `x` of an `[x, y]` batch, or else the batch itself."""
    if isinstance(batch, list | tuple) and batch and len(getattr(batch[0], "shape", ())) >= 2:
        return batch[0]
    return batch


def as_array(X: Any) -> Array:
    """`X` itself if it has a shape, and otherwise the NumPy array that it spells out."""
    if getattr(X, "is_nested", False):
        raise ValueError(
            "A nested tensor has no single shape. Join its sequences with torch.cat(X.unbind()), "
            "or pad them and give the mask as sample_weight."
        )
    if hasattr(X, "shape"):
        return X
    if is_batches(X):
        raise TypeError(
            f"Expected one array, but got a {type(X).__name__} of batches. Join them, or fit with "
            "xpca.IncrementalPCA().fit(batches) and transform one batch at a time."
        )
    if not (isinstance(X, Sequence) or hasattr(X, "__array__")):
        raise TypeError(f"Expected an array, but got a {type(X).__name__}.")
    masked = isinstance(X, Sequence) and any(hasattr(row, "mask") for row in X)
    return HOST.xp.ma.asarray(X) if masked else spelled_out(X, "X")


def spelled_out(values: Any, name: str) -> Array:
    """Host data, such as nested lists, as a NumPy array."""
    first = values
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if backend_of(first).gpu:
        raise TypeError(
            f"{name} is a {type(values).__name__} of arrays on a GPU. Stack them into one first, "
            "with torch.stack or cupy.stack."
        )
    return HOST.asarray(values)
