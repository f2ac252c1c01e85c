"""`xpca.whiten` and `whiten_eps`."""

from functools import partial

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, IncrementalPCA, stats, whiten

from .backends import assert_beside, to_numpy
from .reference import decaying, peak_bytes, with_spectrum


def expected(X, eps=0.0, weights=None):
    X = X.astype(complex if np.iscomplexobj(X) else float)
    w = np.ones(len(X)) if weights is None else weights
    centered = X - w @ X / w.sum()
    _, values, axes = np.linalg.svd(centered * np.sqrt(w / (w.sum() - 1))[:, None])
    values = np.pad(values, (0, len(axes) - len(values)))
    kept = (values > 1e-5 * values[0]) | (eps > 0)
    return centered @ axes[kept].conj().T / np.sqrt(values[kept] ** 2 + eps) @ axes[kept]


def newton_schulz(X, eps=0.0):
    """Products alone, so autograd through it has no trouble with ties."""
    centered, identity = X - X.mean(dim=0), torch.eye(X.shape[1], dtype=X.dtype)
    C = centered.T @ centered / (len(X) - 1) + eps * identity
    root, inverse = C / C.trace(), identity
    for _ in range(40):
        step = (3 * identity - inverse @ root) / 2
        root, inverse = root @ step, step @ inverse
    return centered @ inverse / C.trace().sqrt()


@pytest.mark.shared_out("dtype")
@pytest.mark.views
@pytest.mark.parametrize("eps", [0, 0.01])
@pytest.mark.parametrize("shape", [(30, 5), (8, 20)])
def test_each_item_is_whitened(shape, eps, place, dtype, rng):
    X = np.stack([decaying(rng, *shape, mean=3) for _ in range(2)]).astype(dtype)
    weights = np.stack([np.ones(shape[0]), rng.permutation(shape[0]) % 3])
    for w in None, weights:
        found = whiten(place(X), eps=eps, sample_weight=None if w is None else place(w))
        assert_beside(found, place(X))
        assert found.dtype == place(X).dtype
        reference = [expected(X[i], eps, None if w is None else w[i]) for i in range(2)]
        assert_allclose(to_numpy(found), reference, atol=2e-5 if dtype == "f4" else 1e-11)


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_a_small_eps_magnifies_no_rounding(shape, rng):
    X = np.repeat(rng.uniform(0, 255, (shape[0], shape[1] // 2)), 2, axis=1).astype("float32")
    assert_allclose(jax.jit(partial(whiten, eps=1e-8))(X), expected(X), atol=1e-4)
    assert_allclose(whiten(X * np.float64(1e160), eps=1e-5), expected(X), atol=1e-9)


def test_complex_items(rng):
    X = rng.standard_normal((20, 4, 2)) @ [1, 1j]
    assert_allclose(whiten(X, eps=0.1), expected(X, 0.1))


@pytest.mark.parametrize(
    ("kind", "size"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-200), ("f8", 1e200)]
)
def test_mixed_units_of_any_size(kind, size, rng):
    X = (decaying(rng, 100, 4, mean=10) * [1e-4, 1, 1, 1e4] * size).astype(kind)
    if kind == "f4" and size < 1:  # the first column is under eps * min(1, the largest), so null
        assert_allclose(np.linalg.eigvalsh(np.cov(whiten(X).T)), [0, 1, 1, 1], atol=1e-5)
        X = X[:, 1:]
    assert_allclose(np.cov(whiten(X).T), np.eye(X.shape[1]), atol=1e-5)


@pytest.mark.parametrize("kind", [torch.float64, torch.float32, torch.bfloat16])
def test_null_directions_give_zero_as_they_do_in_a_model(kind, rng):
    X = torch.nn.functional.layer_norm(torch.tensor(rng.standard_normal((200, 12))), (12,)) + 1
    X = torch.cat([X, torch.full((200, 1), 7)], dim=1).to(kind)
    white, pca = whiten(X), PCA(whiten=True).fit(X)
    assert_allclose(torch.linalg.eigvalsh(white.T.cov()), np.arange(13) >= 2, atol=1e-5)
    assert_allclose(white, pca.transform(X) @ pca.components_, atol=1e-4)
    assert not whiten(X * 0 + 3).any()


def test_bad_items_and_padding_spoil_nothing_else(rng):
    X, weights = torch.tensor(rng.standard_normal((2, 9, 3))), torch.ones(2, 9)
    X[0, 0], X[1, 0], weights[0, 0] = torch.nan, torch.inf, 0
    white = whiten(X.requires_grad_(), sample_weight=weights)
    assert white[1].isnan().all() and white[0, 0].isnan().all()
    assert_allclose(white[0, 1:].detach(), expected(X[0, 1:].detach().numpy()))
    (gradient,) = torch.autograd.grad((white[0, 1:] ** 3).sum(), X)
    assert gradient[0, 1:].all() and not gradient[1].any() and not gradient[0, 0].any()


def test_wide_items_make_no_large_matrix(rng):
    X = rng.standard_normal((10, 5000))
    assert peak_bytes(lambda: whiten(X, eps=0.1)) < 20 * X.nbytes


@pytest.mark.parametrize("eps", [-1, np.nan, np.inf, None, "1"])
def test_a_bad_eps(eps, iris):
    with pytest.raises(ValueError, match=r"^eps must be"):
        whiten(iris, eps=eps)
    with pytest.raises(ValueError, match="whiten_eps must be"):
        PCA(whiten_eps=eps).fit(iris)


SPECTRA = {
    "white": (9, 4, [1, 1, 1, 1], 0),
    "tied": (9, 4, [2, 2, 0.5, 0.5], 0),
    "deficient": (9, 4, [2, 1], 0.1),
    "constant": (5, 3, [0], 0.1),
    "wide": (4, 6, [1, 1, 0.5], 0),
    "wide with eps": (4, 6, [1, 1, 0.5], 0.1),
    "wide and deficient": (4, 6, [1], 0.1),
}


@pytest.mark.pairwise(apart=("weighted", "spectrum"))
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")  # forward mode calls that on import
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_two_orders_of_derivatives(spectrum, weighted, rng):
    n, d, values, eps = SPECTRA[spectrum]
    inputs = [
        with_spectrum(rng, n, d, np.array(values, float), mean=1),
        *[np.full(n, 1.5)] * weighted,
    ]
    inputs = [torch.tensor(x, requires_grad=True) for x in inputs]

    def run(X, weights=None):
        return whiten(X, eps=eps, sample_weight=weights)

    assert torch.autograd.gradcheck(run, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("shape", [(7, 3), (3, 5)])
def test_derivatives_of_complex_items_and_of_padding(shape, rng):
    X = torch.tensor(rng.standard_normal((*shape, 2)) @ [1, 1j], requires_grad=True)
    mask = np.arange(shape[0]) > 0
    for eps in 0, 0.1:
        assert torch.autograd.gradcheck(partial(whiten, eps=eps, sample_weight=mask), X)


@pytest.mark.parametrize("kind", [torch.float32, torch.float64])
def test_the_gradient_on_white_data_is_that_of_newton_schulz(kind, rng):
    X, pattern = with_spectrum(rng, 64, 16, np.ones(16)), torch.tensor(rng.random((64, 16)))
    found, reference = (
        torch.func.grad(lambda x, f=f: (f(x) * pattern).sin().sum())(torch.tensor(X, dtype=dtype))
        for f, dtype in ((whiten, kind), (newton_schulz, torch.float64))
    )
    assert_allclose(found, reference, atol=1e-5 if kind == torch.float32 else 1e-12)


@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
@pytest.mark.parametrize("eps", [1e-6, 1])
def test_the_gradient_on_a_steep_spectrum(shape, eps, rng):
    X = torch.tensor(with_spectrum(rng, *shape, np.logspace(0, -15, 11), mean=10))
    found, reference = (
        torch.func.grad(lambda x, f=f: f(x, eps=eps).sin().sum())(X)
        for f in (whiten, newton_schulz)
    )
    assert_allclose(found, reference, atol=1e-7 * reference.abs().max())


@pytest.mark.parametrize("eps", [0, 0.1])
def test_tracers(eps, rng):
    X = np.stack([with_spectrum(rng, 6, 8, np.ones(5)) for _ in range(2)]).astype("float32")
    run, tensor = partial(whiten, eps=eps), torch.tensor(X, requires_grad=True)
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    for found in torch.vmap(run)(tensor), compiled(tensor), jax.jit(jax.vmap(run))(X):
        assert_allclose(to_numpy(found), [expected(x, eps) for x in X], atol=1e-5)
    (gradient,) = torch.autograd.grad((compiled(tensor) ** 3).sum(), tensor)
    assert_allclose(jax.jit(jax.grad(lambda x: (run(x) ** 3).sum()))(X), gradient, atol=1e-4)


@pytest.mark.shared_out
@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_whiten_eps(estimator, place, rng, tmp_path):
    X = with_spectrum(rng, 100, 5, np.array([2, 1, 0.1, 1e-3]), mean=1).astype("float32")
    pca, plain = estimator(whiten=True, whiten_eps=0.01).fit(place(X)), estimator().fit(X)
    divisors = np.sqrt(plain.explained_variance_ + 0.01)
    scores = plain.transform(X) / divisors * (np.arange(5) < 4)
    pca.save(tmp_path / "pca.npz")
    loaded = xpca.load(tmp_path / "pca.npz")
    weight, bias = map(to_numpy, pca.affine())
    for found in (
        to_numpy(pca.transform(place(X))),
        loaded.transform(X),
        X @ weight.T + bias,
        loaded.to_torch()(torch.tensor(X)),
        jax.jit(loaded.transform)(X),
    ):
        assert_allclose(found, scores, atol=1e-4)
    assert not loaded.transform(X)[:, 4].any()
    assert_allclose(loaded.inverse_transform(scores), X, atol=1e-5)
    assert_allclose(loaded.to_torch().inverse_transform(torch.tensor(scores)), X, atol=1e-5)


def test_only_whitening_heeds_eps(iris):
    pca, plain = PCA(2, whiten=True, whiten_eps=5).fit(iris), PCA(2).fit(iris)
    for method in PCA.hotelling_t2, PCA.score, PCA.reconstruct, stats.control_limits:
        assert_allclose(method(pca, iris), method(plain, iris))
    assert_allclose(pca.get_precision(), plain.get_precision())
    assert_allclose(pca.set_params(whiten=False).transform(iris), plain.transform(iris))
