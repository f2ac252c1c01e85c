"""The named arrows of a biplot."""

from typing import Any

import numpy as np

from .._backends import Array
from .text import write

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
    taken: list[Any] = []
    for feature, tip in zip(strongest, tips, strict=True):
        ax.annotate("", tip, (0, 0), arrowprops=arrow)
        taken.append(_add_name(ax, names[feature], tip, taken))

    which = f"the {len(tips)} strongest of {len(names):,} " if len(tips) < len(names) else ""
    return [f"Arrows: {which}loadings, times {stretch:g}"]


def _stretch(loadings: Array, points: Array) -> float:
    """One round factor for all the arrows, which takes the longest most of the way out."""
    reach, longest = np.abs(points).max(axis=0), np.abs(loadings).max(axis=0)
    usable = (reach > 0) & (longest > 1e-6 * longest.max())  # a null component is only noise
    if not usable.any():
        return 1
    return float(f"{0.8 * np.min(reach[usable] / longest[usable]):.2g}")


def _add_name(ax: Any, name: str, tip: Array, taken: list[Any]) -> Any:
    """Write `name` at the free spot nearest to `tip`, and return the box that it fills."""
    from matplotlib.text import Text

    label = ax.annotate(
        "",
        tip,
        (0, 0),
        textcoords="offset points",
        horizontalalignment="left" if tip[0] >= 0 else "right",
        verticalalignment="center",
        color=COLOR,
        fontsize="small",
        bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
        arrowprops={"arrowstyle": "-", "color": "0.5", "linewidth": 0.5, "shrinkA": 0},
        zorder=4,
    )
    write(label, name)
    ax.get_xlim(), ax.get_ylim()  # autoscaling is lazy, and the label's place depends on it
    label.get_window_extent()
    box, frame, pixel = Text.get_window_extent(label), ax.bbox, 72 / ax.figure.dpi

    outward = np.where(tip >= 0, 1, -1)
    dx = np.clip(3 * outward[0] / pixel, frame.x0 - box.x0 + 4, frame.x1 - box.x1 - 4)
    steps = sorted(np.arange(-4 * MAX_ARROWS, 4 * MAX_ARROWS) / 2, key=lambda i: abs(i - 0.4))
    shifts = np.multiply(steps, outward[1] * box.height * 1.3)

    def trouble(dy: float) -> tuple[int, bool]:
        spot = box.translated(dx, dy).padded(1 / pixel)
        return spot.count_overlaps(taken), spot.y0 < frame.y0 or spot.y1 > frame.y1

    dy = min(shifts, key=trouble)
    label.set_position((dx * pixel, dy * pixel))
    label.arrow_patch.set_visible(abs(dy) > box.height)
    return box.translated(dx, dy)
