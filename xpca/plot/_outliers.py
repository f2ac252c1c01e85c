"""Each row's distance within the components, against its distance from them."""

from typing import Any

import numpy as np

from .. import stats
from .._backends import Array
from ..stats._model import Model, as_float64, plain
from . import _sample
from ._axes import open_axes
from ._names import add_names
from ._points import add_key, draw_points
from ._rows import features_of, read_rows
from ._text import add_notes

MAX_NAMES = 10
MAX_WORST = 1_000  # rows beyond the limits that a sample is sure to hold
LIMIT = {"color": "tab:red", "linewidth": 1, "linestyle": "--", "zorder": 2.5}


def outliers(
    pca: Model,
    X: Array,
    labels: Array = None,
    *,
    alpha: float = 0.05,
    reference: Array = None,
    names: Array = True,
    ax: Any = None,
) -> Any:
    """Draw each row's Q against its T², with their control limits, and name the worst rows.

    Args:
        labels: As in `scores`.
        alpha: The share of ordinary rows that should exceed each limit.
        reference: The ordinary rows that set the limits. By default, `X` itself.
        names: As in `scores`. By default, the index of `X` or else the row numbers.
    """
    pca = plain(pca)
    data = read_rows(pca, X, labels, names)
    ordinary = data.X if reference is None else features_of(pca, reference, labels, names)
    limits = stats.control_limits(pca, ordinary, alpha)
    points = np.column_stack([as_float64(x).ravel() for x in stats.samples(pca, data.X)[:2]])
    found = _sample.drawable(points)

    # Every row is judged, so no outlier is lost to the sampling.
    beyond = np.flatnonzero(np.any(points > limits, axis=1))
    excess = np.max(points[beyond] / [limit or 1 for limit in limits], axis=1)
    worst = beyond[np.argsort(-excess, kind="stable")[:MAX_WORST]]
    rows = np.union1d(_sample.choose_rows(data.count, _sample.MAX_POINTS, data.labels), worst)
    notes = [f"{note}, with the worst" for note in _sample.sample_note(len(rows), data.count)]
    rows = rows[found[rows]]

    ax = open_axes(ax)
    add_key(ax, draw_points(ax, points[rows], data.labels, rows), data.labels)
    ax.axvline(limits.t2, **LIMIT)
    ax.axhline(limits.q, **LIMIT)
    ax.update_datalim([(0, 0)])
    ax.margins(0.06)
    ax.set_xlabel("Hotelling's T² (within the components)", usetex=False)
    ax.set_ylabel("Q (squared residual)")
    count = f"{len(beyond):,} of {np.count_nonzero(found):,} rows"
    add_notes(ax, [*notes, f"Beyond the {100 * (1 - alpha):g}% limits: {count}"])
    if data.names is not None:
        named = worst[:MAX_NAMES]
        add_names(ax, points[named], data.names_of(named), points[rows])
    return ax
