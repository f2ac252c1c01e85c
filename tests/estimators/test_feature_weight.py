"""Feature weights, against R's FactoMineR and against scaling the columns by hand."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import xpca
from xpca import PCA, IncrementalPCA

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


@pytest.mark.parametrize("standardize", [False, True])
def test_gradients(standardize, rng):
    def outputs(X):
        pca = PCA(2, standardize=standardize, feature_weight=WEIGHTS).fit(X)
        return torch.cat([pca.transform(X)[0], pca.explained_variance_, pca.scale_])

    assert torch.autograd.gradcheck(outputs, torch.tensor(rng.random((6, 4)), requires_grad=True))


@both
@pytest.mark.parametrize("bad", [[1, 2, 3], [1, 0, 1, 1], [1, np.nan, 1, 1], [WEIGHTS], "abcd", 2])
def test_bad_weights(estimator, bad, iris):
    with pytest.raises(ValueError, match="feature_weight"):
        estimator(feature_weight=bad).fit(iris)
