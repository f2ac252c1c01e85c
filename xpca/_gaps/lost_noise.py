"""The noise that imputed values lack.

An imputed value lies on the components, where the true one would have had noise of its own. So a
completed row leaves too small a residual, and the components of a completed table seem to explain
too much. Under probabilistic PCA the expected loss is known from where the gaps are.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._backends import Array, backend_of, to_host
from .._data.rows import Block, Rows, slices
from .._model.fitted import Fitted
from .factors import MOST_ELEMENTS
from .filling import shrinkage

# A row with no more values than components keeps next to none of its noise. This floor on the share
# that is kept lets us divide by it.
LEAST_SHARE = 0.01


def with_lost_noise(model: Fitted, rows: Rows) -> Fitted:
    """The model of the completed `rows`, with the lost noise in its `noise` and its `shares`."""
    backend, xp = rows.backend, rows.backend.xp
    beside = model.to(backend, backend.double)
    factors = shrinkage(beside)

    def weighted_sum(where: slice, block: Block) -> Array:
        shares = kept_share(beside, factors, xp.isnan(block.values))
        return xp.sum(shares if rows.weights is None else shares * rows.weights[where])

    share = float(rows.reduce_blocks(weighted_sum, rows.dtype)) / model.weight
    # The mean and each component use up one row's worth of noise, whether there are gaps or not.
    used_up = (model.components.shape[0] + model.options.center) / model.count
    share = max((share - used_up) / (1 - used_up), LEAST_SHARE)

    with model.backend.exact():
        explained = min(float(model.backend.xp.sum(model.shares)), 1.0)
        # In units of the completed table's total, which is what `shares` were divided by.
        total = explained + (1 - explained) / share
        noise = model.backend.xp.asarray(model.noise / share**0.5)
        return replace(model, shares=model.shares / total, noise=noise)


def kept_share(model: Fitted, factors: Array, gaps: Array) -> Array:
    """Each row's expected squared residual once it is imputed, over that of a complete row.

    `factors` is the model's `shrinkage` S. In units of the noise variance, a complete row leaves
    `d - k`. Imputing takes away the conditional variance of the gaps that lies outside the
    components. With B for the row's `gap_products`, that is

        count(gaps) - trace(B) + trace((I - S B)^-1 S (B - B B))
    """
    backend, xp = model.backend, model.backend.xp
    axes = backend.cast(xp.where(model.null[:, None], 0.0, model.components), backend.double)
    # With no noise S would be 1, and a row with few values would have a singular system.
    below_one = 1 - backend.eps(model.components.dtype) ** 0.5
    S = backend.cast(factors[:, None], axes.dtype) * below_one
    identity = xp.eye(axes.shape[0], dtype=axes.dtype, device=backend.device)
    lost = []
    for at, B in gap_products(axes, gaps, gaps.shape[0]):
        uncertain = xp.linalg.solve(identity - S * B, S * (B - B @ B))
        count = xp.sum(backend.cast(gaps[at, :], axes.dtype), axis=1)
        lost.append(count + xp.linalg.trace(uncertain - B))
    dimensions = max(1, model.width - int(np.count_nonzero(~to_host(model.null))))
    return xp.clip(1 - xp.concat(lost) / dimensions, LEAST_SHARE, 1.0)


def gap_products(axes: Array, gaps: Array, m: int) -> Iterator[tuple[slice, Array]]:
    """For runs of the m rows, each row's (k, k) `axes @ axes.T` over the columns of its `gaps`.

    Rows with no gaps at all share one matrix of zeros.
    """
    backend, (k, d) = backend_of(axes), axes.shape
    if gaps is None or not backend.xp.any(gaps):
        yield slice(0, m), backend.asarray(np.zeros((1, k, k)), axes.dtype)
        return
    runs = slices(m, max(1, MOST_ELEMENTS // (k * d)))
    if k * k * d > MOST_ELEMENTS:
        for at in runs:
            yield at, (backend.cast(gaps[at, None, :], axes.dtype) * axes) @ axes.T
        return
    # With a table of each column's outer product, one matrix product serves a whole run.
    outer = backend.xp.reshape(axes[:, None, :] * axes, (k * k, d)).T
    for at in runs:
        yield at, backend.xp.reshape(backend.cast(gaps[at, :], axes.dtype) @ outer, (-1, k, k))
