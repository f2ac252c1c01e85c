"""From the axes of each item to what `pca` returns, and how that is applied to other rows."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from .. import steps
from .._backends import Array, backend_of, move, to_host, tracing
from .._data import frames
from .._data.labels import check_scores
from .arguments import Settings, numbers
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

    def transform(self, X: Array) -> Array:
        """The (..., m, k) scores of (..., m, d) rows, each item's by that item's own PCA."""

        def project(X: Array, components: Array, mean: Array, scale: Array) -> Array:
            return steps.project((X - mean[..., None, :]) / scale[..., None, :], components)

        return _applied(project, self, X, "X", self.components.shape[-1])

    def inverse_transform(self, scores: Array) -> Array:
        """The (..., m, d) rows that (..., m, k) scores stand for, in the units of the data."""

        def reconstruct(scores: Array, components: Array, mean: Array, scale: Array) -> Array:
            return steps.reconstruct(scores, components * scale[..., None, :], mean)

        if not tracing.is_traced(scores) and frames.library_of(scores):
            values, names, _ = frames.unwrap(scores)
            check_scores(self.components.shape[-2], "pca", values.shape[1], names)
        return _applied(reconstruct, self, scores, "scores", self.components.shape[-2])


def result(data: Prepared, spectrum: Decomposition, settings: Settings) -> PCAResult:
    """The spectrum of `data.Z`, in the user's units and precision, with the scores."""
    xp, (squares, axes, total) = tracing.namespace(data.Z), spectrum

    def publish(x: Array, valid: Array = data.valid) -> Array:
        return published(x, valid, settings)

    components = rounded_axes(axes, settings)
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


def published(x: Array, valid: Array, settings: Settings) -> Array:
    """In the precision of the results, and NaN where it is not `valid`."""
    x = tracing.namespace(x).astype(x, working_type(x, settings.single), copy=False)
    return where(valid, x, math.nan)


def rounded_axes(axes: Array, settings: Settings) -> Array:
    """Which loadings tie for the sign depends on the precision, so it is chosen after rounding."""
    rounded = tracing.namespace(axes).astype(axes, working_type(axes, settings.single))
    return steps._with_standard_signs(rounded)


def _applied(
    formula: Callable[..., Array], found: PCAResult, X: Array, name: str, width: int
) -> Array:
    """`formula(X, components, mean, scale)`, in the library, device and precision of `X`.

    Like `pca` itself it works in float64 where it can, so autocast and TF32 have no effect.
    """
    X, items = numbers(X, name), tuple(found.components.shape[:-2])
    pairs = zip(tuple(X.shape[:-2])[::-1], items[::-1], strict=False)
    if X.ndim < 2 or X.shape[-1] != width or not all(a == b or 1 in (a, b) for a, b in pairs):
        expected = ", ".join(map(str, (*items, "m", width)))
        raise ValueError(
            f"{name} must have shape ({expected}), or leading axes that broadcast with those, but "
            f"has shape {tuple(X.shape)}."
        )

    xp, traced = tracing.namespace(X), tracing.is_traced(X) or tracing.is_traced(found.components)
    fields = [_beside(x, X, traced) for x in (found.components, found.mean, found.scale)]
    # The result is complex if either `X` or the components are.
    dtype = working_type(X if tracing.is_complex(X) else fields[0], not tracing.has_float64(X))
    with tracing.exact(X), nullcontext() if traced else backend_of(X).exact():
        values = formula(*(xp.astype(x, dtype, copy=False) for x in (X, *fields)))
        return xp.astype(values, working_type(values, tracing.gives_single(X)), copy=False)


def _beside(field: Array, X: Array, traced: bool) -> Array:
    """In the library and on the device of `X`."""
    if tracing.same_library(field, X) and traced:
        return tracing.asarray(field, like=X)
    if not tracing.is_readable(field):
        raise TypeError("This result is being traced, so its input must be of the same library.")
    if not tracing.has_float64(X):
        field = tracing.namespace(field).astype(field, working_type(field, single=True))
    return tracing.asarray(to_host(field), like=X) if traced else move(field, backend_of(X))
