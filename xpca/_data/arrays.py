"""Turning what a user passes as an array, such as nested lists, into something with a shape.

`np.asarray` does the work. The code around it keeps what that would lose in silence, which is masks
and huge integers, and explains the inputs that are commonly passed by mistake.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from .._backends import Array, backend_of, is_instance
from .integers import with_exact_integers

COLLATED_COLUMNS = (
    "This is a list of 1-D tensors, which may be the rows of a table or its columns. A DataLoader "
    "makes a tensor of each column if its samples are lists. Then pass torch.stack(batch, 1), or "
    'give a Hugging Face dataset with_format("torch"). If they are rows, pass torch.stack(batch).'
)


def is_dask(x: Any) -> bool:
    return is_instance(x, "dask.array", "Array")


def as_array(X: Any) -> Array:
    """`X` itself if it has a shape, and otherwise the NumPy array that it spells out."""
    if getattr(X, "is_nested", False):
        raise ValueError(
            "A nested tensor has no single shape. Join its sequences with torch.cat(X.unbind()), "
            "or pad them and give the mask as sample_weight."
        )
    if hasattr(X, "shape") and not isinstance(X.shape, Mapping):  # a DatasetDict has several
        return X
    if not (isinstance(X, Sequence | PathLike) or hasattr(X, "__array__")):
        raise TypeError(
            f"Expected an array, but got a {type(X).__name__}. Take the array out of it; for "
            "batches, as in lambda: (batch[key] for batch in loader). A Dataset needs a DataLoader."
        )
    return spelled_out(X, "X")


def refuse_dataset(X: Any) -> None:
    """Refuse something that has a shape but is no array, once no container has claimed it."""
    if hasattr(X, "shape") and not (hasattr(X, "dtype") or hasattr(X, "__array__")):
        raise TypeError(
            f"Expected an array, but got a {type(X).__name__}. Take the numbers out of it. Of a "
            'Hugging Face dataset, pass one column, as in X.with_format("arrow")["embedding"], or '
            'batches, as in lambda: (b["embedding"] for b in X.with_format("numpy").iter(1000)).'
        )


def spelled_out(values: Any, name: str) -> Array:
    """Host data, such as nested lists, as a NumPy array. It is masked if any part of it is."""
    first = first_entry(values)
    if backend_of(first).gpu:
        raise TypeError(
            f"{name} is a {type(values).__name__} of arrays on a GPU. Stack them into one first, "
            "with torch.stack or cupy.stack."
        )
    if name == "X" and first is not values and _may_be_collated_column(first):
        raise ValueError(COLLATED_COLUMNS)
    try:
        array = np.asarray(values)
    except ValueError as error:
        advice = f"{name} must be one array. Join or pad its parts, if their shapes differ."
        raise ValueError(f"{advice} NumPy says: {error}") from None
    if name == "X" and isinstance(first, str | bytes | PathLike) and array.ndim < 2:
        raise ValueError(
            f"X holds text or a path, {first!r}, and a path is not data. Open the files, and pass "
            "the array or a list of them, as in [np.load(path, mmap_mode='r') for path in paths]. "
            "For safetensors, pass lambda: (load_file(path)[key] for path in paths)."
        )
    masks = list(_masks(values, array.ndim))
    if not masks:
        if name == "X" and array.dtype == float:
            return with_exact_integers(array, values)
        return array
    whole = np.zeros(array.shape, bool)
    for where, mask in masks:
        whole[where] = mask
    return np.ma.masked_array(array, whole)


def first_entry(values: Any) -> Any:
    """The first thing in nested lists that is not itself a list."""
    while isinstance(values, list | tuple) and values:
        values = values[0]
    return values


def unmasked(X: Any) -> Any:
    """`X`, with NaN for its masked entries."""
    if is_dask(X) and np.ma.isMaskedArray(X._meta):
        return X.map_blocks(unmasked, meta=unmasked(X._meta))
    return np.where(X.mask, math.nan, X.data) if np.ma.isMaskedArray(X) else X


def _may_be_collated_column(x: Any) -> bool:
    """Whether a DataLoader may have made this tensor from one number of each sample.

    It turns Python's numbers into new 64-bit tensors, each with storage of its own.
    """
    if not (is_instance(x, "torch", "Tensor") and x.ndim == 1):
        return False
    return x.itemsize == 8 and x.untyped_storage().nbytes() == x.nbytes


def _masks(values: Any, ndim: int, where: tuple[int, ...] = ()) -> Iterator[tuple[Any, Array]]:
    """The mask of each array in nested lists, and where it lies. NumPy's conversions drop them."""
    if np.ma.isMaskedArray(values):
        yield where, values.mask
    elif ndim > 1 and isinstance(values, Sequence):
        for i, item in enumerate(values):
            yield from _masks(item, ndim - 1, (*where, i))
