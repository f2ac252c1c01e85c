"""`truncate` against a refit, and `affine` against `transform`."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA, load

from ..backends import assert_beside, to_numpy
from ..reference import decaying, with_spectrum

NAMES = "components_ explained_variance_ explained_variance_ratio_ singular_values_ mean_ scale_"
OPTIONS = {"whiten": True, "standardize": True, "feature_weight": [1, 2, 3, 4, 5, 6]}


def reloaded(pca):
    file = io.BytesIO()
    pca.save(file)
    return load(io.BytesIO(file.getvalue()))


@pytest.fixture(params=[PCA, IncrementalPCA])
def estimator(request):
    return request.param


@pytest.fixture(params=[lambda pca: pca, reloaded], ids=["fitted", "loaded"])
def kept(request):
    return request.param


def assert_same(pca, refit, X, atol=1e-10):
    assert type(pca) is type(refit) and pca.n_components == refit.n_components
    for name in [*NAMES.split(), "noise_variance_"]:
        assert_allclose(*(to_numpy(getattr(m, name)) for m in (pca, refit)), rtol=0, atol=atol)
    assert_allclose(to_numpy(pca.transform(X)), to_numpy(refit.transform(X)), atol=10 * atol)


@pytest.mark.parametrize(("n", "first"), [(30, None), (30, 4), (5, 4)])
def test_truncate_equals_a_refit(estimator, kept, n, first, rng):
    X, weights = decaying(rng, n, 6), rng.integers(1, 3, n)
    pca = kept(estimator(first, **OPTIONS).fit(X, sample_weight=weights))
    for k in 0, 1, 3, 4, 0.3, 0.8:
        assert_same(pca.truncate(k), estimator(k, **OPTIONS).fit(X, sample_weight=weights), X)
    assert pca.n_components == first and pca.n_components_ == (first or 6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tenths", range(1, 10))
def test_a_fraction_that_is_met_exactly_is_not_passed(estimator, kept, tenths, dtype):
    X = np.vstack([np.eye(10), -np.eye(10)]).astype(dtype)
    assert estimator(tenths / 10).fit(X).n_components_ == tenths + 1
    assert kept(estimator().fit(X)).truncate(tenths / 10).n_components_ == tenths + 1


def test_null_components_add_no_noise(estimator, kept, rng):
    X = with_spectrum(rng, 30, 6, np.array([3.0, 2, 1]), mean=5)
    pca = kept(estimator(whiten=True).fit(X))
    assert_allclose(pca.truncate(2).noise_variance_, 1 / 4)
    assert pca.truncate(3).noise_variance_ == pca.truncate(4).noise_variance_ == 0
    assert not pca.truncate(4).transform(X)[:, 3].any()
    assert_same(pca.truncate(0.999999), estimator(0.999999, whiten=True).fit(X), X)


@pytest.mark.parametrize("k", [2, 4])
def test_a_truncated_model_has_arrays_of_its_own(estimator, k, rng):
    X, options = decaying(rng, 30, 6), OPTIONS | {"feature_weight": np.arange(1.0, 7)}
    pca = estimator(4, **options).fit(X)
    pca.explained_variance_[0] = 9
    smaller = pca.truncate(k)
    assert smaller.explained_variance_[0] == 9
    for name in [*NAMES.split(), "feature_weight"]:
        assert not np.shares_memory(getattr(smaller, name), getattr(pca, name))


def test_a_truncated_stream_goes_on_alone(rng):
    X = decaying(rng, 60, 6)
    pca = IncrementalPCA(4).partial_fit(X[:30])
    assert_same(pca.truncate(2).partial_fit(X[30:]), IncrementalPCA(2).fit(X), X)
    assert_same(pca, IncrementalPCA(4).fit(X[:30]), X)


@pytest.mark.parametrize("k", [3, -1, 0.99, 1.0, True, None, "mle"])
def test_truncate_cannot_add_components(k, rng):
    with pytest.raises(ValueError, match="at most 2, or a fraction"):
        PCA(2).fit(decaying(rng, 30, 6)).truncate(k)


@pytest.mark.shared_out
@pytest.mark.views
def test_on_every_back_end(place, estimator, rng):
    X = place(decaying(rng, 30, 6).astype("float32"))
    pca = estimator(4, **OPTIONS).fit(X).truncate(2)
    assert_same(pca, estimator(2, **OPTIONS).fit(X), X, atol=1e-4)
    weight, bias = pca.affine()
    assert_beside(pca.components_, X)
    assert weight.dtype == bias.dtype == X.dtype
    assert_allclose(to_numpy(X @ weight.T + bias), to_numpy(pca.transform(X)), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"center": False}, OPTIONS])
def test_affine_is_transform(estimator, kept, options, rng):
    X = with_spectrum(rng, 30, 6, np.array([3.0, 2, 1]), mean=5)
    pca = kept(estimator(5, **options).fit(X))
    (weight, bias), scores = pca.affine(), pca.transform(X)
    assert (weight.shape, bias.shape) == ((5, 6), (5,))
    assert_allclose(X @ weight.T + bias, scores, atol=1e-12)
    weight[:], bias[:] = 0, 0
    assert_array_equal(pca.transform(X), scores)
