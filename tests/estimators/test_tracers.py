"""The estimators under compilers, `vmap` and both modes of differentiation."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from xpca import PCA, IncrementalPCA

from ..backends import to_numpy
from ..reference import decaying

forward_ad = torch.autograd.forward_ad

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit.*deprecated", "ignore::torch.jit.TracerWarning"
)
OPTIONS = {"whiten": True, "standardize": True, "feature_weight": np.array([1, 2, 3, 4, 5])}


def compiled(function, fullgraph=True):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=fullgraph, backend="eager")


def exported(function, x):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    return torch.export.export(module, (x,), dynamic_shapes=({0: torch.export.Dim("n")},)).module()


TRACERS = {
    "compile": lambda f, X: compiled(f)(torch.tensor(X)),
    "vmap": lambda f, X: torch.vmap(f)(torch.tensor(X)),
    "trace": lambda f, X: torch.jit.trace(f, torch.tensor(X[:3] * 2))(torch.tensor(X)),
    "export": lambda f, X: exported(f, torch.tensor(X[:3] * 2))(torch.tensor(X)),
    "jax.jit": lambda f, X: jax.jit(f)(X),
    "jax.vmap": lambda f, X: jax.jit(jax.vmap(f))(X),
}


def torch_dual(f, X, direction):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor(X), torch.tensor(direction))
        return forward_ad.unpack_dual(f(dual)).tangent


def torch_grad(f, X, direction):
    return torch.tensordot(torch.func.jacrev(f)(torch.tensor(X)), torch.tensor(direction))


SLOPES = {
    "dual tensors": torch_dual,
    "func.jvp": lambda f, X, to: torch.func.jvp(f, (torch.tensor(X),), (torch.tensor(to),))[1],
    "func.jacrev": torch_grad,
    "jax.jvp": lambda f, X, to: jax.jit(lambda X: jax.jvp(f, (X,), (to,))[1])(X),
    "jax.jacrev": lambda f, X, to: np.tensordot(jax.jit(jax.jacrev(f))(X), to),
}


def every_method(pca):
    def run(X):
        scores = pca.transform(X)
        rest = pca.reconstruction_error(X), pca.hotelling_t2(X), pca.score_samples(X)
        return scores, pca.inverse_transform(scores), pca.reconstruct(X), *rest

    return run


@pytest.mark.parametrize(
    ("tracer", "estimator"), [*((name, PCA) for name in TRACERS), ("compile", IncrementalPCA)]
)
def test_a_fitted_model_maps_rows_without_losing_digits(tracer, estimator, rng):
    X = decaying(rng, 20, 5, mean=1e4)
    pca = estimator(2, whiten=True, standardize=True).fit(X)
    pca.explained_variance_[0] *= 4  # an edit must reach the tracer too
    X = X.astype("float32")
    found = TRACERS[tracer](every_method(pca), X)
    for got, expected in zip(found, every_method(pca)(X.astype(float)), strict=True):
        assert to_numpy(got).dtype == np.float32
        assert_allclose(to_numpy(got), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("slope", SLOPES)
def test_derivatives_of_a_fitted_model(slope, rng):
    X, direction = decaying(rng, 6, 5), rng.standard_normal((6, 5))
    pca = PCA(2, **OPTIONS).fit(X)

    def through(X):
        return pca.inverse_transform(pca.transform(X) ** 2) + pca.reconstruct(X) * pca.score(X)

    expected = (through(X + 1e-6 * direction) - through(X - 1e-6 * direction)) / 2e-6
    assert_allclose(to_numpy(SLOPES[slope](through, X, direction)), expected, atol=1e-3)


def test_jax_with_float64_keeps_the_low_part_of_the_mean(rng):
    X = decaying(rng, 20, 5, mean=1e4)
    pca = PCA(2).fit(X)
    with jax.enable_x64():
        for rows in X, X.astype("float32"):
            scores = jax.jit(pca.transform)(rows)
            assert scores.dtype == rows.dtype
            assert_allclose(scores, pca.transform(rows.astype(float)), atol=1e-5)


def test_a_compiled_function_follows_the_model(rng):
    X, pca = torch.tensor(decaying(rng, 30, 5)), IncrementalPCA(2)
    run = compiled(lambda X: pca.transform(X) + 1, fullgraph=False)
    for change in (
        lambda: pca.fit(X),
        lambda: pca.fit(X**2),
        lambda: pca.partial_fit(X),
        lambda: pca.set_params(n_components=3),
    ):
        change()
        assert_allclose(run(X), pca.transform(X) + 1, atol=1e-12)


def test_under_a_tracer_shapes_are_checked_and_values_are_not(rng):
    X = torch.tensor(decaying(rng, 4, 5, mean=10)).float()
    pca, singular = PCA(2).fit(X), PCA(4).fit(X)
    assert torch.vmap(singular.score_samples)(X).isnan().all()
    with torch.autocast("cpu", torch.bfloat16):
        assert_allclose(torch.vmap(pca.transform)(X), pca.transform(X), atol=1e-6)
    X[1, 0] = torch.nan
    assert torch.vmap(pca.transform)(X).isnan().any(dim=1).tolist() == [False, True, False, False]
    with pytest.raises(ValueError, match="1 features, but PCA is expecting 5"):
        torch.vmap(pca.transform)(X[:, :1])
    with pytest.raises(ValueError, match="5 columns, but the model has 2"):
        torch.vmap(pca.inverse_transform)(X)
    with pytest.raises(ValueError, match="Complex"):
        torch.vmap(pca.transform)(X * 1j)


FITS = {
    "PCA.fit": lambda X, **weights: PCA(2).fit(X, **weights),
    "IncrementalPCA.fit": lambda X, **weights: IncrementalPCA(2).fit(X, **weights),
    "partial_fit": lambda X, **weights: IncrementalPCA(2).partial_fit(X, **weights),
}


@pytest.mark.parametrize("fit", FITS)
def test_a_fit_is_a_graph_break(fit, rng):
    def step(X):
        pca = FITS[fit](X * 2)
        return pca.transform(X) @ pca.components_ * pca.explained_variance_.sum() + pca.mean_

    run = compiled(step, fullgraph=False)
    for X in torch.tensor(rng.standard_normal((2, 20, 5))):
        assert_allclose(run(X), step(X), atol=1e-12)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # the compiler's own, at any graph break
def test_gradients_cross_the_graph_break(rng):
    def loss(X):
        return PCA(2).fit_transform(X * 2).abs().sum()

    X = torch.tensor(decaying(rng, 20, 5), requires_grad=True)
    found, expected = (torch.autograd.grad(f(X), X)[0] for f in (compiled(loss, False), loss))
    assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("fit", FITS)
def test_other_tracers_are_sent_to_the_function(fit, rng):
    X, weights = decaying(rng, 20, 5), np.ones(20)
    for tracer in "vmap", "trace", "jax.jit", "jax.vmap":
        with pytest.raises(TypeError, match=r"Use xpca\.pca"):
            TRACERS[tracer](FITS[fit], X)
    with pytest.raises(TypeError, match=r"Use xpca\.pca"):
        jax.grad(lambda w: FITS[fit](X, sample_weight=w))(weights)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch_dual(FITS[fit], X, X)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch_dual(lambda w: FITS[fit](torch.tensor(X), sample_weight=w), weights, weights)
