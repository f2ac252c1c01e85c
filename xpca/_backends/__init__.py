"""Finding the back end of an array, and moving arrays between back ends.

The mathematics is written once, against the array API. A `Backend` adds what that standard lacks,
such as the free memory of a device, and a few kernels that a library can do better. A library is
imported only once its arrays turn up.
"""

import sys
from functools import cache
from importlib import import_module
from typing import Any

import array_api_compat as compat
import numpy as np

from .base import Array, Backend, DType
from .numpy import HOST, NUMPY_TYPES

__all__ = [
    "HOST",
    "Array",
    "Backend",
    "DType",
    "backend_of",
    "floats",
    "is_instance",
    "move",
    "to_host",
    "worker_for",
]

# Each library's array class. The module of the same name here gives `backend_for(array)` and
# `backend_on(device)`.
LIBRARIES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array"}


def is_instance(x: Any, module: str, name: str) -> bool:
    """`isinstance`, for a class whose module need not be imported or even installed."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def backend_of(x: Any) -> Backend:
    """The back end that holds `x`; the host for whatever is no array."""
    if isinstance(x, NUMPY_TYPES):
        return HOST
    for library, name in LIBRARIES.items():
        if is_instance(x, library, name):
            return module_for(library).backend_for(x)
    if hasattr(x, "__array_namespace__"):
        return Backend.on(compat.array_namespace(x), compat.device(x))
    return HOST


@cache
def module_for(library: str) -> Any:
    return import_module(f".{library}", __name__)


def worker_for(backend: Backend) -> Backend:
    """The back end that does the arithmetic for `backend`. On a CPU that is usually NumPy."""
    return backend_of(backend.view(backend.empty))


def to_host(x: Any) -> Array:
    """`x` as a NumPy array. This synchronizes a GPU, so keep it out of inner loops."""
    return x if type(x) is np.ndarray else backend_of(x).to_numpy(x)


def move(x: Any, backend: Backend, dtype: DType = None) -> Array:
    """`x`, from any library and device, as an array of `backend`."""
    if backend is HOST and type(x) is np.ndarray:
        return x if dtype is None else x.astype(dtype, copy=False)
    if (source := backend_of(x)).xp is not backend.xp:
        x = source.to_numpy(x)
    return backend.asarray(x, dtype)


def floats(backend: Backend, *scalars: Array) -> list[float]:
    """The values of several 0-d arrays. A GPU is synchronized once for all of them."""
    if not backend.gpu:
        return list(map(float, scalars))
    return to_host(backend.xp.stack([backend.cast(x, backend.double) for x in scalars])).tolist()
