"""The rows beside what the model makes of them."""

from typing import Any

import numpy as np

from .._backends import Array
from ..stats._model import Estimator, as_float64, fitted, host_loadings
from . import _sample
from ._axes import open_axes, read_feature_names
from ._legend import add_legend, add_legend_in_corner
from ._points import add_key, draw_points, marker_area
from ._rows import read_rows
from ._text import add_notes, percent, write


def reconstruction(pca: Estimator, X: Array, ax: Any = None, *, labels: Array = None) -> Any:
    """Draw the rows of `X` as red triangles, and their reconstructions as green plus signs.

    Of more than two features, the two in which the model keeps most variance are drawn. With
    `labels`, the rows are coloured as in `scores`, and the reconstructions are black.
    """
    model, pca = fitted(pca), _sample.plain(pca)
    k, d = model.components.shape
    if d < 2:
        raise ValueError("This plot needs two features, but the model was fitted on one.")
    data = read_rows(pca, X, labels)
    deviations = np.hypot.reduce(host_loadings(model), axis=1)
    features = sorted(np.argsort(-deviations, kind="stable")[:2].tolist())
    # These markers are large, so 2,000 rows fill the plot. Of a very wide table fewer are taken,
    # since even sparse rows are reconstructed as dense ones.
    limit = min(2_000, max(100, 20_000_000 // d))
    rows = _sample.choose_rows(data.count, limit, data.labels)
    notes = _sample.sample_note(len(rows), data.count)
    if d > 2:
        notes.append(f"2 of {d:,} features")
    table = _sample.take_rows(pca, data.X, rows)
    restored = _sample.host_columns(_sample.apply(pca.reconstruct, table, data.X), features)
    found = _sample.drawable(restored)
    filled = pca.impute(table) if pca._expects_gaps() and not table.sparse else table
    original, restored = _sample.host_columns(filled, features)[found], restored[found]

    ax, area = open_axes(ax), marker_area(len(rows))
    names = read_feature_names(pca, data.X.names)
    write(ax.xaxis.label, names[features[0]])
    write(ax.yaxis.label, names[features[1]])
    ax.grid(True)
    ax.set_axisbelow(True)
    count = "1 PC" if k == 1 else f"{k:,} PCs"
    name = f"Reconstructed ({count}, {percent(as_float64(model.shares).sum())})"
    if data.labels:
        key = draw_points(ax, original, data.labels, rows[found])
        pluses = ax.scatter(*restored.T, s=area, color="black", marker="+", lw=0.6, zorder=2)
        add_key(ax, [*key, (pluses, name)], data.labels)
    else:
        triangles = ax.scatter(*original.T, s=area, color="red", marker="^", lw=0)
        pluses = ax.scatter(*restored.T, s=2 * area, color="green", marker="+", lw=area / 25)
        entries = [triangles, pluses], ["Original", name]
        if notes:  # They take the bottom of the axes.
            add_legend(ax, *entries)
        else:
            add_legend_in_corner(ax, *entries, np.concatenate([original, restored]))
    add_notes(ax, notes)
    return ax
