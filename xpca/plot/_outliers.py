"""Each row's distances within and from the components, and the features that make them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import stats
from .._backends import Array
from .._estimators.parameters import is_number, require
from ..stats._model import Estimator, as_float64, fitted, require_count
from . import _sample
from ._axes import open_axes, read_feature_names
from ._bars import draw_bars
from ._names import add_names
from ._points import add_key, draw_points
from ._rows import features_of, read_row, read_rows
from ._text import add_notes

MAX_NAMES = 10
MAX_WORST = 1_000  # rows beyond the limits that a sample is sure to hold
LIMIT = {"color": "tab:red", "linewidth": 1, "linestyle": "--", "zorder": 2.5}


def outliers(
    pca: Estimator,
    X: Array,
    labels: Array = None,
    *,
    alpha: float = 0.05,
    reference: Array = None,
    limits: tuple[float, float] | None = None,
    names: Array = True,
    ax: Any = None,
) -> Any:
    """Draw each row's Q against its T², with their control limits, and name the worst rows.

    Args:
        labels: As in `scores`.
        alpha: The share of ordinary rows that should exceed each limit.
        reference: The ordinary rows that set the limits. By default, `X` itself.
        limits: In place of those two, the result of an earlier `stats.control_limits`.
        names: As in `scores`. By default, the index of `X` or else the row numbers.
    """
    fitted(pca)
    data, level = read_rows(pca, X, labels, names), ""
    if limits is None:
        ordinary = data.X if reference is None else features_of(pca, reference, labels, names)
        limits, level = stats.control_limits(pca, ordinary, alpha), f"{100 * (1 - alpha):g}% "
    elif reference is not None:
        raise ValueError("Give either limits or the reference rows that set them, but not both.")
    limits = _read_limits(limits)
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
    key = draw_points(ax, points[rows], data.labels, rows)
    ax.axvline(limits[0], **LIMIT)
    ax.axhline(limits[1], **LIMIT)
    ax.update_datalim([(0, 0)])
    ax.margins(0.06)
    ax.set_xlabel("Hotelling's T² (within the components)", usetex=False)
    ax.set_ylabel("Q (squared residual)")
    add_key(ax, key, data.labels)
    count = f"{len(beyond):,} of {np.count_nonzero(found):,} rows"
    add_notes(ax, [*notes, f"Beyond the {level}limits: {count}"])
    if data.names is not None:
        named = worst[:MAX_NAMES]
        add_names(ax, points[named], data.names_of(named), points[rows])
    return ax


def contributions(
    pca: Estimator,
    row: Array,
    *,
    feature_names: Iterable[Any] | None = None,
    top: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw each feature's share of the T² and the Q of one `row`, which show why it stands out.

    Of many features, only the `top` strongest get bars.
    """
    fitted(pca)
    if top is not None:
        require_count("top", top)
    rows = read_row(pca, row)
    names = read_feature_names(pca, rows.names, feature_names)
    parts = np.array([as_float64(x).ravel() for x in stats.outlier_contributions(pca, rows)])
    _sample.drawable(parts)
    t2, q = totals = parts.sum(axis=1)

    ax = open_axes(ax)
    ax.set_xlabel("Contribution (%)", usetex=False)
    shares = 100 * parts / np.where(totals > 0, totals, 1)[:, None]
    draw_bars(ax, shares, [f"T² = {t2:.3g}", f"Q = {q:.3g}"], names, top)
    return ax


def _read_limits(limits: Any) -> tuple[float, float]:
    pair = list(limits) if np.iterable(limits) else []
    valid = len(pair) == 2 and all(is_number(x) and 0 <= x < np.inf for x in pair)
    require(valid, "limits", limits, "the result of stats.control_limits, or a pair (t2, q)")
    return float(pair[0]), float(pair[1])
