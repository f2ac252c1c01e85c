"""A covariance matrix out of a stream, and into a fit."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import LedoitWolf

import xpca
from xpca import PCA, IncrementalPCA, NotFittedError

from ..backends import assert_beside, to_numpy
from ..reference import decaying, with_spectrum

ATTRIBUTES = "components explained_variance explained_variance_ratio singular_values noise_variance"


@pytest.mark.views
def test_the_covariance_of_a_stream(place, dtype, rng):
    X = (decaying(rng, 200, 5, mean=100) * [1e-9, 1, 1, 1, 1e9]).astype(dtype)
    weights = rng.integers(0, 4, 200)
    pca = IncrementalPCA(2, standardize=True, center=False, feature_weight=[1, 2, 3, 4, 5])
    for rows in np.split(np.arange(200), [1, 50]):
        pca.partial_fit(place(X[rows]), sample_weight=weights[rows])
    C = to_numpy(pca.covariance_)
    assert_beside(pca.covariance_, place(X))
    assert C.dtype == dtype
    assert_array_equal(C, C.T)
    assert_allclose(
        C, np.cov(X.T.astype(float), fweights=weights), 1e-4 if dtype == "f4" else 1e-10
    )


def test_the_covariance_needs_two_rows_and_is_a_copy(iris):
    with pytest.raises(NotFittedError):
        _ = IncrementalPCA().covariance_
    pca = IncrementalPCA().partial_fit(iris[:1])
    with pytest.raises(ValueError, match="at least 2 rows"):
        _ = pca.covariance_
    pca.fit(iris).covariance_[:] = 0
    assert_allclose(pca.covariance_, np.cov(iris.T))


@pytest.mark.shared_out("dtype")
@pytest.mark.views
@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 3, "whiten": True},
        {"n_components": 0.8, "standardize": True, "feature_weight": np.arange(1, 9)},
        {"n_components": "mle", "center": False},
        {},
    ],
)
def test_a_sample_covariance_gives_the_model_of_its_rows(options, place, dtype, rng):
    X = decaying(rng, 200, 8, mean=0.5)
    C = place(np.cov(X.T).astype(dtype))
    pca, expected = PCA(**options).fit_covariance(C, 200, place(X.mean(0))), PCA(**options).fit(X)
    tolerance = 2e-4 if dtype == "f4" else 1e-9
    for name in (f"{name}_" for name in [*ATTRIBUTES.split(), "mean", "scale"]):
        assert_allclose(to_numpy(getattr(pca, name)), getattr(expected, name), tolerance, tolerance)
    assert_allclose(pca.score_samples(X), expected.score_samples(X), tolerance)
    assert_allclose(pca.transform(X), expected.transform(X), atol=10 * tolerance)
    assert_beside(pca.components_, C)
    assert pca.n_samples_ == 200 and pca.components_.dtype == C.dtype


def test_a_shrunk_matrix_has_every_axis_however_few_its_rows(rng, tmp_path):
    C = LedoitWolf().fit(decaying(rng, 10, 30)).covariance_
    variances = np.linalg.eigvalsh(C)[::-1]
    PCA().fit_covariance(C, 10).save(tmp_path / "pca.npz")
    whole = xpca.load(tmp_path / "pca.npz")
    assert_allclose(whole.explained_variance_, variances)
    assert_allclose(whole.get_covariance(), C, atol=1e-12)
    assert whole.n_samples_ == 10 and not whole.mean_.any()
    for k in 4, 20:
        for pca in PCA(k).fit_covariance(C, 10), whole.truncate(k):
            assert_allclose(pca.noise_variance_, variances[k:].mean())


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("d", [12, 300])
def test_rounding_is_neither_refused_nor_whitened(kind, size, d, rng):
    X = with_spectrum(rng, 400, d, np.logspace(0, -1.5, 7)).astype(kind)
    X[:, 3] = 0
    C = X.T @ X.copy() / 399
    C[3, 3] = -1e-20
    pca = PCA(whiten=True).fit_covariance(C * size, 400)
    deviations = pca.transform(X * size**0.5).std(axis=0, ddof=1)
    assert_allclose(deviations, np.arange(d) < 7, atol=1e-3)
    assert PCA(7).fit_covariance(C * size, 400).noise_variance_ == 0


def test_names_come_from_a_frame_and_are_checked(iris):
    frame = pd.DataFrame(iris, columns=list("abcd"))
    pca = PCA(2).fit_covariance(frame.cov(), 150, frame.mean())
    assert_allclose(pca.transform(frame), PCA(2).fit_transform(frame))
    assert list(pca.feature_names_in_) == list("abcd")
    with pytest.raises(ValueError, match=r"mean has .* in another order"):
        pca.fit_covariance(frame.cov(), 150, frame.mean()[::-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 0.5], [0.501, 1]], 9), r"not symmetric: C\[0, 1\] is 0.5, but C\[1, 0\] is 0.501"),
        (([[1, 1.0001], [1.0001, 1]], 9), "negative eigenvalue"),
        (([[1e18, 0, 0], [0, 1, 2], [0, 2, 1]], 9), "negative eigenvalue"),
        (([[1, 0], [0, -1e-6]], 9), "negative eigenvalue"),
        ((np.diag([1e16, -1, 1]), 9), "negative eigenvalue"),
        ((np.float32([[1e12, 0, 0], [0, 0.01, 0.005], [0, 0, 0.01]]), 9), "not symmetric"),
        ((-np.eye(2), 9), "negative eigenvalue"),
        ((np.eye(2, dtype="float32"), 9, [1e40, 0]), "the type of C can hold"),
        (([[1, 0.1], [0.1, 0]], 9), "negative eigenvalue"),
        (([[1, np.nan], [np.nan, 1]], 9), "NaN"),
        ((np.ones((5, 2)), 9), r"square, but has shape \(5, 2\)"),
        ((np.ones((2, 2, 2)), 9), "square"),
        ((np.eye(1), 9), "n_components=2 is more"),
        ((np.eye(2), 1), "n_samples must be"),
        ((np.eye(2), None), "n_samples must be"),
        ((np.eye(2), 9, [1, 2, 3]), "mean must be None or 2 finite"),
        ((np.eye(2), 9, [1, np.nan]), "mean must be"),
    ],
)
def test_what_is_no_covariance_is_refused(arguments, message, iris):
    pca = PCA(2).fit(iris)
    with pytest.raises(ValueError, match=message):
        pca.fit_covariance(*arguments)
    assert pca.n_features_in_ == 4


def test_gradients_are_not_dropped_in_silence():
    with pytest.raises(ValueError, match="Detach C"):
        PCA().fit_covariance(torch.eye(3, requires_grad=True), 9)


def test_a_constant_column_is_constant_despite_the_rounding_of_its_mean(place, dtype, rng):
    n = 50_000 if dtype == "float64" else 500
    X = rng.standard_normal((n, 5)).astype(dtype)
    X[:, 2], X[:, 4] = 7.7, -0.1
    centered = X - X.mean(axis=0)
    C = centered.T @ centered / (n - 1)
    assert C[2, 2] > 0
    pca = PCA(3, standardize=True).fit_covariance(place(C), n, X.mean(axis=0))
    expected = PCA(3, standardize=True).fit(X)
    for name in "explained_variance_ratio_", "scale_":
        assert_allclose(to_numpy(getattr(pca, name)), getattr(expected, name), 1e-4)
    assert not to_numpy(pca.components_)[:, [2, 4]].any()


def test_a_real_column_that_varies_as_little_beside_its_mean_is_kept(rng):
    X = rng.standard_normal((50_000, 3)) * [1, 1, 1e-3] + [0, 0, 1e9]
    pca = PCA(standardize=True).fit_covariance(np.cov(X.T), len(X), X.mean(axis=0))
    assert_allclose(pca.scale_, [1, 1, 1e-3], 0.02)
    C, mean = np.diag(np.float32([900, 4, 1])), [101_325, 20, 5]  # of a pressure, and others
    assert_allclose(PCA().fit_covariance(C, 10_000, mean).explained_variance_, [900, 4, 1])
    assert_allclose(PCA(standardize=True).fit_covariance(C, 10_000, mean).scale_, [30, 2, 1])
