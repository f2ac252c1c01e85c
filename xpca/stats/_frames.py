"""Data frames in and out: pandas, Polars and Arrow."""

from typing import Any

import numpy as np

from .._backends import Array, is_instance
from .._errors import import_extra

_CLASSES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))


def is_frame(X: Any) -> bool:
    return any(is_instance(X, *kind) for kind in _CLASSES)


def is_pandas(X: Any) -> bool:
    return is_instance(X, "pandas", "DataFrame")


def wrap(X: Any) -> Any:
    """A frame of any library, behind Narwhals' one interface."""
    return import_extra("narwhals", "frames").from_native(X, eager_only=True)


def by_row(values: Array, X: Any, name: str = "") -> Any:
    """(n,) or (n, k) `values`, labelled like the rows of `X` if that is a frame."""
    return _labelled(values, X, X.index if is_pandas(X) else None, name)


def by_column(values: Array, X: Any) -> Any:
    """(d, k) `values`, labelled with the column names of `X` if that is a frame."""
    if is_pandas(X) or not is_frame(X):
        return _labelled(values, X, getattr(X, "columns", None))
    # Polars and Arrow have no index, so the names take a column.
    return _frame({"variable": wrap(X).columns, **_components(values)}, X).to_native()


def by_component(values: Array, X: Any, name: str) -> Any:
    """(k,) `values`, as a series if `X` is a frame."""
    return _labelled(values, X, _component_names(values.shape[0]), name)


def _labelled(values: Array, X: Any, index: Any, name: str = "") -> Any:
    if not is_frame(X):
        return values
    frame = _frame({name: values} if values.ndim == 1 else _components(values), X)
    labelled = (frame[name] if values.ndim == 1 else frame).to_native()
    return labelled.set_axis(index) if is_pandas(X) else labelled


def _frame(columns: dict[str, Any], X: Any) -> Any:
    return import_extra("narwhals", "frames").from_dict(columns, backend=wrap(X).implementation)


def _components(values: Array) -> dict[str, Array]:
    names = _component_names(values.shape[1])
    return dict(zip(names, np.ascontiguousarray(values.T), strict=True))


def _component_names(k: int) -> list[str]:
    return [f"PC{i + 1}" for i in range(k)]
