"""The axes to draw on, and the components and features that go along them."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .._data.frames import check_by_column
from .._data.labels import Names, named
from .._errors import import_extra
from .._model.fitted import Fitted
from ..stats._model import Estimator, as_float64
from ._text import lay_out, percent

GUIDE = {"color": "0.55", "linewidth": 0.7, "linestyle": "--", "zorder": 0.8}


def open_axes(ax: Any, dimensions: int = 2) -> Any:
    if ax is None:
        figure = import_extra("matplotlib.pyplot", "plot").figure(layout="constrained")
        if dimensions == 2:
            return figure.add_subplot()
        ax = figure.add_subplot(projection="3d")
        ax.set_box_aspect(None, zoom=0.9)  # or the layout cuts off the axis labels
        ax.locator_params(nbins=5)
    if not isinstance(ax, import_extra("matplotlib.axes", "plot").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    if dimensions == 3 and ax.name != "3d":
        raise ValueError('Three components need 3-D axes: figure.add_subplot(projection="3d").')
    if dimensions == 2 and ax.name == "3d":
        raise ValueError("This plot has two dimensions, but ax has three.")
    return ax


def open_component_axes(ax: Any, model: Fitted, components: list[int]) -> Any:
    """Axes that are named for `components`, with lines through the origin if there are two."""
    ax = open_axes(ax, len(components))
    for axis, name in zip("xyz", component_names(model, components), strict=False):
        getattr(ax, f"set_{axis}label")(name, usetex=False)
    if len(components) == 2:
        ax.axhline(0, **GUIDE)
        ax.axvline(0, **GUIDE)
    return ax


def equalize(ax: Any) -> None:
    """Give all axes one scale, so that the angles and distances that are drawn are true.

    The limits widen to fill the frame, unless they are shared. Call `hold_limits` at the end.
    """
    shared = len(ax.get_shared_x_axes().get_siblings(ax) + ax.get_shared_y_axes().get_siblings(ax))
    ax.set_aspect("equal", "datalim" if shared == 2 else "box")


def hold_limits(ax: Any) -> None:
    """From now on the frame gives way, so that any limits that the user sets are kept."""
    lay_out(ax)
    ax.set_adjustable("box")


def read_components(components: Any, model: Fitted, counts: range) -> list[int]:
    chosen, k = list(components) if np.iterable(components) else [], model.shares.shape[0]
    if len(chosen) not in counts or not all(isinstance(i, Integral) for i in chosen):
        wanted = " or ".join(map(str, counts)) if len(counts) <= 2 else f"1 to {counts[-1]}"
        raise ValueError(f"components must be {wanted} integers, like (0, 1), not {components!r}.")
    chosen = [int(i) for i in chosen]
    if k < len(chosen):
        raise ValueError(
            f"This plot needs {len(chosen)} components, but the model has {k}. "
            "Fit it with a larger n_components."
        )
    if len(set(chosen)) < len(chosen) or not all(0 <= i < k for i in chosen):
        raise ValueError(f"components must differ and lie from 0 to {k - 1}, not {tuple(chosen)}.")
    return chosen


def component_names(model: Fitted, components: list[int]) -> list[str]:
    shares = as_float64(model.shares)
    return [f"PC{i + 1} ({percent(shares[i])})" for i in components]


def read_feature_names(
    pca: Estimator, columns: Names = None, given: Iterable[Any] | None = None
) -> list[str]:
    """The `given` names, or else the model's, or else those of the data's `columns`."""
    d = pca.n_features_in_
    if given is None:
        return list(named(pca._names) or columns or (f"Feature {i}" for i in range(d)))
    if isinstance(given, Mapping):
        raise TypeError("feature_names must list a name for each feature, and not be a mapping.")
    check_by_column("feature_names", given, pca._names or columns)
    if hasattr(given, "tolist"):  # or a tensor's entries would be named "tensor(3.)"
        given = given.tolist()
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != d:
        raise ValueError(f"feature_names has length {len(names)}, but the model has {d} features.")
    return names
