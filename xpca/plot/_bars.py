"""A bar for each feature, in each of a few series."""

from itertools import cycle
from typing import Any

import numpy as np

from .._backends import Array
from ._arrows import strongest
from ._legend import add_legend
from ._points import COLORS
from ._text import SMALLEST, add_notes, lay_out, write

# A figure of the default size has room for the names of this many features.
MAX_BARS = 30


def draw_bars(ax: Any, values: Array, series: list[str], names: list[str], top: int | None) -> None:
    """Draw (m, d) `values`: all of a few features in their order, or else the `top` by strength."""
    d, shown = len(names), np.arange(len(names))
    if top or d > MAX_BARS:
        shown = strongest(np.nan_to_num(values.T), top or 20)
    hatches = ["", "////", "....", "xxxx", "\\\\\\\\"]  # These survive printing in grey.
    places, height = np.arange(len(shown)), 0.8 / len(values)
    bars = [
        ax.barh(
            places - 0.4 + (i + 0.5) * height,
            row[shown],
            height,
            color=f"tab:{color}",
            hatch=hatch,
            edgecolor="white",
            linewidth=0,
        )
        for i, (row, color, hatch) in enumerate(zip(values, COLORS, cycle(hatches)))
    ]
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=5)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    _name_ticks(ax.yaxis, places, [names[j] for j in shown])
    add_legend(ax, bars, series)
    if len(shown) < d:
        add_notes(ax, [f"The {len(shown)} strongest of {d:,} features"])

    lay_out(ax)
    # A name may fill nine tenths of its feature's row. There are 72 points in an inch.
    room = 0.9 * ax.bbox.height * 72 / ax.figure.dpi / abs(np.ptp(ax.get_ylim()))
    ax.tick_params(axis="y", labelsize=min(max(room, SMALLEST), ax.get_yticklabels()[0].get_size()))


def _name_ticks(axis: Any, places: Array, names: list[str]) -> None:
    # Tick labels are rewritten on each draw from the text given here, but keep their style.
    axis.set_ticks(places)
    labels = axis.get_ticklabels()
    for label, name in zip(labels, names, strict=True):
        write(label, name)
    axis.set_ticklabels([label.get_text() for label in labels])
