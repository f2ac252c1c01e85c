"""Fitting a table with gaps: set aside what is empty, and fill the rest."""

from collections.abc import Callable
from dataclasses import replace

from ..._backends import HOST, to_host
from ..._data.dask import is_dask
from ..._data.rows import Rows
from ..._data.subnormals import require_normal_rows
from ..._data.weights import with_weights
from ..._solvers.request import Request
from ..fitted import Fitted
from .empty import with_empty, without
from .iteration import converge
from .table import SPARSE_GAPS, completed, survey, with_columns

Fit = Callable[[Rows, Request], Fitted]


def fit_with_gaps(rows: Rows, request: Request, fit: Fit) -> Fitted:
    """`fit` is the ordinary fit, of complete rows."""
    if rows.sparse:
        raise ValueError(SPARSE_GAPS)
    request.check_shape(*rows.shape)
    backend, xp, found = rows.backend, rows.backend.xp, survey(rows)
    counts, occupied = to_host(found.counts), xp.concat(found.occupied)
    if not counts.any():
        raise ValueError("X has no values to fit: every entry is a gap.")
    require_normal_rows(rows, found.highest - found.lowest, request.options.rescales)

    n, kept = int(xp.count_nonzero(occupied)), HOST.xp.flatnonzero(counts)
    empty = tuple(HOST.xp.flatnonzero(counts == 0).tolist())
    if n < rows.shape[0]:
        weights = backend.cast(occupied, backend.double)
        rows = with_weights(rows, weights if rows.weights is None else weights * rows.weights)
    rows = with_columns(rows, kept)
    if feature_weight := request.options.feature_weight:
        options = request.options._replace(feature_weight=tuple(feature_weight[j] for j in kept))
        request = request._replace(options=options)
    if (counts[kept] == n).all():
        return with_empty(fit(rows, request), empty)

    _require_fillable(rows, request, n)
    means = without(found.means(), empty)
    start = fit(completed(rows, means), request)
    if not request.n_components:
        return with_empty(start, empty)
    if request.options.center:  # a trace of rounding would make a constant column vary
        varying = without(found.highest > found.lowest, empty)
        start = start.to(backend, backend.double)
        start = replace(start, components=xp.where(varying, start.components, 0.0))
    *fills, noise = converge(rows, request, means, start)
    return with_empty(replace(fit(completed(rows, *fills), request), gap_noise=noise), empty)


def _require_fillable(rows: Rows, request: Request, n: int) -> None:
    k, d = request.n_components, rows.shape[1]
    if is_dask(rows.array):
        raise ValueError(
            "A lazy array with scattered gaps cannot be fitted, because every iteration would "
            "compute it again. Pass X.compute(), or store it as HDF5, Zarr or a memmap."
        )
    if not isinstance(k, int):
        raise ValueError(
            f"Filling gaps needs an integer n_components, not {k!r}, because the filled values "
            "depend on it."
        )
    if k and k >= min(n - 1, d):
        raise ValueError(
            f"n_components={k} would fit any values in the gaps, since only {n} rows and {d} "
            f"columns have values. Ask for at most {max(0, min(n - 1, d) - 1)}."
        )
