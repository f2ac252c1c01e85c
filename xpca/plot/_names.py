"""Writing names beside points, clear of each other and of what is drawn.

The method is greedy. Each name in turn tries some hundreds of spots around its point, and takes the
one of least cost. The cost is the distance from the point, plus penalties for what the spot covers.
"""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from ._text import BACKING, SMALLEST, lay_out, write

COLOR = "0.15"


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
        to_pixels(obstacles[:: 1 + len(obstacles) // 2_000]),  # 2,000 show the crowded areas.
    )
    backing = BACKING | {"alpha": 0.6, "pad": 0}
    style = {"ha": "center", "va": "center", "color": COLOR, "fontsize": "small", **style}
    style |= {"textcoords": "offset points", "bbox": backing, "zorder": 4, "in_layout": False}
    for anchor, name in zip(anchors, names, strict=True):
        if not name:
            continue
        label = ax.annotate("", anchor, (0, 0), **style)
        write(label, name)
        # A name that is wider than half the axes is written smaller, or there is no place for it.
        fit = ax.bbox.width / 2 / (label.get_window_extent().width or 1)
        if fit < 1:
            label.set_fontsize(max(SMALLEST, fit * label.get_fontsize()))
        size, start = label.get_window_extent().size, to_pixels(anchor)
        outward = np.angle(complex(*(start - to_pixels((0, 0)))))
        gap, offset = _best_spot(start, size, outward, scene)
        label.set_position(offset / point)
        scene.taken.append(np.concatenate([start + offset - size / 2, start + offset + size / 2]))
        # More than half its height away, a name could belong to another point, so it gets a line.
        if np.hypot(*gap) > size[1] / 2:
            line = {"arrowstyle": "-", "color": "0.4", "lw": 0.5, "shrinkA": 0, "shrinkB": 2}
            leader = {"textcoords": "offset points", "arrowprops": line, "in_layout": False}
            ax.annotate("", anchor, gap / point, **leader)


def _shows(artist: Any) -> bool:
    """Whether this is a legend or words. An arrow is a text without any."""
    return artist is not None and (not hasattr(artist, "get_text") or bool(artist.get_text()))


def _best_spot(start: Array, size: Array, outward: float, scene: _Scene) -> tuple[Array, Array]:
    """The steps from `start` to the edge and to the middle of a box of `size`, all in pixels."""
    # The spots lie in 24 directions, at these distances in units of the name's own height.
    directions = np.exp(2j * np.pi * np.arange(24) / 24)
    steps = np.outer([0.35, 0.8, 1.3, 2, 2.8, 3.7, 4.7, 6, 7.5, 9, 11], directions).ravel()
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
    nearer_another = np.any(distances(scene.anchors) < distances(start), axis=1)
    # Each penalty is the distance that a name would move to avoid it.
    cost = (
        np.abs(steps)
        + 1_000 * (overlaps + outside)
        + 5 * nearer_another
        + 2 * np.log2(1 + covered)
        - 0.3 * np.cos(np.angle(steps) - outward)
    )
    best = np.argmin(cost)
    return gaps[best], offsets[best]
