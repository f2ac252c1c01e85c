"""Fitting a table with gaps: set aside the columns that take no part, and fill the others."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backends import Array, move, to_host
from .._data.arrays import is_dask
from .._data.rows import Rows
from .._data.weights import with_weights
from .._model.fitted import Fitted
from .._model.ignored import Columns, padded, used, without
from .._solvers.request import Request
from .iteration import converge
from .lost_noise import with_lost_noise
from .table import SPARSE_GAPS, completed, count_by_row, select_columns, summarize_columns

Fit = Callable[[Rows, Request], Fitted]
PLACEHOLDERS = {"components": 0.0, "mean_low": 0.0, "scale": 1.0}  # in a column that was set aside


def fit_with_gaps(rows: Rows, request: Request, missing: str, fit: Fit) -> Fitted:
    """`fit` is the ordinary fit, of complete rows."""
    if rows.sparse:
        raise ValueError(SPARSE_GAPS)
    if not rows.ordered:
        raise ValueError(
            "Batches that may come in another order cannot have gaps. Put the batches in a list."
        )
    request.check_shape(*rows.shape)
    options, found = request.options, summarize_columns(rows)
    counts, means = to_host(found.counts), found.means()
    empty = tuple(np.flatnonzero(counts == 0).tolist())
    ignored = tuple(sorted({*empty, *options.unweighted}))
    if not len(kept := np.flatnonzero(used(len(counts), ignored))):
        raise ValueError("X has no values to fit: every entry is a gap, or has no weight.")

    rows = select_columns(rows, kept)
    if weights := options.feature_weight:
        weights = tuple(weights[j] for j in kept)
        request = request._replace(options=options._replace(feature_weight=weights))
    if missing == "mean":
        model = fit(completed(rows, without(means, ignored)), request)
    else:
        varying = without(found.highest > found.lowest, ignored)
        model = _fit_imputed(rows, request, fit, counts[kept], without(means, ignored), varying)
    model = _widened(model, ignored, means)
    return replace(model, empty=empty, unweighted=options.unweighted, options=options)


def _fit_imputed(
    rows: Rows, request: Request, fit: Fit, counts: Array, means: Array, varying: Array
) -> Fitted:
    """The last three describe the values of each column."""
    backend, xp = rows.backend, rows.backend.xp
    occupied = count_by_row(rows) > 0
    if (n := int(xp.count_nonzero(occupied))) < rows.shape[0]:
        weights = backend.cast(occupied, backend.double)
        rows = with_weights(rows, weights if rows.weights is None else weights * rows.weights)
    if (counts == n).all():
        return fit(rows, request)

    _require_fillable(rows, request, n)
    start = fit(completed(rows, means), request)
    if not request.n_components:
        return start
    if request.options.center:  # a trace of rounding would make a constant column vary
        start = start.to(backend, backend.double)
        start = replace(start, components=xp.where(varying, start.components, 0.0))
    *fills, noise = converge(rows, request, means, start)
    return with_lost_noise(replace(fit(completed(rows, *fills), request), gap_noise=noise), rows)


def _widened(model: Fitted, ignored: Columns, means: Array) -> Fitted:
    """With the `ignored` columns put back. They take their entries of (d,) `means`."""
    means = move(means, model.backend, model.mean.dtype)
    with model.backend.exact():
        values = PLACEHOLDERS | {"mean": means}
        if model.column_means is not None:
            values |= {"mean": means * 0, "column_means": means}  # NaN stays, and marks a column
        arrays = {name: padded(getattr(model, name), ignored, x) for name, x in values.items()}
    return replace(model, **arrays)


def _require_fillable(rows: Rows, request: Request, n: int) -> None:
    k, d = request.n_components, rows.shape[1]
    if is_dask(rows.array):
        raise ValueError(
            "A lazy array with scattered gaps cannot be fitted, because every iteration would "
            "compute it again. Pass X.compute(), store it as HDF5, Zarr or a memmap, or use "
            'missing="mean".'
        )
    if not isinstance(k, int):
        raise ValueError(
            f"Filling gaps needs an integer n_components, not {k!r}, because the filled values "
            'depend on it. With missing="mean" they do not.'
        )
    if k and k >= min(n - 1, d):
        raise ValueError(
            f"n_components={k} would fit any values in the gaps, since only {n} rows and {d} "
            f"columns have values. Ask for at most {max(0, min(n - 1, d) - 1)}."
        )
