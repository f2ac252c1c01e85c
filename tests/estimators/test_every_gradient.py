"""Every differentiable result of a fit, by the data and by the weights, against differences."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from xpca import PCA


def with_gaps(X):
    return torch.where(torch.eye(*X.shape, dtype=bool), torch.nan, X)


def attribute(name):
    return lambda pca, X: getattr(pca, name)


ATTRIBUTES = """components_ explained_variance_ explained_variance_ratio_ singular_values_ loadings_
    noise_variance_ mean_ scale_"""
METHODS = "transform reconstruct reconstruction_error hotelling_t2 score_samples score"
RESULTS = {name: attribute(name) for name in ATTRIBUTES.split()}
RESULTS |= {name: getattr(PCA, name) for name in METHODS.split()}
RESULTS |= {
    "inverse_transform": lambda pca, X: pca.inverse_transform(X[:, :2]),
    "impute": lambda pca, X: pca.impute(with_gaps(X)),
    "get_covariance": lambda pca, X: pca.get_covariance(),
    "get_precision": lambda pca, X: pca.get_precision(),
    "affine": lambda pca, X: torch.column_stack(pca.affine()),
    "truncate": lambda pca, X: pca.truncate(1).score_samples(X),
}
# These give no tensor, are other ways to fit, or copy the model out of the graph.
OTHERS = """n_components_ n_features_in_ n_samples_ feature_names_in_ solver_ summary save to_torch
    fit fit_transform fit_covariance get_params set_params set_output get_feature_names_out
    set_fit_request get_metadata_routing to from_sklearn"""
OPTIONS = {
    "plain": {},
    "whiten": {"whiten": True},
    "whiten_eps": {"whiten": True, "whiten_eps": 0.3},
    "standardize": {"standardize": True},
    "uncentred": {"center": False},
    "uncentred and standardized": {"center": False, "standardize": True},
    "feature_weight": {"feature_weight": 2},
    "zero feature_weight": {"feature_weight": 0, "standardize": True},
    "missing": {"missing": "impute"},
    "missing mean": {"missing": "mean"},
    "missing mean, uncentred": {"missing": "mean", "center": False},
    "krylov": {"svd_solver": "krylov"},
}
# The count of noise axes is the total weight, but at least the rows and at most the columns.
WEIGHTS = {"light": (0.5, 0.9), "heavy": (1.2, 1.8), "very heavy": (3, 4), "ones": (1, 1)}


def test_the_table_is_whole():
    assert {name for name in dir(PCA) if name[0] != "_"} == {*RESULTS, *OTHERS.split()}


@pytest.mark.pairwise(apart=("option", "weighting"))
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("shape", [(12, 5), (6, 14)], ids=["tall", "wide"])
@pytest.mark.parametrize("option", OPTIONS)
def test_every_pair(option, shape, weighting, rng):
    options = dict(OPTIONS[option])
    if "feature_weight" in options:  # the table gives the first
        options["feature_weight"] = [options["feature_weight"], *rng.uniform(1, 3, shape[1] - 1)]
    inputs = rng.standard_normal(shape) + 1, rng.uniform(*WEIGHTS[weighting], shape[0])
    inputs = [torch.tensor(x, requires_grad=True) for x in inputs]
    directions = [torch.tensor(rng.standard_normal(x.shape)) for x in inputs]

    def losses(X, weights):
        pca = PCA(2, **options).fit(X, sample_weight=weights)
        results = {name: torch.as_tensor(f(pca, X), dtype=float) for name, f in RESULTS.items()}
        return {
            name: x.ravel() @ torch.arange(1.0, 1 + x.numel(), dtype=float).sin()
            for name, x in results.items()
        }

    found = losses(*inputs)
    for which, by in enumerate(["the data", "the weights"]):
        step = [1e-6 * direction * (i == which) for i, direction in enumerate(directions)]
        with torch.no_grad():
            up, down = (
                losses(*(x + sign * s for x, s in zip(inputs, step, strict=True)))
                for sign in (1, -1)
            )
        for name, loss in found.items():
            (gradient,) = torch.autograd.grad(loss, inputs[which], retain_graph=True)
            slope, expected = (gradient * directions[which]).sum(), (up[name] - down[name]) / 2e-6
            assert_allclose(slope, expected, 1e-4, 1e-6, err_msg=f"{name} by {by}")


@pytest.mark.parametrize(
    ("transposed", "name", "expected"),
    [(False, "singular_values_", 5.343), (True, "noise_variance_", -1.406)],
)
def test_the_total_weight_counts(transposed, name, expected, rng):
    X = torch.tensor(rng.standard_normal((30, 6)))
    X = X.T if transposed else X
    for weights in torch.full((len(X),), 1.5), torch.tensor(1.5):
        getattr(PCA(2).fit(X, sample_weight=weights.requires_grad_()), name).sum().backward()
        assert weights.grad.sum() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_vectorized_jacobian(weighted, rng):
    def scores(X, weights=None):
        return PCA(2).fit_transform(X, sample_weight=weights)

    inputs = tuple(
        map(torch.tensor, [rng.standard_normal((6, 3)), *[np.arange(1.0, 7)] * weighted])
    )
    found, looped = (
        torch.autograd.functional.jacobian(scores, inputs, vectorize=v) for v in (1, 0)
    )
    for a, b in zip(found, looped, strict=True):
        assert_allclose(a, b, atol=1e-12)
    assert torch.autograd.gradcheck(
        scores, [x.requires_grad_() for x in inputs], check_batched_grad=True
    )
