"""The data of a plot, together with the label and the name of each row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backends import Array, is_instance, to_host
from .._data import frames, in_one_order, working_on
from .._data.arrays import as_array, is_dask
from .._data.labels import is_missing, named
from .._data.rows import Rows
from ..stats._model import Estimator, read_for
from ._labels import Labels, class_name, code_labels


@dataclass(frozen=True)
class PlotData:
    X: Rows  # the features alone
    count: int
    labels: Labels | None
    names: Any  # anything that a row number indexes, or None

    def names_of(self, rows: Array) -> list[str]:
        return ["" if is_missing(name := self.names[i]) else class_name(name) for i in rows]


def read_rows(pca: Estimator, X: Any, labels: Any = None, names: Any = None) -> PlotData:
    """`labels` and `names` hold a value for each row, or name a column of the frame `X`.

    `names=True` takes them from a pandas index, and otherwise numbers the rows.
    """
    features, names = features_of(pca, X, labels, names), None if names is False else names
    labels = _column(X, labels, "label") if isinstance(labels, str) else labels
    names = _column(X, names, "name") if isinstance(names, str) else names
    if labels is not None or names is not None:
        features = in_one_order(features, _refuse_reordering, pca._expects_gaps())
    rows, coded = read_for(pca, features), None
    with working_on(rows, pca.progress and not rows.ordered) as counting:
        rows = replace(counting.counted(), progress=None)
    if labels is not None:
        categorical = str(getattr(labels, "dtype", "")) == "category"
        name = getattr(labels, "name", None)
        title = name if isinstance(name, str) and not is_dask(labels) else ""
        coded = code_labels(_one_per_row(labels, X, rows, "label"), categorical, title)
    if names is True:
        index = frames.index_of(X)
        names = range(rows.shape[0]) if index is None else index.to_numpy()
    elif names is not None:
        names = _one_per_row(names, X, rows, "name")
    return PlotData(rows, rows.shape[0], coded, names)


def read_row(pca: Estimator, row: Any) -> Rows:
    """One row: flat, or as a table of its own."""
    advice = "Pass its values, as in X[i] or X.iloc[i]."
    if np.isscalar(row):
        raise ValueError(f"row must be one row, not {row!r}. {advice}")
    table = frames.unwrap(row.to_frame().T if is_instance(row, "pandas", "Series") else row)
    values = as_array(table.values)
    rows = read_for(pca, table._replace(values=values[None, :] if values.ndim == 1 else values))
    if rows.shape[0] != 1:
        raise ValueError(f"row must be one row, but holds {rows.shape[0]:,}. {advice}")
    return rows


def features_of(pca: Estimator, X: Any, labels: Any, names: Any) -> Any:
    """`X` without the columns that `labels` and `names` refer to, unless they are features too."""
    columns = [given for given in (labels, names) if isinstance(given, str)]
    if not (columns and frames.library_of(X)) or X.shape[1] == pca.n_features_in_:
        return X
    frame, fitted = frames.wrap(X), list(named(pca._names) or ())
    if fitted and set(fitted) <= set(frame.columns):
        return frame[:, fitted].to_native()
    return frame.drop(columns, strict=False).to_native()


def _refuse_reordering() -> None:
    raise ValueError(
        "The batches came in another order when they were read again, so the labels and names "
        "would belong to other rows than they are drawn on. Use a loader with no shuffling, or "
        "give no labels and names=False."
    )


def _column(X: Any, column: str, noun: str) -> Any:
    if not (library := frames.library_of(X)):
        raise ValueError(
            f"{noun}s={column!r} names a column, but X is not a data frame. "
            f"Give one {noun} for each row."
        )
    if column not in (known := frames.wrap(X).columns):
        listed = ", ".join(map(repr, known[:20])) + ", ..." * (len(known) > 20)
        raise ValueError(f"{noun}s={column!r} is not among the columns of X: {listed}.")
    # Narwhals' own series keeps the name, which Arrow's lacks. pandas' keeps its categories.
    return X[column] if library == "pandas" else frames.wrap(X)[column]


def _one_per_row(values: Any, X: Any, rows: Rows, noun: str) -> Array:
    """`values` as a flat NumPy array, with None for masked entries."""
    # Left to itself, NumPy would turn the NaN in a list of names into the name "nan".
    given = np.array(values, object) if isinstance(values, list | tuple) else to_host(values)
    n = rows.shape[0]
    for_each_batch = isinstance(X, list | tuple) and given.shape == (len(X), n / len(X))
    if given.shape not in (rows.samples, (n,), (n, 1)) and not for_each_batch:
        raise ValueError(
            f"{noun}s has shape {given.shape}, but X's samples have shape {rows.samples}. "
            f"Give one {noun} for each row."
        )
    frames.check_by_row(f"{noun}s", values, X)
    if isinstance(values, np.ma.MaskedArray):
        given = np.where(values.mask, np.array(None), given)
    return given.ravel()
