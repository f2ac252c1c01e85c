"""The picture that --plot draws."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from .. import plot
from .columns import LABEL, TEXT
from .spool import Spool

MAX_POINTS, MAX_CELLS, MAX_GROUPS = 20_000, 2**24, 10


def check_figure_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot draw {path}: name it .png, .svg or .pdf.")


def draw(pca: Any, refit: Any, spool: Spool, kind: str, path: Path) -> None:
    plane = refit(2) if pca.n_components_ == 1 and len(spool.plan.features) > 2 else pca
    """Draw `pca`. The biplot shows `plane`, which has a second component even if `pca` has not."""
    names = spool.plan.features
    X, labels = _points(spool)
    with rc_context({"text.parse_math": False}), warnings.catch_warnings(record=True) as caught:
        if len(names) == 2 and pca.n_components_ == 1:
            figure = Figure((6.4, 5.2), layout="constrained")
            ax = figure.subplots()
            plot.reconstruction(pca, X, ax=ax)
            ax.set(xlabel=names[0], ylabel=names[1])
        elif plane.n_components_ == 1:
            figure = Figure(layout="constrained")
            plot.scree(pca, ax=figure.subplots())
        else:
            figure = Figure((12, 5.2), layout="constrained")
            left, right = figure.subplots(1, 2)
            plot.scree(pca, ax=left)
            plot.biplot(plane, X, labels=labels, feature_names=names, ax=right)
        figure.savefig(path, dpi=150)
    for message in (str(warning.message) for warning in caught):
        lacking = "The plot's font lacks some characters. Choose another in matplotlibrc."
        warnings.warn(lacking if "missing from" in message else message, stacklevel=1)


def _points(spool: Spool) -> tuple[Any, Any]:
    """A repeatable random sample of the rows, and their labels if they have any."""
    plan, rng = spool.plan, np.random.default_rng(0)
    share = min(MAX_POINTS, MAX_CELLS / len(plan.features)) / spool.rows
    blocks, tables = [], []
    for block, kept in zip(spool.blocks(), spool.kept(), strict=True):
        chosen = rng.random(len(block)) < share
        blocks.append(block[chosen])
        if plan.kept:
            tables.append(kept.filter(chosen))
    X = np.concatenate(blocks)
    for name in plan.ignored_as(LABEL) or plan.ignored_as(TEXT):
        cells = pa.concat_tables(tables)[name].cast(pa.string()).to_pylist()
        labels = [(cell or "").strip() for cell in cells]
        if len(set(labels)) <= min(MAX_GROUPS, len(X) - 1):
            return X, labels
        if plan.ignored[name] == LABEL:
            with suppress(ValueError):
                return X, np.array(labels, float)  # many numbers get a colour scale
            return X, labels
    return X, None
