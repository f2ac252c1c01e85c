"""Choosing the rows to draw, and fetching them from wherever the data lives."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import Array
from .._data import joining, read_detached, working_on
from .._data.rows import Block, Rows
from ..stats._model import Estimator, as_float64
from ._labels import Labels

# More points than this would hide each other, and would be slow to draw.
MAX_POINTS = 20_000


def choose_rows(n: int, limit: int, labels: Labels | None) -> Array:
    """Up to `limit` of `n` row numbers, ascending, and the same on every call.

    Rare classes get more than their share of the sample.
    """
    if n <= limit:
        return np.arange(n)
    rng = np.random.default_rng(0)
    if not (labels and labels.discrete):
        return np.sort(rng.choice(n, limit, replace=False))

    shuffled, sizes = rng.permutation(n), np.bincount(labels.codes)
    rank = np.empty(n, int)  # of each shuffled row within its class
    first = np.cumsum(sizes) - sizes
    rank[np.argsort(labels.codes[shuffled], kind="stable")] = np.arange(n) - np.repeat(first, sizes)
    # Reserve up to 100 rows for each class, but at most half of the sample in all.
    quota = min(100, limit // 2 // len(sizes))
    return np.sort(np.concatenate([shuffled[rank < quota], shuffled[rank >= quota]])[:limit])


def plain(pca: Estimator) -> Estimator:
    """A shallow copy, which has no gradients and returns arrays whatever `set_output` was told."""
    return copy.copy(pca).set_output(transform="default")


def take_rows(pca: Estimator, X: Rows, rows: Array) -> Rows:
    """Those rows, still on the device of `X`."""
    with working_on(X, pca.progress and X.in_batches) as X:
        return joining.taken(X, rows)


def apply(method: Callable[[Rows], Array], sample: Rows, X: Rows) -> Array:
    """`method(sample)`, with errors that count rows as `X` does."""
    try:
        return method(sample)
    except ValueError as error:
        failure = error
    if "row" in str(failure):  # The same call on all of X raises it with the right row number.
        method(X)
    raise failure


def host_columns(table: Any, columns: list[int]) -> Array:
    """Some columns of a table, as float64 in NumPy."""
    rows = read_detached(table)
    with rows.exact():
        xp, index = rows.backend.xp, rows.backend.asarray(columns)

        def pick(block: Block) -> Array:
            return xp.take(block.dense(), index, axis=1)

        return as_float64(rows.map(pick, (len(columns),), width=rows.shape[1]))


def drawable(points: Array) -> Array:
    """Which `points` have a position. A row that is all gaps has none."""
    found = ~np.isnan(points).any(axis=1)
    if not found.any():
        raise ValueError("X has no rows to draw: every value is missing.")
    return found


def sample_note(drawn: int, n: int) -> list[str]:
    return [f"A sample of {drawn:,} of {n:,} points"] if drawn < n else []
