"""The picture that --plot draws."""

import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from .. import plot
from .._errors import warn
from .cells import trimmed
from .columns import LABEL, TEXT
from .spool import Spool


class Column(list[Any]):
    """Labels with a name, which becomes the title of their legend."""

    name = ""


def check_figure_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot draw {path}: name it .png, .svg or .pdf.")


def draw(pca: Any, refit: Callable[..., Any], spool: Spool, options: Namespace, path: Path) -> None:
    """Draw `pca` as `options` ask. `refit` gives its like with more components."""
    names, k = spool.plan.features, pca.n_components_
    X, labels, row_names = _points(spool)
    axes = [number - 1 for number in options.components or (1, 2)]
    most = min(spool.shape)
    if options.components and max(axes) >= most:
        raise ValueError(f"--components must be at most {most}, which is all that the table has.")
    with rc_context({"text.parse_math": False}), warnings.catch_warnings(record=True) as caught:
        figure = Figure((6.4, 5.2), layout="constrained")
        if len(names) == 2 and k == 1 and not options.components:
            ax = plot.reconstruction(pca, X, labels=labels, ax=figure.subplots())
            ax.set(xlabel=names[0], ylabel=names[1])
        elif len(names) == 1:
            plot.scree(pca, ax=figure.subplots())
        else:
            # To show its elbow, the scree plot has at least ten components, and five beyond k.
            shown = min(max(10, k + 5, max(axes) + 1), *spool.shape)
            fuller = refit(shown) if shown > k else pca
            if spool.gaps and fuller is not pca:
                fuller.explained_variance_ratio_ = _shares_beyond(pca, fuller)
            figure.set_figwidth(12)
            left, right = figure.subplots(1, 2)
            plot.scree(fuller, kept=k, ax=left)
            plot.biplot(
                fuller, X, labels, components=axes, names=row_names, feature_names=names, ax=right
            )
        figure.savefig(path, format=options.plot.suffix[1:], dpi=150)
    for message in (str(warning.message) for warning in caught):
        lacking = "The plot's font lacks some characters. Choose another in matplotlibrc."
        warn(lacking if "missing from" in message else message)


def _shares_beyond(pca: Any, fuller: Any) -> Any:
    """The shares of `pca`, and then the further ones of `fuller`, which fitted the filled table.

    That table lacks the noise of imputed values, so the further ones are scaled to what `pca` left.
    """
    kept, shares = pca.explained_variance_ratio_, fuller.explained_variance_ratio_
    left, left_when_filled = 1 - kept.sum(), 1 - shares[: len(kept)].sum()
    factor = left / left_when_filled if min(left, left_when_filled) > 1e-9 else 1.0
    return np.concat([kept, shares[len(kept) :] * factor])


def _points(spool: Spool) -> tuple[Any, Any, list[str] | None]:
    """A repeatable random sample of the rows, with any labels to colour them by and any names."""
    plan, rng = spool.plan, np.random.default_rng(0)
    # More than 20,000 points would hide each other, and 2**24 cells take 128 MB.
    share = min(20_000, 2**24 / len(plan.features)) / spool.rows
    blocks, tables = [], []
    for block, kept in zip(spool.blocks(), spool.kept(), strict=True):
        chosen = rng.random(len(block)) < share
        blocks.append(block[chosen])
        if plan.kept:
            tables.append(kept.filter(chosen))
    X, names = np.concatenate(blocks), None
    for column in plan.ignored_as(LABEL) + plan.ignored_as(TEXT):
        labels = Column(trimmed(pa.concat_tables(tables)[column]).to_pylist())
        labels.name, count = column, len(set(labels))
        if count <= min(10, len(X) - 1):  # Colours tell ten groups apart.
            return X, labels, names
        if plan.ignored[column] == LABEL:
            with suppress(ValueError):
                numbers = np.array(labels, float)
                # Up to 100 distinct integers name their points. Other numbers get a colour scale.
                if count < len(X) or count > 100 or np.any(numbers % 1):
                    labels[:] = numbers.tolist()
                    return X, labels, None
            if count < len(X):
                return X, labels, None
            names = labels
    return X, None, names
