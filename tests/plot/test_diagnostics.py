"""The outlier map, the correlation circle and the loadings."""

from functools import partial
from itertools import repeat

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from xpca import PCA, plot, stats

from ..reference import peak_bytes
from ..stats.tables import beta_limit, box_limit, low_rank, with_gaps
from .artists import assert_legible, caption, drawn, legend, named, reference, render


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.usefixtures("no_layout")
def test_outliers_among_the_states(place, arrests):
    X = place(arrests.to_numpy())
    ax = plot.outliers(PCA(2, standardize=True).fit(X), X, names=arrests.index)
    scores, _, variances = reference((arrests / arrests.std()).to_numpy())
    t2, q = np.sum((scores**2 / variances)[:, :2], axis=1), np.sum(scores[:, 2:] ** 2, axis=1)
    assert_allclose(drawn(ax), np.column_stack([t2, q]), atol=1e-4)
    vertical, horizontal = ax.lines
    t2_limit, q_limit = beta_limit(50, 2), box_limit(q)
    assert_allclose(vertical.get_xdata(), t2_limit, rtol=1e-5)
    assert_allclose(horizontal.get_ydata(), q_limit, rtol=1e-5)
    beyond = arrests.index[(t2 > t2_limit) | (q > q_limit)]
    assert set(named(ax)) == set(beyond) and next(iter(named(ax))) == "Alaska"
    assert caption(ax) == f"Beyond the 95% limits: {len(beyond)} of 50 rows"


def test_limits_may_come_from_other_rows(arrests):
    pca, frame = PCA(2, standardize=True).fit(arrests), arrests.assign(region="any")
    ax = plot.outliers(pca, frame[:3], "region", reference=frame)
    assert_allclose(ax.lines[1].get_ydata(), stats.control_limits(pca, arrests).q)
    assert list(named(ax)) == ["Alaska"]


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize("m", [88, 300])
def test_faults_in_new_rows_never_set_their_own_limits(m, rng):
    ordinary, new = np.split(low_rank(rng, 300 + m, 12, rank=2), [300])
    new[::2, 3] += 12
    pca = PCA(2).fit(ordinary)
    with pytest.raises(ValueError, match=r"reference=.* limits="):
        plot.outliers(pca, new)
    with pytest.raises(ValueError, match="may be faulty"):
        plot.outliers(pca, new, reference=new)
    assert not plt.get_fignums()
    for given in {"reference": ordinary}, {"limits": stats.control_limits(pca, ordinary)}:
        ax = plot.outliers(pca, new, **given)
        assert (drawn(ax)[::2, 1] > ax.lines[1].get_ydata()[0]).all()


def test_fitted_rows_keep_their_own_t2_limit_beside_a_reference(rng):
    X, other = np.split(low_rank(rng, 700, 12, rank=2), [200])
    ax = plot.outliers(pca := PCA(2).fit(X), X, reference=other)
    assert_allclose(ax.lines[0].get_xdata(), beta_limit(200, 2))
    assert_allclose(ax.lines[1].get_ydata(), box_limit(pca.reconstruction_error(other)))


@pytest.mark.usefixtures("no_layout")
def test_a_long_loader_takes_two_numbers_a_row(rng, monkeypatch):
    monkeypatch.setattr("xpca._data.CPU_BLOCK", 2**16)
    batch, peaks = rng.normal(size=(50_000, 12)).astype("float32"), []
    for count in 10, 30:
        loader = partial(repeat, batch, count)
        peaks.append(peak_bytes(partial(plot.outliers, PCA(8).fit(loader), loader, names=False)))
    assert peaks[1] - peaks[0] < 20 * 50_000 * (2 * 8 + 4)


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize(
    "pick",
    [
        lambda X: X.loc["Alaska"],
        lambda X: X.loc[["Alaska"]],
        lambda X: X.to_numpy()[1],
        lambda X: X.to_numpy()[1].tolist(),
        lambda X: sparse.csr_array(X)[1],
        lambda X: torch.tensor(X.to_numpy(), requires_grad=True)[1],
    ],
)
def test_contributions_of_one_row(arrests, pick):
    ax = render(plot.contributions(PCA(2, standardize=True).fit(arrests), pick(arrests)))
    scores, axes, variances = reference((arrests / arrests.std()).to_numpy())
    parts = np.array([(scores[1] / variances**0.5)[:2] @ axes[:2], scores[1, 2:] @ axes[2:]]) ** 2
    assert_allclose(
        [bars.datavalues for bars in ax.containers], 100 * parts / parts.sum(1)[:, None]
    )
    assert ticks(ax) == list(arrests)
    assert legend(ax) == [f"T² = {parts[0].sum():.3g}", "Q = 4.27"]


def test_contributions_lead_with_the_faulty_feature(rng):
    X = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 60)) + rng.normal(0, 0.1, (500, 60))
    ax = plot.contributions(PCA(2).fit(X), X[0] + 3 * np.eye(60)[41], top=5)
    assert (ticks(ax)[0], len(ticks(ax))) == ("Feature 41", 5)
    assert caption(ax) == "The 5 strongest of 60 features"


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize("k", [4, 12])
def test_scree_draws_the_threshold_of_chance(k, rng):
    X = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 12)) + rng.normal(size=(80, 12))
    pca, chance = PCA(k, standardize=True).fit(X), stats.parallel_analysis(X, draws=5)
    for given, variances in (chance, chance.threshold), (chance.threshold,) * 2, (1, np.ones(12)):
        ax = plot.scree(pca, threshold=given)
        assert_allclose(ax.lines[-1].get_ydata(), 100 * variances[:k] / 12)
        assert legend(ax.figure.axes[-1])[-1] == "Threshold"


@pytest.mark.parametrize("standardize", [False, True])
def test_a_threshold_in_other_units_is_refused(standardize, iris):
    chance = stats.parallel_analysis(iris, standardize=not standardize, draws=5)
    with pytest.raises(ValueError, match="same standardize"):
        plot.scree(PCA(standardize=standardize).fit(iris), threshold=chance)
    with pytest.raises(ValueError, match="same standardize"):
        plot.scree(PCA(standardize=standardize).fit(iris), threshold=10 * chance.threshold)


def test_a_threshold_may_be_of_a_sample_or_have_gaps_and_keep_nothing(rng):
    X = rng.normal(size=(600, 6)) * [1, 2, 3, 4, 5, 6]
    chance = stats.parallel_analysis(X[:100], standardize=False, draws=5)
    ax = render(plot.scree(PCA(3).fit(X), kept=0, threshold=chance))
    assert_allclose(ax.lines[-1].get_ydata(), 100 * chance.threshold[:3] / chance.observed.sum())
    assert legend(ax) == ["Left out", "Cumulative", "Threshold"]
    X = with_gaps(rng, low_rank(rng, 200, 10, rank=2), 0.3)
    chance, pca = stats.parallel_analysis(X, draws=5), PCA(2, standardize=True, missing="impute")
    ax = plot.scree(pca.fit(X), threshold=chance)
    assert_allclose(ax.lines[-1].get_ydata(), 10 * chance.threshold[:2])


def test_any_q_beyond_a_limit_of_zero_is_named_first(rng):
    X, new = np.split(low_rank(rng, 400, 12, rank=3, noise=0), 2)
    new[:3, 0] += [0.01, 0.02, 1.5]
    assert list(named(plot.outliers(PCA(3).fit(X), new, reference=X)))[:3] == ["2", "1", "0"]


def test_a_threshold_suits_data_that_was_standardized_beforehand(iris):
    X, chance = iris / iris.std(axis=0), stats.parallel_analysis(iris, draws=5)
    ax = plot.scree(PCA().fit(X), threshold=chance)
    assert_allclose(ax.lines[-1].get_ydata(), 25 * chance.threshold, rtol=0.01)


@pytest.mark.parametrize(("d", "k"), [(25, 3), (25, 10), (25, 25), (8, 8)])
def test_flat_shares_are_tall_enough_to_read(d, k, rng):
    pca = PCA(k).fit(rng.normal(size=(2000, d)))
    ax = render(plot.scree(pca))
    assert 100 * pca.explained_variance_ratio_[0] > 0.25 * ax.get_ylim()[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pca, X: plot.outliers(pca, X, limits=(1, 2), reference=X), "not both"),
        (lambda pca, X: plot.outliers(pca, X, limits=(1, np.nan)), "limits must be"),
        (lambda pca, X: plot.outliers(pca, X, limits=0.05), "limits must be"),
        (lambda pca, X: plot.contributions(pca, X), "one row, but holds 50"),
        (lambda pca, X: plot.contributions(pca, 3), "one row"),
        (lambda pca, X: plot.contributions(pca, X.iloc[0, ::-1]), "same order"),
        (lambda pca, X: plot.loadings(pca, top=0), "top must be"),
        (lambda pca, X: plot.scree(pca, threshold="kaiser"), "threshold must be"),
        (lambda pca, X: plot.scree(pca, threshold=X), "threshold must be"),
    ],
)
def test_bad_arguments_open_no_figure(arrests, call, message):
    with pytest.raises(ValueError, match=message):
        call(PCA(2).fit(arrests), arrests)
    assert not plt.get_fignums()


@pytest.mark.usefixtures("no_layout")
def test_a_sample_keeps_the_lone_outliers(rng):
    X = rng.normal(size=(200_000, 3)) * [3, 2, 1]
    X[123_456, 2], X[7, 0] = 30, 60
    ax = plot.outliers(PCA(2).fit(X), X, alpha=0.01)
    assert list(named(ax))[:2] == ["123456", "7"]
    assert len(named(ax)) == 10
    assert_allclose(drawn(ax).max(axis=0), [400, 900], rtol=0.02)
    assert 20_000 < len(drawn(ax)) <= 21_000


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_model_without_residuals_draws_t2_alone(iris, dtype):
    ax = render(plot.outliers(PCA().fit(X := iris.astype(dtype)), X))
    scores, _, variances = reference(iris)
    t2, (limit,) = np.sum(scores**2 / variances, axis=1), ax.lines
    assert_allclose(drawn(ax), np.c_[range(150), t2], rtol=1e-3)
    assert_allclose(limit.get_ydata(), beta_limit(150, 4))
    assert caption(ax).endswith(f": {np.sum(t2 > beta_limit(150, 4))} of 150 rows")
    assert "Q" not in ax.get_xlabel() + ax.get_ylabel()


@pytest.mark.parametrize("library", ["numpy", "pandas", "polars"])
def test_the_circle_shows_correlations_rather_than_loadings(arrests, library):
    values = arrests.to_numpy()
    make = getattr(pytest.importorskip(library), "DataFrame", None)
    X = make(arrests.to_dict("list")) if make else values
    ax = plot.correlation_circle(PCA().fit(X), X, components=(2, 0))
    names = arrests.columns if make else [f"Feature {i}" for i in range(4)]
    expected = np.corrcoef(values.T, reference(values)[0][:, [2, 0]].T)[:4, 4:]
    assert_allclose([named(ax)[name].xy for name in names], expected)
    assert_allclose(np.hypot(*ax.lines[-1].get_data()), 1)
    assert ax.get_aspect() == 1
    assert_legible(ax)


def test_the_weaker_of_many_features_are_dots(rng):
    X = rng.normal(size=(50, 100))
    ax = plot.correlation_circle(PCA(2).fit(X), X)
    tips = np.array([name.xy for name in named(ax).values()])
    assert (len(tips), len(drawn(ax))) == (15, 85)
    assert np.hypot(*tips.T).min() > np.hypot(*drawn(ax).T).max()
    assert caption(ax) == "Arrows: the 15 strongest of 100 features"
    assert_legible(ax)


@pytest.mark.usefixtures("no_layout")
def test_few_loadings_are_bars(place, iris):
    names = ["a", r"$\bad{$", "_c", "50%"]
    ax = render(plot.loadings(PCA().fit(place(iris)), feature_names=names))
    _, axes, variances = reference(iris)
    expected = axes * np.sqrt(variances)[:, None]
    assert_allclose([bars.datavalues for bars in ax.containers], expected[:3], atol=1e-4)
    assert ticks(ax) == names
    assert legend(ax) == ["PC1 (92.5%)", "PC2 (5.3%)", "PC3 (1.7%)"]
    assert len({bars[0].get_hatch() for bars in ax.containers}) == 3


def test_spectra_are_curves_along_their_wavenumbers(rng):
    X, wavenumbers = rng.normal(size=(20, 50)), np.linspace(4000, 400, 50)
    pca = PCA(3).fit(X)
    pca.feature_names_in_ = wavenumbers
    ax = render(plot.loadings(pca, components=[1]))
    _, axes, variances = reference(X)
    assert_allclose(ax.lines[0].get_data(), [wavenumbers, axes[1] * np.sqrt(variances[1])])
    assert ax.get_xlim() == (4000, 400)
    assert plot.loadings(PCA(3).fit(pd.DataFrame(X, columns=wavenumbers))).get_xlim() == (4000, 400)


@pytest.mark.parametrize("name", [None, "{} nm".format, "{}cm-1".format])
def test_features_along_a_scale_are_curves(rng, name):
    pca = PCA(2).fit(rng.normal(size=(20, 51)))
    ax = render(plot.loadings(pca, feature_names=name and map(name, range(51))))
    assert_array_equal(ax.lines[0].get_xdata(), range(51))


@pytest.mark.usefixtures("no_layout")
@pytest.mark.parametrize(
    ("name", "top"),
    [("gene {}".format, None), ("{}_at".format, None), (lambda i: str(i * 7 % 51), None), (str, 5)],
)
def test_the_strongest_of_unrelated_features_are_bars(rng, name, top):
    X = rng.normal(size=(20, 51))
    ax = render(plot.loadings(PCA(2).fit(X), feature_names=map(name, range(51)), top=top))
    _, axes, variances = reference(X)
    loadings = axes[:2] * np.sqrt(variances[:2, None])
    strongest = np.argsort(-np.hypot(*loadings))[: top or 20]
    assert ticks(ax) == list(map(name, strongest))
    assert_allclose([bars.datavalues for bars in ax.containers], loadings[:, strongest])
    assert caption(ax) == f"The {top or 20} strongest of 51 features"
