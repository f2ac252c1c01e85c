"""Arrows from the origin, one for each of the strongest features."""

from typing import Any

import numpy as np

from .._backends import Array
from ._names import COLOR


def strongest(vectors: Array, limit: int) -> Array:
    """The row numbers of the longest (d, m) `vectors`, longest first."""
    return np.argsort(-np.hypot.reduce(abs(vectors), axis=1), kind="stable")[:limit]


def draw_arrows(ax: Any, tips: Array, color: str = COLOR) -> Array:
    """Draw an arrow to each of the (m, 2) `tips`, and return points along their shafts."""
    style = {"arrowstyle": "-|>", "color": color, "shrinkA": 0, "shrinkB": 0, "linewidth": 1}
    for tip in tips[tips.any(axis=1)]:
        ax.annotate("", tip, (0, 0), arrowprops=style, in_layout=False)
    return np.linspace(0, tips, 40).reshape(-1, 2)


def stretch(loadings: Array, points: Array) -> float:
    """One round factor for all the arrows, which takes the longest most of the way out."""
    extent, longest = np.abs(points).max(axis=0), np.abs(loadings).max(axis=0)
    usable = (extent > 0) & (longest > 1e-6 * longest.max())  # a null component is only noise
    if not usable.any():
        return 1
    return float(f"{0.8 * np.min(extent[usable] / longest[usable]):.2g}")
