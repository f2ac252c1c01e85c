"""Each row's distances within and from the components, and the features that make them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import stats
from .._backends import Array
from .._estimators.parameters import is_number, require
from ..stats._distances import measure
from ..stats._model import Estimator, as_float64, fitted, require_count, require_probability
from ..stats._monitor import limits_for
from ..stats._scaled import ScaledRows
from . import _sample
from ._axes import open_axes, read_feature_names
from ._bars import draw_bars
from ._names import add_names
from ._points import add_key, draw_points
from ._rows import features_of, read_row, read_rows
from ._text import add_notes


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

    The rows that were fitted need no more arguments. New rows need `reference` or `limits`, unless
    the model was saved with limits of its own. If no row has any Q, T² is drawn against the row.

    Args:
        labels: As in `scores`.
        alpha: The share of ordinary rows that should exceed each limit.
        reference: The ordinary rows that set the limits.
        limits: In place of those two, the result of an earlier `stats.control_limits`.
        names: As in `scores`. By default, the index of `X` or else the row numbers.
    """
    fitted(pca)
    require_probability("alpha", alpha)
    if limits is not None and reference is not None:
        raise ValueError("Give either limits or the reference rows that set them, but not both.")
    data, level = read_rows(pca, X, labels, names), ""
    distances = measure(ScaledRows(pca, data.X))
    count = np.count_nonzero(_sample.drawable(distances.values))
    if limits is None:
        ordinary = None if reference is None else features_of(pca, reference, labels, names)
        limits, level = limits_for(pca, distances, alpha, ordinary), f"{100 * (1 - alpha):g}% "
    t2_limit, q_limit = _read_limits(limits)
    values = distances.values
    values[:, 1] *= distances.unit * distances.unit  # in place, since the rows may be many
    t2, q = values.T

    # Every row is tested, and the worst thousand are drawn whether or not the sample has them.
    beyond = np.flatnonzero((t2 > t2_limit) | (q > q_limit))
    with np.errstate(divide="ignore", invalid="ignore"):  # any Q is infinitely far beyond 0
        excess = np.fmax(t2[beyond] / t2_limit, q[beyond] / q_limit)
    worst = beyond[np.lexsort([-q[beyond], -excess])[:1_000]]
    rows = np.union1d(_sample.choose_rows(data.count, _sample.MAX_POINTS, data.labels), worst)
    notes = [f"{note}, with the worst" for note in _sample.sample_note(len(rows), data.count)]
    rows, named = rows[~np.isnan(t2[rows])], worst[:10]
    limit_style = {"color": "tab:red", "linewidth": 1, "linestyle": "--", "zorder": 2.5}

    ax, t2_name = open_axes(ax), "Hotelling's T² (within the components)"
    if np.any(q > 0):
        points, anchors = values[rows], values[named]
        key = draw_points(ax, points, data.labels, rows)
        ax.axvline(t2_limit, **limit_style)
        ax.axhline(q_limit, **limit_style)
        ax.set_xlabel(t2_name, usetex=False)
        ax.set_ylabel("Q (squared residual)")
        notes.append(f"Beyond the {level}limits: {len(beyond):,} of {count:,} rows")
    else:
        points, anchors = np.column_stack([rows, t2[rows]]), np.column_stack([named, t2[named]])
        key = draw_points(ax, points, data.labels, rows)
        ax.axhline(t2_limit, **limit_style)
        ax.locator_params(axis="x", integer=True)
        ax.set_xlabel("Row")
        ax.set_ylabel(t2_name, usetex=False)
        notes.append("The components leave no residual, so there is no Q")
        notes.append(f"Beyond the {level}limit: {len(beyond):,} of {count:,} rows")
    ax.update_datalim([(0, 0)])
    ax.margins(0.06)
    add_key(ax, key, data.labels)
    add_notes(ax, notes)
    if data.names is not None:
        add_names(ax, anchors, data.names_of(named), points)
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
