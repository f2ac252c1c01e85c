"""Results as frames of the library of `X`, if that is a frame."""

from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

from .._backends import Array
from .._data import frames
from .._data.labels import FrameNames, Names, named
from .._model.summary import pc_names


def by_row(values: Array, X: Any, name: str = "") -> Any:
    """(n,) or (n, k) `values`, with the index of `X`."""
    library = frames.library_of(X)
    return _labelled(values, library, frames.index_of(X), name) if library else values


def like(values: Array, X: Any) -> Any:
    """(n, d) `values`, with the index and the columns of `X`."""
    if not (library := frames.library_of(X)):
        return values
    return frames.to_frame(values, _columns(X, values.shape[1]), library, frames.index_of(X))


def by_column(values: Array, X: Any) -> Any:
    """(d, k) `values`, with the names of its columns."""
    if not (library := frames.library_of(X)):
        return values
    return _keyed(values, library, {"variable": _columns(X, values.shape[0])})


def by_feature(values: Array, names: Names) -> Any:
    """(d, k) `values`, with a model's `names` if it has any.

    Names that were loaded or assigned come from no library. They use pandas, if it is installed.
    """
    library = names.library if isinstance(names, FrameNames) else "pandas"
    if not (names and named(names) and find_spec(library)):
        return values
    return _keyed(values, library, {"variable": list(names)})


def by_bound(values: Array, X: Any) -> Any:
    """(2, k) or (2, d, k) `values`. A frame has the rows of the lower bounds, then the upper."""
    if not (library := frames.library_of(X)):
        return values
    keys = {"bound": ["lower", "upper"]}
    if values.ndim == 3:
        keys["variable"] = _columns(X, values.shape[1])
    return _keyed(values.reshape(-1, values.shape[-1]), library, keys)


def by_component(values: Array, X: Any, name: str) -> Any:
    """(k,) `values`, labelled PC1, PC2 and so on."""
    library = frames.library_of(X)
    return _labelled(values, library, pc_names(values.shape[0]), name) if library else values


def by_count(values: Array, X: Any, name: str) -> Any:
    """`values` for 0, 1, 2 and so on components."""
    library = frames.library_of(X)
    return _labelled(values, library, name=name) if library else values


def _keyed(values: Array, library: str, keys: dict[str, Any]) -> Any:
    """A row for each combination of the `keys`. Those take columns if there is no index."""
    rows = list(product(*keys.values()))
    if library != "pandas":
        columns = dict(zip(keys, map(list, zip(*rows, strict=True)), strict=True))
        return frames.with_columns(_labelled(values, library), columns)
    if len(keys) == 1:
        return _labelled(values, library, *keys.values())
    index = import_module("pandas").MultiIndex.from_tuples(rows, names=[*keys])
    return _labelled(values, library, index)


def _columns(X: Any, d: int) -> Any:
    if frames.vector_column(X) is not None:
        return [str(j) for j in range(d)]
    return X.columns if frames.library_of(X) == "pandas" else frames.wrap(X).columns


def _labelled(values: Array, library: str, index: Any = None, name: str = "") -> Any:
    if values.ndim == 1:
        return frames.to_frame(values[:, None], [name], library, index)[name]
    return frames.to_frame(values, pc_names(values.shape[1]), library, index)
