"""A column of equally long vectors, such as embeddings, as the table whose rows they are.

Arrow and Polars keep all the numbers of such a column in one run, which only needs a new shape.
pandas keeps either an Arrow column or an array of objects, each of which is one vector.
"""

from importlib import import_module
from typing import Any

import numpy as np

from .._backends import HOST, Array, backend_of, is_instance, to_host
from .arrays import spelled_out
from .labels import is_missing

NO_VECTOR = -1  # This stands for the length of a row that is null.


def is_column(x: Any) -> bool:
    """Whether `x` is a column of any of those libraries whose entries are vectors of numbers."""
    x = _contents(x)
    if isinstance(x, np.ndarray):
        if x.dtype != object or x.ndim != 1:
            return False
        first = next((item for item in x if not is_missing(item)), None)
        return not len(x) or (_is_vector(first) and to_host(first).dtype.kind in "biufO")
    if is_instance(x, "polars", "Series"):
        inner = getattr(x.dtype, "inner", None)
        return inner is not None and (inner.is_numeric() or inner.to_python() is bool)
    if _is_arrow(x) and hasattr(x.type, "value_field"):
        types = import_module("pyarrow").types
        kinds = types.is_floating, types.is_integer, types.is_boolean
        return any(is_kind(x.type.value_type) for is_kind in kinds)
    return False


def lengths(column: Any) -> Array:
    """The length of each row's vector, or NO_VECTOR."""
    column = _contents(column)
    if isinstance(column, np.ndarray):
        return np.array([_length(item) for item in column], int)
    if _is_arrow(column):
        found = import_module("pyarrow.compute").list_value_length(column)
    else:
        found = (column.arr if hasattr(column.dtype, "size") else column.list).len().cast(int)
    return np.asarray(found.fill_null(NO_VECTOR))


def stacked(column: Any) -> Array:
    """The (n, d) NumPy table, in the type of the numbers. A null, or a row that is one, is NaN."""
    column, found = _contents(column), lengths(column)
    present = found != NO_VECTOR
    if not present.any():  # as in a batch that a filter has emptied
        return np.full((len(present), _declared_width(column)), np.nan)
    first = int(present.argmax())
    if (others := present & (found != found[first])).any():
        row = int(others.argmax())
        raise ValueError(
            f"The vectors of the column differ in length: row {first} has {found[first]} values, "
            f"and row {row} has {found[row]}. Drop or pad the rows that differ."
        )
    table = _table_of(column, present, int(found[first]))
    if present.all():
        return table
    whole = np.full((len(present), table.shape[1]), np.nan, np.result_type(table, np.nan))
    whole[present] = table
    return whole


def _table_of(column: Any, present: Array, d: int) -> Array:
    """The rows that are `present`, each of which has d values."""
    if _is_arrow(column):
        numbers = np.asarray(import_module("pyarrow.compute").list_flatten(column))
        return numbers.reshape(np.count_nonzero(present), d)
    if not isinstance(column, np.ndarray):  # so it is Polars'
        column = column.drop_nulls()
        return (column if _declared_width(column) else column.list.to_array(d)).to_numpy()
    table = spelled_out([x if backend_of(x) is HOST else to_host(x) for x in column[present]], "X")
    if table.ndim != 2:
        raise ValueError(
            f"Each row of the column holds an array of shape {table.shape[1:]}, and not one "
            "vector. Flatten each of them, or pass them as batches, with list(column)."
        )
    return table


def _declared_width(column: Any) -> int:
    """The length that the column's type gives every vector, or 0 if it gives none."""
    if _is_arrow(column):
        return getattr(column.type, "list_size", 0)
    return getattr(column.dtype, "size", 0)


def _contents(x: Any) -> Any:
    """The plain Arrow column, or the array of objects, that is behind `x`; or else `x`."""
    if is_instance(x, "pandas", "Series"):
        if hasattr(x.dtype, "pyarrow_dtype"):
            return _contents(import_module("pyarrow").array(x))
        return x.to_numpy() if x.dtype == object else x
    if is_instance(x, "polars", "Series") and x.dtype.is_object():
        return x.to_numpy()
    if _is_arrow(x) and len(getattr(x.type, "shape", ())) == 1:  # tensors of one axis
        return x.cast(x.type.storage_type)
    return x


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
