"""What the score plots add to their points: shapes, ellipses, names and captions."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import f as fisher

from xpca import PCA, plot

from .artists import (
    NAMES,
    SPECIES,
    assert_legible,
    caption,
    caption_artist,
    drawn,
    legend,
    named,
    reference,
    render,
)


def test_lines_pass_through_the_origin(pca, iris):
    horizontal, vertical = plot.scores(pca, iris).lines
    assert list(horizontal.get_ydata()) == list(vertical.get_xdata()) == [0, 0]


def test_ten_classes_differ_in_shape_alone(pca, iris):
    clouds = plot.scores(pca, iris, np.arange(150) % 10).collections
    assert len({cloud.get_paths()[0].vertices.tobytes() for cloud in clouds}) == 10


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize(("labels", "classes"), [(SPECIES, 3), (None, 1), (np.arange(150.0), 1)])
def test_ellipses_lie_at_the_f_quantile(pca, iris, labels, classes):
    ax = plot.biplot(pca, iris, labels, ellipses=0.9)
    groups = np.split(reference(iris)[0][:, :2], classes)
    for ellipse, group in zip(ax.patches, groups, strict=True):
        offsets = ellipse.get_xy() - group.mean(axis=0)
        distances = np.sum(offsets @ np.linalg.inv(np.cov(group.T)) * offsets, axis=1)
        assert_allclose(distances, 2 * fisher.ppf(0.9, 2, len(group) - 1))
        assert all(ax.viewLim.contains(*point) for point in ellipse.get_xy())
    assert "90%" in caption(ax)


def test_tiny_missing_and_flat_classes_do_not_break_ellipses(pca, iris):
    X = iris[[0, 1, 2, 3, 4, 5, 5, 5]]
    ax = render(plot.scores(pca, X, ["two", "two", None, None, None, *["same"] * 3], ellipses=0.95))
    (ellipse,) = ax.patches
    assert_allclose(np.ptp(ellipse.get_xy(), axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_the_caption_covers_no_point(rng, layout):
    X = rng.uniform(size=(3_000, 2)) * [5, 1]  # fills the corners
    ax = plt.figure(figsize=(4, 3), layout=layout).subfigures(1, 1).subplots()
    render(plot.biplot(PCA().fit(X), X, ellipses=0.5, ax=ax))
    top = caption_artist(ax).get_window_extent().y1
    assert ax.transData.transform(drawn(ax))[:, 1].min() > top


def test_a_caption_leaves_the_axes_free_to_grow(pca, iris):
    ax = plot.biplot(pca, iris)
    ax.scatter([0], [50])
    assert ax.get_ylim()[1] > 50


def test_fifty_names_are_legible_and_at_their_points(arrests):
    ax = plot.biplot(PCA(2, standardize=True).fit(arrests), arrests, names=True)
    assert set(named(ax)) == {*arrests.index, *arrests.columns}
    expected = reference((arrests / arrests.std()).to_numpy())[0][:, :2]
    assert_allclose([named(ax)[state].xy for state in arrests.index], expected)
    assert_legible(ax)


def test_in_a_crowd_only_the_outermost_are_named(rng):
    X = rng.normal(size=(500, 2)) * [100, 1]
    ax = plot.scores(PCA().fit(X), X, names=[f"row {i}" for i in range(500)])
    scores, _, variances = reference(X)
    outermost = np.argsort(np.sum(scores**2 / variances, axis=1))[-20:]
    assert set(named(ax)) == {f"row {i}" for i in outermost}
    assert caption(ax) == "Names: the 20 outermost points"


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (True, {"0", "1", "2"}),
        (False, set()),
        ([r"$\bad{$", None, float("nan")], {r"$\bad{$"}),
        (np.array([7.0, 7.5, np.nan], "float32"), {"7", "7.5"}),
        (np.datetime64("2001-01-01", "ns") + np.zeros(3, int), {"2001-01-01"}),
    ],
)
def test_kinds_of_name(pca, iris, names, expected):
    assert set(named(render(plot.scores(pca, iris[:3], names=names)))) == expected


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize("fitted_on_frame", [True, False])
@pytest.mark.parametrize(
    ("module", "make"), [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")]
)
def test_labels_and_names_may_be_columns(iris, module, make, fitted_on_frame):
    make, X = getattr(pytest.importorskip(module), make), iris[::50]
    features = dict(zip(NAMES, X.T, strict=True))
    pca = PCA(2).fit(make(features) if fitted_on_frame else X)
    frame = make({"kind": ["x", "y", "z"], **features, "id": ["p", "q", "r"]})
    ax = plot.scores(pca, frame, "kind", names="id")
    assert_allclose(drawn(ax), reference(X)[0][:, :2])
    assert legend(ax) == ["x", "y", "z"]
    assert ax.get_legend().get_title().get_text() == "kind"
    assert_allclose(named(ax)["q"].xy, drawn(ax)[1])
    with pytest.raises(ValueError, match="'sort' is not among the columns of X: 'kind', 'a'"):
        plot.scores(pca, frame, "sort")


def test_a_feature_may_be_the_label(arrests):
    ax = plot.scores(PCA(2).fit(arrests), arrests, "Murder")
    assert_allclose(ax.collections[0].get_array(), arrests["Murder"])


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize("draw", [plot.scores, plot.biplot, plot.reconstruction, plot.outliers])
def test_a_series_in_another_order_is_refused(arrests, draw):
    arrests = arrests[:8]
    pca, labels = PCA(2).fit(arrests), pd.Series(["first"] + ["other"] * 7, arrests.index[::-1])
    with pytest.raises(ValueError, match="labels has X's index in another order"):
        draw(pca, arrests, labels=labels)
    unlabelled = labels.reset_index(drop=True), labels.values
    assert_allclose(*(drawn(draw(pca, arrests, labels=x)) for x in unlabelled))


@pytest.mark.usefixtures("no_layout")
def test_gaps_are_filled_and_empty_rows_are_not_drawn(iris):
    X = iris.copy()
    X[0], X[5, 2] = np.nan, np.nan
    pca = PCA(2, missing="impute").fit(X)
    complete = pca.impute(X[1:])
    assert_allclose(drawn(plot.biplot(pca, X, SPECIES)), reference(complete)[0][:, :2], atol=1e-3)
    original = plot.reconstruction(pca, X).collections[0].get_offsets()
    assert_allclose(original, complete[:, [0, 2]])
    assert caption(plot.outliers(pca, X)).endswith("of 149 rows")
    with pytest.raises(ValueError, match="every value is missing"):
        plot.scores(pca, X[:1])
