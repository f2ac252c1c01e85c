"""The named arrows of a biplot."""

from typing import Any

import numpy as np

from .._backends import Array
from .text import BACKING, write

MAX_ARROWS = 12
COLOR = "0.15"


def draw_arrows(ax: Any, loadings: Array, names: list[str], points: Array) -> list[str]:
    """Draw the strongest (d, 2) `loadings` among `points`, and return notes for the reader."""
    strongest = np.argsort(-np.hypot(*loadings.T), kind="stable")[:MAX_ARROWS]
    stretch = _stretch(loadings[strongest], points)
    tips = loadings[strongest] * stretch
    ax.update_datalim([(0, 0), *(1.35 * tips)])  # with room for the names
    ax.autoscale_view()

    arrow = {"arrowstyle": "-|>", "color": COLOR, "shrinkA": 0, "shrinkB": 0, "linewidth": 1}
    shafts = ax.transData.transform(np.linspace(0, tips, 50).reshape(-1, 2))
    taken: list[Any] = []
    for feature, tip in zip(strongest, tips, strict=True):
        ax.annotate("", tip, (0, 0), arrowprops=arrow)
        taken.append(_add_name(ax, names[feature], tip, taken, shafts))

    which = f"the {len(tips)} strongest of {len(names):,} " if len(tips) < len(names) else ""
    return [f"Arrows: {which}loadings, times {stretch:g}"]


def _stretch(loadings: Array, points: Array) -> float:
    """One round factor for all the arrows, which takes the longest most of the way out."""
    reach, longest = np.abs(points).max(axis=0), np.abs(loadings).max(axis=0)
    usable = (reach > 0) & (longest > 1e-6 * longest.max())  # a null component is only noise
    if not usable.any():
        return 1
    return float(f"{0.8 * np.min(reach[usable] / longest[usable]):.2g}")


def _add_name(ax: Any, name: str, tip: Array, taken: list[Any], shafts: Array) -> Any:
    """Write `name` at the free spot nearest to `tip`, and return the box that it fills."""
    label = ax.annotate(
        "",
        tip,
        (0, 0),
        textcoords="offset points",
        horizontalalignment="left" if tip[0] >= 0 else "right",
        verticalalignment="center",
        color=COLOR,
        fontsize="small",
        bbox=BACKING,
        zorder=4,
    )
    write(label, name)
    box, point = label.get_window_extent(), ax.figure.dpi / 72
    shift = _free_shift(box, np.where(tip >= 0, 1, -1), taken, shafts, ax.bbox)
    label.set_position(shift / point)
    if abs(shift[1]) > box.height:  # too far from its arrow to go without a leader
        leader = {"arrowstyle": "-", "color": COLOR, "linestyle": ":", "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tip, shift / point, textcoords="offset points", arrowprops=leader, zorder=5)
    return box.translated(*shift)


def _free_shift(box: Any, outward: Array, taken: list[Any], shafts: Array, frame: Any) -> Array:
    """The least move, in pixels, that keeps `box` clear of those `taken` and inside `frame`.

    It goes a little further if that uncovers the `shafts`, which are points along the arrows.
    """
    gap = box.height / 4
    dx = np.clip(outward[0] * gap, frame.x0 + gap - box.x0, frame.x1 - gap - box.x1)

    def trouble(dy: float) -> tuple[int, bool, float]:
        spot = box.translated(dx, dy).padded(gap / 2)
        outside = spot.y0 < frame.y0 or spot.y1 > frame.y1
        detour = abs(dy - outward[1] * gap) + 6 * gap * bool(spot.count_contains(shafts))
        return spot.count_overlaps(taken), outside, detour

    return np.array([dx, min(gap * np.arange(-6 * MAX_ARROWS, 6 * MAX_ARROWS), key=trouble)])
