"""What a model must satisfy, whether it comes from a file, an assignment or another library."""

from typing import Any

import numpy as np

from .._backends import Array, to_host
from .fitted import Fitted

SHAPES = {
    "components": "kd",
    "deviations": "k",
    "shares": "k",
    "null": "k",
    "noise": "",
    "mean": "d",
    "mean_low": "d",
    "scale": "d",
}


def require_valid(model: Fitted) -> None:
    """Raise a ValueError that gives the cause, as a clause for the caller's own sentence."""
    arrays = host_arrays(model)
    sizes = check_arrays(arrays, _shapes_of(model))
    types = {x.dtype for name, x in arrays.items() if name != "null"}
    ensure(len(types) == 1, "its arrays differ in type")
    ensure(sizes["k"] <= sizes["d"] > 0, "it has an impossible number of components")
    ensure(model.weight > 1, "its total weight is not above 1")
    ensure((arrays["scale"] > 0).all(), "a scale is not positive")
    for name in "deviations", "shares", "noise":
        ensure((arrays[name] >= 0).all(), f"{name} holds a negative number")

    # NaN in the mean marks a column that had no values, so no component may use that column.
    empty = np.isnan(arrays["mean"])
    needed = empty.all() or arrays["components"][:, empty].any()
    ensure(not needed, "mean holds NaN in a column that the model needs")
    known = all(type(j) is int and 0 <= j < sizes["d"] for j in model.unweighted)
    ensure(known, "its unweighted columns are invalid")


def host_arrays(model: Fitted) -> dict[str, Array]:
    """All of its arrays, in NumPy."""
    return {name: to_host(getattr(model, name)) for name in _shapes_of(model)}


def check_arrays(arrays: dict[str, Array], shapes: dict[str, str]) -> dict[str, int]:
    """Check the shape, type and values of each NumPy array, and give the size of each axis.

    `shapes` has a letter for each axis of each array, and one letter is one size throughout.
    """
    sizes: dict[str, int] = {}
    for name, axes in shapes.items():
        array = arrays[name]
        expected = tuple(sizes.setdefault(a, n) for a, n in zip(axes, array.shape, strict=False))
        fits = array.ndim == len(axes) and array.shape == expected
        ensure(fits, f"the shape of {name}, {array.shape}, is inconsistent with the rest")
        types = ("bool",) if name == "null" else ("float32", "float64")
        ensure(array.dtype.name in types, f"{name} has type {array.dtype}")
        valid = ~np.isinf(array) if name in ("mean", "column_means") else np.isfinite(array)
        ensure(valid.all(), f"{name} holds NaN or infinity")
    return sizes


def ensure(condition: Any, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def _shapes_of(model: Fitted) -> dict[str, str]:
    return SHAPES if model.column_means is None else SHAPES | {"column_means": "d"}
