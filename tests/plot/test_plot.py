"""The plots, read back from their artists and compared with a plain SVD."""

import subprocess
import sys
from contextlib import contextmanager

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA, NotFittedError, plot
from xpca._backends import backend_of
from xpca.plot import _text as text

from .artists import (
    NAMES,
    SPECIES,
    assert_legible,
    caption,
    drawn,
    legend,
    named,
    reference,
    render,
    words,
)


def assert_draws_iris(pca, X, iris, atol=1e-4):
    """Both kinds of plot show `iris`, of which `pca` keeps two components."""
    scores, axes, _ = reference(iris)
    assert_allclose(drawn(plot.scores(pca, X)), scores[:, :2], atol=atol)
    original, restored = plot.reconstruction(pca, X).collections
    expected = scores[:, :2] @ axes[:2] + iris.mean(axis=0)
    assert_allclose(original.get_offsets(), iris[:, [0, 2]], atol=atol)
    assert_allclose(restored.get_offsets(), expected[:, [0, 2]], atol=atol)


# What is drawn


def test_reconstruction_is_the_classic_figure(iris):
    petals = iris[:, 2:]
    ax = render(plot.reconstruction(PCA(1).fit(petals), petals))
    original, restored = ax.collections
    assert_array_equal(original.get_offsets(), petals)
    assert_allclose(restored.get_offsets()[0], [1.39731614, 0.20638072])
    assert matplotlib.colors.same_color(original.get_facecolor(), "red")
    assert matplotlib.colors.same_color(restored.get_facecolor(), "green")
    assert legend(ax) == ["Original", "Reconstructed (1 PC, 99.0%)"]
    box = ax.get_legend().get_window_extent().transformed(ax.transAxes.inverted())
    assert box.x1 > 0.9 and box.y0 < 0.1
    assert ax.get_xgridlines()[0].get_visible()
    assert not words(ax)


def test_reconstruction_says_which_features_it_chose(pca, iris):
    ax = plot.reconstruction(pca, iris)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Feature 0", "Feature 2")
    assert words(ax) == "2 of 4 features"


@pytest.mark.usefixtures("no_layout")
def test_scree_shows_shares_and_their_total(place, iris):
    shares = 100 * reference(iris)[2] / iris.var(axis=0, ddof=1).sum()
    ax = plot.scree(PCA(3).fit(place(iris)))
    assert_allclose([bar.get_height() for bar in ax.patches], shares[:3], rtol=1e-4)
    assert_allclose(ax.lines[0].get_ydata(), np.cumsum(shares[:3]), rtol=1e-4)
    assert words(ax).split() == ["92.5%", "5.3%", "1.7%"]


def test_scree_of_hundreds_of_components(rng):
    X = rng.normal(size=(400, 300))
    shares = 100 * reference(X)[2] / X.var(axis=0, ddof=1).sum()
    ax = render(plot.scree(PCA().fit(X)))
    assert_allclose(ax.patches[0].get_data().values, shares)
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), np.cumsum(shares))
    assert ax.get_ylim()[1] < 2 * shares[0]
    assert len(ax.get_xticks()) < 15


@pytest.mark.parametrize("d", [5, 40])
def test_scree_greys_the_components_left_out(rng, d):
    X = rng.normal(size=(60, d))
    shares = 100 * reference(X)[2] / X.var(axis=0, ddof=1).sum()
    ax = render(plot.scree(PCA().fit(X), kept=2))
    heights = [np.atleast_1d(p.get_height() if d == 5 else p.get_data().values) for p in ax.patches]
    grey = [len(set(patch.get_facecolor()[:3])) == 1 for patch in ax.patches]
    assert_allclose(np.concatenate(heights), shares)
    assert_array_equal(np.repeat(grey, list(map(len, heights))), np.arange(d) >= 2)
    assert legend(ax.figure.axes[-1]) == [
        f"Kept ({shares[:2].sum():.1f}%)",
        "Left out",
        "Cumulative",
    ]


def test_labels_colour_the_reconstruction(iris):
    petals = iris[:, 2:]
    ax = render(plot.reconstruction(PCA(1).fit(petals), petals, labels=SPECIES))
    *classes, restored = ax.collections
    assert_array_equal([cloud.get_offsets() for cloud in classes], petals.reshape(3, 50, 2))
    assert_allclose(restored.get_offsets()[0], [1.39731614, 0.20638072])
    assert legend(ax) == ["0", "1", "2", "Reconstructed (1 PC, 99.0%)"]


def test_scores_along_chosen_components(pca, iris):
    ax = plot.scores(pca, iris, components=(2, 0))
    assert_allclose(drawn(ax), reference(iris)[0][:, [2, 0]], atol=1e-9)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PC3 (1.7%)", "PC1 (92.5%)")


@pytest.mark.parametrize("labels", [None, SPECIES, np.linspace(0, 1, 150)])
def test_three_components_give_three_axes(pca, iris, labels):
    ax = render(plot.scores(pca, iris, labels, components=range(3)))
    points = np.hstack([cloud._offsets3d for cloud in ax.collections]).T
    assert_allclose(points, reference(iris)[0][:, :3], atol=1e-9)
    assert ax.get_zlabel() == "PC3 (1.7%)"


def test_arrows_are_the_loadings_times_the_stated_factor(pca, iris):
    _, axes, variances = reference(iris)
    ax = plot.biplot(pca, iris, feature_names=NAMES)
    tips = [named(ax)[name].xy for name in NAMES]
    factor = float(caption(ax).rpartition("times ")[2])
    assert_allclose(tips, factor * axes[:2].T * np.sqrt(variances[:2]))
    assert all(ax.viewLim.contains(*tip) for tip in tips)


def test_each_plot_uses_and_returns_the_given_axes(pca, iris):
    a, b, c, d = plt.figure().subplots(4)
    assert plot.scree(pca, a) is a
    assert plot.reconstruction(pca, iris, b) is b
    assert plot.scores(pca, iris, ax=c) is c
    assert plot.biplot(pca, iris, ax=d) is d
    assert all(ax.has_data() for ax in (a, b, c, d))
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize("X", [np.ones((5, 3)), np.outer(np.arange(5), [1, 2, 3])])
def test_data_without_two_directions(X):
    pca = PCA(2).fit(X)
    assert_allclose(drawn(render(plot.biplot(pca, X)))[:, 1], 0, atol=1e-12)
    assert render(plot.scree(pca)).patches[1].get_height() < 1e-12


# What is accepted


@pytest.mark.usefixtures("no_layout")
def test_any_device_with_leading_axes(place, iris):
    X = place(iris.reshape(3, 50, 4))
    pca = PCA(2).fit(X)
    assert_draws_iris(pca, X, iris)
    ax = plot.biplot(pca, X, place(SPECIES.reshape(3, 50)))
    assert legend(ax) == ["0", "1", "2"]
    assert_allclose(ax.collections[1].get_offsets(), reference(iris)[0][50:100, :2], atol=1e-4)


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize(
    ("module", "convert"),
    [
        ("pandas", lambda pd, x: pd.DataFrame(x, index=range(150, 0, -1), columns=[3, 2, 1, 0])),
        ("scipy.sparse", lambda sparse, x: sparse.coo_matrix(x)),
        ("dask.array", lambda da, x: da.from_array(x.reshape(30, 5, 4), chunks=7)),
        ("zarr", lambda zarr, x: zarr.array(x.reshape(30, 5, 4))),
    ],
)
def test_other_containers(iris, module, convert):
    X = convert(pytest.importorskip(module), iris)
    assert_draws_iris(PCA(2).fit(X), X, iris)


def test_incremental_models(iris):
    assert_draws_iris(IncrementalPCA(2).fit(iris), iris, iris)


@pytest.mark.usefixtures("no_layout")
def test_whitened_standardized_model_that_returns_frames(iris):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(iris, columns=NAMES)
    pca = PCA(2, whiten=True, standardize=True).set_output(transform="pandas").fit(frame)
    scores, _, variances = reference(iris / iris.std(axis=0, ddof=1))
    ax = plot.biplot(pca, frame, pd.Series(SPECIES, name="species"))
    assert_allclose(drawn(ax), (scores / np.sqrt(variances))[:, :2], atol=1e-9)
    assert sorted(named(ax)) == NAMES
    assert ax.get_legend().get_title().get_text() == "species"
    assert isinstance(pca.transform(frame), pd.DataFrame)


# Labels


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["run 10", "run 9", "run 10"], ["run 9", "run 10"]),
        ([True, False, True], ["False", "True"]),
        (np.array([0.1, 2, np.nan], "float32"), ["0.1", "2", "missing"]),
        (["a", float("nan"), None], ["a", "missing"]),
        ([10, None, 9], ["9", "10", "missing"]),
        ([1, "a", b"b"], ["1", "a", "b"]),
        ([None] * 3, ["missing"]),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), ["1", "3", "missing"]),
        (np.array(["2001-01-01", "NaT", "2001-01-01"], "M8[ns]"), ["2001-01-01", "missing"]),
        (np.array([[5], [5], [7]]), ["5", "7"]),
    ],
)
def test_class_names(pca, iris, labels, expected):
    ax = plot.scores(pca, iris[:3], labels)
    assert legend(ax) == expected
    assert len(drawn(ax)) == 3


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize(
    ("module", "convert"),
    [
        ("pandas", lambda pd, x: pd.Series(x, dtype="string")),
        ("pandas", lambda pd, x: pd.array(x)),
        ("pandas", lambda pd, x: pd.Categorical(x)),
        ("polars", lambda pl, x: pl.Series(x)),
        ("pyarrow", lambda pa, x: pa.chunked_array([x])),
    ],
)
def test_columns_as_labels(pca, iris, module, convert):
    labels = convert(pytest.importorskip(module), ["y", None, "x"])
    assert legend(plot.scores(pca, iris[:3], labels)) == ["x", "y", "missing"]


def test_a_list_of_tensors_as_labels(pca, iris):
    labels = list(pytest.importorskip("torch").tensor(SPECIES))
    assert legend(plot.scores(pca, iris, labels)) == ["0", "1", "2"]


def test_a_quantity_gets_a_colour_bar(pca, iris):
    lengths = np.append(np.nan, iris[1:, 0])
    ax = render(plot.scores(pca, iris, lengths))
    missing, known = ax.collections
    assert_array_equal(known.get_array(), lengths[1:])
    assert (known.colorbar.vmin, known.colorbar.vmax) == (4.3, 7.9)
    assert len(missing.get_offsets()) == 1


def test_dates_get_a_colour_bar_of_dates(pca, iris):
    ax = render(plot.scores(pca, iris, np.datetime64("2001-01") + np.arange(150)))
    assert "2006" in [tick.get_text() for tick in ax.collections[0].colorbar.ax.get_yticklabels()]


def test_many_classes_share_one_legend_entry(pca, iris):
    ax = render(plot.scores(pca, iris, [f"c{i % 70}" for i in range(150)]))
    assert legend(ax) == [*(f"c{i}" for i in range(20)), "50 more"]
    assert len(drawn(ax)) == 150
    looks = {(*c.get_facecolor()[0], c.get_paths()[0].vertices.tobytes()) for c in ax.collections}
    assert len(looks) == 21


def test_words_are_drawn_as_written(pca, iris):
    names = ["_hidden", r"$\nonsense{$", "$5 or $6", "x" * 100 + "end"]
    ax = render(plot.biplot(pca, iris[:3], names[:3], feature_names=names))
    assert sorted(legend(ax)) == sorted(names[:3])
    assert set(named(ax)) == {*names[:3], "x" * 20 + "…" + "x" * 16 + "end"}


@pytest.fixture
def new_font(tmp_path, monkeypatch):
    """A Chinese font, of blank glyphs, that was installed after matplotlib listed its fonts."""
    family, path, font = "SimHei", str(tmp_path / "new.ttf"), FontBuilder(1000)
    glyphs = [".notdef", "blank"]
    font.setupGlyphOrder(glyphs)
    font.setupCharacterMap(dict.fromkeys(map(ord, "花萼瓣长宽度山鸢尾品种"), "blank"))
    font.setupGlyf({name: TTGlyphPen(None).glyph() for name in glyphs})
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": family, "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)

    manager = font_manager.fontManager
    older = [font for font in manager.ttflist if font.name not in text.CJK_FAMILIES]
    monkeypatch.setattr(manager, "ttflist", older)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [path])
    text.cjk_families.cache_clear()
    yield family
    text.cjk_families.cache_clear()


def test_chinese_finds_a_font(iris, new_font):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(iris, columns=["花萼长度", "花萼宽度", "花瓣长度", "花瓣宽度"])
    pca = PCA(2).fit(frame)
    ax = render(plot.biplot(pca, frame, pd.Series(["山鸢尾"] * 150, name="品种")))
    assert new_font in ax.get_legend().get_texts()[0].get_fontfamily()
    assert render(plot.reconstruction(pca, frame)).get_xlabel() == "花萼长度"


# Large data


@pytest.mark.usefixtures("no_layout")
def test_a_million_points_keep_their_rare_class(rng):
    X, labels = rng.normal(size=(1_000_000, 2)), np.arange(1_000_000) % 2
    rare = [17, 500_000, 999_999]
    labels[rare] = 2
    pca = PCA().fit(X)
    ax = render(plot.scores(pca, X, labels))
    assert len(drawn(ax)) == 20_000
    assert words(ax) == "A sample of 20,000 of 1,000,000 points"
    assert_allclose(ax.collections[2].get_offsets(), reference(X)[0][rare], atol=1e-8)
    assert ax.collections[2].zorder > ax.collections[0].zorder
    assert words(plot.reconstruction(pca, X)) == "A sample of 2,000 of 1,000,000 points"


@pytest.mark.usefixtures("no_layout")
def test_a_sample_is_spread_out_and_keeps_rows_with_their_labels(place):
    n = 30_000
    X = place(np.column_stack([np.arange(n), np.zeros(n)]).reshape(3, -1, 2))
    ax = plot.scores(PCA().fit(X), X, place(np.arange(n) + 0.5))
    assert_allclose(drawn(ax)[:, 0], ax.collections[0].get_array() - n / 2, atol=0.01)
    assert abs(drawn(ax)[:, 0].mean()) < n / 100


def test_a_thousand_features_get_the_strongest_arrows_with_legible_names(rng):
    X = rng.normal(size=(60, 1)) * rng.uniform(1, 2, 1000) + 0.1 * rng.normal(size=(60, 1000))
    X[:, :500] = X[:, :1] * 3 + 1e-3 * X[:, :500]  # arrows that all but coincide
    _, axes, variances = reference(X)
    strongest = np.argsort(variances[:2] @ axes[:2] ** 2)[-12:]
    ax = render(plot.biplot(PCA(2).fit(X), X))
    assert set(named(ax)) == {f"Feature {i}" for i in strongest}
    assert "the 12 strongest of 1,000" in words(ax)
    assert_legible(ax)


def test_rows_are_fetched_with_their_device_current(pca, iris, monkeypatch):
    """CuPy allocates on the current device, which `exact()` sets to the array's own."""
    xp = pytest.importorskip("array_api_strict")
    X, take, entered, taken_inside = xp.asarray(iris), xp.take, [], []

    @contextmanager
    def exact(backend):
        entered.append(backend.xp)
        yield
        entered.pop()

    def watched_take(*args, **kwargs):
        taken_inside.append(xp in entered)
        return take(*args, **kwargs)

    monkeypatch.setattr(type(backend_of(X)), "exact", exact)
    monkeypatch.setattr(xp, "take", watched_take)
    plot.reconstruction(pca, X)
    assert taken_inside and all(taken_inside)


# Bad input


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda pca, X: plot.scree(PCA()), NotFittedError, "not fitted"),
        (lambda pca, X: plot.scores(X, pca), TypeError, "fitted xpca.PCA .* not ndarray"),
        (lambda pca, X: plot.scree(pca, X), TypeError, "one matplotlib Axes"),
        (lambda pca, X: plot.scores(pca, X[0]), ValueError, r"shape \(4,\)"),
        (lambda pca, X: plot.scores(pca, X[:0]), ValueError, "no rows"),
        (lambda pca, X: plot.reconstruction(pca, X[:, :2]), ValueError, "X has 2 features"),
        (lambda pca, X: plot.scores(pca, X, [1, 2]), ValueError, "one label for each row"),
        (lambda pca, X: plot.scores(pca, X, "species"), ValueError, "one label for each row"),
        (lambda pca, X: plot.scores(pca, X, components=2), ValueError, "2 or 3 integers"),
        (lambda pca, X: plot.scores(pca, X, components=(0, 1.0)), ValueError, "integers"),
        (lambda pca, X: plot.scores(pca, X, components=(0, 3)), ValueError, "from 0 to 2"),
        (lambda pca, X: plot.scores(pca, X, components=(1, 1)), ValueError, "must differ"),
        (lambda pca, X: plot.biplot(pca, X, components=(0, 1, 2)), ValueError, "be 2 integers"),
        (lambda pca, X: plot.biplot(pca, X, feature_names="abcd"), ValueError, "has length 1"),
        (lambda pca, X: plot.scores(pca, X, names=["a"]), ValueError, "one name for each row"),
        (lambda pca, X: plot.scores(pca, X, ellipses=95), ValueError, "between 0 and 1"),
        (lambda pca, X: plot.scores(pca, X, ellipses=True), ValueError, "between 0 and 1"),
        (lambda pca, X: plot.scores(pca, X, components=range(3), names=True), ValueError, "two"),
        (lambda pca, X: plot.scree(pca, kept=4), ValueError, "from 0 to the model's 3"),
        (lambda pca, X: plot.outliers(pca, X, alpha=0), ValueError, "alpha must be"),
        (lambda pca, X: plot.loadings(pca, components=()), ValueError, "1 to 10 integers"),
        (lambda pca, X: plot.correlation_circle(pca, X[:, :2]), ValueError, "X has 2 features"),
        (lambda pca, X: plot.biplot(PCA(1).fit(X), X), ValueError, "larger n_components"),
        (lambda pca, X: plot.reconstruction(PCA().fit(X[:, :1]), X), ValueError, "two features"),
    ],
)
def test_bad_input_names_the_cause_and_opens_no_figure(pca, iris, call, error, message):
    with pytest.raises(error, match=message):
        call(pca, iris)
    assert not plt.get_fignums()


def test_axes_of_the_wrong_kind(pca, iris):
    with pytest.raises(ValueError, match='projection="3d"'):
        plot.scores(pca, iris, components=(0, 1, 2), ax=plt.figure().add_subplot())
    with pytest.raises(ValueError, match="ax has three"):
        plot.scores(pca, iris, ax=plt.figure().add_subplot(projection="3d"))


def test_nan_in_a_sample_is_reported_at_its_row_of_the_data(pca, rng):
    X = rng.normal(size=(50_000, 4))
    X[40_000:, 1] = np.nan
    with pytest.raises(ValueError, match=r"row 40,?000"):
        plot.scores(pca, X)


def test_without_matplotlib_only_drawing_fails():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import xpca;"
        "xpca.plot.scree(xpca.PCA().fit([[0, 1], [2, 5]]))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in result.stderr
