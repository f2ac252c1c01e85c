"""What a fitted model does to rows that have gaps.

The gaps of a block are filled first, with the column means or by factors.py. The functions of
`_model/projection.py` then apply the model as they would to complete rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._backends import Array
from .._data.dense import holding
from .._data.rows import Block, Rows
from .._model.fitted import Fitted
from .._model.projection import BlockMap, Prepare, centered
from .factors import Factors, shrinkage_factors, shrinkage_noise
from .table import SPARSE_GAPS, refuse_infinity


class Completed(NamedTuple):
    """A block whose gaps have been filled. A column that had no values in the fit is zero."""

    block: Block
    gaps: Array = None  # (m, d), true where a column that the model uses had no value
    present: Array = None  # (m, 1), false for a row with no values to impute from


def to_completed(
    model: Fitted, rows: Rows, missing: str | None, checked: bool = True
) -> Callable[[Block], Completed]:
    """The function that fills a block's gaps as `missing` says. With None, it only finds them."""
    xp, fill = model.backend.xp, None if missing is None else filler(model, missing)

    def complete(block: Block) -> Completed:
        if is_complete(block, rows, checked) and not model.empty:
            return Completed(block)
        block = holding(block, block.dense())
        known = known_entries(model, block.values)
        values = model.blanked(fill(block) if fill else block.values, 0.0)
        present = None if missing == "mean" else xp.any(known, axis=1, keepdims=True)
        return Completed(holding(block, values), model.used & ~known, present)

    return complete


def after_filling(
    prepare: Prepare, model: Fitted, rows: Rows, *, gives: str, checked: bool, missing: str
) -> BlockMap:
    """`prepare`'s map, of the filled rows. A row with no values to impute from gives NaN."""
    apply = prepare(model.with_zero_means(), rows)
    xp, complete = model.backend.xp, to_completed(model, rows, missing, checked)

    def run(block: Block) -> Array:
        block, _, present = complete(block)
        result = apply(block)
        if present is not None:
            result = xp.where(present if gives else present[:, 0], result, math.nan)
        return model.blanked(result) if gives == "d" else result

    return run


def of_scores(prepare: Prepare, model: Fitted, rows: Rows, *, checked: bool) -> BlockMap:
    """`prepare`'s map of scores, which are NaN for a row with no values."""
    apply = prepare(model, rows)

    def run(block: Block) -> Array:
        is_complete(block, rows, checked)
        return apply(block)

    return run


def to_imputed(model: Fitted, rows: Rows, missing: str) -> BlockMap:
    if rows.sparse:
        raise ValueError(SPARSE_GAPS)
    xp, fill = model.backend.xp, filler(model, missing)

    def run(block: Block) -> Array:
        values = block.values
        complete = is_complete(block, rows, checked=True)
        return xp.astype(values, values.dtype) if complete else fill(block)  # a copy, either way

    return run


def known_entries(model: Fitted, values: Array) -> Array:
    """An (n, d) mask that is true where there is a value that the model uses."""
    return ~model.backend.xp.isnan(values) & model.used


def is_complete(block: Block, rows: Rows, checked: bool) -> bool:
    """Whether the block has no gaps. If it is `checked`, an infinity in it is refused."""
    xp = rows.backend.xp
    if xp.all(xp.isfinite(block.values)):
        return True
    if rows.sparse and xp.any(xp.isnan(block.values)):
        raise ValueError(SPARSE_GAPS)
    if checked:
        refuse_infinity(xp.any(xp.isinf(block.dense()), axis=0), rows.names)
    return False


def filler(fitted: Fitted, missing: str) -> BlockMap:
    """A function that fills the gaps of rows, but for those in a column that had no values."""
    backend, xp = fitted.backend, fitted.backend.xp
    if missing == "mean":
        return lambda block: backend.filled(block.values, gap_means(fitted))
    model = fitted.to(backend, backend.double)  # the systems may be ill conditioned
    first, ratios, noise = _spectrum(model)
    unit = model.scale * first
    factors = Factors.of(model.components * ratios[:, None], ratios**2, noise, xp.ones_like(unit))
    zero_means = model.with_zero_means()

    def fill(block: Block) -> Array:
        values = block.values
        gaps = xp.isnan(values)
        if not xp.any(gaps):
            return values
        known = known_entries(model, values)
        zeroed = backend.cast(xp.where(known, values, 0.0), backend.double)  # no NaN in a gradient
        rows = xp.where(known, centered(zero_means, holding(block, zeroed)) / unit, 0.0)
        scores = factors.scores(rows, xp.astype(known, backend.double))
        fills = scores @ factors.loadings * unit + model.mean_low + model.mean
        return xp.where(gaps, backend.cast(fills, values.dtype), values)

    return fill


def gap_means(model: Fitted) -> Array:
    """The (d,) values that `missing="mean"` puts in the gaps."""
    if model.options.center:
        return model.mean
    if model.column_means is None:  # which files of versions 1 and 2 did not hold
        raise ValueError(
            'This model has center=False and no column_means, so missing="mean" has nothing to '
            "fill its gaps with. Fit it again."
        )
    return model.column_means


def shrinkage(model: Fitted) -> Array:
    """The (k,) factors by which a row's scores are multiplied before they reconstruct its gaps."""
    _, ratios, noise = _spectrum(model)
    return shrinkage_factors(ratios**2, noise)


def _spectrum(model: Fitted) -> tuple[Array, Array, Array]:
    """Return `(unit, deviations / unit, noise variance / unit**2)`. The unit prevents overflow."""
    model.require_variances()
    xp = model.backend.xp
    first = xp.max(xp.concat([model.deviations, model.noise[None]]))
    first = xp.where(first > 0, first, 1.0)
    ratios = xp.where(model.null, 0.0, model.deviations / first)
    return first, ratios, _noise(model, ratios, first)


def _noise(model: Fitted, ratios: Array, first: Array) -> Array:
    if model.gap_noise is not None:
        return (model.gap_noise / first) ** 2
    # Variance k + 1 was never found. It is at most variance k, and at most all that is discarded.
    xp, k, d = model.backend.xp, model.components.shape[0], model.width
    n = max(model.count, d + 1) if model.every_axis else model.count
    noise = (model.noise / first) ** 2 * model.axes_left * shrinkage_noise(1.0, 1.0, n, d, k)
    return xp.minimum(noise, xp.min(ratios) ** 2) if k else noise
