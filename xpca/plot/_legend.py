"""A legend outside the axes, where it covers no data: beside them if there is room, or below.

matplotlib anchors it to that edge, and the figure's layout engine makes room for it.
"""

import math
from functools import partial
from typing import Any

from .._backends import Array
from ._text import lay_out, write


def add_legend(
    ax: Any, handles: list[Any], names: list[str], title: str = "", *, beside: bool = True
) -> Any:
    """Call it once the axes have their labels. `beside` says whether the right side is free."""
    from matplotlib.transforms import Bbox

    lay_out(ax)
    # The legend must clear the ticks and labels of these axes, and of any twin of theirs.
    twins = [other for other in ax.figure.axes if other.bbox.bounds == ax.bbox.bounds]
    outer = Bbox.union([other.get_tightbbox() for other in twins])
    draw = partial(_legend, ax, handles, names, title, frameon=False)
    trial = draw(loc="upper left")
    width, height = trial.get_window_extent().size
    columns = math.ceil(height / ax.bbox.height)
    if not beside or columns * width > 0.3 * ax.bbox.width:  # More would squeeze the plot.
        legend = _below(ax, outer, draw)
    elif len(twins) > 1:
        pad = _in_font_sizes(outer.x1 - ax.bbox.x1, trial)
        legend = draw(loc="center left", bbox_to_anchor=(1, 0.5), borderaxespad=pad, ncols=columns)
    else:
        legend = draw(loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)

    figure = ax.figure.figure  # This is the whole figure, even if `ax` is in a subfigure.
    has_no_layout = not figure.get_layout_engine()
    if has_no_layout and all(other.get_subplotspec() for other in figure.axes):
        _make_room(figure, ax, legend)
    return legend


def add_legend_in_corner(ax: Any, handles: list[Any], names: list[str], points: Array) -> None:
    """Put it at the lower right, unless it would cover any of the (m, 2) `points` there."""
    lay_out(ax)
    box = _legend(ax, handles, names, loc="lower right").get_window_extent()
    if box.padded(box.height / 10).count_contains(ax.transData.transform(points)):
        add_legend(ax, handles, names)


def _below(ax: Any, outer: Any, draw: Any) -> Any:
    """Draw the legend under the box `outer`, in as many columns as fit.

    Its text shrinks until it takes at most 35% of that box's height.
    """
    middle = (outer.intervalx.mean() - ax.bbox.x0) / ax.bbox.width
    depth = ax.bbox.y0 - outer.y0
    if not ax.get_xlabel() and ax.axison and ax.xaxis.get_visible():
        depth += 1.5 * ax.xaxis.label.get_size() * ax.figure.dpi / 72  # The user may add a label.
    for size in "small", "x-small", "xx-small":
        trial = draw(loc="upper left", fontsize=size)
        legend = draw(
            loc="upper center",
            bbox_to_anchor=(middle, 0),
            borderaxespad=_in_font_sizes(depth, trial),
            ncols=max(1, int(outer.width // trial.get_window_extent().width)),
            fontsize=size,
        )
        if legend.get_window_extent().height <= 0.35 * outer.height:
            break
    return legend


def _in_font_sizes(pixels: float, legend: Any) -> float:
    """A legend's `borderaxespad` for that distance, plus matplotlib's usual half a font size."""
    return pixels * 72 / legend.axes.figure.dpi / legend.prop.get_size_in_points() + 0.5


def _make_room(figure: Any, ax: Any, legend: Any) -> None:
    """Apply a tight layout once, if the legend leaves the figure or covers other axes."""
    from matplotlib.layout_engine import TightLayoutEngine

    box = legend.get_window_extent()
    inside = all(figure.bbox.contains(*corner) for corner in box.corners())
    others = (other for other in figure.axes if other.bbox.bounds != ax.bbox.bounds)
    if not inside or any(box.overlaps(other.get_tightbbox()) for other in others):
        TightLayoutEngine(pad=0.5).execute(figure)


def _legend(ax: Any, handles: list[Any], names: list[str], title: str = "", **where: Any) -> Any:
    style = {"fontsize": "small", "labelspacing": 0.35, "columnspacing": 0.8, "handletextpad": 0.4}
    # The names go in afterwards, because matplotlib drops those that start with "_".
    legend = ax.legend(handles, [""] * len(handles), title=title or None, **style | where)
    texts = [legend.get_title(), *legend.get_texts()]
    for artist, name in zip(texts, [title, *names], strict=True):
        write(artist, name)
    return legend
