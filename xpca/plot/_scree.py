"""Each component's share of the variance."""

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

# More components than this are drawn as one staircase.
MAX_BARS = 10
# Two total variances that differ by this factor are taken to be in different units.
UNLIKE = 2
ADVICE = (
    "Give parallel_analysis the model's data, with any weights applied, and the same standardize."
)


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
    if not (isinstance(kept, Integral) and 0 <= kept <= count):
        raise ValueError(f"kept must be an integer from 0 to the model's {count}, not {kept!r}.")
    chance = None if threshold is None else _as_shares(threshold, model)
    numbers, total = np.arange(1, count + 1), np.cumsum(shares)
    groups = [(a, b, color) for a, b, color in ((0, kept, "C0"), (kept, count, "0.75")) if a < b]

    # On the total's scale, shares that are many or flat would be too low to read.
    two_scales = count > MAX_BARS or total[-1] > 4 * shares.max()
    ax = right = open_axes(ax)
    if count <= MAX_BARS:
        bars = [ax.bar(numbers[a:b], shares[a:b], color=color) for a, b, color in groups]
        lay_out(ax)
        # A bar needs a width of three font sizes for its name and its share.
        roomy = ax.bbox.width * 72 / ax.figure.dpi > count * 3 * ax.xaxis.label.get_size()
        ax.set_xticks(numbers, [f"PC{number}" if roomy else number for number in numbers])
        # A threshold, or a total on another scale, would run through the bars' labels.
        if roomy and chance is None and not two_scales:
            for group in bars:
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
    share = percent(shares[:kept].sum() / 100)
    names = ["Each component", f"Cumulative ({share})"]
    if not kept:
        names = ["Left out", "Cumulative"]
    elif kept < count:
        names = [f"Kept ({share})", "Left out", "Cumulative"]
    lines = [line]
    if chance is not None:
        marker = "_" if count <= MAX_BARS else ""
        style = {"color": "tab:red", "linestyle": "--", "linewidth": 1.2, "marker": marker}
        lines += ax.plot(numbers[: len(chance)], chance, **style)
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
    first, share = as_float64(model.deviations)[0] or 1.0, as_float64(model.shares)[0]
    shares = given / first / first * share
    if isinstance(threshold, ParallelAnalysis):
        observed = as_float64(threshold.observed)
        _require_same_analysis(observed, model)
        shares = given / (observed.sum() or 1.0)  # its own total, as it may be of a sample
    elif given.shape == (min(model.rows, d),) and not 1 / UNLIKE < shares.sum() < UNLIKE:
        raise ValueError(
            f"The thresholds add up to {shares.sum():.3g} times the model's variance. {ADVICE}"
        )
    return 100 * (shares[:k] if given.ndim else np.full(k, shares))


def _require_same_analysis(observed: Array, model: Fitted) -> None:
    """The `observed` variances of a parallel analysis must be of the model's kind and size."""
    first, share = as_float64(model.deviations)[0] ** 2, as_float64(model.shares)[0]
    own, given = np.array([first, first / (share or 1.0)]), np.array([observed[0], observed.sum()])
    # The result does not record `standardize`. But a standardized column has a variance of 1, or of
    # 0 if it is constant, so the total is then a count of columns.
    count = round(given[1])
    standardized = 1 <= count <= model.components.shape[1] and abs(given[1] - count) < 1e-5 * count
    # A sample of the rows, or gaps, move the variances. If only one of the two is standardized,
    # they are the same analysis only if the columns had unit variances already.
    factor = UNLIKE if standardized == model.options.standardize else 1.02
    if np.any(given > factor * own) or np.any(own > factor * given):
        raise ValueError(
            f"The parallel analysis gives PC1 a variance of {given[0]:.3g} out of {given[1]:.3g}, "
            f"but the model gives it {own[0]:.3g} out of {own[1]:.3g}. {ADVICE}"
        )
