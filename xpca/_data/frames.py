"""Tables with labels: pandas, Polars, Arrow and Dask frames, and xarray's arrays."""

from decimal import Decimal
from importlib import import_module
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, backend_of, is_instance, to_host
from .._errors import import_extra, warn
from .integers import largest_exact
from .rows import Names

LIBRARIES = ("pandas", "polars", "pyarrow")
CLASSES = (
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
)
NUMBERS = (Real, Decimal, np.bool_)


class Table(NamedTuple):
    values: Any
    names: Names = None  # of the columns, unless none is text
    eps: Array = None  # of each column's own type, if they differ; 0 for integers


def unwrap(x: Any) -> Table:
    """The values of a labelled table, with NaN for missing ones. Anything else stays as it is."""
    if isinstance(x, np.ndarray):
        return Table(x)
    if isinstance(x, Table):
        return x
    if is_frame(x):
        return _from_frame(x)
    if is_instance(x, "dask.dataframe", "DataFrame"):
        empty = _from_frame(x._meta)
        return empty._replace(values=x.astype(empty.values.dtype).to_dask_array())
    if is_instance(x, "xarray", "DataArray"):
        return _from_xarray(x)
    if is_instance(x, "anndata", "AnnData"):
        raise TypeError("Expected an array, but got an AnnData object. Pass its .X, or a layer.")
    return Table(x)


def is_frame(x: Any) -> bool:
    return hasattr(type(x), "columns") and any(is_instance(x, *kind) for kind in CLASSES)


def check_index(frame: Any, weights: Any) -> None:
    if not (is_instance(frame, "pandas", "DataFrame") and is_instance(weights, "pandas", "Series")):
        return
    theirs, ours = weights.index, frame.index
    if len(theirs) == len(ours) and not theirs.equals(ours) and theirs.isin(ours).all():
        warn(
            "sample_weight has X's index in another order, and is matched to the rows by position. "
            "To match it by index, pass sample_weight.loc[X.index]."
        )


def _from_frame(native: Any) -> Table:
    nw = import_extra("narwhals", "frames")
    is_pandas = is_instance(native, "pandas", "DataFrame")
    if is_pandas:
        native = _plain_pandas(native)
    elif not is_instance(native, "polars", "DataFrame"):
        native = _plain_arrow(native)
    frame = nw.from_native(native, eager_only=True)
    schema = frame.schema
    for name, dtype in schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise ValueError(
                f"Column {name!r} has type {native[name].dtype if is_pandas else dtype}, but PCA "
                "needs real numbers. Drop the column or encode it."
            )

    singles = np.array([dtype == nw.Float32 for dtype in schema.values()], bool)
    doubles = np.array([dtype == nw.Float64 for dtype in schema.values()], bool)
    if not (singles.all() or doubles.all()):
        frame = frame.select(nw.all().cast(nw.Float64))
    values = frame.to_numpy() if schema else np.empty(frame.shape)
    names = tuple(map(str, schema)) if any(isinstance(name, str) for name in schema) else None
    if singles.all():
        return Table(np.asarray(values, np.float32), names)
    values = np.asarray(values, np.float64)
    eps = singles * HOST.eps(np.float32) + doubles * HOST.eps(np.float64)
    # Integers count as float64 if it holds them. An empty frame may stand for a lazy one.
    rounded = (abs(values[:, eps == 0]) > largest_exact(HOST.eps(np.float64))).any()
    return Table(values, names, eps if singles.any() or rounded or not len(values) else None)


def _plain_pandas(frame: Any) -> Any:
    """A frame whose sparse, categorical and object columns of numbers are plain ones."""
    pandas = import_module("pandas")
    wrappers = (pandas.SparseDtype, pandas.CategoricalDtype, np.dtypes.ObjectDType)
    places = [i for i, dtype in enumerate(frame.dtypes) if isinstance(dtype, wrappers)]
    frame = frame.copy(deep=False) if places else frame
    for i in places:
        values = np.asarray(frame.iloc[:, i])
        if values.dtype == object:
            values = np.where(pandas.isna(values), np.nan, values)
            possible = getattr(frame.dtypes.iloc[i], "categories", values)
            if not all(issubclass(kind, NUMBERS) for kind in set(map(type, possible))):
                continue
        frame.isetitem(i, values.astype(float) if values.dtype == object else values)
    return frame


def _plain_arrow(table: Any) -> Any:
    """A table, not a record batch, with its dictionary columns decoded."""
    pyarrow = import_module("pyarrow")
    columns = [
        column.cast(column.type.value_type) if pyarrow.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pyarrow.table(columns, names=table.column_names)


def _from_xarray(array: Any) -> Table:
    if array.ndim > 2:
        warn(
            f"Only the last dimension, {array.dims[-1]!r}, holds the features. To analyse whole "
            f"maps, pass X.stack(cell={array.dims[1:]!r}). If this is what you mean, pass X.data."
        )
    return Table(array.data)


def from_array(scores: Array, names: list[str], library: str, source: Any) -> Any:
    """Scores as a frame of `library`, with the index of `source` if both have one."""
    if scores.ndim != 2 or backend_of(scores).gpu:
        raise ValueError(
            f"Only 2-D scores on the host can become a {library} frame. "
            "Use set_output(transform='default')."
        )
    module, values = import_module(library), HOST.asarray(to_host(scores))
    if library == "pandas":
        index = source.index if isinstance(source, module.DataFrame) else None
        if is_instance(source, "dask.dataframe", "DataFrame"):
            index = source.index.compute()
        return module.DataFrame(values, index=index, columns=names, copy=False)
    columns = dict(zip(names, np.ascontiguousarray(values.T), strict=True))
    return module.DataFrame(columns) if library == "polars" else module.table(columns)
