"""Horn's parallel analysis: how many components stand out from chance."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, backend_of, move
from .._data import read_detached
from .._data.centered import Centering
from .._estimators.pca import PCA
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

    `random_state` is an integer or a NumPy Generator. None is a fixed seed.

    Returns:
        n_components: How many leading components all exceed their thresholds.
        observed: (min(n, d),) The variance of each component of `X`.
        threshold: (min(n, d),) That `quantile` of each component's variance over the copies.
    """
    require_probability("quantile", quantile)
    require_count("draws", draws)
    rng, table = generator(random_state), read_detached(X)
    pca = PCA(standardize=standardize).fit(table)
    observed = pca.explained_variance_
    shares = as_float64(pca.explained_variance_ratio_)

    backend = backend_of(observed)
    xp, chance = backend.xp, []
    with table.exact():
        # Centring changes no variance, and lets floats hold integers that are huge.
        model = fitted(pca).to(table.backend, table.dtype)
        d, centering = table.shape[1], Centering.of(model.mean, model.mean_low)
        rows = table.map(centering.dense, (d,), width=d)
    with backend.exact():
        rows = move(rows, backend)
        order = np.tile(np.arange(rows.shape[0]), (rows.shape[1], 1))
        for _ in range(draws):
            rng.permuted(order, axis=1, out=order)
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
