"""Results as frames of the library of `X`, if that is a frame."""

from importlib import import_module
from itertools import product
from typing import Any

from .._backends import Array
from .._data import frames
from .._model.summary import pc_names

BOUNDS = ["lower", "upper"]


def by_row(values: Array, X: Any, name: str = "") -> Any:
    """(n,) or (n, k) `values`, with the index of `X`."""
    return _labelled(values, X, frames.index_of(X), name) if frames.library_of(X) else values


def like(values: Array, X: Any) -> Any:
    """(n, d) `values`, with the index and the columns of `X`."""
    if not (library := frames.library_of(X)):
        return values
    return frames.to_frame(values, _columns(X, values.shape[1]), library, frames.index_of(X))


def by_column(values: Array, X: Any) -> Any:
    """(d, k) `values`, with the names of its columns."""
    if not frames.library_of(X):
        return values
    return _keyed(values, X, {"variable": _columns(X, values.shape[0])})


def by_bound(values: Array, X: Any) -> Any:
    """(2, k) or (2, d, k) `values`. A frame has the rows of the lower bounds, then the upper."""
    if not frames.library_of(X):
        return values
    keys = {"bound": BOUNDS}
    if values.ndim == 3:
        keys["variable"] = _columns(X, values.shape[1])
    return _keyed(values.reshape(-1, values.shape[-1]), X, keys)


def by_component(values: Array, X: Any, name: str) -> Any:
    """(k,) `values`."""
    return _labelled(values, X, pc_names(values.shape[0]), name) if frames.library_of(X) else values


def by_count(values: Array, X: Any, name: str) -> Any:
    """`values` for 0, 1, 2 and so on components."""
    return _labelled(values, X, name=name) if frames.library_of(X) else values


def _keyed(values: Array, X: Any, keys: dict[str, Any]) -> Any:
    """A row for each combination of the `keys`. Those take columns if there is no index."""
    rows = list(product(*keys.values()))
    if frames.library_of(X) != "pandas":
        columns = map(list, zip(*rows, strict=True))
        return frames.with_columns(_labelled(values, X), dict(zip(keys, columns, strict=True)))
    if len(keys) == 1:
        return _labelled(values, X, *keys.values())
    return _labelled(values, X, import_module("pandas").MultiIndex.from_tuples(rows, names=[*keys]))


def _columns(X: Any, d: int) -> Any:
    if frames.vector_column(X) is not None:
        return [str(j) for j in range(d)]
    return X.columns if frames.library_of(X) == "pandas" else frames.wrap(X).columns


def _labelled(values: Array, X: Any, index: Any = None, name: str = "") -> Any:
    library = str(frames.library_of(X))
    if values.ndim == 1:
        return frames.to_frame(values[:, None], [name], library, index)[name]
    return frames.to_frame(values, pc_names(values.shape[1]), library, index)
