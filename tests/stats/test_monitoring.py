"""Judging new rows: their Q, its limit, the variables to blame, and rows with many gaps."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from xpca import PCA, stats

from ..backends import assert_beside, to_numpy
from ..reference import peak_bytes
from .tables import low_rank, with_gaps

# Q and its limit


@pytest.mark.parametrize(("flags", "expected"), [([5, 5, 5], 196 / 3), ([1, 0.1, 0], 0.01 / 3)])
def test_a_large_column_hides_no_residual_in_the_small_ones(place, flags, expected, rng):
    X = np.c_[rng.normal(3e5, 1e5, 500), np.eye(3)[rng.integers(3, size=500)]].astype("float32")
    pca, row = PCA(3).fit(place(X)), place(np.float32([[3e5, *flags]]))
    assert_allclose(to_numpy(stats.samples(pca, row).q), expected, rtol=1e-3)
    assert_allclose(to_numpy(pca.reconstruction_error(row)), expected, rtol=1e-3)
    assert to_numpy(stats.samples(pca, place(X)).q).max() < 1e-12


@pytest.mark.parametrize("share", [0.1, 0.3, np.linspace(0, 0.4, 10)], ids=["10%", "30%", "uneven"])
@pytest.mark.parametrize("standardize", [False, True])
def test_limits_from_rows_with_gaps_suit_complete_ones(share, standardize, rng):
    whole, new = np.split(low_rank(rng, 33_000, 10, rank=3, noise=0.3), [3_000])
    X = with_gaps(rng, whole, share)
    pca = PCA(3, standardize=standardize, missing="impute").fit(X)
    limit = stats.control_limits(pca, X).q
    assert np.mean(stats.samples(pca, new).q > limit) == pytest.approx(0.05, abs=0.02)
    assert stats.control_limits(pca, new).q == pytest.approx(limit, rel=0.1)  # with no warning


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "impute"},
        {"missing": "mean", "standardize": True},
        {"missing": "mean", "center": False, "feature_weight": np.arange(30) % 4},
    ],
)
def test_few_rows_give_the_limit_that_many_copies_of_them_do(place, options, rng):
    """The first takes the rows' Gram matrix, and the second their covariance."""
    values = with_gaps(rng, low_rank(rng, 12, 30, rank=2) + 3, 0.1)
    values[:, 5] = values[7] = np.nan
    pca = PCA(2, **options).fit(values)
    n = 12 - (options["missing"] == "impute")
    few, many = (stats.control_limits(pca, place(np.tile(values, (m, 1)))).q for m in (1, 3))
    assert few * (n - 1) / n == pytest.approx(many * (3 * n - 1) / (3 * n), rel=1e-5)


def test_the_residuals_of_wide_data_are_not_held(monkeypatch):
    monkeypatch.setattr("xpca._data.CPU_BLOCK", 2**14)
    X = sparse.random_array((200, 20_000), density=0.01, format="csr", rng=0)
    pca, found = PCA(2).fit(X), []
    assert peak_bytes(lambda: found.append(stats.control_limits(pca, X))) < 8 * np.prod(X.shape) / 8
    batches = lambda: iter([X[:90], X[90:]])  # noqa: E731
    assert_allclose(stats.control_limits(pca, batches), found[0])


@pytest.mark.parametrize("share", [0.02, 0.1])
def test_the_limit_for_gaps_that_take_means_suits_such_rows(share, rng):
    X, new = np.split(with_gaps(rng, low_rank(rng, 8000, 50, rank=3, noise=0.3), share), [2000])
    pca = PCA(3, missing="mean").fit(X)
    alarms = stats.samples(pca, new).q > stats.control_limits(pca, X).q
    assert alarms.mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("missing", ["error", "mean", "impute"])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_faulty_rows_cannot_set_the_limit(noise, missing, rng):
    ordinary, new = np.split(low_rank(rng, 1000, 10, rank=3, noise=noise), 2)
    pca = PCA(3, missing=missing).fit(ordinary)
    stats.control_limits(pca, new)
    new[100:, 4] += 1.5
    with pytest.raises(ValueError, match=r"mean Q of .* model's own .* ordinary rows"):
        stats.control_limits(pca, new)


def test_rows_that_are_too_clean_are_refused_too(iris):
    pca = PCA(2).fit(iris)
    with pytest.raises(ValueError, match="mean Q"):
        stats.control_limits(pca, (iris + pca.reconstruct(iris)) / 2)


@pytest.mark.parametrize(
    ("n", "d", "k", "m"), [(20, 5, 2, 3), (50, 200, 20, 50), (30, 30, 10, 500)]
)
def test_ordinary_new_rows_are_accepted(n, d, k, m, rng):
    for _ in range(10):
        fitted, new = np.split(low_rank(rng, n + m, d, rank=2), [n])
        assert stats.control_limits(PCA(k).fit(fitted), new).q > 0


# Contributions


def test_contributions_follow_their_definition(place, iris):
    X, Z = place(iris.reshape(3, 50, 4)), (iris - iris.mean(axis=0)) / iris.std(axis=0, ddof=1)
    pca = PCA(2, standardize=True, whiten=True).fit(iris)
    found, rows = stats.outlier_contributions(pca, X), stats.samples(pca, X)
    U, s, V = np.linalg.svd(Z, full_matrices=False)
    expected = 149 * (U[:, :2] @ V[:2]) ** 2, (U[:, 2:] * s[2:] @ V[2:]) ** 2
    for parts, wanted, total in zip(found, expected, rows, strict=False):
        assert_beside(parts, X)
        assert_allclose(to_numpy(parts), wanted.reshape(3, 50, 4), atol=1e-4)
        assert_allclose(to_numpy(parts).sum(axis=-1), to_numpy(total), 1e-5)


def test_a_planted_fault_is_found(rng):
    ordinary, new = np.split(low_rank(rng, 1000, 20, rank=3, noise=0.3), 2)
    faulty = rng.integers(20, size=500)
    new[np.arange(500), faulty] += rng.choice([-3, 3], 500)
    found = stats.outlier_contributions(PCA(3).fit(ordinary), new)
    assert np.mean(found.q.argmax(axis=1) == faulty) > 0.99


def test_contributions_and_scores_keep_the_labels_of_frames(iris):
    frame = pd.DataFrame(iris, columns=[*"abcd"], index=np.arange(150) + 7)
    frame.loc[7] = np.nan
    pca = PCA(2, missing="impute").fit(frame)
    q, scores = stats.outlier_contributions(pca, frame).q, stats.least_squares_scores(pca, frame)
    assert q.index.equals(frame.index) and q.columns.equals(frame.columns)
    assert scores.index.equals(frame.index) and list(scores) == ["PC1", "PC2"]
    assert list(q.index[q.isna().any(axis=1)]) == [7]
    table = pa.table(frame.reset_index(drop=True))
    assert_allclose(stats.outlier_contributions(pca, table).q["c"], q["c"])


# Least-squares scores


@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}, {"center": False}])
def test_scores_are_each_rows_least_squares(place, dtype, options, rng):
    whole = (low_rank(rng, 80, 7, rank=3) + 2).astype(dtype)
    values, pca = with_gaps(rng, whole, 0.4), PCA(3, **options).fit(whole)
    expected = np.full((80, 3), np.nan)
    for scores, z in zip(expected, (values - pca.mean_) / pca.scale_, strict=True):
        if (known := ~np.isnan(z)).sum() >= 3:
            axes = pca.loadings_ if pca.whiten else pca.components_.T
            scores[:] = np.linalg.lstsq(axes[known].astype(float), z[known])[0]
    assert 0 < np.isnan(expected).mean() < 0.3
    assert_beside(found := stats.least_squares_scores(pca, X := place(values)), X)
    tolerance = 1e-7 if dtype == "float64" else 1e-2
    resolved = place.has_float64 | ~(np.abs(expected).max(axis=1) > 30)  # or all but singular
    assert_allclose(to_numpy(found)[resolved], expected[resolved], tolerance, tolerance)
    assert_allclose(stats.least_squares_scores(pca, whole), pca.transform(whole), atol=1e-4)


def test_scores_of_sparsely_observed_rows_do_not_shrink(rng):
    fitted, new = np.split(low_rank(rng, 600, 400, rank=2, noise=4), 2)
    pca, few = PCA(2, missing="impute").fit(fitted), with_gaps(rng, new, 0.95)
    truth = pca.transform(new)
    for scores, slope in (stats.least_squares_scores(pca, few), 1), (pca.transform(few), 0.55):
        assert np.sum(scores * truth) / np.sum(truth**2) == pytest.approx(slope, abs=0.12)


def test_values_that_say_nothing_of_a_component_are_too_few(rng):
    a, b = np.linalg.qr(rng.normal(size=(30, 2))).Q.T * [[3], [1]]
    pca = PCA(3, center=False).fit(np.c_[a, a, a, b])  # the third is null
    scores = stats.least_squares_scores(pca, [[1, 1, 1, np.nan], [1, np.nan, np.nan, 2]])
    assert_allclose(scores, [[np.nan] * 3, [3**0.5, 2, 0]], atol=1e-12)
