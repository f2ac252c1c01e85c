"""Horn's parallel analysis: how many components stand out from chance."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, backend_of, move, to_host
from .._data import joining, read_detached
from .._estimators.pca import PCA
from .._model.ignored import without
from .._model.projection import centered
from ._labelled import by_component
from ._model import as_float64, fitted, generator, require_count, require_probability


class ParallelAnalysis(NamedTuple):
    """The result of `parallel_analysis`."""

    n_components: int
    observed: Array
    threshold: Array


def parallel_analysis(
    X: Array,
    *,
    standardize: bool = True,
    draws: int = 100,
    quantile: float = 0.95,
    random_state: Any = None,
) -> ParallelAnalysis:
    """Compare the variances of `X` with those of `draws` copies whose columns are each shuffled.

    Only the observed values are shuffled. Gaps stay where they are and take their column's mean,
    and a column with no values is left out. `random_state` is an integer or a NumPy Generator.
    None is a fixed seed.

    Returns:
        n_components: How many leading components all exceed their thresholds.
        observed: (min(n, d),) The variance of each component of `X`.
        threshold: (min(n, d),) That `quantile` of each component's variance over the copies.
    """
    require_probability("quantile", quantile)
    require_count("draws", draws)
    rng, table = generator(random_state), read_detached(X, gaps=True)
    if not table.ordered:
        with table.exact():
            table = joining.in_memory(table)
    pca = PCA(standardize=standardize, missing="mean").fit(table)
    observed = pca.explained_variance_
    shares = as_float64(pca.explained_variance_ratio_)

    backend = backend_of(observed)
    xp, chance = backend.xp, []
    with table.exact():
        # Centring changes no variance, and lets floats hold integers that are huge.
        model = fitted(pca).with_zero_means().to(table.backend, table.dtype)
        d = table.shape[1]
        rows = table.map(lambda block: centered(model, block), (d,), width=d)
    with backend.exact():
        rows = without(move(rows, backend), model.empty)
        gaps = xp.isnan(rows)
        known, rows = ~to_host(gaps).T, xp.where(gaps, 0.0, rows)
        pca = PCA(standardize=standardize)
        for order in islice(_shuffles(known, rng), draws):
            pca.fit(xp.take_along_axis(rows, backend.asarray(order.T), axis=0))
            chance.append(as_float64(pca.explained_variance_ratio_))
        # Shuffling keeps the total, so shares compare as variances do, and are never out of range.
        bar = np.quantile(chance, quantile, axis=0)
        threshold = backend.asarray(bar, observed.dtype) * xp.sum(observed)

    # Shuffling changes nothing if only one column varies, and rounding must not break that tie.
    exceeds = shares > bar * (1 + math.sqrt(xp.finfo(observed.dtype).eps))
    return ParallelAnalysis(
        int(np.cumprod(exceeds).sum()),
        by_component(observed, X, "observed"),
        by_component(threshold, X, "threshold"),
    )


def _shuffles(known: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Endless (d, n) orders of each column's rows, which move only the rows that are `known`."""
    d, n = known.shape
    shuffled, has_gaps = np.tile(np.arange(n), (d, 1)), not known.all()
    order = shuffled.copy() if has_gaps else shuffled
    while True:
        rng.permuted(shuffled, axis=1, out=shuffled)
        if has_gaps:
            order[known] = shuffled[np.take_along_axis(known, shuffled, axis=1)]
        yield order
