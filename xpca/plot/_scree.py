"""Each component's share of the variance."""

from numbers import Integral
from typing import Any

import numpy as np

from ..stats._model import Model, as_float64, plain
from ._axes import open_axes
from ._text import BACKING, add_legend, percent

MAX_BARS = 10  # that have room for their names


def scree(pca: Model, ax: Any = None, *, kept: int | None = None) -> Any:
    """Draw each component's share of the variance, and the running total.

    Components beyond the first `kept` are grey, to show what a smaller model would leave out.
    """
    shares = 100 * as_float64(plain(pca).explained_variance_ratio_)
    count = len(shares)
    kept = count if kept is None else kept
    if not (isinstance(kept, Integral) and 1 <= kept <= count):
        raise ValueError(f"kept must be an integer from 1 to the model's {count}, not {kept!r}.")
    numbers, total = np.arange(1, count + 1), np.cumsum(shares)
    groups = [(0, kept, "C0"), (kept, count, "0.75")][: 1 + (kept < count)]

    ax = right = open_axes(ax)
    if count <= MAX_BARS:
        bars = [ax.bar(numbers[a:b], shares[a:b], color=color) for a, b, color in groups]
        ax.set_xticks(numbers, [f"PC{number}" for number in numbers])
        for group in bars:
            names = [percent(share / 100) for share in group.datavalues]
            ax.bar_label(group, names, padding=5, fontsize="small", usetex=False, bbox=BACKING)
        (line,) = ax.plot(numbers, total, color="C1", marker="o", markersize=4)
    else:
        bars = [
            ax.stairs(shares[a:b], np.arange(a, b + 1) + 0.5, color=color, fill=True, lw=1)
            for a, b, color in groups
        ]
        ax.locator_params(axis="x", integer=True)
        ax.margins(x=0.02)
        right = ax.twinx()  # on the total's scale, many small shares would vanish
        (line,) = right.plot(numbers, total, color="C1")
        right.set_ylabel("Cumulative share (%)", usetex=False)
    right.set_ylim(0, 108)
    ax.set_xlabel("Component")
    ax.set_ylabel("Share of variance (%)", usetex=False)
    share = percent(total[kept - 1] / 100)
    names = ["Each component", f"Cumulative ({share})"]
    if kept < count:
        names = [f"Kept ({share})", "Left out", "Cumulative"]
    add_legend(right, [*bars, line], names, loc="best" if right is ax else "center right")
    return ax
