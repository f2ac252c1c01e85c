"""pandas, Polars and Arrow tables, through Narwhals."""

from importlib import import_module
from typing import Any

import numpy as np

from .._backends import HOST, Array, backend_of, is_instance, to_host
from .._errors import import_extra
from .._rows import Names

LIBRARIES = ("pandas", "polars", "pyarrow")
CLASSES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))


def is_frame(x: Any) -> bool:
    return hasattr(type(x), "columns") and any(is_instance(x, *kind) for kind in CLASSES)


def to_array(native: Any) -> tuple[Array, Names]:
    """The values, with NaN for missing ones, and the column names unless none is text."""
    nw = import_extra("narwhals", "frames")
    if is_instance(native, "pandas", "DataFrame") and (native.dtypes == "object").any():
        native = native.infer_objects()
    frame = nw.from_native(native, eager_only=True)
    schema = frame.schema
    for name, dtype in schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise ValueError(
                f"Column {name!r} has type {dtype}, but PCA needs real numbers. "
                "Drop the column or encode it."
            )

    single = all(dtype == nw.Float32 for dtype in schema.values())
    if any(dtype != nw.Float64 for dtype in schema.values()) and not single:
        frame = frame.select(nw.all().cast(nw.Float64))
    values = frame.to_numpy() if schema else np.empty(frame.shape)
    names = tuple(map(str, schema)) if any(isinstance(name, str) for name in schema) else None
    return np.asarray(values, np.float32 if single else np.float64), names


def from_array(scores: Array, names: list[str], library: str, source: Any) -> Any:
    """Scores as a frame of `library`, with the index of `source` if both are pandas."""
    if scores.ndim != 2 or backend_of(scores).gpu:
        raise ValueError(
            f"Only 2-D scores on the host can become a {library} frame. "
            "Use set_output(transform='default')."
        )
    module, values = import_module(library), HOST.asarray(to_host(scores))
    if library == "pandas":
        index = source.index if isinstance(source, module.DataFrame) else None
        return module.DataFrame(values, index=index, columns=names, copy=False)
    columns = dict(zip(names, np.ascontiguousarray(values.T), strict=True))
    return module.DataFrame(columns) if library == "polars" else module.table(columns)
