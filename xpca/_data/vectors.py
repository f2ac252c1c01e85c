"""A column of equally long vectors, such as embeddings, as the table whose rows they are.

Arrow and Polars keep all the numbers of such a column in one run, which only needs a new shape.
pandas keeps either an Arrow column or an array of objects, each of which is one vector.
"""

from importlib import import_module
from typing import Any

import numpy as np

from .._backends import Array, is_instance, to_host
from .arrays import spelled_out
from .labels import is_missing

NO_VECTOR = -1  # in place of the length of a row that is null


def is_column(x: Any) -> bool:
    """Whether `x` is a column of any of those libraries whose entries are vectors of numbers."""
    x = _contents(x)
    if isinstance(x, np.ndarray):
        if x.dtype != object or x.ndim != 1:
            return False
        first = next((item for item in x if not is_missing(item)), None)
        return _is_vector(first) and to_host(first).dtype.kind in "biufO"
    if is_instance(x, "polars", "Series"):
        inner = getattr(x.dtype, "inner", None)
        return inner is not None and (inner.is_numeric() or inner.to_python() is bool)
    if _is_arrow(x) and hasattr(x.type, "value_field"):
        types = import_module("pyarrow").types
        kinds = types.is_floating, types.is_integer, types.is_boolean
        return any(is_kind(x.type.value_type) for is_kind in kinds)
    return False


def stacked(column: Any) -> Array:
    """The (n, d) NumPy table, in the type of the numbers. A null, or a row that is one, is NaN."""
    column = _contents(column)
    if isinstance(column, np.ndarray):
        present = _rows_with_vectors(np.array([_length(item) for item in column]))
        table = spelled_out(column[present].tolist(), "X")
        if table.ndim != 2:
            raise ValueError(
                f"Each row of the column holds an array of shape {table.shape[1:]}, and not one "
                "vector. Flatten each of them, or pass them as batches, with list(column)."
            )
    else:
        lengths, numbers = _from_arrow(column) if _is_arrow(column) else _from_polars(column)
        present = _rows_with_vectors(lengths)
        table = numbers.reshape(np.count_nonzero(present), lengths.max())
    if present.all():
        return table
    whole = np.full((len(present), table.shape[1]), np.nan, np.result_type(table, np.nan))
    whole[present] = table
    return whole


def _rows_with_vectors(lengths: Array) -> Array:
    if not (present := lengths != NO_VECTOR).any():
        raise ValueError("The column holds no vectors.")
    first = int(present.argmax())
    if (others := present & (lengths != lengths[first])).any():
        row = int(others.argmax())
        raise ValueError(
            f"The vectors of the column differ in length: row {first} has {lengths[first]} values, "
            f"and row {row} has {lengths[row]}. Drop or pad the rows that differ."
        )
    return present


def _contents(x: Any) -> Any:
    """The Arrow array or the array of objects behind a series, if it has one."""
    if is_instance(x, "pandas", "Series"):
        if hasattr(x.dtype, "pyarrow_dtype"):
            return import_module("pyarrow").array(x)
        return x.to_numpy() if x.dtype == object else None
    return x.to_numpy() if is_instance(x, "polars", "Series") and x.dtype.is_object() else x


def _is_arrow(x: Any) -> bool:
    return is_instance(x, "pyarrow", "Array") or is_instance(x, "pyarrow", "ChunkedArray")


def _is_vector(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _length(item: Any) -> int:
    if is_missing(item):
        return NO_VECTOR
    if not _is_vector(item):
        raise ValueError(f"The column holds vectors, but also {item!r}. Drop that row.")
    return len(item)


def _from_arrow(column: Any) -> tuple[Array, Array]:
    """The length of each row, and all their numbers in one run."""
    compute = import_module("pyarrow.compute")
    lengths = compute.list_value_length(column).fill_null(NO_VECTOR)
    return np.asarray(lengths), np.asarray(compute.list_flatten(column))


def _from_polars(column: Any) -> tuple[Array, Array]:
    lengths = column.arr.len() if hasattr(column.dtype, "size") else column.list.len()
    lengths = lengths.cast(int).fill_null(NO_VECTOR)
    return lengths.to_numpy(), column.drop_nulls().explode(empty_as_null=False).to_numpy()
