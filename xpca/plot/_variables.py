"""What the components are made of: the features' correlations and loadings."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from .. import stats
from .._backends import Array
from ..stats._frames import is_frame, wrap
from ..stats._model import Model, as_float64, exact_mean, plain
from ..stats._tables import as_table
from ._arrows import draw_arrows, strongest
from ._axes import (
    GUIDE,
    component_names,
    open_axes,
    open_component_axes,
    read_components,
    read_feature_names,
)
from ._names import add_names
from ._points import COLORS, marker_area
from ._text import add_legend, add_notes, write

MAX_ARROWS = 15  # more than in a biplot, which needs room for its points
MAX_BARS = 30  # features that have room for their names
TICKS = 6  # named features along a curve
HATCHES = ["", "////", "....", "xxxx", "\\\\\\\\"]  # these and the dashes survive printing in grey
DASHES = ["-", "--", "-.", ":"]


def correlation_circle(
    pca: Model,
    X: Array,
    *,
    components: Sequence[int] = (0, 1),
    feature_names: Iterable[str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw each feature's correlations with two `components`, as an arrow in the unit circle.

    The nearer the circle, the better they describe it. Of many features, the weaker are dots.
    """
    pca, X = plain(pca), as_table(X)
    chosen = read_components(components, pca, range(2, 3))
    names = read_feature_names(pca, X, feature_names)
    correlations = stats.variables(pca, X).correlations
    if is_frame(correlations):
        correlations = wrap(correlations).drop("variable", strict=False).to_numpy()
    tips = as_float64(correlations)[:, chosen]
    shown = strongest(tips, MAX_ARROWS)

    ax, angles = open_component_axes(ax, pca, chosen), np.linspace(0, 2 * np.pi, 200)
    ax.plot(np.cos(angles), np.sin(angles), color="0.4", linewidth=1)
    ax.set(xlim=(-1.25, 1.25), ylim=(-1.15, 1.15), aspect="equal")
    ax.set(xticks=np.linspace(-1, 1, 5), yticks=np.linspace(-1, 1, 5))
    shafts = draw_arrows(ax, tips[shown], "C0")
    if len(rest := np.delete(tips, shown, axis=0)):
        ax.scatter(*rest.T, s=marker_area(len(rest)) / 2, color="0.6", lw=0, rasterized=True)
        add_notes(ax, [f"Arrows: the {len(shown)} strongest of {len(tips):,} features"])
    add_names(ax, tips[shown], [names[i] for i in shown], shafts)
    return ax


def loadings(
    pca: Model,
    *,
    components: Sequence[int] | None = None,
    feature_names: Iterable[Any] | None = None,
    ax: Any = None,
) -> Any:
    """Draw the `loadings_` of some `components`, by default the first three.

    Few features get bars. Many get a curve for each component, along their names if those are
    numbers in order, such as wavelengths.
    """
    pca = plain(pca)
    first = range(min(3, pca.n_components_))
    counts = range(1, len(COLORS) + 1)
    chosen = read_components(first if components is None else components, pca, counts)
    names = read_feature_names(pca, given=feature_names)
    # A column that had no values gets no bar, and leaves a gap in a curve.
    values = np.where(np.isnan(exact_mean(pca)), np.nan, as_float64(pca.loadings_).T[chosen])

    ax = open_axes(ax)
    handles = (_draw_bars if len(names) <= MAX_BARS else _draw_curves)(ax, values, names)
    where: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    add_legend(ax, handles, component_names(pca, chosen), fontsize="small", **where)
    return ax


def _draw_bars(ax: Any, values: Array, names: list[str]) -> list[Any]:
    places, height = np.arange(len(names)), 0.8 / len(values)
    bars = [
        ax.barh(
            places - 0.4 + (i + 0.5) * height,
            row,
            height,
            color=f"tab:{color}",
            hatch=hatch,
            edgecolor="white",
            linewidth=0,
        )
        for i, (row, color, hatch) in enumerate(zip(values, COLORS, cycle(HATCHES)))
    ]
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel("Loading")
    _name_ticks(ax.yaxis, places, names)
    return bars


def _draw_curves(ax: Any, values: Array, names: list[str]) -> list[Any]:
    if (places := _ordered_numbers(names)) is None:
        places = np.arange(len(names))
        _name_ticks(ax.xaxis, np.linspace(0, len(names) - 1, TICKS).round().astype(int), names)
    curves = [
        ax.plot(places, row, color=f"tab:{color}", linestyle=dashes, linewidth=1.2)[0]
        for row, color, dashes in zip(values, COLORS, cycle(DASHES))
    ]
    ax.axhline(0, **GUIDE | {"linestyle": "-"})
    ax.set_xlim(places[0], places[-1])  # wavenumbers fall from left to right
    ax.set_ylabel("Loading")
    return curves


def _ordered_numbers(names: list[str]) -> Array:
    """The names as numbers, if they are finite and all rise or all fall. Otherwise None."""
    try:
        numbers = np.array(names, float)
    except ValueError:
        return None
    ordered = np.isfinite(numbers).all() and set(np.sign(np.diff(numbers))) in ({1}, {-1})
    return numbers if ordered else None


def _name_ticks(axis: Any, places: Array, names: list[str]) -> None:
    # Tick labels are rewritten on each draw from the text given here, but keep their style.
    axis.set_ticks(places)
    labels = axis.get_ticklabels()
    for label, place in zip(labels, places, strict=True):
        write(label, names[place])
    axis.set_ticklabels([label.get_text() for label in labels])
