"""Judging new rows: their Q, the variables to blame, and rows with many gaps."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from xpca import PCA, stats

from ..backends import assert_beside, to_numpy
from .tables import low_rank, with_gaps

# Q


@pytest.mark.parametrize(("flags", "expected"), [([5, 5, 5], 196 / 3), ([1, 0.1, 0], 0.01 / 3)])
def test_a_large_column_hides_no_residual_in_the_small_ones(place, flags, expected, rng):
    X = np.c_[rng.normal(3e5, 1e5, 500), np.eye(3)[rng.integers(3, size=500)]].astype("float32")
    pca, row = PCA(3).fit(place(X)), place(np.float32([[3e5, *flags]]))
    assert_allclose(to_numpy(stats.samples(pca, row).q), expected, rtol=1e-3)
    assert_allclose(to_numpy(pca.reconstruction_error(row)), expected, rtol=1e-3)
    assert to_numpy(stats.samples(pca, place(X)).q).max() < 1e-12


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


def test_contributions_of_imputed_rows_add_up_to_their_q(place, rng):
    X = place(with_gaps(rng, low_rank(rng, 100, 8, rank=2), 0.2))
    pca = PCA(2, missing="impute").fit(X)
    parts = to_numpy(stats.outlier_contributions(pca, X).q)
    assert_allclose(parts.sum(axis=1), to_numpy(stats.samples(pca, X).q), 1e-5)
    assert parts.min() >= 0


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


@pytest.mark.shared_out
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


def test_complete_rows_score_as_in_transform_with_whiten_eps(iris):
    pca = PCA(3, whiten=True, whiten_eps=0.5).fit(iris)
    U, s, _ = np.linalg.svd(iris - iris.mean(axis=0), full_matrices=False)
    expected = (U * s / np.sqrt(s**2 / 149 + 0.5))[:, :3]
    assert_allclose(abs(stats.least_squares_scores(pca, iris)), abs(expected), atol=1e-12)


def test_scores_are_the_least_squares_for_many_components_of_many_columns(rng):
    whole = low_rank(rng, 60, 2000, rank=40)
    pca, values = PCA(40).fit(whole), with_gaps(rng, whole[:3], 0.3)
    for scores, z in zip(stats.least_squares_scores(pca, values), values - pca.mean_, strict=True):
        known = ~np.isnan(z)
        assert_allclose(scores, np.linalg.lstsq(pca.components_.T[known], z[known])[0], atol=1e-8)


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
