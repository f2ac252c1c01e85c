"""A cloud of points, coloured by class or by quantity."""

from itertools import cycle
from typing import Any

import numpy as np

from .._backends import Array
from ._labels import MAX_CLASSES, Labels, class_name
from ._legend import add_legend
from ._text import write

Key = list[tuple[Any, str]]  # the clouds that a legend should list, and their names

# The style's own cycle is not used, since it may be too short to keep the classes apart.
COLORS = ["blue", "orange", "green", "red", "purple", "brown", "pink", "gray", "olive", "cyan"]


def draw_points(
    ax: Any, points: Array, labels: Labels | None, rows: Array, ellipses: float | None = None
) -> Key:
    """Draw (m, 2) or (m, 3) `points`, which come from those `rows` of the labelled data.

    `ellipses` is the share of each class to enclose, or of all the points if there are no classes.
    """
    if labels and not labels.continuous:
        return _draw_classes(ax, points, labels, labels.codes[rows], ellipses)
    _draw_ellipse(ax, points, ellipses, "0.3")
    if labels:
        return _draw_quantity(ax, points, labels, labels.codes[rows])
    _scatter(ax, points, len(points), color="C0")
    return []


def add_key(ax: Any, key: Key, labels: Labels | None) -> None:
    if not key:
        return
    clouds, names = map(list, zip(*key, strict=True))
    has_bar = bool(labels and labels.continuous)
    title = labels.title if labels and not has_bar else ""
    legend = add_legend(ax, clouds, names, title, beside=not has_bar and ax.name != "3d")
    for handle in legend.legend_handles:
        handle.set(alpha=1, sizes=[30])


def marker_area(count: int) -> float:
    """Markers shrink as they multiply, so that a crowd keeps its shape."""
    return float(np.clip(600 / np.sqrt(max(count, 1)), 4, 30))


def _scatter(ax: Any, points: Array, crowd: int, **style: Any) -> Any:
    """Draw `points` at the size that suits a plot of `crowd` points."""
    count = len(points)
    if count <= 100:  # A handful of specks would be lost in the crowd.
        crowd = min(crowd, 1_000)
    if points.shape[1] == 3:
        style["depthshade"] = False  # faded colours would not match the legend
    # These factors on a marker's size give each shape about as much ink as a circle.
    ink = {"s": 0.85, "D": 0.75, "P": 1.3, "*": 2.4} | dict.fromkeys("^v<>", 1.25)
    return ax.scatter(
        *points.T,
        s=marker_area(crowd) * ink.get(style.get("marker", "o"), 1),
        alpha=np.interp(count, [300, 10_000], [0.85, 0.4]),
        linewidths=0,
        rasterized=count > 2_000,  # keeps PDF and SVG files small
        **style,
    )


def _draw_quantity(ax: Any, points: Array, labels: Labels, codes: Array) -> Key:
    from matplotlib import dates

    known, key = codes < len(labels.values), []
    if not known.all():
        key.append((_scatter(ax, points[~known], len(points), color="0.75"), "missing"))
    values, dated = labels.values[codes[known]], labels.values.dtype.kind == "M"
    cloud = _scatter(ax, points[known], len(points), c=dates.date2num(values) if dated else values)
    bar = ax.figure.colorbar(cloud, ax=ax, pad=0.12 if points.shape[1] == 3 else 0.03)
    bar.solids.set_alpha(1)
    if dated:
        bar.locator = dates.AutoDateLocator()
        bar.formatter = dates.ConciseDateFormatter(bar.locator)
    write(bar.ax.yaxis.label, labels.title)
    return key


def _draw_classes(
    ax: Any, points: Array, labels: Labels, codes: Array, ellipses: float | None
) -> Key:
    count = len(labels.values)
    sizes = np.bincount(labels.codes, minlength=count)[:count]
    named = np.sort(np.argsort(-sizes, kind="stable")[:MAX_CLASSES])
    # Shapes tell classes apart in grey. Eleven of them and ten colours give each class its own
    # pair.
    markers = "o^sDvP*<>pd"
    groups = [
        (class_name(labels.values[code]), codes == code, f"tab:{color}", marker)
        for code, color, marker in zip(named, cycle(COLORS), cycle(markers))
    ]
    for _, inside, color, _ in groups:
        _draw_ellipse(ax, points[inside], ellipses, color)
    if count > len(named):
        others = (codes < count) & ~np.isin(codes, named)
        groups.append((f"{count - len(named):,} more", others, "0.75", "o"))
    if np.any(codes == count):
        groups.append(("missing", codes == count, "0.2", "X"))

    key = []
    for name, inside, color, marker in groups:
        # Small classes go on top, where large ones cannot bury them.
        style = {"color": color, "marker": marker, "zorder": 2 - inside.mean()}
        key.append((_scatter(ax, points[inside], len(points), **style), name))
    return key


def _draw_ellipse(ax: Any, points: Array, level: float | None, color: str) -> None:
    """Enclose a share `level` of the normal distribution that fits `points`, if they are enough."""
    if level is None or (freedom := len(points) - 1) < 2:
        return
    # Twice the quantile of F(2, n - 1), which has this closed form.
    radius = np.sqrt(freedom * ((1 - level) ** (-2 / freedom) - 1))
    variances, axes = np.linalg.eigh(np.cov(points.T))
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = points.mean(axis=0) + radius * (circle * np.sqrt(variances.clip(0))) @ axes.T
    ax.fill(*outline.T, edgecolor=color, facecolor=(color, 0.08), linewidth=1, zorder=0.9)
