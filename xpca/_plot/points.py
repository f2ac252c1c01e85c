"""A cloud of points, coloured by class or by quantity."""

from typing import Any

import numpy as np

from .._backends import Array
from .labels import MAX_CLASSES, Labels, class_name
from .text import add_legend, write

MARKERS = "o^"  # the second takes over when the ten colours run out
LEGEND_INSIDE = 6  # a longer legend would cover the points


def draw_points(ax: Any, points: Array, labels: Labels | None, rows: Array) -> None:
    """Draw (m, 2) or (m, 3) `points`, which come from those `rows` of the labelled data."""
    if labels is None:
        _scatter(ax, points, color="C0")
    elif labels.continuous:
        _draw_quantity(ax, points, labels, labels.codes[rows])
    else:
        _draw_classes(ax, points, labels, labels.codes[rows])


def marker_area(count: int) -> float:
    """Markers shrink as they multiply, so that a crowd keeps its shape."""
    return float(np.clip(600 / np.sqrt(max(count, 1)), 4, 30))


def _scatter(ax: Any, points: Array, **style: Any) -> Any:
    count = len(points)
    style = {"alpha": np.interp(count, [300, 10_000], [0.85, 0.4]), **style}
    if points.shape[1] == 3:
        style["depthshade"] = False  # faded colours would not match the legend
    return ax.scatter(
        *points.T, s=marker_area(count), linewidths=0, rasterized=count > 2_000, **style
    )


def _draw_quantity(ax: Any, points: Array, labels: Labels, codes: Array) -> None:
    known = codes < len(labels.values)
    if not known.all():
        missing = _scatter(ax, points[~known], color="0.75")
        _add_key(ax, [missing], ["missing"], "")
    low, high = labels.values[[0, -1]]
    cloud = _scatter(ax, points[known], c=labels.values[codes[known]], vmin=low, vmax=high)
    bar = ax.figure.colorbar(cloud, ax=ax, pad=0.12 if points.shape[1] == 3 else 0.03)
    bar.solids.set_alpha(1)
    write(bar.ax.yaxis.label, labels.title)


def _draw_classes(ax: Any, points: Array, labels: Labels, codes: Array) -> None:
    count = len(labels.values)
    sizes = np.bincount(labels.codes, minlength=count)[:count]
    named = np.sort(np.argsort(-sizes, kind="stable")[:MAX_CLASSES])
    groups = [
        (class_name(labels.values[code]), codes == code, f"C{i % 10}", MARKERS[i // 10])
        for i, code in enumerate(named)
    ]
    if count > len(named):
        others = (codes < count) & ~np.isin(codes, named)
        groups.append((f"{count - len(named):,} more", others, "0.75", "o"))
    if np.any(codes == count):
        groups.append(("missing", codes == count, "0.2", "X"))

    # Small classes go on top, where large ones cannot bury them.
    clouds = [
        _scatter(ax, points[inside], color=color, marker=marker, zorder=2 - inside.mean())
        for _, inside, color, marker in groups
    ]
    # Classes of like size share a marker size; only a rare one in a crowd stands out.
    for cloud, (_, inside, _, _) in zip(clouds, groups, strict=True):
        cloud.set_sizes(
            [
                marker_area(len(points))
                if inside.sum() > 100
                else marker_area(min(len(points), 1_000))
            ]
        )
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
