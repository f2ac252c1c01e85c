"""From the axes of each item to what `pca` returns."""

import math
from typing import NamedTuple

from .. import steps
from .._backends import Array, tracing
from .arguments import Options
from .prepare import Prepared, squared, where, working_type


class PCAResult(NamedTuple):
    """The PCA of each item: `(X - mean) / scale` is approximated by `scores @ components`."""

    scores: Array  # (..., n, k)
    components: Array  # (..., k, d)
    explained_variance: Array  # (..., k)
    explained_variance_ratio: Array  # (..., k)
    mean: Array  # (..., d)
    scale: Array  # (..., d)


def result(data: Prepared, squares: Array, axes: Array, options: Options) -> PCAResult:
    """`squares` are the (..., k) squared singular values of `data.Z` along the (..., k, d) axes."""
    xp = tracing.namespace(axes)

    def publish(x: Array, valid: Array = data.valid) -> Array:
        return where(valid, xp.astype(x, working_type(x, options.single), copy=False), math.nan)

    # Which loadings tie for the sign depends on the precision, so it is chosen after rounding.
    components = steps._with_standard_signs(xp.astype(axes, working_type(axes, options.single)))
    scores = steps.project(data.rows, xp.astype(components, axes.dtype))
    squares = xp.where(squares < 0, 0.0, squares)[..., None, :]
    total = xp.sum(squared(data.Z), axis=(-2, -1), keepdims=True)
    return PCAResult(
        publish(scores, data.valid & data.finite),
        publish(components),
        publish(squares / data.divisor * data.unit * data.unit)[..., 0, :],
        publish(squares / xp.where(total > 0, total, 1.0))[..., 0, :],
        publish(data.mean)[..., 0, :],
        publish(data.scale)[..., 0, :],
    )
