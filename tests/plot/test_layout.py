"""Figures are true and legible, from one journal column wide."""

import numpy as np
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure

from xpca import PCA, plot

from .artists import SPECIES, caption_artist, named, render

LONG = np.array(["Iris setosa", "Iris versicolor", "Iris virginica"])[SPECIES]
TYPES = [f"cell type number {i % 18}" for i in range(150)]
FIGURES = {
    "scores": lambda pca, X, ax: plot.scores(pca, X, LONG, ellipses=0.95, ax=ax),
    "many classes": lambda pca, X, ax: plot.scores(pca, X, TYPES, ax=ax),
    "biplot": lambda pca, X, ax: plot.biplot(pca, X, SPECIES, ax=ax),
    "outliers": lambda pca, X, ax: plot.outliers(pca, X, LONG, ax=ax),
    "reconstruction": lambda pca, X, ax: plot.reconstruction(pca, X, ax=ax),
    "falling": lambda _, X, ax: plot.reconstruction(PCA(1).fit(Y := X[:, 2:] * [1, -1]), Y, ax=ax),
    "scree": lambda pca, X, ax: plot.scree(pca, kept=2, threshold=0.1, ax=ax),
    "loadings": lambda pca, X, ax: plot.loadings(pca, ax=ax),
    "contributions": lambda pca, X, ax: plot.contributions(pca, X[0], top=3, ax=ax),
}


@pytest.mark.parametrize(
    ("size", "layout"), [((3.4, 2.8), "constrained"), ((3.4, 2.8), None), ((7, 4), "constrained")]
)
@pytest.mark.parametrize("name", FIGURES)
def test_the_legend_is_in_the_figure_and_covers_nothing(name, size, layout, pca, iris):
    figure = Figure(size, layout=layout)
    ax = render(FIGURES[name](pca, iris, figure.subplots()))
    box = ax.get_legend().get_window_extent()
    for other in ax, ax.xaxis.label:
        assert not box.overlaps(other.get_window_extent())
    assert all(figure.bbox.padded(8).contains(*corner) for corner in box.corners())
    assert ax.bbox.width > 0.4 * figure.bbox.width and ax.bbox.height > 0.35 * figure.bbox.height
    if any(text.xycoords == "axes fraction" for text in ax.texts):
        assert caption_artist(ax).get_window_extent().x1 < ax.bbox.x1


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("size", [(3.4, 5), (9, 3)])
def test_angles_are_drawn_as_they_are(size, shared, pca, iris):
    first, second = Figure(size, layout="constrained").subplots(2, sharex=shared, sharey=shared)
    plot.scores(pca, iris, SPECIES, components=(0, 2), ax=first)
    render(plot.biplot(pca, iris, feature_names=[*"abcd"], ax=second))
    for ax in first, second:
        across, up = np.diff(ax.transData.transform([(0, 0), (1, 1)]), axis=0)[0]
        assert across == pytest.approx(up, rel=0.01)
    tips = second.transData.transform([(0, 0), named(second)["a"].xy, named(second)["b"].xy])
    drawn = np.angle(complex(*tips[2] - tips[0]) / complex(*tips[1] - tips[0]))
    a, b = (complex(*row) for row in pca.loadings_[:2, :2])
    assert drawn == pytest.approx(np.angle(b / a), abs=0.01)


def test_the_figure_stays_the_users_to_change(pca, iris):
    figure, widths = Figure(), []
    ax = figure.subplots()
    for _ in range(3):
        ax.clear()
        widths.append(plot.scores(pca, iris, LONG, ax=ax).get_position().width)
    assert widths[2] == pytest.approx(widths[0], rel=0.03)
    figure.tight_layout()
    assert render(ax).get_legend().get_window_extent().x1 < figure.bbox.x1
    ax.set(xlim=(-2, 2), ylim=(-4, 4))
    assert (render(ax).get_xlim(), ax.get_ylim()) == ((-2, 2), (-4, 4))


def test_three_components_share_a_scale_too(pca, iris):
    ax = render(plot.scores(pca, iris, components=(0, 1, 2)))
    scales = np.ptp([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()], axis=1) / ax.get_box_aspect()
    assert np.ptp(scales) < 0.01 * scales[0]


@pytest.mark.parametrize("style", [{"axes.labelsize": 7}, {"xtick.labelsize": 16}])
def test_the_legend_clears_labels_of_any_size(style, pca, iris):
    with rc_context(style):
        ax = render(plot.scores(pca, iris, LONG, ax=Figure((3.3, 3.3), layout="constrained").gca()))
        assert ax.get_legend().get_window_extent().y1 < ax.xaxis.label.get_window_extent().y0
