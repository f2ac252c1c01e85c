"""`cupyx.scipy.sparse`, run by SciPy."""

from functools import partial

import numpy as np
import scipy.sparse

from .arrays import ndarray, run

TYPES = (
    "bool",
    "float32",
    "float64",
    "complex64",
    "complex128",
)  # all that cuSPARSE's wrappers take


class spmatrix:
    def __init__(self, host):
        if host.dtype.name not in TYPES:
            raise ValueError(f"Only {', '.join(TYPES)} are supported")
        self.host = host

    def __getattr__(self, name):
        if name == "host" or name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.host, name)
        return (lambda *args: _wrap(found(*args))) if callable(found) else _wrap(found)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __add__(self, other):
        return spmatrix(self.host + other.host)

    def __matmul__(self, other):
        if issparse(other):
            return spmatrix(self.host @ other.host)
        return run("matmul", self.host.__matmul__, (other,), {})


def issparse(x):
    return isinstance(x, spmatrix)


def _matrix(layout, source, shape=None):
    """From a matrix of SciPy's, or from CuPy arrays of values, indices and starts."""
    arrays = source.copy() if scipy.sparse.issparse(source) else tuple(x.host for x in source)
    return spmatrix(getattr(scipy.sparse, f"{layout}_matrix")(arrays, shape=shape))


def _wrap(x):
    if scipy.sparse.issparse(x):
        return spmatrix(x)
    return ndarray(x) if isinstance(x, np.ndarray) else x


csr_matrix, csc_matrix, coo_matrix = (partial(_matrix, name) for name in ("csr", "csc", "coo"))
