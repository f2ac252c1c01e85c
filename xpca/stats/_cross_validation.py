"""Choosing the number of components by how well they predict entries of held-out rows.

Each entry is predicted from the rest of its row, under probabilistic PCA. With P for the precision
of the row's observed columns, the error is `(P z)_j / P_jj`, so one fit serves every k.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import device

from .._backends import HOST, Array, move, to_host
from .._data import joining, read_detached
from .._data.rows import Block, Rows
from .._estimators.parameters import require
from .._estimators.pca import PCA
from .._gaps.factors import shrinkage_factors
from ._labelled import by_count
from ._model import generator, require_count
from ._scaled import ScaledBlock, ScaledRows, gap_products

MOST_BY_DEFAULT = 50  # components; the work grows with their square, and with gaps their cube
# With no noise, both sides of the error's ratio can vanish. So the noise is at least the first
# variance times this power of eps, which leaves the ratio a quarter of the digits.
NOISE_DIGITS = 3 / 4
ROWS_PER_COMPONENT = 8  # in a block, so that its rows outweigh solving for each k
TIE = 16  # roundings of the error with no components; of errors so close, the fewest components win
LEVEL = 1.05  # times the least error, within which more components have stopped helping
IDLE = 5  # components past that point, from which their number misleads


class CrossValidation(NamedTuple):
    """The result of `cross_validate`."""

    n_components: int
    errors: Array


def cross_validate(
    X: Array,
    max_components: int | None = None,
    *,
    standardize: bool = True,
    folds: int = 5,
    random_state: Any = None,
) -> CrossValidation:
    """Find how many components predict new rows best. `X` may have gaps.

    `max_components` is by default as many as the folds allow, up to 50. `random_state` is an
    integer or a NumPy Generator, which deals the rows into `folds`. None is a fixed seed.

    Returns:
        n_components: The number with the least error, or that at which the error levels off
            if it goes on falling only slightly. It may be 0.
        errors: (max_components + 1,) For 0, 1, 2 and so on components, the mean squared error of
            an observed entry, in the units of `(X - mean_) / scale_` for the rows that were fitted.
    """
    require_count("folds", folds, least=2)
    if max_components is not None:
        require_count("max_components", max_components, least=0)
    rng, given = generator(random_state), read_detached(X, gaps=True)
    with given.exact():
        rows = given if given.ordered else joining.in_memory(given)
        n = rows.shape[0]
        if n < folds or (fewest := n * (folds - 1) // folds) < 2:
            raise ValueError(f"X has {n} rows, which are too few for {folds} folds.")
        dealt = rng.permutation(n) % folds
        limit = max(0, min(fewest, _fewest_columns(rows, dealt, folds)) - 1)
    most = min(limit, MOST_BY_DEFAULT) if max_components is None else int(max_components)
    require(most <= limit, "max_components", most, f"at most {limit} for these rows and folds")

    # The errors divide by what the components leave of each column, which needs all the digits.
    rows, found = replace(rows, dtype=rows.backend.double), []
    for fold in range(folds):
        pca = PCA(max(1, most), standardize=standardize, missing="mean")
        data = ScaledRows(pca.fit(rows, sample_weight=dealt != fold), rows, fill=False)
        found.append((data.unit, *_squared_errors(data, dealt == fold, most)))
    units, squares, counts = map(np.array, zip(*found, strict=True))
    if not counts.any():
        raise ValueError("X has too few values: no column has them in more than one fold.")
    unit = float(units.max())  # which keeps the squares in range
    errors = (units / unit) ** 2 @ squares / counts.sum()
    best = int(np.argmax(errors <= errors.min() + TIE * rows.backend.eps(rows.dtype) * errors[0]))
    best = _clear_choice(errors, best, limit if max_components is None else most)
    with HOST.exact():
        errors = move(errors * unit * unit, given.origin, given.origin.float_type(given.single))
    return CrossValidation(best, by_count(errors, X, "errors"))


def _clear_choice(errors: Array, best: int, limit: int) -> int:
    """The number of components to keep, given the `best` of those tried and the most possible."""
    level = int(np.argmax(errors <= LEVEL * errors[best]))
    if best > 2 * level and best >= level + IDLE:
        return level  # the others only describe noise that differs from column to column
    if best == len(errors) - 1 < limit:
        raise ValueError(
            f"The error still falls at {best} components, so the best number is not known. Try "
            f"max_components up to {limit}."
        )
    return best


def _fewest_columns(rows: Rows, dealt: Array, folds: int) -> int:
    """That have values outside a fold."""
    if rows.sparse:
        return rows.shape[1]
    backend = rows.backend

    def counts_in(where: slice, block: Block) -> Array:
        outside = backend.asarray(dealt[where] != np.arange(folds)[:, None], rows.dtype)
        return outside @ backend.cast(~backend.xp.isnan(block.values), rows.dtype)

    return int(np.count_nonzero(to_host(rows.reduce_blocks(counts_in, rows.dtype)), axis=1).min())


def _squared_errors(data: ScaledRows, held_out: Array, most: int) -> tuple[list[float], float]:
    """Their sums over the `held_out` rows, for 0 to `most` components, and how many they are."""
    backend, xp, model = data.backend, data.xp, data.model
    axes, variances = model.components, data.spreads**2
    # The noise is spread over all the other columns, even if there are more of those than rows.
    discarded = data.noise**2 * model.axes_left + np.cumsum([0, *variances[::-1]])[::-1]
    least = backend.eps(axes.dtype) ** NOISE_DIGITS
    noises = [max(discarded[k] / (model.width - k), least) for k in range(most + 1)]
    factors = [shrinkage_factors(variances[:k, None], noise) for k, noise in enumerate(noises)]
    with backend.exact():
        factors = [backend.asarray(x, axes.dtype) for x in factors]

    def sums_of(block: ScaledBlock) -> tuple[Any, ...]:
        if not len(chosen := np.flatnonzero(held_out[block.where])):
            return (0,) * (most + 2)
        index = backend.asarray(chosen)
        rows = xp.take(block.rows, index, axis=0)
        gaps = None if block.gaps is None else xp.take(block.gaps, index, axis=0)
        known = xp.broadcast_to(model.used, rows.shape) if gaps is None else model.used & ~gaps
        sums = [xp.sum(rows**2), *[0.0] * most]
        for at, lacking in gap_products(axes, gaps, len(chosen)):
            for k in range(1, most + 1):
                errors = _errors(xp, rows[at, :], axes[:k, :], factors[k], lacking[:, :k, :k])
                sums[k] += xp.sum(xp.where(known[at, :], errors, 0.0) ** 2)
        return *sums, xp.count_nonzero(known)

    *squares, count = map(float, data.add_up(sums_of, least=ROWS_PER_COMPONENT * axes.shape[0]))
    return squares, count


def _errors(xp: Any, rows: Array, axes: Array, S: Array, B: Array) -> Array:
    """(m, d) `(P z)_j / P_jj`, given the (k, 1) shrinkage S and the rows' `gap_products` B.

    By Woodbury's identity, P is a multiple of `I - axes.T @ (I - S B)^-1 S @ axes`.
    """
    k, d = axes.shape
    identity = xp.eye(k, dtype=axes.dtype, device=device(axes))
    back = xp.linalg.solve(identity - S * B, xp.broadcast_to(S * axes, (B.shape[0], k, d)))
    explained = xp.reshape(xp.reshape(rows @ axes.T, (B.shape[0], -1, k)) @ back, rows.shape)
    return (rows - explained) / (1 - xp.sum(axes * back, axis=1))
