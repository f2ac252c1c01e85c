"""Reading a plot back from its artists, and the plain SVD to compare it with."""

from itertools import combinations

import numpy as np
from matplotlib.text import Text

SPECIES = np.repeat([0, 1, 2], 50)
NAMES = ["a", "b", "c", "d"]


def reference(X):
    """Scores, axes and variances, with each axis's largest entry positive."""
    centred = X - X.mean(axis=0)
    _, values, axes = np.linalg.svd(centred, full_matrices=False)
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    return centred @ axes.T, axes, values**2 / (len(X) - 1)


def drawn(ax):
    return np.concatenate([cloud.get_offsets() for cloud in ax.collections])


def legend(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


def words(ax):
    return "\n".join(entry.get_text() for entry in ax.texts)


def caption_artist(ax):
    (found,) = (entry for entry in ax.texts if entry.xycoords == "axes fraction")
    return found


def caption(ax):
    return caption_artist(ax).get_text()


def named(ax):
    """The names beside points and arrows."""
    return {
        text.get_text(): text for text in ax.texts if text.get_text() and text.xycoords == "data"
    }


def render(ax):
    """Draw for real: a missing glyph or bad formula only shows now."""
    ax.figure.figure.draw_without_rendering()
    return ax


def assert_legible(ax):
    """No two texts overlap, and none leaves the axes."""
    boxes = [Text.get_window_extent(text) for text in render(ax).texts if text.get_text()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())
