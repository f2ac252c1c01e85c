"""Plots of a fitted model. Each draws on `ax`, or else on a new figure, and returns the axes.

Data may be anything that the model's `transform` takes, on any device. Of a large table only a
sample of the rows is projected and copied to the host, and the plot says so.
"""

import copy
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ._backends import Array, to_host
from ._errors import import_extra
from ._model import Model
from ._plot import sample
from ._plot.arrows import draw_arrows
from ._plot.labels import read_labels
from ._plot.points import draw_points, marker_area
from ._plot.text import BACKING, add_legend, add_notes, write

__all__ = ["biplot", "reconstruction", "scores", "scree"]

_MAX_POINTS = 20_000
_MAX_PAIRS = 2_000  # of a point and its reconstruction, whose markers are larger
_MAX_VALUES = 20_000_000  # reconstructed at once; sparse rows come back dense
_MAX_BARS = 10  # that have room for their names


def reconstruction(pca: Model, X: Array, ax: Any = None) -> Any:
    """Draw the rows of `X` as red triangles, and their reconstructions as green plus signs.

    Of more than two features, the two in which the model keeps most variance are drawn.
    """
    pca, X = _plain(pca), sample.as_table(X)
    n, d, k = sample.count_rows(X), pca.n_features_in_, pca.n_components_
    if d < 2:
        raise ValueError("This plot needs two features, but the model was fitted on one.")
    loadings = _host(pca.loadings_)
    features = sorted(np.argsort(-np.hypot.reduce(loadings, axis=1), kind="stable")[:2].tolist())
    rows = sample.choose_rows(n, min(_MAX_PAIRS, max(100, _MAX_VALUES // d)))
    table = sample.take_rows(X, rows)
    restored = sample.host_columns(sample.apply(pca.reconstruct, table, X), features)
    original = sample.host_columns(table, features)

    ax, area = _axes(ax), marker_area(len(rows))
    clouds = [
        ax.scatter(*original.T, s=area, color="red", marker="^", linewidths=0),
        ax.scatter(*restored.T, s=2 * area, color="green", marker="+", linewidths=area / 25),
    ]
    kept = _percent(_host(pca.explained_variance_ratio_).sum())
    names = ["Original", f"Reconstructed ({k:,} PC{'s' * (k != 1)}, {kept})"]
    add_legend(ax, clouds, names, loc="lower right")
    feature_names = _feature_names(pca, X)
    write(ax.xaxis.label, feature_names[features[0]])
    write(ax.yaxis.label, feature_names[features[1]])
    ax.grid(True)
    ax.set_axisbelow(True)
    add_notes(ax, _sample_note(len(rows), n) + [f"2 of {d:,} features"] * (d > 2))
    return ax


def scree(pca: Model, ax: Any = None) -> Any:
    """Draw each component's share of the variance, and the running total."""
    shares = 100 * _host(_plain(pca).explained_variance_ratio_)
    numbers, total = np.arange(1, len(shares) + 1), np.cumsum(shares)

    ax = right = _axes(ax)
    if len(shares) <= _MAX_BARS:
        bars = ax.bar(numbers, shares, color="C0")
        ax.set_xticks(numbers, [f"PC{number}" for number in numbers])
        names = [_percent(share / 100) for share in shares]
        ax.bar_label(bars, names, padding=5, fontsize="small", usetex=False, bbox=BACKING)
        (line,) = ax.plot(numbers, total, color="C1", marker="o", markersize=4)
    else:
        bars = ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, color="C0", fill=True, lw=1)
        ax.locator_params(axis="x", integer=True)
        ax.margins(x=0.02)
        right = ax.twinx()  # on the total's scale, many small shares would vanish
        (line,) = right.plot(numbers, total, color="C1")
        right.set_ylabel("Cumulative share (%)", usetex=False)
    right.set_ylim(0, 108)
    ax.set_xlabel("Component")
    ax.set_ylabel("Share of variance (%)", usetex=False)
    names = ["Each component", f"Cumulative ({_percent(total[-1] / 100)})"]
    add_legend(right, [bars, line], names, loc="best" if right is ax else "center right")
    return ax


def scores(
    pca: Model,
    X: Array,
    labels: Array = None,
    *,
    components: Sequence[int] = (0, 1),
    ax: Any = None,
) -> Any:
    """Draw the rows of `X` along two `components`, or along three in a 3-D plot.

    Components count from 0. `labels` has one entry for each row: classes get a legend, and
    quantities a colour bar.
    """
    pca = _plain(pca)
    ax, _, notes = _draw_scores(pca, X, labels, _read_components(components, pca, (2, 3)), ax)
    add_notes(ax, notes)
    return ax


def biplot(
    pca: Model,
    X: Array,
    labels: Array = None,
    *,
    components: Sequence[int] = (0, 1),
    feature_names: Iterable[str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw `scores` along two `components`, with an arrow for each feature's loadings.

    Of many features, only the strongest get arrows. Their names default to the column names.
    """
    pca = _plain(pca)
    chosen, names = _read_components(components, pca, (2,)), _feature_names(pca, X, feature_names)
    ax, points, notes = _draw_scores(pca, X, labels, chosen, ax)
    add_notes(ax, notes + draw_arrows(ax, _host(pca.loadings_)[:, chosen], names, points))
    return ax


def _draw_scores(
    pca: Model, X: Array, labels: Array, components: list[int], ax: Any
) -> tuple[Any, Array, list[str]]:
    """Returns the axes, the points drawn on them, and notes for the reader."""
    X = sample.as_table(X)
    n = sample.count_rows(X)
    coded = None if labels is None else read_labels(labels, tuple(X.shape[:-1]))
    rows = sample.choose_rows(n, _MAX_POINTS, coded.codes if coded and coded.discrete else None)
    projected = sample.apply(pca.transform, sample.take_rows(X, rows), X)
    points = sample.host_columns(projected, components)

    ax, shares = _axes(ax, len(components)), _host(pca.explained_variance_ratio_)
    draw_points(ax, points, coded, rows)
    for axis, component in zip("xyz", components, strict=False):
        name = f"PC{component + 1} ({_percent(shares[component])})"
        getattr(ax, f"set_{axis}label")(name, usetex=False)
    return ax, points, _sample_note(len(rows), n)


def _plain(pca: Model) -> Model:
    """A shallow copy of a fitted model that returns arrays, whatever `set_output` was told."""
    if not isinstance(pca, Model):
        raise TypeError(
            f"Expected a fitted xpca.PCA or xpca.IncrementalPCA first, not {type(pca).__name__}."
        )
    if not pca.n_components_:  # this also raises NotFittedError
        raise ValueError("The model has no components to draw. Fit it with a larger n_components.")
    return copy.copy(pca).set_output(transform="default")


def _axes(ax: Any, dimensions: int = 2) -> Any:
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


def _read_components(components: Any, pca: Model, counts: tuple[int, ...]) -> list[int]:
    chosen, k = list(components) if np.iterable(components) else [], pca.n_components_
    if len(chosen) not in counts or not all(isinstance(i, Integral) for i in chosen):
        wanted = " or ".join(map(str, counts))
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


def _feature_names(pca: Model, X: Array, given: Iterable[str] | None = None) -> list[str]:
    d = pca.n_features_in_
    if given is None:
        known = getattr(pca, "feature_names_in_", sample.column_names(X))
        return [f"Feature {i}" for i in range(d)] if known is None else list(known)
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != d:
        raise ValueError(f"feature_names has length {len(names)}, but the model has {d} features.")
    return names


def _sample_note(drawn: int, n: int) -> list[str]:
    return [f"A sample of {drawn:,} of {n:,} points"] if drawn < n else []


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _host(x: Array) -> Array:
    return to_host(x).astype(float)
