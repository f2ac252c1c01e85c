"""A cloud of points, coloured by class or by quantity."""

from typing import Any

import numpy as np

from .._backends import Array
from .labels import MAX_CLASSES, Labels, class_name
from .text import add_legend, write

# Not the style's own cycle, which may be too short to keep the classes apart.
COLORS = ["blue", "orange", "green", "red", "purple", "brown", "pink", "gray", "olive", "cyan"]
MARKERS = "o^"  # the second takes over when the ten colours run out
RARE = 100
LEGEND_INSIDE = 6  # a longer legend would cover the points


def draw_points(ax: Any, points: Array, labels: Labels | None, rows: Array) -> None:
    """Draw (m, 2) or (m, 3) `points`, which come from those `rows` of the labelled data."""
    if labels is None:
        _scatter(ax, points, len(points), color="C0")
    elif labels.continuous:
        _draw_quantity(ax, points, labels, labels.codes[rows])
    else:
        _draw_classes(ax, points, labels, labels.codes[rows])


def marker_area(count: int) -> float:
    """Markers shrink as they multiply, so that a crowd keeps its shape."""
    return float(np.clip(600 / np.sqrt(max(count, 1)), 4, 30))


def _scatter(ax: Any, points: Array, crowd: int, **style: Any) -> Any:
    """Draw `points` at the size that suits a plot of `crowd` points."""
    count = len(points)
    if count <= RARE:  # a handful of specks would be lost in the crowd
        crowd = min(crowd, 1_000)
    if points.shape[1] == 3:
        style["depthshade"] = False  # faded colours would not match the legend
    return ax.scatter(
        *points.T,
        s=marker_area(crowd),
        alpha=np.interp(count, [300, 10_000], [0.85, 0.4]),
        linewidths=0,
        rasterized=count > 2_000,  # keeps PDF and SVG files small
        **style,
    )


def _draw_quantity(ax: Any, points: Array, labels: Labels, codes: Array) -> None:
    from matplotlib import dates

    known = codes < len(labels.values)
    if not known.all():
        missing = _scatter(ax, points[~known], len(points), color="0.75")
        _add_key(ax, [missing], ["missing"], "")
    values, dated = labels.values[codes[known]], labels.values.dtype.kind == "M"
    cloud = _scatter(ax, points[known], len(points), c=dates.date2num(values) if dated else values)
    bar = ax.figure.colorbar(cloud, ax=ax, pad=0.12 if points.shape[1] == 3 else 0.03)
    bar.solids.set_alpha(1)
    if dated:
        bar.locator = dates.AutoDateLocator()
        bar.formatter = dates.ConciseDateFormatter(bar.locator)
    write(bar.ax.yaxis.label, labels.title)


def _draw_classes(ax: Any, points: Array, labels: Labels, codes: Array) -> None:
    count = len(labels.values)
    sizes = np.bincount(labels.codes, minlength=count)[:count]
    named = np.sort(np.argsort(-sizes, kind="stable")[:MAX_CLASSES])
    groups = [
        (class_name(labels.values[code]), codes == code, f"tab:{COLORS[i % 10]}", MARKERS[i // 10])
        for i, code in enumerate(named)
    ]
    if count > len(named):
        others = (codes < count) & ~np.isin(codes, named)
        groups.append((f"{count - len(named):,} more", others, "0.75", "o"))
    if np.any(codes == count):
        groups.append(("missing", codes == count, "0.2", "X"))

    # Small classes go on top, where large ones cannot bury them.
    clouds = [
        _scatter(
            ax, points[inside], len(points), color=color, marker=marker, zorder=2 - inside.mean()
        )
        for _, inside, color, marker in groups
    ]
    _add_key(ax, clouds, [name for name, *_ in groups], labels.title)


def _add_key(ax: Any, clouds: list[Any], names: list[str], title: str) -> None:
    where: dict[str, Any] = {"loc": "upper left" if ax.name == "3d" else "best"}
    if len(names) > LEGEND_INSIDE:
        anchor = (1.12 if ax.name == "3d" else 1, 1)
        where = {"loc": "upper left", "bbox_to_anchor": anchor, "frameon": False}
    legend = add_legend(
        ax, clouds, names, title, fontsize="small", handletextpad=0.2, labelspacing=0.35, **where
    )
    for handle in legend.legend_handles:
        handle.set(alpha=1, sizes=[30])
