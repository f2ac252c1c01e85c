"""A legend that covers no data: beside the axes if they have room to spare, and else below them."""

import math
from functools import partial
from typing import Any

import numpy as np

from .._backends import Array
from ._text import MARGIN, lay_out, write

WIDEST_BESIDE = 0.3  # of the axes' width
TALLEST_BELOW = 0.35  # of their height, past which the text gets smaller
SIZES = ("small", "x-small", "xx-small")
LABEL_HEIGHT = 1.5  # in font sizes: the room left for a label that the user may add later
STYLE = {"fontsize": SIZES[0], "labelspacing": 0.35, "columnspacing": 0.8, "handletextpad": 0.4}


def add_legend(
    ax: Any, handles: list[Any], names: list[str], title: str = "", *, beside: bool = True
) -> Any:
    """Call it once the axes have their labels. `beside` says whether that side is free."""
    from matplotlib.transforms import Bbox, offset_copy

    lay_out(ax)
    twins = [other for other in ax.figure.axes if other.bbox.bounds == ax.bbox.bounds]
    outer, inner = Bbox.union([other.get_tightbbox() for other in twins]), ax.bbox.frozen()
    draw = partial(_legend, ax, handles, names, title, frameon=False)

    def place(loc: str, anchor: tuple[float, float], pixels: Array, **style: Any) -> Any:
        x, y = np.multiply(pixels, 72 / ax.figure.dpi)
        offset = offset_copy(ax.transAxes, ax.figure.figure, x, y, units="points")
        return draw(loc=loc, bbox_to_anchor=anchor, bbox_transform=offset, **style)

    width, height = draw().get_window_extent().size
    columns = math.ceil(height / inner.height)
    if beside and columns * width <= WIDEST_BESIDE * inner.width:
        legend = place("upper left", (1, 1), (outer.x1 - inner.x1, 0), ncols=columns)
    else:
        x, y = outer.intervalx.mean() - inner.intervalx.mean(), outer.y0 - inner.y0
        if not any(other.get_xlabel() for other in twins):
            y -= LABEL_HEIGHT * ax.xaxis.label.get_size() * ax.figure.dpi / 72
        for size in SIZES:
            columns = max(1, int(outer.width // draw(fontsize=size).get_window_extent().width))
            legend = place("upper center", (0.5, 0), (x, y), ncols=columns, fontsize=size)
            if legend.get_window_extent().height <= TALLEST_BELOW * outer.height:
                break
    _make_room(ax, legend, twins)
    return legend


def add_legend_in_corner(ax: Any, handles: list[Any], names: list[str], points: Array) -> None:
    """At the lower right, unless it would cover any of the (m, 2) `points` there."""
    lay_out(ax)
    box = _legend(ax, handles, names, loc="lower right").get_window_extent()
    if box.padded(MARGIN * ax.figure.dpi / 72).count_contains(ax.transData.transform(points)):
        add_legend(ax, handles, names)


def _make_room(ax: Any, legend: Any, twins: list[Any]) -> None:
    """A figure with no layout of its own is given a tight one, once, if the legend lacks room."""
    from matplotlib.layout_engine import TightLayoutEngine

    figure, box = ax.figure.figure, legend.get_window_extent()
    if figure.get_layout_engine() or not all(other.get_subplotspec() for other in figure.axes):
        return
    inside = all(figure.bbox.contains(*corner) for corner in box.corners())
    others = (other for other in figure.axes if other not in twins)
    if not inside or any(box.overlaps(other.get_tightbbox()) for other in others):
        TightLayoutEngine(pad=0.5).execute(figure)


def _legend(ax: Any, handles: list[Any], names: list[str], title: str = "", **where: Any) -> Any:
    # The names go in afterwards, because matplotlib drops those that start with "_".
    options: dict[str, Any] = {"loc": "upper left", "title": title or None, **STYLE, **where}
    legend = ax.legend(handles, [""] * len(handles), **options)
    texts = [legend.get_title(), *legend.get_texts()]
    for artist, name in zip(texts, [title, *names], strict=True):
        write(artist, name)
    return legend
