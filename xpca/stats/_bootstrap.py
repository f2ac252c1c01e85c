"""Percentile intervals for the variances and loadings, from rows drawn with replacement."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, move, to_host
from .._data import joining, working_on
from .._errors import warn
from .._estimators.pca import PCA
from ._labelled import by_bound
from ._model import (
    Estimator,
    deviations,
    fitted,
    generator,
    read_for,
    require_count,
    require_probability,
)

_FAR = 3  # standard deviations of the draws
_ENOUGH_DRAWS = 20  # to know that deviation
_SAME = 1e-3  # variances within this share of each other differ only by the fits' own errors


class Bootstrap(NamedTuple):
    """The result of `bootstrap`."""

    explained_variance: Array
    loadings: Array


def bootstrap(
    pca: Estimator, X: Array, *, draws: int = 200, level: float = 0.95, random_state: Any = None
) -> Bootstrap:
    """Refit the model to `draws` resamples of `X`, the rows that it was fitted on.

    Each field holds the lower and the upper end of intervals that cover a share `level` of the
    draws. `random_state` is an integer or a NumPy Generator. None is a fixed seed.

    Returns:
        explained_variance: (2, k) Of each draw's variances in sorted order.
        loadings: (2, d, k) Of each draw's axes, paired with the model's and signed alike.
    """
    require_count("draws", draws, least=2)
    require_probability("level", level)
    rng, original = generator(random_state), fitted(pca)
    axes = to_host(original.components)
    with working_on(rows := read_for(pca, X), pca.progress and rows.in_batches) as rows:
        if not pca._expects_gaps():
            rows.require_finite()  # here, since a resample would number its rows differently
        rows = joining.in_memory(rows)
    missing = pca._missing() if original.missing == "error" else original.missing
    refit = PCA(len(axes), **original.options._asdict())
    refit.set_params(missing=missing)

    n, variances, loadings = rows.shape[0], [], []
    for _ in range(draws):
        with rows.exact():
            resample = joining.taken(rows, np.sort(rng.integers(n, size=n)))
        try:
            model = fitted(refit.fit(resample))
        except ValueError as error:
            raise ValueError(f"A resample of X could not be fitted. {error}") from error
        drawn, spreads = to_host(model.components), to_host(model.deviations)
        order, signs = _pairing(axes @ drawn.T)
        variances.append(spreads.astype(float) ** 2)
        loadings.append((drawn.T * spreads)[:, order] * signs.astype(drawn.dtype))

    biased = _biased(deviations(original) ** 2, np.array(variances))
    if biased.any():
        warn(
            f"The variance of PC{biased.argmax() + 1} lies far from those of the resamples, so "
            "such components get NaN for their intervals. X may have too few rows for its columns, "
            "or not be the rows that were fitted, each with weight 1."
        )
    tail, dtype = (1 - float(level)) / 2, rows.origin.float_type(rows.single)
    intervals = (np.quantile(x, [tail, 1 - tail], axis=0) for x in (variances, loadings))
    intervals = (np.where(biased, np.nan, x) for x in intervals)
    return Bootstrap(*(by_bound(move(x, rows.origin, dtype), X) for x in intervals))


def _biased(own: Array, drawn: Array) -> Array:
    """(k,) True where the draws' variances lie so far from the model's that they must be wrong."""
    spreads = np.maximum(drawn.std(axis=0), _SAME * own)
    far = (abs(drawn.mean(axis=0) - own) > _FAR * spreads) & (own > 0)
    return far & (len(drawn) >= _ENOUGH_DRAWS)


def _pairing(cosines: Array) -> tuple[Array, Array]:
    """A column for each row, and the sign of their cosine. The closest pairs are made first."""
    k, sizes = len(cosines), abs(cosines)
    order = np.empty(k, int)
    for _ in range(k):
        row, column = divmod(int(sizes.argmax()), k)
        order[row] = column
        sizes[row, :] = sizes[:, column] = -1
    return order, np.copysign(1, cosines[np.arange(k), order])
