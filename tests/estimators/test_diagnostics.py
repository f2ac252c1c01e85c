"""Diagnostics and the probabilistic model."""

import numpy as np
import pytest
import scipy.stats
import sklearn.decomposition
from numpy.testing import assert_allclose

from xpca import PCA

from ..backends import assert_beside, to_numpy
from ..reference import decaying, with_spectrum


@pytest.mark.shared_out
@pytest.mark.parametrize("k", [2, 6])
@pytest.mark.parametrize("whiten", [False, True])
def test_the_density_is_scikit_learns_whatever_the_whitening(place, k, whiten, rng):
    X = decaying(rng, 80, 6)
    ours, theirs = PCA(k, whiten=whiten).fit(place(X)), sklearn.decomposition.PCA(k).fit(X)
    for name, arguments in ("get_covariance", ()), ("get_precision", ()), ("score_samples", (X,)):
        result = getattr(ours, name)(*map(place, arguments))
        assert_beside(result, place(X))
        assert_allclose(to_numpy(result), getattr(theirs, name)(*arguments), atol=1e-5)
    assert ours.score(place(X)) == pytest.approx(theirs.score(X))


def test_a_standardized_model_speaks_in_the_datas_units(rng):
    X = decaying(rng, 80, 5) * [1, 10, 100, 0.1, 5]
    assert_allclose(PCA(standardize=True).fit(X).get_covariance(), np.cov(X.T))
    pca = PCA(2, standardize=True).fit(X)
    assert_allclose(pca.scale_, X.std(axis=0, ddof=1))
    assert_allclose(pca.get_precision() @ pca.get_covariance(), np.eye(5), atol=1e-9)
    normal = scipy.stats.multivariate_normal(X.mean(axis=0), pca.get_covariance())
    assert_allclose(pca.score_samples(X), normal.logpdf(X))


@pytest.mark.parametrize("k", [3, 5, None])
def test_a_singular_model_has_no_density(k, rng):
    X = with_spectrum(rng, 50, 8, [3, 2, 1])
    with pytest.raises(ValueError, match="spans only 3 of 8"):
        PCA(k).fit(X).score(X)


def test_a_covariance_too_large_to_build_is_refused(rng):
    with pytest.raises(MemoryError, match="GB"):
        PCA(1).fit(rng.random((3, 10**6))).get_covariance()


@pytest.mark.parametrize("options", [{}, {"whiten": True, "standardize": True}])
def test_row_diagnostics(place, options, rng):
    X = decaying(rng, 60, 4) * [1, 2, 3, 4]
    centered = X - X.mean(axis=0)
    mahalanobis = (centered * np.linalg.solve(np.cov(X.T), centered.T).T).sum(axis=1)
    assert_allclose(to_numpy(PCA(**options).fit(X).hotelling_t2(place(X))), mahalanobis, rtol=1e-4)
    pca = PCA(2, **options).fit(X)
    squared = ((X - pca.inverse_transform(pca.transform(X))) ** 2).sum(axis=1)
    assert_allclose(to_numpy(pca.reconstruction_error(place(X))), squared, rtol=1e-4)


def test_standardized_loadings_are_correlations(iris):
    pca = PCA(2, standardize=True).fit(iris)
    assert_allclose(pca.loadings_, np.corrcoef(iris.T, pca.transform(iris).T)[:4, 4:])


def test_summary(place, iris):
    summary = PCA(2).fit(place(iris)).summary()
    assert repr(summary).splitlines() == [
        "Component  Std. deviation   Share  Cumulative",
        "PC1                2.0563  92.46%      92.46%",
        "PC2               0.49262   5.31%      97.77%",
    ]
    assert "<td>PC2</td><td>0.49262</td><td>5.31%</td><td>97.77%</td>" in summary._repr_html_()
