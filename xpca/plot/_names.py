"""Writing names beside points, clear of each other and of what is drawn."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from ._text import BACKING, SMALLEST, lay_out, write

COLOR = "0.15"
MAX_OBSTACLES = 2_000  # enough to show where the points are crowded

# A name tries each of these directions at each of these distances, in units of its own height.
_DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)
_DISTANCES = np.array([0.35, 0.8, 1.3, 2, 2.8, 3.7, 4.7, 6, 7.5, 9, 11])
_WIDEST = 0.5  # of the axes; a longer name is written smaller, so that there is a place for it
_NEEDS_LEADER = 0.5  # further than this, a name could belong to another point

# What a name avoids, priced as the distance that it would move instead.
_HIDDEN, _NEARER_ANOTHER, _COVERS_POINT, _FACES_INWARD = 1_000, 5, 2, 0.3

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


class _Scene(NamedTuple):
    """In pixels. A box is (left, bottom, right, top)."""

    frame: Array  # the box of the axes
    taken: list[Array]  # the boxes of the legend and of other text
    anchors: Array  # (m, 2)
    obstacles: Array  # (p, 2)


def add_names(ax: Any, anchors: Array, names: list[str], obstacles: Array, **style: Any) -> None:
    """Write `names` near their (m, 2) `anchors`, with the best spots for the first.

    They avoid the (p, 2) `obstacles`, and prefer the side away from the origin. Call this last,
    when the axes have their final size and limits.
    """
    if not any(names):
        return
    lay_out(ax)
    to_pixels, point = ax.transData.transform, ax.figure.dpi / 72
    scene = _Scene(
        ax.bbox.extents,
        [a.get_window_extent().extents for a in (*ax.texts, ax.get_legend()) if _shows(a)],
        to_pixels(anchors),
        to_pixels(obstacles[:: 1 + len(obstacles) // MAX_OBSTACLES]),
    )
    for anchor, name in zip(anchors, names, strict=True):
        if not name:
            continue
        label = ax.annotate("", anchor, (0, 0), textcoords="offset points", **_STYLE | style)
        write(label, name)
        if (fit := _WIDEST * ax.bbox.width / (label.get_window_extent().width or 1)) < 1:
            label.set_fontsize(max(SMALLEST, fit * label.get_fontsize()))
        size, start = label.get_window_extent().size, to_pixels(anchor)
        outward = np.angle(complex(*(start - to_pixels((0, 0)))))
        gap, offset = _best_spot(start, size, outward, scene)
        label.set_position(offset / point)
        scene.taken.append(np.concatenate([start + offset - size / 2, start + offset + size / 2]))
        if np.hypot(*gap) > _NEEDS_LEADER * size[1]:
            ax.annotate("", anchor, gap / point, textcoords="offset points", **_LEADER)


def _shows(artist: Any) -> bool:
    """Whether this is a legend or words. An arrow is a text without any."""
    return artist is not None and (not hasattr(artist, "get_text") or bool(artist.get_text()))


def _best_spot(start: Array, size: Array, outward: float, scene: _Scene) -> tuple[Array, Array]:
    """The steps from `start` to the edge and to the middle of a box of `size`, all in pixels."""
    steps = np.outer(_DISTANCES, _DIRECTIONS).ravel()
    gaps = size[1] * np.column_stack([steps.real, steps.imag])
    offsets = gaps + size / 2 * gaps / np.abs(gaps).max(axis=1, keepdims=True)
    extent = size / 2 + size[1] / 8  # with a little air
    low, high = (start + offsets - extent)[:, None], (start + offsets + extent)[:, None]

    def distances(points: Array) -> Array:
        return np.linalg.norm(points - np.clip(points, low, high), axis=2)

    taken = np.reshape(scene.taken, (-1, 4))
    overlaps = np.all((low < taken[:, 2:]) & (high > taken[:, :2]), axis=2).sum(axis=1)
    outside = np.any((low < scene.frame[:2]) | (high > scene.frame[2:]), axis=(1, 2))
    covered = np.all((low < scene.obstacles) & (high > scene.obstacles), axis=2).sum(axis=1)
    cost = (
        np.abs(steps)
        + _HIDDEN * (overlaps + outside)
        + _NEARER_ANOTHER * np.any(distances(scene.anchors) < distances(start), axis=1)
        + _COVERS_POINT * np.log2(1 + covered)
        - _FACES_INWARD * np.cos(np.angle(steps) - outward)
    )
    best = np.argmin(cost)
    return gaps[best], offsets[best]
