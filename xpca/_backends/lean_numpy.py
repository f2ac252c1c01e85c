"""NumPy's namespace for plain arrays, with its commonest functions called directly.

NumPy wraps its reductions in several layers of Python, which on a small table take longer than the
arithmetic does. These give the same results, to rounding, in about a third of the time.
"""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

Array = Any
Axis = int | tuple[int, ...] | None
_add: Any = np.add.reduce
_maximum: Any = np.maximum.reduce
_minimum: Any = np.minimum.reduce
_or: Any = np.logical_or.reduce
_and: Any = np.logical_and.reduce
_ONES = {code: np.ones(256, code) for code in "fd"}


def __getattr__(name: str) -> Any:
    """Every other name is NumPy's own. array-api-compat has the few that NumPy 2.0 lacks."""
    if name.startswith("__") and name != "__array_namespace_info__":
        raise AttributeError(name)
    owner = np if hasattr(np, name) else import_module("array_api_compat.numpy")
    return globals().setdefault(name, getattr(owner, name))


def astype(x: Array, dtype: Any, copy: bool = True) -> Array:
    return x.astype(dtype, copy=copy)


def sum(x: Array, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Array:
    return _add(x, axis, dtype, None, keepdims)


def max(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    return _maximum(x, axis, None, None, keepdims)


def min(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    return _minimum(x, axis, None, None, keepdims)


def mean(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    if x.dtype.char not in "fd" or isinstance(axis, tuple):
        return np.mean(x, axis, keepdims=keepdims)
    # For a few rows, `ones @ x` is quicker than `add.reduce`, which loops over the rows.
    if x.ndim == 2 and axis in (0, -2) and len(x) <= len(_ONES["d"]) and not keepdims:
        return _ONES[x.dtype.char][: len(x)].dot(x) / len(x)
    return _add(x, axis, None, None, keepdims) / (x.size if axis is None else x.shape[axis])


def argmax(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    return x.argmax(axis, keepdims=keepdims)


def flip(x: Array, axis: int | None = None) -> Array:
    if axis is None or axis >= 0:
        return np.flip(x, axis)
    return x[(..., slice(None, None, -1), *[slice(None)] * (-1 - axis))]


def take_along_axis(x: Array, indices: Array, axis: int = -1) -> Array:
    if x.ndim != 2 or axis != -1:
        return np.take_along_axis(x, indices, axis)
    return x[np.arange(len(x))[:, None], indices]


def all(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    return _and(x, axis, bool, None, keepdims)


def any(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    return _or(x, axis, bool, None, keepdims)


def ones_like(x: Array, dtype: Any = None) -> Array:
    ones = np.empty_like(x, dtype)
    ones.fill(1)
    return ones


def reshape(x: Array, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape)


class _Linalg:
    def __getattr__(self, name: str) -> Any:
        return getattr(np.linalg, name)

    @staticmethod
    def diagonal(x: Array) -> Array:
        return x.diagonal(0, -2, -1)


finfo, linalg = cache(np.finfo), _Linalg()
