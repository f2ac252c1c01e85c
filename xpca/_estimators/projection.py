"""What a fitted model does to rows. Each function prepares one that maps a block of them."""

import math
from collections.abc import Callable

from .. import steps
from .._backends import Array, tracing
from .._data.centered import Centering
from .._data.dense import Dense
from .._data.rows import Block, Rows
from .fitted import Fitted

BlockMap = Callable[[Block], Array]
Prepare = Callable[[Fitted, Rows], BlockMap]

# A mean may be corrected after the product if it adds no more than so many deviations to a score.
HARMLESS_MEAN = 8
WORTH_ASKING = 2**20  # elements; with fewer, a centred copy is quicker than that question


def projection(model: Fitted, whiten: bool) -> Array:
    """(k, d) The axes that take centred rows to scores."""
    axes = model.components / model.scale
    if not whiten:
        return axes
    xp = model.backend.xp
    flat = model.null | (model.deviations == 0)
    return axes * xp.where(flat, 0.0, 1 / xp.where(flat, 1.0, model.deviations))[:, None]


def bias(model: Fitted, whiten: bool) -> Array:
    """(k,) The scores of the origin. A large mean cancels in them, so they need float64."""
    backend = model.backend
    arrays = projection(model, whiten), model.mean, model.mean_low
    axes, mean, low = (backend.cast(x, backend.double) for x in arrays)
    return backend.cast(-(axes @ mean + axes @ low), model.mean.dtype)


def has_small_mean(model: Fitted) -> Array:
    """Whether the mean can be corrected after the product, at no cost in accuracy."""
    xp = model.backend.xp
    added = xp.linalg.vector_norm(model.components * (model.mean / model.scale), axis=-1)
    return xp.all(added <= HARMLESS_MEAN * model.deviations)


def reconstruction(model: Fitted, whiten: bool) -> Array:
    """(k, d) The axes that take scores back to centred rows."""
    axes = model.components * model.scale
    return axes * model.deviations[:, None] if whiten else axes


def to_scores(model: Fitted, rows: Rows, whiten: bool) -> BlockMap:
    centering = _centering(model, rows)
    vectors = projection(model, whiten).T
    return lambda block: centering.times(block, vectors)


def to_scores_around_padding(model: Fitted, rows: Rows, whiten: bool) -> BlockMap:
    """A row that is not finite scores NaN, but stays out of the model's gradients."""
    xp, project = model.backend.xp, to_scores(model, rows, whiten)

    def zeroed(values: Array, finite: Array) -> Array:
        return xp.where(finite, values, 0.0)

    def guarded(block: Block) -> Array:
        finite = xp.all(xp.isfinite(block.values), axis=-1, keepdims=True)
        return xp.where(finite, project(block.map(zeroed, finite)), xp.nan)

    return guarded if tracing.is_traced(model.components) else project


def from_scores(model: Fitted, rows: Rows, whiten: bool) -> BlockMap:
    axes = reconstruction(model, whiten)

    def restore(block: Block) -> Array:
        restored = steps.reconstruct(block.dense(), axes, model.mean_low)
        restored += model.mean  # last, so that a large mean rounds the result only once
        return restored

    return restore


def to_reconstruction(model: Fitted, rows: Rows, whiten: bool) -> BlockMap:
    project = to_scores(model, rows, whiten)
    restore = from_scores(model, rows, whiten)
    return lambda block: restore(Dense(model.backend, project(block)))


def to_hotelling_t2(model: Fitted, rows: Rows) -> BlockMap:
    project = to_scores(model, rows, whiten=True)
    return lambda block: model.backend.xp.sum(project(block) ** 2, axis=-1)


def to_reconstruction_error(model: Fitted, rows: Rows) -> BlockMap:
    xp = model.backend.xp
    return lambda block: xp.sum((decompose(model, block)[1] * model.scale) ** 2, axis=-1)


def decompose(model: Fitted, block: Block) -> tuple[Array, Array]:
    """Standardized rows as their scores, and the residual that the components leave."""
    centered = Centering.of(model.mean, model.mean_low).dense(block) / model.scale
    scores = steps.project(centered, model.components)
    return scores, centered - scores @ model.components


def _centering(model: Fitted, rows: Rows) -> Centering:
    """A large mean must go before the product, or it cancels the digits that matter."""
    first = True
    if not model.deviations.shape[0]:
        first = False
    elif rows.sparse:  # only columns that are full anyway can have one
        first = abs(model.mean) > HARMLESS_MEAN * model.deviations[0] * model.scale
    elif tracing.is_readable(rows.array) and math.prod(rows.shape) > WORTH_ASKING:
        first = not has_small_mean(model)
    return Centering.of(model.mean, model.mean_low, first)
