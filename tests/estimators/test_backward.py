"""The iterative backward pass, against autograd through a float64 SVD."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from xpca import PCA, AccuracyWarning
from xpca._solvers import lanczos

from ..backends import to_numpy
from ..reference import decaying, massive, peak_bytes, with_spectrum

torch = pytest.importorskip("torch")


def loss(axes, variances):
    """It does not depend on the signs of the axes."""
    pattern = torch.arange(axes.numel(), device=axes.device).reshape(axes.shape).sin()
    return ((axes * pattern).sum(dim=1) ** 2).sum() + variances.log().sum()


def found(X, k, weights=None, **options):
    inputs = [x.requires_grad_() for x in (X, weights) if x is not None]
    pca = PCA(k, svd_solver="full", **options).fit(X, sample_weight=weights)
    return torch.autograd.grad(loss(pca.components_, pca.explained_variance_), inputs)


def expected(X, k, weights=None, center=True, standardize=False, feature_weight=1.0):
    X = torch.tensor(X, dtype=torch.float64, requires_grad=True)
    w = torch.tensor(np.ones(len(X)) if weights is None else weights, requires_grad=True)
    centered, shares = X - w @ X / w.sum(), w / (w.sum() - 1)
    Z = (centered if center else X) * torch.tensor(feature_weight).sqrt()
    Z = Z / (shares @ centered**2).sqrt() if standardize else Z
    _, values, axes = torch.linalg.svd(Z * shares.sqrt()[:, None], full_matrices=False)
    return torch.autograd.grad(loss(axes[:k], values[:k] ** 2), (X, w))


def assert_close(gradients, references, tolerance):
    for got, reference in zip(gradients, map(to_numpy, references), strict=False):
        assert_allclose(to_numpy(got), reference, rtol=0, atol=tolerance * abs(reference).max())


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.module == "torch")
@pytest.mark.parametrize("center", [True, False])
def test_weights_and_scales(place, dtype, center, rng):
    X, weights = decaying(rng, 90, 130, mean=0.2).astype(dtype), rng.uniform(0.5, 3, 90)
    options = {"center": center, "standardize": True, "feature_weight": rng.uniform(1, 4, 130)}
    gradients = found(place(X), 3, place(weights), **options)
    assert_close(gradients, expected(X, 3, weights, **options), 1e-4 if dtype == "f4" else 1e-9)


STEEP = np.r_[0.1 ** np.arange(5), np.linspace(1e-5, 1e-6, 115)]
CASES = {
    "noise, which needs restarts": lambda rng: (rng.standard_normal((300, 260)), 4),
    "massive activations": lambda rng: (massive(rng, 300, 120), 8),
    "large mean": lambda rng: (decaying(rng, 150, 120, mean=1e4), 3),
    "steep": lambda rng: (with_spectrum(rng, 150, 120, STEEP), 5),
    "tiny": lambda rng: (decaying(rng, 150, 120) * 1e-15, 3),
    "huge": lambda rng: (decaying(rng, 150, 120) * 1e15, 3),
    "many of few rows": lambda rng: (decaying(rng, 40, 400), 30),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("kind", "tolerance"), [("float32", 3e-4), ("float64", 1e-8)])
def test_hard_data(case, kind, tolerance, rng):
    X, k = CASES[case](rng)
    X = X.astype(kind)
    assert_close(found(torch.tensor(X), k), expected(X, k), tolerance)


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_tie_with_a_discarded_component_is_found_by_iteration(kind, rng):
    values = np.r_[2, 1, 1, np.linspace(0.99, 0.1, 200)]
    with pytest.warns(AccuracyWarning, match="repeated eigenvalue"):
        (gradient,) = found(torch.tensor(with_spectrum(rng, 250, 220, values).astype(kind)), 2)
    assert gradient.abs().max() < 10  # the tie, taken for a gap, would give 1e4 or more


def test_a_loss_of_the_span_has_its_gradient_where_kept_components_tie(rng):
    def span(X):
        axes = PCA(3).fit(X).components_
        return ((axes.T @ axes + 0.3) ** 3).sum()

    X = with_spectrum(rng, 40, 120, np.r_[2, 1, 1, 0.5, 0.4, 0.1])
    assert torch.autograd.gradcheck(span, torch.tensor(X, requires_grad=True), fast_mode=True)


def test_a_solve_that_runs_out_of_steps_says_so(rng, monkeypatch):
    monkeypatch.setattr(lanczos, "MOST_STEPS", 2)
    with pytest.warns(AccuracyWarning, match="did not converge"):
        found(torch.tensor(rng.standard_normal((150, 150))), 2)


@pytest.mark.parametrize("standardize", [False, True])
def test_rows_of_weight_zero_may_hold_anything(standardize, rng):
    X, weights = torch.tensor(decaying(rng, 12, 4)), torch.ones(12, dtype=torch.float64)
    X[0, 1], X[1, 0], weights[:3] = torch.nan, torch.inf, 0

    def run(X, weights):
        inputs = X.clone().requires_grad_(), weights.clone().requires_grad_()
        pca = PCA(2, standardize=standardize)
        scores = pca.fit_transform(inputs[0], sample_weight=inputs[1])
        return torch.autograd.grad(scores[-9:].abs().sum() + pca.singular_values_.sum(), inputs)

    to_rows, to_weights = run(X, weights)
    assert_close((to_rows[3:], to_weights[3:]), run(X[3:], weights[3:]), 1e-12)
    assert not to_rows[:3].any() and not to_weights[:2].any()
    nearly = run(X[2:], weights[2:] + 1e-9)[1][0]  # a finite row has a one-sided derivative
    assert_allclose(to_weights[2], nearly, rtol=1e-6)


@pytest.mark.parametrize("k", [0, 2])
def test_constant_data_and_no_components(k):
    X = torch.ones(5, 3, dtype=torch.bfloat16, requires_grad=True)
    pca = PCA(k, standardize=True).fit(X)
    (pca.explained_variance_ratio_.sum() + pca.noise_variance_ + pca.mean_.sum()).backward()
    assert_allclose(X.grad.float(), 0.2, rtol=0.01)


def test_memory_is_little_more_than_the_gradient(rng):
    X = rng.standard_normal((2000, 8)) @ rng.standard_normal((8, 3000))
    X = torch.tensor(X + rng.random(X.shape), dtype=torch.float32, requires_grad=True)
    total = PCA(4).fit(X).components_.abs().sum()
    assert X.nbytes <= peak_bytes(total.backward) < 1.5 * X.nbytes  # the work is in NumPy's memory
