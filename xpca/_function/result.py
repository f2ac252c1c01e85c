"""From the axes of each item to what `pca` returns."""

import math
from typing import NamedTuple

from .. import steps
from .._backends import Array, tracing
from .arguments import Settings
from .prepare import Prepared, where, working_type
from .runs import RUN
from .solvers import Decomposition


class PCAResult(NamedTuple):
    """The PCA of each item: `(X - mean) / scale` is approximated by `scores @ components`."""

    scores: Array  # (..., n, k)
    components: Array  # (..., k, d)
    explained_variance: Array  # (..., k)
    explained_variance_ratio: Array  # (..., k)
    mean: Array  # (..., d)
    scale: Array  # (..., d)


def result(data: Prepared, spectrum: Decomposition, settings: Settings) -> PCAResult:
    """The spectrum of `data.Z`, in the user's units and precision, with the scores."""
    xp, (squares, axes, total) = tracing.namespace(data.Z), spectrum

    def publish(x: Array, valid: Array = data.valid) -> Array:
        return where(valid, xp.astype(x, working_type(x, settings.single), copy=False), math.nan)

    # Which loadings tie for the sign depends on the precision, so it is chosen after rounding.
    components = steps._with_standard_signs(xp.astype(axes, working_type(axes, settings.single)))
    # Single precision does for short sums, unless a tracer leaves it open to autocast and TF32.
    short = axes.shape[-1] <= RUN and not tracing.is_traced(axes)
    dtype = components.dtype if short else axes.dtype
    scores = steps.project(*(xp.astype(x, dtype, copy=False) for x in (data.rows, components)))
    squares = xp.where(squares < 0, 0.0, squares)[..., None, :]
    return PCAResult(
        publish(scores, data.valid & data.finite),
        publish(components),
        publish(squares / data.divisor * data.unit * data.unit)[..., 0, :],
        publish(squares / xp.where(total > 0, total, 1.0)[..., None, None])[..., 0, :],
        publish(data.mean)[..., 0, :],
        publish(data.scale)[..., 0, :],
    )
