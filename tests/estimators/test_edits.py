"""The model is immutable: what assigning, writing and `set_params` do to it after a fit."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca import PCA, IncrementalPCA, stats

from ..backends import to_numpy
from ..reference import decaying

pytestmark = pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
writable = pytest.mark.places(where=lambda place: place.module != "jax")


@pytest.fixture
def X(rng):
    return decaying(rng, 60, 5).astype("float32")


def assign(pca, name, value):
    setattr(pca, name, value)


def write(pca, name, value):
    getattr(pca, name)[...] = value


def reloaded(pca):
    pca.save(file := io.BytesIO())
    return xpca.load(io.BytesIO(file.getvalue()))


@pytest.mark.shared_out
@pytest.mark.views
@writable
@pytest.mark.parametrize("change", [assign, write])
def test_every_attribute_is_as_it_was_given(estimator, change, place, X):
    pca = estimator(2, whiten=True).fit(place(X + 1e6))  # whose mean has a low part
    axes = to_numpy(pca.components_)[::-1].copy()
    values = {"mean_": [0] * 5, "scale_": [1, 2, 3, 4, 5], "components_": axes}
    for name, value in (values | {"explained_variance_": [2, 3]}).items():
        change(pca, name, place(np.float32(value)))
    expected = X / [1, 2, 3, 4, 5] @ axes.T / np.sqrt([2, 3])
    for model in pca, reloaded(pca), copy.deepcopy(pca), pca.truncate(2):
        assert_allclose(to_numpy(model.transform(place(X))), expected, atol=1e-5)
    assert_allclose(pca.to_torch().cpu()(torch.tensor(X)), expected, atol=1e-5)
    assert_allclose(to_numpy(stats.samples(pca, place(X)).t2), (expected**2).sum(1), 1e-4, 1e-5)


BAD = [
    ("mean_", np.nan),
    ("mean_", np.inf),
    ("components_", np.nan),
    ("scale_", 0),
    ("explained_variance_", -1),
    ("explained_variance_", np.inf),
    ("explained_variance_ratio_", np.nan),
]


@pytest.mark.shared_out
@pytest.mark.views
@pytest.mark.parametrize(("name", "bad"), [*BAD, ("singular_values_", -1), ("noise_variance_", -1)])
def test_a_bad_assignment_is_refused_and_changes_nothing(estimator, name, bad, place, X):
    pca = estimator(2, whiten=True).fit(place(X))
    scores, before = pca.transform(X), to_numpy(getattr(pca, name)).copy()
    with pytest.raises(ValueError, match=f"{name} cannot take"):
        setattr(pca, name, place(np.full_like(before, bad)))
    assert_array_equal(to_numpy(getattr(pca, name)), before)
    assert_array_equal(reloaded(pca).transform(X), scores)


@pytest.mark.shared_out
@pytest.mark.views
@writable
@pytest.mark.parametrize(("name", "bad"), BAD)
def test_a_bad_write_is_refused_until_it_is_repaired(estimator, name, bad, place, X, tmp_path):
    pca, path = estimator(2, whiten=True).fit(place(X)), tmp_path / "model.npz"
    scores, before = pca.transform(X), to_numpy(getattr(pca, name)).copy()
    path.write_text("an earlier file")
    write(pca, name, bad)
    for use in lambda: pca.transform(X), lambda: pca.save(path), pca.to_torch:
        with pytest.raises(ValueError, match=f"{name} cannot take"):
            use()
    assert path.read_text() == "an earlier file"
    setattr(pca, name, place(before))
    assert_allclose(pca.transform(X), scores, atol=1e-6)


@pytest.mark.parametrize("put", [np.asarray, torch.tensor])
def test_a_refused_augmented_assignment_leaves_nothing(estimator, put, X):
    pca = estimator(2, whiten=True).fit(put(X))
    scores = pca.transform(X)
    with pytest.raises(ValueError, match="negative"):
        pca.explained_variance_ *= -1
    assert_array_equal(pca.transform(X), scores)
    for bad in ["a"] * 5, np.ones(5, complex), np.ones(4), np.ones((1, 5)):
        with pytest.raises(ValueError, match="mean_ cannot take"):
            pca.mean_ = bad


def test_no_array_is_shared_with_another_model_or_the_caller(estimator, X):
    pca, mean = estimator(2).fit(X), np.ones(5, "float32")
    pca.mean_, axes = mean, pca.components_
    scores, twins = pca.transform(X), [copy.copy(pca), pca.truncate(2), pca.to(X)]
    twins.append(pickle.loads(pickle.dumps(pca)))
    mean[:] = 7
    pca.explained_variance_ = pca.explained_variance_ * 2  # which leaves `axes` in use
    axes *= -1
    assert_allclose(pca.transform(X), -scores, atol=1e-6)
    for twin in twins:
        assert_array_equal(twin.transform(X), scores)

    fitted = pca.fit(X).transform(X)
    axes[:] = np.nan  # they belong to the earlier fit
    assert_array_equal(pca.transform(X), fitted)


def test_all_that_needs_variances_refuses_stale_ones(estimator, X):
    pca = estimator(2).fit(X)
    scores = pca.transform(X)
    pca.components_[:] = pca.components_[::-1].copy()
    assert_allclose(pca.transform(X), scores[:, ::-1], atol=1e-6)
    white = reloaded(pca).set_params(whiten=True)
    uses = [white.transform, pca.impute, lambda X: stats.samples(pca, X), lambda _: pca.loadings_]
    uses += [lambda _: pca.summary(), lambda _: pca.truncate(0.3)]
    for use in *uses, lambda _: white.to_torch(), lambda _: white.inverse_transform(scores):
        with pytest.raises(ValueError, match="assign explained_variance_"):
            use(X)
    pca.explained_variance_[:] = pca.explained_variance_[::-1].copy()
    assert_allclose(pca.hotelling_t2(X), (scores**2 / scores.var(0, ddof=1)).sum(1), 1e-4)


def test_an_assigned_variance_brings_its_own_graph(estimator, X):
    rows = torch.tensor(X, requires_grad=True)
    pca = estimator(2, whiten=True).fit(rows)
    pca.explained_variance_ = variances = pca.explained_variance_.detach().requires_grad_()
    if estimator is PCA:  # a stream's model holds no graph
        pca.transform(rows).square().sum().backward()
        assert_allclose(variances.grad, -59 / variances.detach(), 1e-4)
    tiny = estimator(2, whiten=True).fit(X * 1e-30)  # whose variances underflow
    tiny.explained_variance_ = tiny.explained_variance_
    assert_allclose(tiny.transform(X * 1e-30).std(0, ddof=1), 1, 1e-4)


def test_a_compiled_function_follows_writes(estimator, X):
    pca, rows = estimator(2).fit(X + 1e6), torch.tensor(X)
    mean, axes = pca.mean_, pca.components_
    torch.compiler.reset()
    run = torch.compile(pca.transform, fullgraph=True, backend="eager")
    assert_allclose(run(rows + 1e6), pca.transform(X + 1e6), atol=1e-5)
    mean[:], axes[0] = 0, -axes[0]
    assert_allclose(run(rows), X @ axes.T, atol=1e-5)


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.module == "torch")
def test_what_is_made_in_inference_mode_works_under_autograd(estimator, place, X):
    X = place(X)
    with torch.inference_mode():
        pca = estimator(3, whiten=True).fit(X)
        pca.mean_ = pca.mean_ + 1
        empty, _ = estimator().to_torch().to(X.device), pca.components_
        empty.load_state_dict(pca.to_torch().state_dict())
        models = pca, pca.truncate(2), reloaded(pca).to(X)
        layers = pca.to_torch(), empty, lambda x: x @ pca.components_.T
    for layer in *layers, *(model.transform for model in models):
        rows = X.clone().requires_grad_()
        layer(rows)[0, 0].backward()
        assert_allclose(
            to_numpy(rows.grad[0] / rows.grad.norm()), to_numpy(pca.components_[0]), 1e-4
        )


def test_a_subclass_saves_as_the_estimator_that_it_extends(estimator, X):
    class Whitener(estimator):
        def __init__(self, note="", **others):
            super().__init__(2, whiten=True, **others)
            self.note = note

    pca = Whitener("mine").fit(X)
    assert repr(pca) == "Whitener(note='mine')"
    assert type(reloaded(pca)) is estimator
    assert_array_equal(reloaded(pca).transform(X), pca.transform(X))


@pytest.mark.shared_out
@pytest.mark.parametrize("size", [1e-6, 0.2, 1])
def test_a_dead_direction_is_null(estimator, size, place, X):
    X = (X - X.mean(0)) * np.float32([1, 1, 1, 0.02, 1e-8]) * np.float32(size)
    pca = estimator(whiten=True).fit(place(X))
    assert_allclose(pca.transform(X).std(0, ddof=1), [1, 1, 1, 1, 0], atol=1e-3)
    assert_allclose(to_numpy(xpca.whiten(place(X))).std(0, ddof=1), [1, 1, 1, 1, 0], atol=1e-3)
    if size > 1e-3:
        assert pca.to_torch().cpu().half()(torch.tensor(X).half()).isfinite().all()
    assert estimator(whiten=True).fit_transform(X.astype(float))[:, 4].std() > 0.99


def test_assigning_a_smaller_count_keeps_the_first_components(estimator, X):
    pca = estimator(3).fit(X)
    scores = pca.transform(X)
    with pytest.raises(ValueError, match="at most 3"):
        pca.n_components_ = 4
    pca.n_components_ = 2
    assert_allclose(pca.transform(X), scores[:, :2], atol=1e-12)


def test_assigned_names_must_be_one_for_each_column(estimator, X):
    pca = estimator(3).fit(X)
    with pytest.raises(ValueError, match="but got 1"):
        pca.feature_names_in_ = ["only"]
    assert not hasattr(pca, "feature_names_in_")
