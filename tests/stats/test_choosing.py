"""Cross-validation and the bootstrap, against their definitions and against the truth."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA, stats

from ..backends import assert_beside, to_numpy
from ..reference import peak_bytes
from .tables import low_rank, with_gaps


def by_regression(X, most, standardize, folds=5):
    """Predict each held-out entry from the others that its row has, one regression at a time."""
    dealt, (_, d), errors = np.random.default_rng(0).permutation(len(X)) % folds, X.shape, []
    for fold in range(folds):
        train = X[dealt != fold]
        mean = np.nanmean(train, axis=0)
        train = np.nan_to_num(train - mean)
        scale = train.std(axis=0, ddof=1) if standardize else 1
        values, axes = np.linalg.eigh(np.cov((train / scale).T))
        spectra = (np.r_[[values[: d - k].mean()] * (d - k), values[d - k :]] for k in range(d))
        models = [axes * next(spectra) @ axes.T for _ in range(most + 1)]
        for z in (X[dealt == fold] - mean) / scale:
            for j in (known := np.flatnonzero(~np.isnan(z))):
                rest = known[known != j]
                slopes = [np.linalg.solve(C[np.ix_(rest, rest)], C[rest, j]) for C in models]
                errors.append([z[j] - z[rest] @ slope for slope in slopes])
    return np.mean(np.square(errors), axis=0)


@pytest.mark.parametrize(
    ("shape", "share", "standardize"),
    [((40, 6), 0, True), ((40, 6), 0.3, False), ((12, 20), 0.1, True)],
)
def test_errors_are_those_of_regression(place, dtype, shape, share, standardize, rng):
    values = with_gaps(rng, low_rank(rng, *shape, rank=2) * 3 + 5, share).astype(dtype)
    found = stats.cross_validate(X := place(values), 4, standardize=standardize)
    assert_beside(found.errors, X)
    assert found.errors.dtype == X.dtype
    expected = by_regression(values.astype(float), 4, standardize)
    assert_allclose(to_numpy(found.errors), expected, 1e-9 if dtype == "float64" else 1e-4)
    assert found.n_components == expected.argmin()


@pytest.mark.parametrize(
    ("shape", "rank", "share"),
    [((300, 30), 4, 0), ((300, 30), 0, 0), ((300, 30), 4, 0.1), ((40, 300), 4, 0)],
)
def test_the_rank_is_recovered(shape, rank, share, rng):
    tables = (with_gaps(rng, low_rank(rng, *shape, rank), share) for _ in range(10))
    found = [stats.cross_validate(X, 8, standardize=False).n_components for X in tables]
    assert found.count(rank) >= 9


def test_the_defaults_recover_the_rank_even_where_the_error_only_levels_off(rng):
    assert stats.cross_validate(low_rank(rng, 300, 30, rank=4)).n_components == 4
    found = stats.cross_validate(low_rank(rng, 3000, 30, rank=4))
    assert found.n_components == 4 < found.errors.argmin()


@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
def test_neither_units_nor_one_stray_value_change_the_choice(size, rng):
    X = low_rank(rng, 300, 30, rank=4)
    assert stats.cross_validate(X * size, 8, standardize=False).n_components == 4
    assert stats.cross_validate(np.c_[X * size, 1e5 * (np.arange(300) == 5)], 8).n_components == 4


def test_data_with_no_noise_gets_its_rank(dtype, place, rng):
    X = low_rank(rng, 50, 8, rank=3, noise=0).astype(dtype)
    found = stats.cross_validate(place(X))
    assert found.n_components == 3
    assert to_numpy(found.errors)[3] < 1e-8


def test_a_column_that_nothing_predicts_keeps_its_variance(rng):
    X = np.c_[low_rank(rng, 400, 5, rank=1, noise=0), rng.normal(size=400)].astype("float32")
    assert_allclose(stats.cross_validate(X).errors[2:], 1 / 6, rtol=0.05)


def test_columns_with_no_values_outside_a_fold_are_left_out(rng):
    X = low_rank(rng, 60, 5, rank=2)
    padded = np.c_[X, np.full((60, 2), np.nan)]
    assert_allclose(stats.cross_validate(padded).errors, stats.cross_validate(X).errors)
    padded[0, -1] = 1
    assert np.isfinite(stats.cross_validate(padded).errors).all()


@pytest.mark.parametrize("share", [0, 0.05])
def test_wide_data_needs_no_square_matrix(share, rng):
    X = with_gaps(rng, low_rank(rng, 20, 10_000, rank=2), share)
    assert peak_bytes(lambda: stats.cross_validate(X, 3)) < 8 * 10_000**2 / 20


def test_a_default_range_that_is_too_short_is_refused(monkeypatch, rng):
    monkeypatch.setattr("xpca.stats._cross_validation.MOST_BY_DEFAULT", 2)
    X = low_rank(rng, 100, 12, rank=4)
    with pytest.raises(ValueError, match="max_components up to 11"):
        stats.cross_validate(X)
    assert len(stats.cross_validate(X, 2).errors) == 3


# The bootstrap


def test_intervals_cover_the_truth(rng):
    spreads, axes = np.array([4, 2, 1, 0.5, 0.5]), np.linalg.qr(rng.normal(size=(5, 5))).Q
    variances, loadings = [], []
    for _ in range(60):
        X = rng.normal(size=(300, 5)) * spreads @ axes
        pca = PCA(2).fit(X)
        found = stats.bootstrap(pca, X, draws=100, level=0.8)
        truth = axes[:2].T * spreads[:2] * np.sign(np.vecdot(axes[:2], pca.components_))
        (low, high), (least, most) = found
        variances.append((low < spreads[:2] ** 2) & (spreads[:2] ** 2 < high))
        loadings.append((least < truth) & (truth < most))
    assert np.mean(variances) == pytest.approx(0.8, abs=0.1)
    assert np.mean(loadings) == pytest.approx(0.8, abs=0.06)


def test_axes_that_swap_or_flip_are_paired_with_the_models(rng):
    """Each row lies on one axis, so a draw moves the variances but hardly the axes."""
    X = np.kron([[1, 1], [-1, 1]], rng.choice([-1.0, 1.0], (200, 1))) * [1, 1]
    X[:200] *= 1.01
    pca = PCA(2, center=False).fit(X)
    variances, (low, high) = stats.bootstrap(pca, X)
    assert np.all((low < pca.loadings_) & (pca.loadings_ < high) & (high - low < 0.15))
    assert variances[0, 0] > variances[1, 1] * 0.99  # sorted, though the two axes trade places


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True, "feature_weight": [1, 0, 2, 3]}, {"center": False, "whiten": True}],
)
def test_each_draw_is_the_same_analysis(place, options, iris):
    X, rng, spectra = place(iris), np.random.default_rng(3), []
    found = stats.bootstrap(IncrementalPCA(2, **options).fit(X), X, draws=5, random_state=3)
    for _ in range(5):
        Z = iris[rng.integers(150, size=150)]
        Z = Z - Z.mean(axis=0) * options.get("center", True)
        Z = Z / Z.std(axis=0, ddof=1) * np.sqrt([1, 0, 2, 3]) if "standardize" in options else Z
        spectra.append(np.linalg.svd(Z).S[:2] ** 2 / 149)
    assert_allclose(to_numpy(found[0]), np.quantile(spectra, [0.025, 0.975], axis=0), 1e-4)
    assert found.loadings.shape == (2, 4, 2)
    for field in found:
        assert_beside(field, X)
        assert field.dtype == X.dtype


@pytest.mark.parametrize(("k", "missing"), [(None, "error"), (None, "mean"), (1, "impute")])
def test_wide_tables_and_gaps_are_resampled(k, missing, rng):
    X = with_gaps(rng, low_rank(rng, 12, 20, 1, noise=0.1), 0.03 * (missing != "error"))
    pca = PCA(k, missing=missing).fit(X)
    low, high = stats.bootstrap(pca, X, draws=19).explained_variance
    assert low[0] < pca.explained_variance_[0] < high[0]


def test_intervals_that_miss_the_model_are_nan(rng):
    X = low_rank(rng, 50, 2000, rank=2, noise=10)
    with pytest.warns(UserWarning, match="PC1 lies far"):
        found = stats.bootstrap(PCA(2).fit(X), X, draws=20)
    assert all(np.isnan(intervals[..., 0]).all() for intervals in found)


def test_frames_keep_their_labels(iris):
    frame, expected = (
        pd.DataFrame(iris, columns=[*"abcd"]),
        stats.bootstrap(PCA(2).fit(iris), iris, draws=3),
    )
    variances, loadings = stats.bootstrap(PCA(2).fit(frame), frame, draws=3)
    assert variances.loc["upper", "PC2"] == pytest.approx(expected.explained_variance[1, 1])
    assert_allclose(loadings.loc["lower"].loc[[*"abcd"]], expected.loadings[0])
    errors = stats.cross_validate(frame).errors
    assert (errors.name, list(errors.index)) == ("errors", [0, 1, 2, 3])

    frame = pl.from_pandas(frame)
    loadings = stats.bootstrap(PCA(2).fit(frame), frame, draws=3).loadings
    assert_allclose(loadings.filter(bound="upper", variable="b")["PC1"], expected.loadings[1, 1, 0])


def test_both_are_seeded(iris):
    pca = PCA(2).fit(iris)
    a, b, c = (stats.bootstrap(pca, iris, draws=3, random_state=s)[0] for s in (None, None, 1))
    assert_array_equal(a, b)
    assert np.all(a != c)
    a, b, c = (stats.cross_validate(iris, random_state=s).errors for s in (None, None, 1))
    assert_array_equal(a, b)
    assert np.all(a != c)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pca, X: stats.cross_validate(X, 4), "max_components must be at most 3"),
        (lambda pca, X: stats.cross_validate(X, 0.5), "max_components must be an integer"),
        (lambda pca, X: stats.cross_validate(X, folds=1), "folds must be"),
        (lambda pca, X: stats.cross_validate(X[:4]), "4 rows, which are too few for 5 folds"),
        (lambda pca, X: stats.cross_validate(X * np.nan), "no values"),
        (lambda pca, X: stats.cross_validate(np.where(X > 7.8, np.inf, X)), "infinity"),
        (lambda pca, X: stats.bootstrap(pca, X, draws=1), "draws must be"),
        (lambda pca, X: stats.bootstrap(pca, X, level=95), "level must be"),
        (lambda pca, X: stats.bootstrap(pca, np.where(X > 7.8, np.nan, X)), "row 131"),
    ],
)
def test_bad_input_names_the_cause(iris, call, message):
    with pytest.raises(ValueError, match=message):
        call(PCA(2).fit(iris), iris)
