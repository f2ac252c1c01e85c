"""Tables with labels, in and out: pandas, Polars, Arrow and Dask frames, and xarray's arrays."""

import re
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, is_instance, to_host
from .._errors import import_extra, warn
from .integers import largest_exact, two_floats
from .labels import Coordinates, Names, check_alignment

LIBRARIES = {"pandas": ["DataFrame"], "polars": ["DataFrame"], "pyarrow": ["Table", "RecordBatch"]}
POINT_ZERO = re.compile(r"\.0\b")  # without which a label is the same as an integer or a float
NUMBERS = (Real, Decimal, np.bool_)


class Table(NamedTuple):
    values: Any
    names: Names = None  # of the columns
    eps: Array = None  # of each column's own type, if they differ; 0 for integers


def library_of(x: Any) -> str | None:
    """Which of LIBRARIES has made the frame `x`; None for anything else."""
    for library, classes in LIBRARIES.items() if hasattr(type(x), "columns") else ():
        if any(is_instance(x, library, name) for name in classes):
            return library
    return None


def wrap(frame: Any) -> Any:
    """A frame of any library, behind Narwhals' one interface."""
    if is_instance(frame, "pyarrow", "RecordBatch"):
        frame = import_module("pyarrow").table(frame)
    return import_extra("narwhals", "frames").from_native(frame, eager_only=True)


def unwrap(x: Any) -> Table:
    """The values of a labelled table, with NaN for missing ones. Anything else stays as it is."""
    if isinstance(x, np.ndarray):
        return Table(x)
    if isinstance(x, Table):
        return x
    if library_of(x):
        return _from_frame(x)
    if _is_dask_frame(x):
        empty = _from_frame(x._meta)
        if not empty.values.dtype.names:
            return empty._replace(values=x.astype(empty.values.dtype).to_dask_array())
        parts = x.map_partitions(_two_floats_of, meta=empty.values, enforce_metadata=False)
        return empty._replace(values=parts)
    if _is_xarray(x):
        return _from_xarray(x)
    if is_instance(x, "anndata", "AnnData"):
        raise TypeError("Expected an array, but got an AnnData object. Pass its .X, or a layer.")
    return Table(x)


# Labels


def axes(x: Any) -> list[Any]:
    """The labels along each axis of `x`, as a pandas index or None. It is empty if `x` has none."""
    if is_instance(x, "pandas", "Series") or library_of(x) == "pandas":
        return x.axes
    if _is_xarray(x):
        return [x.indexes.get(dimension) for dimension in x.dims]
    if isinstance(x, list | tuple) and x and all(library_of(item) == "pandas" for item in x):
        return [x[0].index.append([batch.index for batch in x[1:]]), x[0].columns]
    return []


def coordinates(x: Any) -> Names:
    """The labels along the last axis of `x`, as a model keeps those of its columns."""
    labels = (axes(x) or [None])[-1]
    return None if labels is None else Coordinates(POINT_ZERO.sub("", str(x)) for x in labels)


def check_rows(name: str, values: Any, X: Any) -> None:
    """Warn if the argument `name`, with a value for each row of `X`, is labelled otherwise."""
    if given := axes(values):
        for expected, labels in zip(axes(X)[-2::-1], given[::-1], strict=False):
            check_alignment(name, expected, labels)


# Frames out


def to_frame(values: Array, names: list[str], library: str, index: Any = None) -> Any:
    """(n, k) `values` with those column `names`. Only pandas has an `index`."""
    if values.ndim != 2:
        raise ValueError(
            f"Only 2-D scores can become a {library} frame. Use set_output(transform='default')."
        )
    module, values = import_module(library), to_host(values)
    if library == "pandas":
        return module.DataFrame(values, index=index, columns=names, copy=False)
    columns = dict(zip(names, np.ascontiguousarray(values.T), strict=True))
    return module.DataFrame(columns) if library == "polars" else module.table(columns)


def index_of(X: Any) -> Any:
    """The pandas index of the rows of a frame, or of a list of frames; otherwise None."""
    if _is_dask_frame(X):
        return X.index.compute()
    return None if _is_xarray(X) else (axes(X) or [None])[0]


def with_columns(frame: Any, columns: dict[str, Any]) -> Any:
    """A copy of a Polars or Arrow frame, with those columns in place of its own or else first."""
    nw, old = import_extra("narwhals", "frames"), wrap(frame)
    series = [nw.new_series(*column, backend=old.implementation) for column in columns.items()]
    order = [*sorted(columns.keys() - old.columns), *old.columns]
    return (old.with_columns(*series)[:, order] if series else old.clone()).to_native()


def keeping_labels(fill: Callable[[Any], Array], X: Any) -> Any:
    """`fill(X)`, which fills its gaps, as a frame or a labelled array if `X` is one."""
    if _is_dask_frame(X):
        dtype = unwrap(X._meta).values.dtype
        floats = X.astype(np.float64 if dtype.names else dtype)
        return floats.map_partitions(lambda part: keeping_labels(fill, part), meta=floats._meta)
    if _is_xarray(X):
        return X.copy(data=fill(X))
    if not (library := library_of(X)):
        return fill(X)

    # Only the columns with gaps are replaced, so the others keep their types.
    table = unwrap(X)
    values = HOST.cast(table.values, np.float64) if table.values.dtype.names else table.values
    filled, places = fill(table), np.flatnonzero(np.isnan(values).any(axis=0)).tolist()
    single = np.broadcast_to(table.eps == HOST.eps(np.float32), filled.shape[1])
    columns = {j: filled[:, j].astype(np.float32 if single[j] else filled.dtype) for j in places}
    if library != "pandas":
        names = wrap(X).columns
        return with_columns(X, {names[j]: column for j, column in columns.items()})
    result = X.copy()
    for j, column in columns.items():
        result.isetitem(j, column)
    return result


# Frames in


def _is_dask_frame(x: Any) -> bool:
    return is_instance(x, "dask.dataframe", "DataFrame")


def _is_xarray(x: Any) -> bool:
    return is_instance(x, "xarray", "DataArray")


def _two_floats_of(partition: Any) -> Array:
    return _from_frame(partition, may_be_huge=True).values


def _from_frame(native: Any, may_be_huge: bool = False) -> Table:
    """With `may_be_huge`, 64-bit integers are kept exact whatever their values are."""
    nw, library = import_extra("narwhals", "frames"), library_of(native)
    is_pandas = library == "pandas"
    if library != "polars":
        native = _plain_pandas(native) if is_pandas else _plain_arrow(native)
    frame = wrap(native)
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
        floats = wrap(_arrow_floats(native)) if library == "pyarrow" else frame
        floats = floats.select(nw.all().cast(nw.Float64))
    else:
        floats = frame
    values = floats.to_numpy() if schema else np.empty(frame.shape)
    names = (
        tuple(map(str, schema)) if any(isinstance(x, str) for x in schema) else coordinates(native)
    )
    if singles.all():
        return Table(np.asarray(values, np.float32), names)
    values = np.asarray(values, np.float64)
    eps = singles * HOST.eps(np.float32) + doubles * HOST.eps(np.float64)
    # Integers count as float64 if it holds them. An empty frame may stand for a lazy one.
    wide = [j for j, dtype in enumerate(schema.values()) if dtype in (nw.Int64, nw.UInt64)]
    huge = (abs(values[:, eps == 0]) > largest_exact(HOST.eps(np.float64))).any()
    if wide and (huge or may_be_huge or not len(values)):
        columns = {j: frame[:, j].fill_null(0).to_numpy() for j in wide}
        values = two_floats(values, columns, HOST)
    return Table(values, names, eps if singles.any() or huge or not len(values) else None)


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
            integers = all(isinstance(x, Integral) and abs(int(x)) < 2**63 for x in values)
            values = values.astype(np.int64 if integers else float)
        frame.isetitem(i, values)
    return frame


def _plain_arrow(table: Any) -> Any:
    """A table with its dictionary columns decoded."""
    pyarrow = import_module("pyarrow")
    columns = [
        column.cast(column.type.value_type) if pyarrow.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pyarrow.table(columns, names=table.column_names)


def _arrow_floats(table: Any) -> Any:
    """Arrow rounds a huge integer only if it is told that it may."""
    pyarrow = import_module("pyarrow")
    schema = pyarrow.schema([(name, pyarrow.float64()) for name in table.column_names])
    return table.cast(schema, safe=False)


def _from_xarray(array: Any) -> Table:
    if array.ndim > 2:
        warn(
            f"Only the last dimension, {array.dims[-1]!r}, holds the features. To analyse whole "
            f"maps, pass X.stack(cell={array.dims[1:]!r}). If this is what you mean, pass X.data."
        )
    return Table(array.data, coordinates(array))
