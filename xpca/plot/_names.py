"""Writing names beside points, clear of each other and of what is drawn."""

from typing import Any

import numpy as np

from .._backends import Array
from ._text import BACKING, lay_out, write

COLOR = "0.15"
MAX_OBSTACLES = 2_000  # enough to show where the points are crowded

# A name tries each of these directions at each of these distances, in units of its own height.
_DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)
_DISTANCES = np.array([0.35, 0.8, 1.3, 2, 2.8, 3.7, 4.7, 6, 7.5, 9, 11])
_NEEDS_LEADER = 0.5  # further than this, a name could belong to another point

# What a name avoids, priced as the distance that it would move instead.
_HIDDEN, _COVERS_POINT, _FACES_INWARD = 1_000, 2.5, 0.3

_STYLE = {
    "horizontalalignment": "center",
    "verticalalignment": "center",
    "color": COLOR,
    "fontsize": "small",
    "bbox": BACKING | {"alpha": 0.6, "pad": 0},
    "zorder": 4,
    "in_layout": False,
}
_LEADER = {
    "arrowprops": {"arrowstyle": "-", "color": "0.4", "lw": 0.5, "shrinkA": 0, "shrinkB": 2},
    "in_layout": False,
}


def add_names(ax: Any, anchors: Array, names: list[str], obstacles: Array, **style: Any) -> None:
    """Write `names` near their (m, 2) `anchors`, with the best spots for the first.

    They avoid the (p, 2) `obstacles`, and prefer the side away from the origin. Call this last,
    when the axes have their final size and limits.
    """
    if not any(names):
        return
    lay_out(ax)
    to_pixels, point = ax.transData.transform, ax.figure.dpi / 72
    obstacles = to_pixels(obstacles[:: 1 + len(obstacles) // MAX_OBSTACLES])
    taken = [a.get_window_extent().extents for a in (*ax.texts, ax.get_legend()) if _shows(a)]
    for anchor, name in zip(anchors, names, strict=True):
        if not name:
            continue
        label = ax.annotate("", anchor, (0, 0), textcoords="offset points", **_STYLE | style)
        write(label, name)
        size, start = label.get_window_extent().size, to_pixels(anchor)
        outward = np.angle(complex(*(start - to_pixels((0, 0)))))
        gap, offset = _best_spot(start, size, outward, np.array(taken), obstacles, ax.bbox.extents)
        label.set_position(offset / point)
        taken.append(np.concatenate([start + offset - size / 2, start + offset + size / 2]))
        if np.hypot(*gap) > _NEEDS_LEADER * size[1]:
            ax.annotate("", anchor, gap / point, textcoords="offset points", **_LEADER)


def _shows(artist: Any) -> bool:
    """Whether this is a legend or words. An arrow is a text without any."""
    return artist is not None and (not hasattr(artist, "get_text") or bool(artist.get_text()))


def _best_spot(
    start: Array, size: Array, outward: float, taken: Array, obstacles: Array, frame: Array
) -> tuple[Array, Array]:
    """The steps from `start` to the edge and to the middle of a box of `size`, all in pixels.

    `frame` and the rows of `taken` are boxes, as (left, bottom, right, top).
    """
    steps = np.outer(_DISTANCES, _DIRECTIONS).ravel()
    gaps = size[1] * np.column_stack([steps.real, steps.imag])
    offsets = gaps + size / 2 * gaps / np.abs(gaps).max(axis=1, keepdims=True)
    reach = size / 2 + size[1] / 8  # with a little air
    low, high = (start + offsets - reach)[:, None], (start + offsets + reach)[:, None]

    taken = taken.reshape(-1, 4)
    overlaps = np.all((low < taken[:, 2:]) & (high > taken[:, :2]), axis=2).sum(axis=1)
    outside = np.any((low < frame[:2]) | (high > frame[2:]), axis=(1, 2))
    covered = np.all((low < obstacles) & (high > obstacles), axis=2).sum(axis=1)
    cost = np.abs(steps) + _HIDDEN * (overlaps + outside) + _COVERS_POINT * np.log2(1 + covered)
    best = np.argmin(cost - _FACES_INWARD * np.cos(np.angle(steps) - outward))
    return gaps[best], offsets[best]
