"""What the components are made of: the features' correlations and loadings."""

import re
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from .. import stats
from .._backends import Array
from .._data.labels import named
from ..stats._model import Estimator, as_float64, fitted, host_loadings, read_for, require_count
from ._arrows import draw_arrows, strongest
from ._axes import (
    GUIDE,
    component_names,
    open_axes,
    open_component_axes,
    read_components,
    read_feature_names,
)
from ._bars import MAX_BARS, draw_bars
from ._legend import add_legend
from ._names import add_names
from ._points import COLORS, marker_area
from ._text import add_notes


def correlation_circle(
    pca: Estimator,
    X: Array,
    *,
    components: Sequence[int] = (0, 1),
    feature_names: Iterable[str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw each feature's correlations with two `components`, as an arrow in the unit circle.

    The nearer the circle, the better they describe it. Of many features, the weaker are dots.
    """
    model = fitted(pca)
    chosen, rows = read_components(components, model, range(2, 3)), read_for(pca, X)
    names = read_feature_names(pca, rows.names, feature_names)
    tips = as_float64(stats.variables(pca, rows).correlations)[:, chosen]
    shown = strongest(tips, 15)  # More arrows would leave no room for their names.

    ax, angles = open_component_axes(ax, model, chosen), np.linspace(0, 2 * np.pi, 200)
    ax.plot(np.cos(angles), np.sin(angles), color="0.4", linewidth=1)
    ax.set(xlim=(-1.4, 1.4), ylim=(-1.15, 1.15), aspect="equal")
    ax.set(xticks=np.linspace(-1, 1, 5), yticks=np.linspace(-1, 1, 5))
    shafts = draw_arrows(ax, tips[shown], "C0")
    rest = np.delete(tips, shown, axis=0)
    if len(rest):
        ax.scatter(*rest.T, s=marker_area(len(rest)) / 2, color="0.6", lw=0, rasterized=True)
        add_notes(ax, [f"Arrows: the {len(shown)} strongest of {len(tips):,} features"])
    add_names(ax, tips[shown], [names[i] for i in shown], shafts)
    return ax


def loadings(
    pca: Estimator,
    *,
    components: Sequence[int] | None = None,
    feature_names: Iterable[Any] | None = None,
    top: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw the `loadings_` of some `components`, by default the first three.

    Features get bars: all of a few, or the `top` strongest. Many features that lie along a scale
    get curves. They do if their names are numbers in order, such as wavelengths, or they have none.
    """
    model, counts = fitted(pca), range(1, len(COLORS) + 1)
    first = range(min(3, pca.n_components_))
    chosen = read_components(first if components is None else components, model, counts)
    names = read_feature_names(pca, given=feature_names)
    if top is not None:
        require_count("top", top)
    # A column that had no values gets no bar, and leaves a gap in a curve.
    values, series = host_loadings(model).T[chosen], component_names(model, chosen)
    values[:, list(model.empty)] = np.nan
    nameless = feature_names is None and not named(pca._names)
    places = _ordered_numbers(list(pca._names or names) if nameless else names)
    counted = nameless and places is None
    if counted:
        places = np.arange(len(names))

    ax = open_axes(ax)
    if top or len(names) <= MAX_BARS or places is None:
        ax.set_xlabel("Loading")
        draw_bars(ax, values, series, names, top)
    else:
        ax.set(xlabel="Feature" if counted else "", ylabel="Loading")
        add_legend(ax, _draw_curves(ax, values, places), series)
    return ax


def _draw_curves(ax: Any, values: Array, places: Array) -> list[Any]:
    styles = ["-", "--", "-.", ":"]  # These survive printing in grey.
    curves = [
        ax.plot(places, row, color=f"tab:{color}", linestyle=dashes, linewidth=1.2)[0]
        for row, color, dashes in zip(values, COLORS, cycle(styles))
    ]
    ax.axhline(0, **GUIDE | {"linestyle": "-"})
    ax.set_xlim(places[0], places[-1])  # wavenumbers fall from left to right
    return curves


def _ordered_numbers(names: list[str]) -> Array:
    """The names less any common unit, if those are numbers that all rise or all fall; else None."""
    # A unit follows a digit and is no exponent, as in "900 nm" or "400cm-1".
    found = re.search(r"(?<=\d) ?(?!e[-+]?\d)[^\W\d_].*$", names[0])
    unit = found[0] if found else ""
    try:
        numbers = np.array([name.removesuffix(unit) for name in names], float)
    except ValueError:
        return None
    ordered = np.isfinite(numbers).all() and set(np.sign(np.diff(numbers))) in ({1}, {-1})
    return numbers if ordered else None
