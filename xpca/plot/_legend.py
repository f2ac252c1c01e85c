"""A legend outside the axes, where it covers no data: beside them, or below if they are narrow.

matplotlib places it at that edge, and the figure's layout engine makes room for it.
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
    lay_out(ax)
    draw = partial(_legend, ax, handles, names, title, frameon=False)
    width, height = draw(loc="upper left").get_window_extent().size
    columns = math.ceil(height / ax.bbox.height)
    if beside and columns * width <= 0.3 * ax.bbox.width:
        legend = draw(loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)
    else:
        legend = _below(ax, draw)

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


def _below(ax: Any, draw: Any) -> Any:
    """In as many columns as fit, and in smaller text if it would take a third of the height."""
    points = 3.2 * ax.xaxis.label.get_size()  # This leaves room for the ticks and the axis label.
    for size in "small", "x-small", "xx-small":
        trial = draw(loc="upper left", fontsize=size)
        columns = max(1, int(1.1 * ax.bbox.width // trial.get_window_extent().width))
        legend = draw(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=points / trial.prop.get_size_in_points(),
            ncols=columns,
            fontsize=size,
        )
        if legend.get_window_extent().height <= ax.bbox.height / 3:
            break
    return legend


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
