"""What a fitted model does to rows that have gaps."""

import math
from collections.abc import Callable

from ..._backends import Array
from ..._data.centered import Centering
from ..._data.dense import Dense
from ..._data.rows import Block, Rows
from ..fitted import Fitted
from ..projection import BlockMap, Prepare
from .empty import padded, without, without_empty
from .factors import Factors, shrinkage_noise
from .table import SPARSE_GAPS, refuse_infinity


def after_filling(
    prepare: Prepare, model: Fitted, rows: Rows, *, gives: str, checked: bool
) -> BlockMap:
    """`prepare`'s map, of the filled rows. A row with no values gives NaN."""
    backend, xp, empty = model.backend, model.backend.xp, model.empty
    apply, fill = prepare(without_empty(model), rows), _filler(model)

    def run(block: Block) -> Array:
        if _is_complete(block, rows, checked) and not empty:
            return apply(block)
        values = without(block.dense(), empty)
        result = apply(Dense(backend, fill(values)))
        blank = xp.all(xp.isnan(values), axis=1)
        result = xp.where(blank[:, None] if gives else blank, math.nan, result)
        return padded(result, empty) if gives == "d" else result

    return run


def of_scores(prepare: Prepare, model: Fitted, rows: Rows, *, checked: bool) -> BlockMap:
    """`prepare`'s map of scores, which are NaN for a row with no values."""
    apply = prepare(model, rows)

    def run(block: Block) -> Array:
        _is_complete(block, rows, checked)
        return apply(block)

    return run


def to_imputed(model: Fitted, rows: Rows) -> BlockMap:
    if rows.sparse:
        raise ValueError(SPARSE_GAPS)
    xp, empty, fill = model.backend.xp, model.empty, _filler(model)

    def run(block: Block) -> Array:
        values = fills = block.values
        if not _is_complete(block, rows, checked=True):
            fills = padded(fill(without(values, empty)), empty)
        return xp.where(xp.isnan(values), fills, values)

    return run


def _is_complete(block: Block, rows: Rows, checked: bool) -> bool:
    xp = rows.backend.xp
    if xp.all(xp.isfinite(block.values)):
        return True
    if rows.sparse and xp.any(xp.isnan(block.values)):
        raise ValueError(SPARSE_GAPS)
    if checked:
        refuse_infinity(xp.any(xp.isinf(block.dense()), axis=0), rows.names)
    return False


def _filler(fitted: Fitted) -> Callable[[Array], Array]:
    """A function that fills the gaps of rows, given without the columns that had no values."""
    backend, xp = fitted.backend, fitted.backend.xp
    model = without_empty(fitted).to(backend, backend.double)  # the systems may be ill conditioned
    first = xp.max(xp.concat([model.deviations, model.noise[None]]))
    first = xp.where(first > 0, first, 1.0)  # the unit that keeps squares in range
    ratios = xp.where(model.null, 0.0, model.deviations / first)
    unit = model.scale * first
    noise = _noise(model, ratios, first)
    factors = Factors.of(model.components * ratios[:, None], ratios**2, noise, xp.ones_like(unit))
    centering = Centering.of(model.mean, model.mean_low)

    def fill(values: Array) -> Array:
        gaps = xp.isnan(values)
        if not xp.any(gaps):
            return values
        known = backend.cast(xp.where(gaps, 0.0, values), backend.double)  # no NaN in a gradient
        centered = xp.where(gaps, 0.0, centering.dense(Dense(backend, known)) / unit)
        scores = factors.scores(centered, xp.astype(~gaps, backend.double))
        fills = scores @ factors.loadings * unit + model.mean_low + model.mean
        return xp.where(gaps, backend.cast(fills, values.dtype), values)

    return fill


def _noise(model: Fitted, ratios: Array, first: Array) -> Array:
    """The variance that shrinks the scores, in units of `first` squared."""
    if model.gap_noise is not None:
        return (model.gap_noise / first) ** 2
    # Variance k + 1 was never found. It is at most variance k, and at most all that is discarded.
    xp, (k, d) = model.backend.xp, model.components.shape
    n = max(model.weight, model.rows)
    noise = (model.noise / first) ** 2 * model.axes_left * shrinkage_noise(1.0, 1.0, n, d, k)
    return xp.minimum(noise, xp.min(ratios) ** 2) if k else noise
