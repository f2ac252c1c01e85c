"""The rows along the components, alone or with the features as arrows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._backends import Array
from ..stats._model import Estimator, fitted, host_loadings, require_probability
from . import _sample
from ._arrows import draw_arrows, stretch, strongest
from ._axes import equalize, hold_limits, open_component_axes, read_components, read_feature_names
from ._names import add_names
from ._points import add_key, draw_points
from ._rows import PlotData, read_rows
from ._text import add_notes


def scores(
    pca: Estimator,
    X: Array,
    labels: Array = None,
    *,
    components: Sequence[int] = (0, 1),
    names: Array = None,
    ellipses: float | None = None,
    ax: Any = None,
) -> Any:
    """Draw the rows of `X` along two `components`, or along three in a 3-D plot.

    Args:
        labels: One for each row, or the name of a column of `X`. Classes get a legend, and
            quantities a colour bar.
        components: Indices from 0.
        names: Written beside the points. As `labels`, or True for the index of `X`.
        ellipses: The share of each class that its ellipse should hold, such as 0.95.
    """
    chosen = read_components(components, fitted(pca), range(2, 4))
    data = read_rows(pca, X, labels, names)
    if len(chosen) == 3 and not (data.names is None and ellipses is None):
        raise ValueError("names and ellipses need a plot of two components, not three.")
    ax, points, rows, notes = _draw_scores(pca, data, chosen, ellipses, ax)
    anchors, words, more = _outermost(data, points, rows)
    add_notes(ax, notes + more)
    hold_limits(ax)
    add_names(ax, anchors, words, points)
    return ax


def biplot(
    pca: Estimator,
    X: Array,
    labels: Array = None,
    *,
    components: Sequence[int] = (0, 1),
    feature_names: Iterable[str] | None = None,
    names: Array = None,
    ellipses: float | None = None,
    ax: Any = None,
) -> Any:
    """Draw `scores` along two `components`, with an arrow for each feature's loadings.

    Of many features, only the strongest get arrows. Their names default to the column names.
    """
    chosen = read_components(components, fitted(pca), range(2, 3))
    data = read_rows(pca, X, labels, names)
    features = read_feature_names(pca, data.X.names, feature_names)
    ax, points, rows, notes = _draw_scores(pca, data, chosen, ellipses, ax)
    anchors, words, more = _outermost(data, points, rows)

    loadings = host_loadings(fitted(pca))[:, chosen]
    shown = strongest(loadings, 12)  # More arrows would leave no room for the points.
    factor = stretch(loadings[shown], points)
    tips = factor * loadings[shown]
    obstacles = np.concatenate([points, draw_arrows(ax, tips)])
    ax.update_datalim(1.35 * tips)  # with room for the names
    ax.autoscale_view()

    which = f"the {len(tips)} strongest of {len(features):,} " if len(tips) < len(features) else ""
    add_notes(ax, [*notes, *more, f"Arrows: {which}loadings, times {factor:g}"])
    hold_limits(ax)
    add_names(ax, tips, [features[i] for i in shown], obstacles, fontweight="bold")
    add_names(ax, anchors, words, obstacles)
    return ax


def _draw_scores(
    pca: Estimator, data: PlotData, components: list[int], ellipses: float | None, ax: Any
) -> tuple[Any, Array, Array, list[str]]:
    """Returns the axes, the points drawn on them, their row numbers, and notes for the reader."""
    if ellipses is not None:
        require_probability("ellipses", ellipses)
    rows = _sample.choose_rows(data.count, _sample.MAX_POINTS, data.labels)
    notes = _sample.sample_note(len(rows), data.count)
    sample = _sample.take_rows(pca, data.X, rows)
    projected = _sample.apply(_sample.plain(pca).transform, sample, data.X)
    points = _sample.host_columns(projected, components)
    found = _sample.drawable(points)
    points, rows = points[found], rows[found]

    ax = open_component_axes(ax, fitted(pca), components)
    key = draw_points(ax, points, data.labels, rows, ellipses)
    equalize(ax)
    add_key(ax, key, data.labels)
    if ellipses is not None:
        notes.append(f"Ellipses: {100 * ellipses:g}% of a fitted normal distribution")
    return ax, points, rows, notes


def _outermost(data: PlotData, points: Array, rows: Array) -> tuple[Array, list[str], list[str]]:
    """The points that get names, those names, and a note if there was no room for the rest."""
    if data.names is None:
        return points[:0], [], []
    spread = points.std(axis=0)
    # About 60 names fit on a figure of the default size, but only 20 among a crowd of other points.
    limit = 60 if len(points) <= 60 else 20
    named = strongest(points / np.where(spread > 0, spread, 1), limit)
    notes = [f"Names: the {len(named)} outermost points"] if len(named) < len(points) else []
    return points[named], data.names_of(rows[named]), notes
