"""Cross-validation and the bootstrap, against their definitions and against the truth."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.decomposition import FactorAnalysis

from xpca import PCA, IncrementalPCA, stats

from ..backends import assert_beside, to_numpy
from ..reference import peak_bytes
from .simulation import RANKS, real_table, share_with_true_rank
from .tables import low_rank, with_gaps


def by_regression(X, k, standardize, folds=5):
    """Predict each held-out entry from the others of its row, by scikit-learn's factor analysis."""
    dealt, squares = np.random.default_rng(0).permutation(len(X)) % folds, []
    for fold in range(folds):
        train = X[dealt != fold]
        if np.isnan(train).any():
            train = PCA(2, standardize=True, missing="impute").fit(train).impute(train)
        train = train - (mean := train.mean(axis=0))
        scale, C = train.std(axis=0, ddof=1), np.eye(X.shape[1])
        if k:
            model = FactorAnalysis(k, tol=1e-4, max_iter=10_000, svd_method="lapack")
            C = model.fit(train / train.std(axis=0)).get_covariance()
        for z in (X[dealt == fold] - mean) / scale:
            errors = []
            for j in (known := np.flatnonzero(~np.isnan(z))):
                rest = known[known != j]
                error = z[j] - z[rest] @ np.linalg.solve(C[np.ix_(rest, rest)], C[rest, j])
                errors.append(error if standardize else error * scale[j])
            squares.append(np.sum(np.square(errors)))
    return np.sum(squares) / np.count_nonzero(~np.isnan(X))


@pytest.mark.shared_out
@pytest.mark.parametrize(
    ("shape", "share", "standardize"),
    [((60, 10), 0, True), ((60, 10), 0.1, False), ((25, 30), 0.1, True)],
)
def test_errors_are_those_of_regression(place, dtype, shape, share, standardize, rng):
    values = with_gaps(rng, low_rank(rng, *shape, rank=2) * 3 + 5, share).astype(dtype)
    found = stats.cross_validate(X := place(values), 4, standardize=standardize)
    assert_beside(found.errors, X)
    assert (found.errors.dtype, found.errors.shape, found.n_components) == (X.dtype, (5,), 2)
    # Both factor analyses stop short of the maximum, and ours pools the noise variances a little.
    for k, tolerance in (0, 1e-3 if share else 1e-5), (2, 1e-2):
        expected = by_regression(values.astype(float), k, standardize)
        assert to_numpy(found.errors)[k] == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("standardize", [True, False])
def test_the_true_rank_is_found_in_each_design(standardize, rng):
    found = [share_with_true_rank(rng, design, 1, standardize) for design in RANKS.values()]
    assert all(found)


@pytest.mark.parametrize("noise", [0.05, 0.5])
def test_gaps_that_fall_together_add_no_component(noise, rng):
    X = low_rank(rng, 300, 21, rank=3, noise=noise)
    X[:150, :7] = np.nan
    assert stats.cross_validate(X).n_components == 3


@pytest.mark.parametrize("seed", range(3))
def test_wine_keeps_few_components(seed):
    assert 3 <= stats.cross_validate(load_wine().data, random_state=seed).n_components <= 6


@pytest.mark.parametrize("name", ["breast cancer", "diabetes", "star98", "anes96"])
def test_real_tables_keep_fewer_components_than_columns(name):
    X = real_table(name)
    assert 2 <= stats.cross_validate(X).n_components <= 0.7 * X.shape[1]


def test_a_long_table_is_sampled(rng):
    X = low_rank(rng, 400_000, 12, rank=3)
    found = []
    assert peak_bytes(lambda: found.append(stats.cross_validate(X))) < X.nbytes / 2
    assert found[0].n_components == 3


@pytest.mark.parametrize("share", [0, 0.1])
def test_a_column_that_is_given_twice_adds_one_component(share, rng):
    X = with_gaps(rng, low_rank(rng, 300, 15, rank=2), share)
    assert stats.cross_validate(np.c_[X, 2 * X[:, 0]]).n_components == 3


@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
def test_neither_units_nor_one_stray_value_change_the_choice(size, rng):
    X = low_rank(rng, 300, 30, rank=4)
    assert stats.cross_validate(X * size, 8, standardize=False).n_components == 4
    assert stats.cross_validate(np.c_[X * size, 1e5 * (np.arange(300) == 5)], 8).n_components == 4
    X[5, 3] = -9999
    assert stats.cross_validate(X * size, 8).n_components == 4


@pytest.mark.shared_out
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


@pytest.mark.parametrize("most", [0, 2, 4])
def test_the_largest_number_tried_is_no_answer(most, rng):
    X = low_rank(rng, 300, 12, rank=4)
    with pytest.raises(ValueError, match=f"still falls at {most} .* max_components up to 11"):
        stats.cross_validate(X, most)
    assert stats.cross_validate(X, 5).n_components == 4


def test_a_rank_beyond_the_default_range_is_refused(rng):
    with pytest.raises(ValueError, match="still falls at 50"):
        stats.cross_validate(low_rank(rng, 400, 90, rank=55, noise=0.1), folds=2)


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
    with pytest.warns(UserWarning, match="too close to that of another"):
        variances, (low, high) = stats.bootstrap(pca, X)
    assert np.all((low < pca.loadings_) & (pca.loadings_ < high) & (high - low < 0.15))
    assert np.isnan(variances).all()  # sorting two that nearly tie biases both


@pytest.mark.shared_out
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
    with nullcontext() if k else pytest.warns(UserWarning, match="too biased"):
        low, high = stats.bootstrap(pca, X, draws=19).explained_variance
    assert low[0] < pca.explained_variance_[0] < high[0]


@pytest.mark.parametrize("draws", [2, 50])
@pytest.mark.parametrize("leading", [[1, 1], [20, 10]])
def test_variances_of_wide_tables_that_would_miss_the_truth_are_nan(leading, draws, rng):
    X = rng.normal(size=(40, 200)) * np.sqrt([*leading, *[1] * 198])
    with pytest.warns(UserWarning, match="PC1 is too biased"):
        assert np.isnan(stats.bootstrap(PCA(2).fit(X), X, draws=draws).explained_variance).all()


def test_loadings_still_cover_the_truth_where_only_the_variance_is_nan(rng):
    covered = []
    for _ in range(5):
        axes = np.linalg.qr(rng.normal(size=(200, 200))).Q
        X = rng.normal(size=(40, 200)) * np.sqrt([25, *[1] * 199]) @ axes
        with pytest.warns(UserWarning, match="PC1 is too biased"):
            low, high = stats.bootstrap(pca := PCA(1).fit(X), X, draws=100).loadings[..., 0]
        truth = 5 * axes[0] * np.sign(axes[0] @ pca.components_[0])
        covered.append((low < truth) & (truth < high))
    assert np.mean(covered) > 0.9


def test_loadings_of_noise_are_nan(rng):
    X = rng.normal(size=(50, 2000))
    with pytest.warns(UserWarning, match="PC1 is too biased"):
        assert np.isnan(stats.bootstrap(PCA(2).fit(X), X, draws=20).loadings).all()


def test_weighted_intervals_cover_the_truth(rng):
    """Half the rows have a variance of 1 and a weight of 3, and half have 5 and 1. That makes 2."""
    covered = []
    for _ in range(30):
        heavy = rng.random(300) < 0.5
        X = rng.normal(size=(300, 2)) * np.c_[np.where(heavy, 1, 5**0.5), np.full(300, 0.1)]
        weights = np.where(heavy, 3, 1)
        pca = PCA(1).fit(X, sample_weight=weights)
        low, high = stats.bootstrap(pca, X, sample_weight=weights, draws=50).explained_variance
        covered.append(low[0] < 2 < high[0])
    assert np.mean(covered) >= 0.85


@pytest.mark.shared_out
@pytest.mark.parametrize("kind", ["counts", "a mean of 1", "a mask"])
def test_a_weighted_model_is_refused_without_its_weights(place, kind, iris, rng):
    counts = rng.integers(0, 4, 150)
    weights = {"counts": counts, "a mean of 1": np.tile([0.5, 1.5], 75), "a mask": counts > 0}[kind]
    X = place(iris)
    pca = PCA(1).fit(X, sample_weight=place(weights))
    with pytest.raises(ValueError, match="sample_weight"):
        stats.bootstrap(pca, X, draws=2)
    low, high = to_numpy(stats.bootstrap(pca, X, sample_weight=place(weights), draws=19)[0])
    assert low < to_numpy(pca.explained_variance_) < high


def test_weights_near_one_or_a_missing_row_do_not_get_past_the_refusal(rng):
    X = low_rank(rng, 300, 12, rank=3)
    with pytest.raises(ValueError, match="weights as sample_weight"):
        stats.bootstrap(PCA(2).fit(X, sample_weight=np.tile([0.9, 1.1], 150)), X[:-1])
    with pytest.raises(ValueError, match="or a random sample"):
        stats.bootstrap(PCA(2).fit(X), low_rank(rng, 299, 12, rank=3))


def test_a_truncated_model_of_a_table_with_gaps_is_resampled(rng):
    X = with_gaps(rng, low_rank(rng, 200, 12, rank=3), 0.1)
    pca = PCA(3, missing="impute").fit(X).truncate(1)
    low, high = stats.bootstrap(pca, X, draws=10).explained_variance
    assert low < pca.explained_variance_ < high


def test_a_sample_of_a_large_table_gives_its_own_intervals(rng):
    X = rng.normal(size=(5000, 3)) * [3, 1, 1]
    low, high = stats.bootstrap(PCA(1).fit(X), X[:200], draws=50).explained_variance
    assert low < X[:200, 0].var() < high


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
        (lambda pca, X: stats.bootstrap(pca, X + 1), "Give the same rows"),
        (lambda pca, X: stats.bootstrap(pca, X, sample_weight=X[:, 0]), "give no sample_weight"),
        (lambda pca, X: stats.bootstrap(pca, X, sample_weight=[1, 2]), "sample_weight has shape"),
        (lambda pca, X: stats.bootstrap(pca, X, level=95), "level must be"),
        (lambda pca, X: stats.bootstrap(pca, np.where(X > 7.8, np.nan, X)), "row 131"),
    ],
)
def test_bad_input_names_the_cause(iris, call, message):
    with pytest.raises(ValueError, match=message):
        call(PCA(2).fit(iris), iris)
