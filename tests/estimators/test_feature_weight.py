"""Feature weights, against R's FactoMineR and against scaling the columns by hand."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import xpca
from xpca import PCA, IncrementalPCA, stats

from ..backends import to_numpy
from ..conftest import ROOT
from ..reference import assert_contract

WEIGHTS = [1, 2, 3, 4]
both = pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])


@both
def test_arrests_match_r(estimator, place):
    path = ROOT / "examples/data/usarrests.csv"
    X = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 5))
    pca = estimator(standardize=True, feature_weight=place(WEIGHTS)).fit(place(X))
    variances = [6.333804, 2.434260, 0.994273, 0.237663]
    assert_allclose(to_numpy(pca.explained_variance_), variances, rtol=1e-5)
    assert_allclose(to_numpy(pca.scale_), X.std(axis=0, ddof=1) / np.sqrt(WEIGHTS), rtol=1e-5)
    assert_allclose(to_numpy(pca.reconstruct(place(X))), X, atol=1e-3)


@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_input(solver, standardize, rng):
    X = rng.standard_normal((60, 30)) * (rng.random((60, 30)) < 0.2)
    options = {"standardize": standardize, "feature_weight": rng.uniform(0.1, 9, 30)}
    pca = PCA(3, svd_solver=solver, **options).fit(sparse.csr_array(X))
    assert_contract(pca, X)
    expected = (X - X.mean(axis=0)) / pca.scale_ @ pca.components_.T
    assert_allclose(pca.transform(sparse.csr_array(X)), expected, atol=1e-10)


def test_streams_merge_and_take_new_weights(iris):
    first = IncrementalPCA(2, feature_weight=WEIGHTS).fit(iter(np.split(iris[:100], 4)))
    merged = first.merge(IncrementalPCA().partial_fit(iris[100:]))
    assert_contract(merged, iris)
    assert_contract(merged.set_params(feature_weight=WEIGHTS[::-1]), iris)


@both
def test_saving(estimator, iris):
    pca, file = estimator(2, feature_weight=torch.tensor(WEIGHTS)).fit(iris), io.BytesIO()
    pca.save(file)
    loaded = xpca.load(file)
    assert loaded.feature_weight == WEIGHTS
    assert_array_equal(loaded.transform(iris), pca.transform(iris))
    assert_contract(loaded.fit(iris[:50]), iris[:50])


@both
@pytest.mark.parametrize(
    "bad", [[1, 2, 3], [1, -1, 1, 1], [0] * 4, [1, np.nan, 1, 1], [WEIGHTS], "abcd", 2]
)
def test_bad_weights(estimator, bad, iris):
    with pytest.raises(ValueError, match="feature_weight"):
        estimator(feature_weight=bad).fit(iris)


# Zero weights

SOME_ZERO = np.array([2, 0, 1, 3, 0, 1, 1, 2])
USED = SOME_ZERO > 0


def with_and_without(rng, n):
    """The unweighted columns are by far the largest."""
    X = (rng.standard_normal((n, 8)) @ rng.standard_normal((8, 8)) + 3) * np.where(USED, 1, 1e6)
    return X, X[:, USED]


def assert_same_model(pca, smaller, X, atol=1e-8):
    def check(got, expected):
        assert_allclose(to_numpy(got), to_numpy(expected), 100 * atol, atol)

    assert_array_equal(to_numpy(pca.components_)[:, ~USED], 0)
    assert_array_equal(to_numpy(pca.scale_)[~USED], 1)
    for name in "explained_variance_", "explained_variance_ratio_", "noise_variance_":
        check(getattr(pca, name), getattr(smaller, name))
    for method in "transform", "score_samples", "hotelling_t2":
        check(getattr(pca, method)(X), getattr(smaller, method)(X[:, USED]))
    check(stats.samples(pca, X).q, stats.samples(smaller, X[:, USED]).q)
    check(stats.control_limits(pca, X), stats.control_limits(smaller, X[:, USED]))
    for matrix in "get_covariance", "get_precision":
        expected = np.zeros((8, 8))
        expected[np.ix_(USED, USED)] = getattr(smaller, matrix)()
        check(getattr(pca, matrix)(), expected)
    means = np.nanmean(X[:, ~USED], axis=0) * pca.center
    check(pca.reconstruct(X)[:, ~USED], np.tile(means, (len(X), 1)))


@pytest.mark.shared_out
@pytest.mark.parametrize(
    ("n", "options"), [(5, {}), (5, {"center": False}), (40, {}), (40, {"standardize": True})]
)
def test_a_zero_weight_leaves_its_column_out(place, solver, options, n, rng):
    X, kept = with_and_without(rng, n)
    pca = PCA(2, feature_weight=SOME_ZERO, svd_solver=solver, **options).fit(place(X))
    smaller = PCA(2, feature_weight=SOME_ZERO[USED], **options).fit(kept)
    assert_same_model(pca, smaller, X, 1e-8 if place.has_float64 else 1e-3)


def reloaded(pca):
    pca.save(file := io.BytesIO())
    return xpca.load(file)


WAYS = {
    "sparse": lambda X, **options: PCA(2, **options).fit(sparse.csr_array(X)),
    "stream": lambda X, **options: IncrementalPCA(2, **options).fit(np.split(X, 4)),
    "sketch": lambda X, **options: IncrementalPCA(2, max_rank=6, **options).fit(np.split(X, 4)),
    "matrix": lambda X, **options: PCA(2, **options).fit_covariance(np.cov(X.T), 40, X.mean(0)),
    "truncated": lambda X, **options: PCA(**options).fit(X).truncate(2),
    "saved": lambda X, **options: reloaded(PCA(2, **options).fit(X)),
}


@pytest.mark.parametrize("way", WAYS)
def test_zero_weights_in_every_kind_of_fit(way, rng):
    X, kept = with_and_without(rng, 40)
    smaller = PCA(2, feature_weight=SOME_ZERO[USED]).fit(kept)
    assert_same_model(WAYS[way](X, feature_weight=SOME_ZERO), smaller, X)


@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_zero_weights_beside_gaps(missing, rng):
    X, _ = with_and_without(rng, 40)
    X[rng.random(X.shape) < 0.1] = np.nan
    pca = PCA(2, standardize=True, feature_weight=SOME_ZERO, missing=missing).fit(X)
    smaller = PCA(2, standardize=True, feature_weight=SOME_ZERO[USED], missing=missing)
    assert_same_model(pca, smaller.fit(X[:, USED]), X)
    assert_allclose(pca.impute(X)[:, ~USED].mean(axis=0), np.nanmean(X[:, ~USED], axis=0))


@both
@pytest.mark.parametrize(("n", "rank"), [(4, 8), (40, 2), (40, 8)])
def test_all_components_lie_in_the_weighted_columns(estimator, n, rank, rng):
    X = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, 8))
    pca = estimator(feature_weight=SOME_ZERO).fit(X)
    assert pca.n_components_ == min(n, 6)
    assert_array_equal(pca.components_[:, ~USED], 0)
    assert_contract(pca, X)
    assert_allclose(pca.reconstruction_error(X), np.sum((X - X.mean(0))[:, ~USED] ** 2, axis=1))


def test_zero_weights_limit_the_components(rng):
    X = rng.standard_normal((500, 2)) @ rng.standard_normal((2, 8)) + rng.normal(0, 0.1, (500, 8))
    assert PCA("mle", feature_weight=USED * 1.0).fit(X).n_components_ == 2
    with pytest.raises(ValueError, match="more than the 6 features whose feature_weight"):
        PCA(7, feature_weight=SOME_ZERO).fit(X)


def test_zero_weights_under_a_tracer(rng):
    X = torch.tensor(with_and_without(rng, 40)[0])
    pca = PCA(2, feature_weight=SOME_ZERO).fit(X)
    compiled = torch.compile(pca.score_samples, backend="eager", fullgraph=True)
    for traced in torch.vmap(pca.score_samples), compiled:
        assert_allclose(traced(X), pca.score_samples(X))
