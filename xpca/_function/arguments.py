"""Checking the arguments of `pca`. Values are checked only where they can be read."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend, backend_of, move, tracing
from .._backends.numpy import TWO_FLOATS
from .._data import frames, vectors
from .._data.arrays import refuse_dataset, spelled_out
from .._data.integers import is_integral, largest_exact, lost_in_cast
from .._data.moments import LEAST_WEIGHT
from .._data.weights import require_broadcast
from .._estimators.parameters import is_integer, require
from .._solvers.contract import FLOAT32, FLOAT64, Contract

ONE_ARRAY = (
    "must be one dense array. For sparse data, or for batches of one table, use xpca.PCA. For "
    "items of different lengths, pad them and pass a mask as sample_weight."
)


class Settings(NamedTuple):
    k: int
    center: bool
    standardize: bool
    single: bool  # whether the results are in single precision
    # Whether the work is in double precision for results in single. Then no square can overflow,
    # and a product keeps enough digits.
    headroom: bool

    @property
    def contract(self) -> Contract:
        return FLOAT32 if self.single else FLOAT64


def read(
    X: Any, k: Any, center: Any, standardize: Any, weights: Any, *, for_svd: bool = False
) -> tuple[Array, Any, Settings]:
    """The (..., n, d) array, its (..., n) weights in the same place or None, and the rest."""
    if not tracing.is_traced(X):
        frames.check_by_row("sample_weight", weights, X)
    X = numbers(X, "X")
    if X.ndim < 2:
        raise ValueError(f"X must have shape (..., n, d), but has shape {tuple(X.shape)}.")
    n, d = X.shape[-2:]
    if n < (1 if for_svd or weights is not None else 2) or d < 1:
        rows = "1 row" if for_svd else "2 rows"
        raise ValueError(f"Each item needs at least {rows} and 1 column, but has shape {n} x {d}.")
    k = read_count("k" if for_svd else "n_components", k, n, d)
    for name, flag in ("center", center), ("standardize", standardize):
        require(flag in (True, False), name, flag, "True or False")
    if weights is not None:
        weights = _weights(weights, X)

    traced = tracing.is_traced(X) or tracing.is_traced(weights)
    double, single = tracing.has_float64(X), tracing.gives_single(X)
    # If a device has no float64, the host does the work, unless a tracer forbids that.
    headroom = single and (double or not traced)
    return X, weights, Settings(k, bool(center), bool(standardize), single, headroom)


def read_count(name: str, k: Any, n: int, d: int) -> int:
    """The number of components of an n x d item."""
    k = min(n, d) if k is None else k
    if not is_integer(k) or not 1 <= k <= min(n, d):
        raise ValueError(
            f"{name} must be None or an integer from 1 to min(n={n}, d={d}), but is {k!r}. "
            "Every item keeps the same number, so for a fraction of the variance use xpca.PCA."
        )
    return int(k)


def looks_sparse(x: Any) -> bool:
    """Unlike `sparse_formats.is_sparse`, it looks up no module, so a compiler can trace it."""
    return hasattr(x, "nnz") or "sparse" in str(getattr(x, "layout", ""))


def without_large_offset(X: Array, weights: Array, settings: Settings) -> tuple[Array, Array]:
    """Huge integers less an (..., 1, d) offset, so that floats hold them; or else `X` and None."""
    readable = tracing.is_readable(X)
    if readable:
        backend = backend_of(X)
        has_integers = is_integral(X.dtype, backend)
    else:  # A tracer's array has no device to ask about.
        xp = tracing.namespace(X)
        backend = Backend(xp, None, xp.float64 if tracing.has_float64(X) else xp.float32)
        has_integers = tracing.is_wide_integer(X)
    if not (settings.center and has_integers and 0 not in X.shape):
        return X, None
    xp, dtype = backend.xp, backend.double
    values = backend.cast(X, dtype)
    counted = values if weights is None else xp.where(weights[..., None] > 0, values, 0.0)
    highest, lowest = (pick(counted, axis=-2, keepdims=True) for pick in (xp.max, xp.min))
    offset = xp.where(highest > -lowest, highest, lowest)
    large = abs(offset) > largest_exact(settings.contract.eps) / 2
    if readable and not xp.any(large):
        return values, None
    offset = xp.where(large, offset, 0.0)
    return (values - offset) + lost_in_cast(X, backend, dtype), offset


def _type_name(x: Array) -> str:
    return str(x.dtype).lower() if not isinstance(x, np.ndarray) else x.dtype.name


def numbers(x: Any, name: str) -> Array:
    if looks_sparse(x) or getattr(x, "is_nested", False) is True:
        raise TypeError(f"{name} {ONE_ARRAY}")
    if not tracing.is_traced(x) and backend_of(x) is HOST:
        x = _on_host(x, name)
    numeric = any(kind in _type_name(x) for kind in ("bool", "int", "float", "complex"))
    if not (numeric or x.dtype == TWO_FLOATS):
        raise ValueError(f"{name} must hold numbers, but has type {x.dtype}. Convert it first.")
    return x


def _on_host(given: Any, name: str) -> Array:
    if isinstance(given, list | tuple) and given:
        shapes = {getattr(x, "shape", None) for x in given} - {None}
        if len(shapes) > 1 or vectors.is_column(given[0]):
            raise ValueError(f"{name} {ONE_ARRAY}")
    if vectors.is_column(given):
        return vectors.stacked(given)
    refuse_dataset(given)
    x = spelled_out(given, name)
    # NumPy makes objects of pandas' nullable columns, and rounds huge integers beside floats.
    if frames.library_of(given) and x.dtype in (object, np.float64):
        return frames.unwrap(given).values
    if x.dtype == object and x.ndim < 2:
        raise ValueError(f"{name} {ONE_ARRAY}")
    if np.ma.is_masked(x):
        raise ValueError(f"{name} has masked entries. Fill them, or give their rows weight 0.")
    return np.asarray(x)


def _weights(given: Any, X: Array) -> Array:
    weights = _beside(given, X)
    xp = tracing.namespace(X)
    samples = tuple(X.shape[:-1])
    if "complex" in _type_name(weights):
        raise ValueError(f"sample_weight must hold real numbers, not {weights.dtype}.")
    require_broadcast(tuple(weights.shape), samples)
    weights = xp.astype(weights, xp.float64 if tracing.has_float64(X) else xp.float32)
    weights = xp.broadcast_to(weights, samples)
    if tracing.is_readable(weights) and 0 not in samples:
        _check_values(weights)
    return weights


def _beside(weights: Any, X: Array) -> Array:
    """The weights, in the library and on the device of `X`."""
    xp = tracing.namespace(X)
    if tracing.is_traced(weights):
        if tracing.namespace(weights) is not xp:
            raise TypeError(
                "sample_weight is traced or needs gradients, so X must be of its library."
            )
        return weights
    if not tracing.is_readable(X):
        return tracing.asarray(weights, like=X)
    weights = numbers(weights, "sample_weight")
    single = not tracing.has_float64(X) and "complex" not in _type_name(weights)
    return move(weights, backend_of(X), xp.float32 if single else None)


def _check_values(weights: Array) -> None:
    xp = tracing.namespace(weights)
    valid = xp.all(xp.isfinite(weights) & (weights >= 0))
    if valid & xp.any(xp.sum(weights, axis=-1) > LEAST_WEIGHT):  # one synchronization for both
        return
    if not valid:
        raise ValueError("sample_weight must be finite and not negative.")
    raise ValueError(
        f"No item's sample weights sum to more than {LEAST_WEIGHT}. Weights count rows, so rescale "
        "them, as in w * n / w.sum(-1, keepdims=True)."
    )
