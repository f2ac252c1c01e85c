"""Tables with labels, in and out: pandas, Polars, Arrow and Dask frames, and xarray's arrays.

On the way in, a table is split into a NumPy array and its column names. Narwhals gives the frame
libraries one interface for that. On the way out, the labels are put back on the results.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, is_instance, to_host
from .._errors import import_extra
from . import vectors
from .integers import largest_exact, two_floats
from .labels import Coordinates, FrameNames, Names, check_alignment

LIBRARIES = {"pandas": ["DataFrame"], "polars": ["DataFrame"], "pyarrow": ["Table", "RecordBatch"]}


class Table(NamedTuple):
    """The values of a table, apart from its labels."""

    values: Any
    names: Names = None  # of the columns
    eps: Array = None  # of each column's own type, if they differ; 0 for integers


def library_of(x: Any) -> str | None:
    """Which of LIBRARIES has made the frame `x`; None for anything else."""
    if not hasattr(type(x), "columns"):
        return None
    for library, classes in LIBRARIES.items():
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
    if isinstance(x, np.ndarray) and x.dtype != object:
        return Table(x)
    if isinstance(x, Table):
        return x
    if vectors.is_column(x):
        return Table(vectors.stacked(x))
    if library_of(x):
        return _from_frame(x)
    if _is_dask_frame(x):
        if vector_column(x._meta) is not None:
            raise ValueError(
                "A Dask frame does not know how long its vectors are. Pass X.compute(), or give "
                "its partitions as batches: lambda: (part.compute() for part in X.partitions)."
            )
        # A type with fields holds huge integers exactly; see integers.py.
        empty = _from_frame(x._meta)
        if not empty.values.dtype.names:
            return empty._replace(values=x.astype(empty.values.dtype).to_dask_array())
        parts = x.map_partitions(_two_floats_of, meta=empty.values, enforce_metadata=False)
        return empty._replace(values=parts)
    if _is_xarray(x):
        return _from_xarray(x)
    if isinstance(x, list | tuple) and x and _is_pandas_row(x[0]):
        names = coordinates(x[0])
        for row in x:
            check_alignment("row", names, coordinates(row), "the first row's columns")
        return Table(x, names)
    if is_instance(x, "anndata", "AnnData"):
        raise TypeError("Expected an array, but got an AnnData object. Pass its .X, or a layer.")
    return Table(x)


# Labels


def axes(x: Any) -> list[Any]:
    """The labels along each axis of `x`, as a pandas index or None. It is empty if `x` has none."""
    if is_instance(x, "pandas", "Series") or library_of(x) == "pandas":
        return x.axes
    if _is_dask_frame(x) or is_instance(x, "dask.dataframe", "Series"):
        return [x.index.compute(), *x._meta.axes[1:]]
    if _is_xarray(x):
        return [x.indexes.get(dimension) for dimension in x.dims]
    if isinstance(x, list | tuple) and x and all(map(_is_pandas_table, x)):
        return [x[0].index.append([batch.index for batch in x[1:]]), getattr(x[0], "columns", None)]
    return []


def coordinates(x: Any) -> Names:
    """The labels along the last axis of `x`, as a model keeps those of its columns."""
    labels = (axes(x) or [None])[-1]
    if labels is None:
        return None
    levels = labels.names if labels.nlevels > 1 else ()
    # Dropping ".0" makes a label the same whether it was stored as an integer or as a float.
    return Coordinates((re.sub(r"\.0\b", "", str(label)) for label in labels), levels)


def check_by_row(name: str, values: Any, X: Any) -> None:
    """Refuse the argument `name`, with a value for each row of `X`, if it is labelled otherwise."""
    if not (given := axes(values)):
        return
    of_rows = axes(X) if vectors.is_column(X) else axes(X)[:-1]
    # A frame of one column has an axis too many. Fewer axes line up from the last, to broadcast.
    for expected, labels in zip(of_rows[::-1], given[: len(of_rows)][::-1], strict=False):
        check_alignment(name, expected, labels, "X's index")


def check_by_column(name: str, values: Any, names: Names) -> None:
    """The same for an argument that has a value for each of the columns with those `names`."""
    check_alignment(name, names, coordinates(values), "X's columns")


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
    library = library_of(X)
    if not library or vector_column(X) is not None:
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


def vector_column(native: Any) -> Any:
    """The column of vectors that a frame stands for, or None if it has none.

    Text and dates beside it describe its rows. Other numbers are refused, as they may be features.
    """
    native = _plain(native)
    schema = wrap(native).schema
    numbers = [name for name, dtype in schema.items() if _is_number(dtype)]
    rest = [name for name, dtype in schema.items() if not _is_number(dtype)]
    found = [name for name in rest if vectors.is_column(native[name])]
    others = numbers + found[1:]
    if found and others:
        raise ValueError(
            f"Column {found[0]!r} holds vectors, and column {others[0]!r} holds numbers too, so it "
            f"is not clear which are the features. Pass the one column, as in X[{found[0]!r}]."
        )
    return native[found[0]] if found else None


def _is_number(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype.is_boolean()


def _is_dask_frame(x: Any) -> bool:
    return is_instance(x, "dask.dataframe", "DataFrame")


def _is_pandas_table(x: Any) -> bool:
    is_series = is_instance(x, "pandas", "Series")
    return vectors.is_column(x) if is_series else library_of(x) == "pandas"


def _is_pandas_row(x: Any) -> bool:
    return is_instance(x, "pandas", "Series") and not vectors.is_column(x)


def _is_xarray(x: Any) -> bool:
    return is_instance(x, "xarray", "DataArray")


def _two_floats_of(partition: Any) -> Array:
    return _from_frame(partition, may_be_huge=True).values


def _from_frame(native: Any, may_be_huge: bool = False) -> Table:
    """The numbers of a frame, in float32 if every column is, and otherwise in float64.

    With `may_be_huge`, 64-bit integers are kept exact whatever their values are.
    """
    nw, library, native = import_extra("narwhals", "frames"), library_of(native), _plain(native)
    frame = wrap(native)
    schema = frame.schema
    if others := [name for name, dtype in schema.items() if not _is_number(dtype)]:
        if (column := vector_column(native)) is not None:
            return Table(vectors.stacked(column))
        dtype = native[others[0]].dtype if library == "pandas" else schema[others[0]]
        raise ValueError(
            f"Column {others[0]!r} has type {dtype}, but PCA needs real numbers. Drop the column "
            "or encode it."
        )

    singles = np.array([dtype == nw.Float32 for dtype in schema.values()], bool)
    doubles = np.array([dtype == nw.Float64 for dtype in schema.values()], bool)
    if not (singles.all() or doubles.all()):
        floats = wrap(_arrow_floats(native)) if library == "pyarrow" else frame
        floats = floats.select(nw.all().cast(nw.Float64))
    else:
        floats = frame
    values = floats.to_numpy() if schema else np.empty(frame.shape)
    has_names = any(isinstance(x, str) for x in schema)
    names = FrameNames(map(str, schema), str(library)) if has_names else coordinates(native)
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
    if singles.any() or huge or not len(values):
        return Table(values, names, eps)
    return Table(values, names)


def _plain(native: Any) -> Any:
    """The frame with its numbers in plain columns, as Polars always has them."""
    if (library := library_of(native)) == "polars":
        return native
    return _plain_pandas(native) if library == "pandas" else _plain_arrow(native)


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
            kinds = set(map(type, possible))
            if not all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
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
        raise ValueError(
            f"X has {array.ndim} dimensions, so it is not clear which hold the features. For "
            f"whole maps, pass X.stack(cell={array.dims[1:]!r}). If only the last one, "
            f"{array.dims[-1]!r}, holds them, pass X.data."
        )
    return Table(array.data, coordinates(array))
