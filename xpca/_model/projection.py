"""What a fitted model does to rows, as pure functions of the model.

    scores = (rows - mean) / scale @ components.T * whitening
    rows   = scores / whitening @ components * scale + mean

Each function whose name begins with `to_` or `from_` first works out the small matrices that all
the blocks share, and returns the function that maps one block. It asks `rows` only how they are
stored. Eager calls, tracers, the filling of gaps, the statistics and the PyTorch module all apply a
model by way of this file.
"""

import math
from collections.abc import Callable

from .. import steps
from .._backends import Array, tracing
from .._data.centered import Centering, large_means
from .._data.dense import Dense
from .._data.integers import refuse_rounded
from .._data.rows import Block, Rows
from .fitted import Fitted

BlockMap = Callable[[Block], Array]
Prepare = Callable[[Fitted, Rows], BlockMap]
Whitening = float | None  # what is added to each variance, or None for no whitening


def projection(model: Fitted, whiten_eps: Whitening) -> Array:
    """The (k, d) axes that take centred rows to scores."""
    axes = model.components / model.scale
    return axes if whiten_eps is None else axes * whitening(model, whiten_eps)[:, None]


def whitening(model: Fitted, eps: float) -> Array:
    """What whitening multiplies each score by: `1 / sqrt(variance + eps)`, or 0 if it is null."""
    xp, divisors = model.backend.xp, _divisors(model, eps)
    flat = model.null | (divisors == 0)
    return xp.where(flat, 0.0, 1 / xp.where(flat, 1.0, divisors))


def bias(model: Fitted, whiten_eps: Whitening) -> Array:
    """The (k,) scores of the origin. A large mean cancels in them, so they need float64."""
    backend = model.backend
    arrays = projection(model, whiten_eps), model.mean, model.mean_low
    axes, mean, low = (backend.cast(x, backend.double) for x in arrays)
    return backend.cast(-(axes @ mean + axes @ low), model.mean.dtype)


def has_small_mean(model: Fitted) -> Array:
    """Whether the mean can be corrected after the product, at no cost in accuracy."""
    xp = model.backend.xp
    if not model.deviations.shape[0]:
        return xp.all(model.null)  # true, of no components
    in_scores = xp.linalg.vector_norm(model.components * (model.mean / model.scale), axis=-1)
    return ~large_means(in_scores, model.deviations, each=False)


def reconstruction(model: Fitted, whiten_eps: Whitening) -> Array:
    """The (k, d) axes that take scores back to centred rows."""
    axes = model.components * model.scale
    return axes if whiten_eps is None else axes * _divisors(model, whiten_eps)[:, None]


def to_scores(model: Fitted, rows: Rows, whiten_eps: Whitening) -> BlockMap:
    centering = _centering(model, rows)
    vectors = projection(model, whiten_eps).T
    return lambda block: centering.times(block, vectors)


def scores_of(model: Fitted, X: Array, whiten_eps: Whitening) -> Array:
    """What `to_scores` gives for a small array beside the model. It saves a tenth of a tiny fit."""
    axes = projection(model, whiten_eps)
    return steps.project(X - model.mean, axes) - axes @ model.mean_low


def to_scores_around_padding(model: Fitted, rows: Rows, whiten_eps: Whitening) -> BlockMap:
    """A row that is not finite scores NaN, but stays out of the model's gradients."""
    xp, project = model.backend.xp, to_scores(model, rows, whiten_eps)

    def zeroed(values: Array, finite: Array) -> Array:
        return xp.where(finite, values, 0.0)

    def guarded(block: Block) -> Array:
        finite = xp.all(xp.isfinite(block.values), axis=-1, keepdims=True)
        return xp.where(finite, project(block.map(zeroed, finite)), xp.nan)

    return guarded if tracing.is_traced(model.components) else project


def from_scores(model: Fitted, rows: Rows, whiten_eps: Whitening) -> BlockMap:
    axes = reconstruction(model, whiten_eps)
    return lambda block: restored(block.dense(), axes, model.mean, model.mean_low)


def restored(scores: Array, axes: Array, mean: Array, mean_low: Array) -> Array:
    """The rows that the scores stand for, given the axes of `reconstruction`."""
    rows = steps.reconstruct(scores, axes, mean_low)
    rows += mean  # last, so that a large mean rounds the result only once
    return rows


def to_reconstruction(model: Fitted, rows: Rows, whiten_eps: Whitening) -> BlockMap:
    project = to_scores(model, rows, whiten_eps)
    restore = from_scores(model, rows, whiten_eps)
    return lambda block: restore(Dense(model.backend, project(block)))


def to_hotelling_t2(model: Fitted, rows: Rows) -> BlockMap:
    project = to_scores(model, rows, whiten_eps=0.0)
    return lambda block: model.backend.xp.sum(project(block) ** 2, axis=-1)


def to_reconstruction_error(model: Fitted, rows: Rows) -> BlockMap:
    def error(block: Block) -> Array:
        _, residual = decompose(model, standardized(model, block))
        return model.backend.xp.sum((residual * model.scale) ** 2, axis=-1)

    return error


def centered(model: Fitted, block: Block) -> Array:
    """`rows - mean`, as a dense copy."""
    return Centering.of(model.mean, model.mean_low).dense(block)


def standardized(model: Fitted, block: Block) -> Array:
    return centered(model, block) / model.scale


def decompose(model: Fitted, rows: Array) -> tuple[Array, Array]:
    """Standardized rows as their scores, and the residual that the components leave."""
    scores = steps.project(rows, model.components)
    return scores, rows - scores @ model.components


def _divisors(model: Fitted, eps: float) -> Array:
    """(k,) `sqrt(variance + eps)`, with no square that could leave the type's range."""
    model.require_variances()
    xp, deviations = model.backend.xp, model.deviations
    return xp.hypot(deviations, xp.full_like(deviations, eps**0.5)) if eps else deviations


def _centering(model: Fitted, rows: Rows) -> Centering:
    """A large mean must go before the product, or it cancels the digits that matter."""
    if not model.deviations.shape[0]:
        first = False
    elif rows.sparse:
        spreads = model.deviations[0] * model.scale  # No column varies more than this.
        first = large_means(model.mean, spreads, each=True)
        if isinstance(rows.input_eps, float) and rows.input_eps == 0:  # The rows are integers.
            eps = model.backend.eps(model.mean.dtype)
            refuse_rounded(model.mean, spreads, eps, eps**0.5, rows.names)
    elif tracing.is_readable(rows.array) and math.prod(rows.shape) > 2**20:
        first = not has_small_mean(model)
    else:
        first = True  # For fewer entries, a centred copy is quicker than that test.
    return Centering.of(model.mean, model.mean_low, first)
