"""Each component's share of the variance."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from .._backends import Array
from .._model.fitted import Fitted
from ..stats._model import Estimator, as_float64, fitted
from ..stats._parallel import ParallelAnalysis
from ._axes import open_axes
from ._legend import add_legend
from ._text import BACKING, lay_out, percent

MAX_BARS = 10  # more are drawn as one staircase
NAME_WIDTH = 3  # in font sizes, of a bar that has room for its name and its share
UNLIKE = 2  # thresholds add up to a little over the total variance, and not to this many times it
ADVICE = "Give parallel_analysis the same data and the same standardize as the model."
THRESHOLD = {"color": "tab:red", "linestyle": "--", "linewidth": 1.2}


def scree(
    pca: Estimator, ax: Any = None, *, kept: int | None = None, threshold: Array = None
) -> Any:
    """Draw each component's share of the variance, and the running total.

    Components beyond the first `kept` are grey, to show what a smaller model would leave out.
    `threshold` is the result of `stats.parallel_analysis`, or variances to draw as a line.
    """
    model = fitted(pca)
    model.require_variances()
    shares = 100 * as_float64(model.shares)
    count = len(shares)
    kept = count if kept is None else kept
    if not (isinstance(kept, Integral) and 1 <= kept <= count):
        raise ValueError(f"kept must be an integer from 1 to the model's {count}, not {kept!r}.")
    chance = None if threshold is None else _as_shares(threshold, model)
    numbers, total = np.arange(1, count + 1), np.cumsum(shares)
    groups = [(0, kept, "C0"), (kept, count, "0.75")][: 1 + (kept < count)]

    # On the total's scale, shares that are many or flat would be too low to read.
    two_scales = count > MAX_BARS or total[-1] > 4 * shares.max()
    ax = right = open_axes(ax)
    if count <= MAX_BARS:
        bars = [ax.bar(numbers[a:b], shares[a:b], color=color) for a, b, color in groups]
        lay_out(ax)
        roomy = ax.bbox.width * 72 / ax.figure.dpi > count * NAME_WIDTH * ax.xaxis.label.get_size()
        ax.set_xticks(numbers, [f"PC{number}" if roomy else number for number in numbers])
        # A threshold, or a total on another scale, would run through the bars' labels.
        for group in bars if roomy and chance is None and not two_scales else []:
            names = [percent(share / 100) for share in group.datavalues]
            ax.bar_label(group, names, padding=5, fontsize="small", usetex=False, bbox=BACKING)
    else:
        bars = [
            ax.stairs(shares[a:b], np.arange(a, b + 1) + 0.5, color=color, fill=True, lw=1)
            for a, b, color in groups
        ]
        ax.locator_params(axis="x", integer=True)
        ax.margins(x=0.02)
    if two_scales:
        right = ax.twinx()
        right.set_ylabel("Cumulative share (%)", usetex=False)
    marker = "o" if count <= MAX_BARS else ""
    (line,) = right.plot(numbers, total, color="C1", marker=marker, markersize=4)
    highest = total[-1] if chance is None or two_scales else max(total[-1], chance.max())
    right.set_ylim(0, 108 if highest > 75 or not highest else 1.15 * highest)
    ax.set_xlabel("Component")
    ax.set_ylabel("Share of variance (%)", usetex=False)
    share = percent(total[kept - 1] / 100)
    names = ["Each component", f"Cumulative ({share})"]
    if kept < count:
        names = [f"Kept ({share})", "Left out", "Cumulative"]
    lines = [line]
    if chance is not None:
        marker = "_" if count <= MAX_BARS else ""
        lines += ax.plot(numbers[: len(chance)], chance, marker=marker, **THRESHOLD)
        names.append("Threshold")
    add_legend(right, [*bars, *lines], names)
    return ax


def _as_shares(threshold: Any, model: Fitted) -> Array:
    """Variances, as percentages of the model's total, for as many as it has components."""
    given, (k, d) = getattr(threshold, "threshold", threshold), model.components.shape
    try:
        given = as_float64(given)
    except (TypeError, ValueError):
        given = np.array(np.nan)
    if given.ndim > 1 or not given.size or not (np.isfinite(given) & (given >= 0)).all():
        raise ValueError(
            "threshold must be the result of stats.parallel_analysis, a variance for each "
            "component, or one variance for all."
        )
    if isinstance(threshold, ParallelAnalysis):
        _require_same_analysis(as_float64(threshold.observed), model)
    first, share = as_float64(model.deviations)[0] or 1.0, as_float64(model.shares)[0]
    shares = given / first / first * share
    if given.shape == (min(model.rows, d),) and not 1 / UNLIKE < shares.sum() < UNLIKE:
        raise ValueError(
            f"The thresholds add up to {shares.sum():.3g} times the model's variance. {ADVICE}"
        )
    return 100 * (shares[:k] if given.ndim else np.full(k, shares))


def _require_same_analysis(observed: Array, model: Fitted) -> None:
    """The `observed` variances of a parallel analysis must be those that the plot will show."""
    first, share = as_float64(model.deviations)[0] ** 2, as_float64(model.shares)[0]
    total = observed.sum()
    # Standardized columns have a variance of 1 each, so their total is a whole number.
    standardized = total >= 0.5 and math.isclose(total, round(total), rel_tol=1e-5)
    # The analysis may be of a sample of the rows. If only one of the two is standardized, they
    # agree only if the columns had unit variances already.
    tolerance = 0.15 if standardized == model.options.standardize else 0.02
    if not np.allclose([observed[0], total * share], first, rtol=tolerance, atol=0):
        advice = ADVICE + ' It fills gaps as missing="mean" does.' * (model.gap_noise is not None)
        raise ValueError(
            f"The parallel analysis gives PC1 a variance of {observed[0]:.3g} out of {total:.3g}, "
            f"but the model gives it {first:.3g} out of {first / (share or 1):.3g}. {advice}"
        )
