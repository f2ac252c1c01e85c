"""missing="mean", against filling the table first."""

import io

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca import PCA, stats

from ..backends import assert_beside, to_numpy
from ..reference import assert_contract, peak_bytes


def genotypes(rng, n, d):
    """With gaps, among them a whole row; and the same with each column's mean in them."""
    X = rng.binomial(2, rng.uniform(0.2, 0.8, d), (n, d)).astype(float)
    X[rng.random((n, d)) < 0.1] = X[3] = np.nan
    return X, np.where(np.isnan(X), np.nanmean(X, axis=0), X)


@pytest.mark.shared_out("dtype")
@pytest.mark.parametrize("shape", [(60, 8), (20, 50)])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
def test_a_gap_is_its_columns_mean(place, dtype, options, shape, rng):
    values, filled = (x.astype(dtype) for x in genotypes(rng, *shape))
    pca, X = PCA(3, missing="mean", **options), place(values)
    scores, plain = pca.fit_transform(X), PCA(3, **options).fit(filled)
    assert_beside(scores, X)
    assert_contract(pca, filled)
    assert pca.n_samples_ == len(values)
    assert_allclose(to_numpy(scores), plain.transform(filled), atol=2e-3)
    assert_allclose(to_numpy(pca.impute(X)), filled, atol=1e-6)
    assert_allclose(to_numpy(stats.samples(pca, X).q), stats.samples(plain, filled).q, atol=2e-3)


@pytest.mark.parametrize("k", [None, 0, 8, 0.9, "mle"])
def test_any_n_components(k, rng):
    X, filled = genotypes(rng, 60, 8)
    found, expected = PCA(k, missing="mean").fit(X), PCA(k).fit(filled)
    assert_allclose(found.explained_variance_, expected.explained_variance_)


@pytest.mark.parametrize(
    "convert",
    [
        np.ma.masked_invalid,
        lambda X: pd.DataFrame(X).astype("Int8"),
        lambda X: da.from_array(X, (25, 3)),
        lambda X: np.split(X, [7, 40]),
    ],
)
def test_containers_and_weights(convert, rng):
    X, weights = genotypes(rng, 60, 8)[0], rng.integers(4, size=60)
    means = np.nanmean(np.repeat(X, weights, axis=0), axis=0)
    pca = PCA(3, missing="mean").fit(convert(X), sample_weight=weights)
    assert_contract(pca, np.where(np.isnan(X), means, X), weights)


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("center", [False, True])
def test_new_rows_take_the_fitted_means_after_saving(center, complete, rng):
    X, filled = genotypes(rng, 60, 8)
    PCA(3, missing="mean", center=center).fit(filled if complete else X).save(file := io.BytesIO())
    assert_allclose(xpca.load(file).truncate(2).impute(X[:5]), filled[:5])


def test_any_uncentred_fit_knows_the_means(rng):
    X, filled = genotypes(rng, 60, 8)
    given = PCA(2, center=False).fit_covariance(np.cov(filled.T), 60, filled.mean(axis=0))
    for pca in given, PCA(2, center=False).fit(filled):
        assert_allclose(pca.set_params(missing="mean").impute(X), filled)


@pytest.mark.parametrize("center", [False, True])
def test_a_column_with_no_values_is_set_aside(place, center, rng):
    X, filled = genotypes(rng, 60, 8)
    X = np.insert(X, 2, np.nan, axis=1)
    PCA(missing="mean", center=center).fit(X).save(first := io.BytesIO())
    xpca.load(first, like=place(X)).save(second := io.BytesIO())
    pca = xpca.load(second)
    assert_allclose(pca.transform(X), PCA(center=center).fit_transform(filled), atol=1e-5)
    assert_array_equal(np.isnan(pca.reconstruct(X)).any(axis=0), np.arange(9) == 2)


def test_the_filled_table_is_not_stored(rng, monkeypatch):
    monkeypatch.setattr("xpca._data.CPU_BLOCK", 2**14)
    X, _ = genotypes(rng, 100_000, 40)
    assert peak_bytes(lambda: PCA(3, missing="mean").fit(X)) < X.nbytes / 3


@pytest.mark.parametrize("n", [60, 6000])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("mean", "deviation"), [(1e6, 1), (3e37, 1e36)])
def test_a_large_float32_mean_is_the_nearest_to_the_true_one(mean, deviation, weighted, n, rng):
    X = rng.normal(mean, deviation, (n, 8)).astype("float32")
    X[rng.random(X.shape) < 0.2] = np.nan
    weights = rng.uniform(1, 3, n) if weighted else None
    means = np.ma.average(np.ma.masked_invalid(X.astype(float)), 0, weights).astype("float32")
    pca = PCA(2, missing="mean").fit(X, sample_weight=weights)
    assert_contract(pca, np.where(np.isnan(X), means, X), weights)
