"""What code written for scikit-learn reads from a fitted model, and assigns to it."""

import copy
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA

from ..backends import to_numpy
from ..reference import decaying


@pytest.fixture(params=[PCA, IncrementalPCA])
def estimator(request):
    return request.param


@pytest.fixture
def X(rng):
    return decaying(rng, 60, 5)


def pair(estimator, place, X):
    """xpca's model and scikit-learn's."""
    ours, theirs = estimator(3, whiten=True), sklearn.decomposition.PCA(3, whiten=True)
    return ours.fit(place(X)), theirs.fit(X)


def assert_same(ours, theirs):
    assert_allclose(to_numpy(ours), theirs, rtol=1e-4, atol=1e-4)


def test_arguments_that_only_scikit_learn_needs(X):
    tuned = PCA(2, iterated_power=7, n_oversamples=20, power_iteration_normalizer="QR")
    assert_allclose(tuned.fit_transform(X), sklearn.decomposition.PCA(2).fit_transform(X))
    stream = IncrementalPCA(2).partial_fit(X[:9], check_input=False).partial_fit(X[9:])
    assert_allclose(stream.var_, X.var(axis=0))
    with pytest.raises(ValueError, match="number of rows seen, 60"):
        stream.n_samples_seen_ = 30


def test_no_components(estimator, place, X):
    ours, theirs = estimator(0).fit(place(X)), sklearn.decomposition.PCA(0).fit(X)
    assert tuple(ours.components_.shape) == (0, 5)
    assert_same(ours.noise_variance_, theirs.noise_variance_)
    assert_same(ours.inverse_transform(ours.transform(place(X))), X * 0 + X.mean(axis=0))
    assert ours.score(place(X)) == pytest.approx(theirs.score(X), 1e-5)


def test_the_noise_variance_is_a_scalar(estimator, X):
    noise = estimator(2).fit(X).noise_variance_
    assert json.loads(json.dumps(round(noise, 2))) == 0.26  # the mean of 1/3, 1/4 and 1/5


@pytest.mark.shared_out
@pytest.mark.views
def test_keeping_the_first_components(estimator, place, X):
    expected = sklearn.decomposition.PCA(2, whiten=True).fit(X)
    names = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"]
    for order in names[:1], names, names[::-1]:
        pca, _ = pair(estimator, place, X)
        for name in order:
            setattr(pca, name, getattr(pca, name)[:2, ...])
        assert_same(pca.transform(place(X)), expected.transform(X))
        assert_same(pca.noise_variance_, expected.noise_variance_)


@pytest.mark.parametrize("order", [[2, 0, 1], [1, 0], [1, 2]])
def test_picking_components_and_their_variances(estimator, order, X):
    ours, theirs = pair(estimator, np.asarray, X)
    for pca in ours, theirs:
        pca.components_, pca.explained_variance_ = (
            pca.components_[order],
            pca.explained_variance_[order],
        )
    assert_allclose(ours.transform(X), theirs.transform(X))


def test_variances_cannot_drop_any_but_the_last_components(estimator, X):
    ours, theirs = pair(estimator, np.asarray, X)
    with pytest.raises(ValueError, match="Assign components_ first"):
        ours.explained_variance_ = ours.explained_variance_[1:]
    assert_allclose(ours.transform(X), theirs.transform(X))


@pytest.mark.shared_out
@pytest.mark.views
def test_assigned_variances_are_obeyed(estimator, place, X):
    assigned, theirs = pair(estimator, place, X)
    models = [assigned]
    assigned.explained_variance_ = assigned.explained_variance_ * 4
    if place.name != "jax":  # whose arrays refuse
        edited, _ = pair(estimator, place, X)
        edited.explained_variance_[:] *= 4
        models += [edited, edited.truncate(3)]
    for pca in models:
        assert_same(pca.transform(place(X)), theirs.transform(X) / 2)
        assert_same(pca.explained_variance_, theirs.explained_variance_ * 4)


def test_new_axes_need_new_variances_but_new_signs_do_not(estimator, X, rng):
    pca = estimator(3).fit(X)
    distances = pca.hotelling_t2(X)
    pca.components_ = pca.components_ * [[-1], [1], [-1]]
    assert_allclose(pca.hotelling_t2(X), distances)
    pca.components_ = np.linalg.qr(rng.standard_normal((3, 3))).Q @ pca.components_
    for method in pca.hotelling_t2, pca.score, copy.deepcopy(pca).score:
        with pytest.raises(ValueError, match="components_ was assigned new axes"):
            method(X)
    scores = pca.transform(X)
    pca.explained_variance_ = scores.var(axis=0, ddof=1)
    assert_allclose(pca.hotelling_t2(X), (scores**2 / scores.var(axis=0, ddof=1)).sum(axis=1))


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.module in ("numpy", "torch"))
def test_components_are_in_c_order(place, solver, rng):
    for shape in (40, 9), (9, 40):
        pca = PCA(3, svd_solver=solver).fit(place(rng.standard_normal(shape)))
        for components in map(to_numpy, (pca.components_, pca.truncate(2).components_)):
            saved = safetensors.numpy.save({"axes": components})
            assert components.flags.c_contiguous
            assert_array_equal(safetensors.numpy.load(saved)["axes"], components)


def test_arpack_converges_to_rounding(rng):
    X = rng.standard_normal((100, 100))
    axes = np.linalg.svd(X - X.mean(axis=0)).Vh[:5]
    assert_allclose(abs(PCA(5, svd_solver="arpack").fit(X).components_), abs(axes), atol=1e-12)


def shown(pca):
    """The texts that a notebook would show. The markup must be well formed."""
    return list(ElementTree.fromstring(f"<div>{pca._repr_html_()}</div>").itertext())


@pytest.mark.views
def test_a_notebook_shows_the_spectrum(estimator, place, iris):
    texts = shown(estimator(2).fit(place(iris)))
    assert texts[0] == f"{estimator.__name__}(n_components=2)"
    assert "150 rows of 4 features; 2 components hold 97.8%" in texts[1]
    assert texts[-8:] == ["PC1", "2.0563", "92.46%", "92.46%", "PC2", "0.49262", "5.31%", "97.77%"]


def test_a_notebook_shows_any_model_briefly_and_as_text(rng):
    assert shown(PCA("<b>&")) == ["PCA(n_components='<b>&')", "Not fitted yet."]
    assert shown(IncrementalPCA(2).partial_fit(np.ones((1, 3))))[-1] == "Not fitted yet."
    assert "0 components" in shown(PCA(0).fit(np.eye(3)))[1]
    assert shown(PCA().fit(rng.random((50, 30))))[-4] == "PC10"
