"""The data of a plot, together with the label and the name of each row."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import Array, is_instance, to_host
from .._data.dask import is_dask
from ..stats._frames import is_frame, is_pandas, wrap
from ..stats._model import Model
from ..stats._tables import as_table, count_rows
from ._labels import Labels, class_name, code_labels, is_missing


@dataclass(frozen=True)
class PlotData:
    X: Any  # the features alone
    count: int
    labels: Labels | None
    names: Any  # anything that a row number indexes, or None

    def names_of(self, rows: Array) -> list[str]:
        return ["" if is_missing(name := self.names[i]) else class_name(name) for i in rows]


def read_rows(pca: Model, X: Any, labels: Any = None, names: Any = None) -> PlotData:
    """`labels` and `names` hold a value for each row, or name a column of the frame `X`.

    `names=True` takes them from a pandas index, and otherwise numbers the rows.
    """
    table = as_table(X)
    n, coded = count_rows(table), None
    features = features_of(pca, table, labels, names)
    if labels is not None:
        labels = _column(table, labels, "label") if isinstance(labels, str) else labels
        categorical = str(getattr(labels, "dtype", "")) == "category"
        name = getattr(labels, "name", None)
        title = name if isinstance(name, str) and not is_dask(labels) else ""
        coded = code_labels(_one_per_row(labels, table, "label"), categorical, title)
    if isinstance(names, bool):
        names = (table.index.to_numpy() if is_pandas(table) else range(n)) if names else None
    elif names is not None:
        names = _column(table, names, "name") if isinstance(names, str) else names
        names = _one_per_row(names, table, "name")
    return PlotData(features, n, coded, names)


def features_of(pca: Model, X: Any, labels: Any, names: Any) -> Any:
    """`X` without the columns that `labels` and `names` refer to, unless they are features too."""
    columns = [given for given in (labels, names) if isinstance(given, str)]
    if not (columns and is_frame(X)) or X.shape[1] == pca.n_features_in_:
        return X
    frame, fitted = wrap(X), list(getattr(pca, "feature_names_in_", []))
    if fitted and set(fitted) <= set(frame.columns):
        return frame[:, fitted].to_native()
    return frame.drop(columns, strict=False).to_native()


def _column(X: Any, column: str, noun: str) -> Any:
    if not is_frame(X):
        raise ValueError(
            f"{noun}s={column!r} names a column, but X is not a data frame. "
            f"Give one {noun} for each row."
        )
    if column not in (known := wrap(X).columns):
        listed = ", ".join(map(repr, known[:20])) + ", ..." * (len(known) > 20)
        raise ValueError(f"{noun}s={column!r} is not among the columns of X: {listed}.")
    # Narwhals' own series keeps the name, which Arrow's lacks. pandas' keeps its categories.
    return X[column] if is_pandas(X) else wrap(X)[column]


def _one_per_row(values: Any, X: Any, noun: str) -> Array:
    """`values` as a flat NumPy array, with None for masked entries."""
    # Left to itself, NumPy would turn the NaN in a list of names into the name "nan".
    given = np.array(values, object) if isinstance(values, list | tuple) else to_host(values)
    samples = tuple(X.shape[:-1])
    if given.shape not in (samples, (n := math.prod(samples),), (n, 1)):
        raise ValueError(
            f"{noun}s has shape {given.shape}, but X's samples have shape {samples}. "
            f"Give one {noun} for each row."
        )
    if is_pandas(X) and is_instance(values, "pandas", "Series") and _reordered(values, X):
        warnings.warn(
            f"The index of {noun}s is that of X in another order, but rows are matched by "
            f"position. To match them by index, pass {noun}s.loc[X.index].",
            stacklevel=4,  # the line that called the plot
        )
    if isinstance(values, np.ma.MaskedArray):
        given = np.where(values.mask, np.array(None), given)
    return given.ravel()


def _reordered(series: Any, frame: Any) -> bool:
    return not series.index.equals(frame.index) and set(series.index) == set(frame.index)
