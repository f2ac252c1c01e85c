"""What a fitted model does to rows. Each function prepares one that maps a block."""

from collections.abc import Callable

from ._backends import Array
from ._blocks import Block, Dense, Sparse
from ._fitted import Fitted

BlockMap = Callable[[Block], Array]


def projection(model: Fitted, whiten: bool) -> Array:
    """(d, k) From centred rows to scores."""
    matrix = (model.components / model.scale).T
    if not whiten:
        return matrix
    xp = model.backend.xp
    return matrix * xp.where(model.null, 0.0, 1 / xp.where(model.null, 1.0, model.deviations))


def reconstruction(model: Fitted, whiten: bool) -> Array:
    """(k, d) From scores to centred rows."""
    matrix = model.components * model.scale
    return matrix * model.deviations[:, None] if whiten else matrix


def to_scores(model: Fitted, whiten: bool) -> BlockMap:
    matrix = projection(model, whiten)

    def project(block: Block) -> Array:
        # A large mean must go before the product, or it cancels the digits that matter.
        before, after = model.mean, model.mean_low
        if isinstance(block, Sparse):  # only columns that are full anyway can have one
            xp = model.backend.xp
            before = xp.where(xp.abs(before) > 8 * model.deviations[0] * model.scale, before, 0.0)
            after = after + (model.mean - before)
        scores = block.minus(before).times(matrix)
        scores -= after @ matrix
        return scores

    return project


def from_scores(model: Fitted, whiten: bool) -> BlockMap:
    matrix = reconstruction(model, whiten)

    def restore(block: Block) -> Array:
        rows = block.times(matrix)
        rows += model.mean_low
        rows += model.mean
        return rows

    return restore


def to_reconstruction(model: Fitted, whiten: bool) -> BlockMap:
    project, restore = to_scores(model, whiten), from_scores(model, whiten)
    return lambda block: restore(Dense(block.backend, project(block)))


def to_hotelling_t2(model: Fitted) -> BlockMap:
    project = to_scores(model, whiten=True)
    return lambda block: model.backend.xp.sum(project(block) ** 2, axis=1)


def to_reconstruction_error(model: Fitted) -> BlockMap:
    xp = model.backend.xp
    return lambda block: xp.sum((decompose(model, block)[1] * model.scale) ** 2, axis=1)


def decompose(model: Fitted, block: Block) -> tuple[Array, Array]:
    """Standardized rows as their scores, and the residual that the components leave."""
    rows = (block.dense() - model.mean - model.mean_low) / model.scale
    scores = rows @ model.components.T
    return scores, rows - scores @ model.components
