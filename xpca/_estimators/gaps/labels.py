"""Giving a filled table the container and the labels that it came with."""

from collections.abc import Callable
from typing import Any

from ..._backends import HOST, Array, is_instance
from ..._data import frames, unmasked
from ..._errors import import_extra


def keeping_labels(fill: Callable[[Any], Array], X: Any) -> Any:
    """`fill(X)`, as a frame or a labelled array if `X` is one."""
    if is_instance(X, "dask.dataframe", "DataFrame"):
        floats = X.astype(frames.unwrap(X._meta).values.dtype)
        return floats.map_partitions(lambda part: keeping_labels(fill, part), meta=floats._meta)
    if is_instance(X, "xarray", "DataArray"):
        return X.copy(data=fill(X))
    if not frames.is_frame(X):
        return fill(unmasked(X))

    # Only the columns with gaps are replaced, so the others keep their types.
    table = frames.unwrap(X)
    filled = fill(table)
    places = HOST.xp.flatnonzero(HOST.xp.isnan(table.values).any(axis=0))
    single = HOST.xp.zeros(filled.shape[1]) if table.eps is None else table.eps
    columns = {j: filled[:, j].astype("float32" if single[j] else filled.dtype) for j in places}
    if is_instance(X, "pandas", "DataFrame"):
        result = X.copy()
        for j, column in columns.items():
            result.isetitem(int(j), column)
        return result
    nw = import_extra("narwhals", "frames")
    frame = nw.from_native(X, eager_only=True)
    series = (
        nw.new_series(frame.columns[j], column, backend=frame.implementation)
        for j, column in columns.items()
    )
    return frame.with_columns(*series).to_native() if columns else frame.clone().to_native()
