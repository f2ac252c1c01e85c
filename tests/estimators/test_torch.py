"""Half precision, the caller's settings, gradients and the module."""

import copy
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, AccuracyWarning, IncrementalPCA, NotFittedError

from ..backends import to_numpy
from ..reference import assert_contract, decaying

torch = pytest.importorskip("torch")


def on_torch(test):
    return pytest.mark.views(pytest.mark.places(where=lambda place: place.module == "torch")(test))


@on_torch
@pytest.mark.parametrize("shape", [(600, 70), (4, 9, 70)])
def test_bfloat16(place, solver, shape, rng):
    X = place(rng.standard_normal(shape) + 3).bfloat16()[1:]
    pca = PCA(3, svd_solver=solver).fit(X)
    assert pca.transform(X).dtype == pca.components_.dtype == torch.float32
    assert_contract(pca, to_numpy(X.float()))


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.name in ("torch", "cuda"))
def test_autocast_is_set_aside(place, solver, rng):
    X = decaying(rng, 300, 80, mean=10).astype("float32")
    tensor = place(X).requires_grad_()  # which keeps even a CPU tensor's products in PyTorch
    device = tensor.device.type
    with torch.autocast(device, torch.bfloat16):
        pca = PCA(3, svd_solver=solver).fit(tensor)
        scores = pca.transform(tensor)
        assert (tensor @ tensor.T).dtype == torch.bfloat16
        assert torch.is_autocast_enabled(device)
    assert_contract(pca, X)
    assert_allclose(to_numpy(scores), pca.transform(X), atol=1e-5)


@on_torch
@pytest.mark.parametrize("how", ["legacy", "own switch", "inherited"])
def test_tf32_is_set_aside_and_restored_even_after_an_error(place, how, rng):
    from xpca._backends import backend_of

    matmul, X = torch.backends.cuda.matmul, decaying(rng, 3000, 128).astype("float32")
    try:
        if how == "legacy":
            torch.set_float32_matmul_precision("medium")
        else:
            (matmul if how == "own switch" else torch.backends).fp32_precision = "tf32"
        with backend_of(place(X)).exact():
            assert matmul.fp32_precision == "ieee"
            assert not matmul.allow_tf32  # other threads may ask, and it must not raise
        assert_contract(PCA(5, svd_solver="krylov").fit(place(X)), X)
        with pytest.raises(ValueError, match="NaN"):
            PCA(5).fit(place(X * np.nan))
        assert matmul.fp32_precision == "tf32"
        if how == "legacy":
            assert torch.get_float32_matmul_precision() == "medium"
        if how == "inherited":
            torch.backends.fp32_precision = "ieee"
            assert matmul.fp32_precision == "ieee"
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch in torch.backends, matmul, torch.backends.mkldnn.matmul:
            switch.fp32_precision = "none"


def leaf(x):
    return torch.tensor(x, requires_grad=True)


def test_gradcheck_through_a_fixed_model(rng):
    pca = PCA(2, whiten=True, standardize=True).fit(decaying(rng, 20, 4))
    X = leaf(decaying(rng, 5, 4))
    for method in pca.transform, pca.reconstruct, pca.hotelling_t2, pca.score_samples, pca.score:
        assert torch.autograd.gradcheck(method, X)
    assert torch.autograd.gradgradcheck(pca.reconstruction_error, X)


def test_gradients_reach_the_training_data_from_other_data(solver, rng):
    other = torch.tensor(decaying(rng, 5, 3))
    assert torch.autograd.gradcheck(
        lambda X: PCA(1, svd_solver=solver).fit(X).score(other), leaf(decaying(rng, 6, 3))
    )


@pytest.mark.parametrize("k", [1, 3, None])
def test_ties_among_other_components_do_no_harm(k, rng):
    X = np.hstack([decaying(rng, 50, 3), np.zeros((50, 2))])
    assert torch.autograd.gradcheck(
        lambda X: PCA(k, svd_solver="full").fit_transform(X)[:, 0], leaf(X), fast_mode=True
    )


def test_a_tied_component_has_no_derivative_and_says_so():
    X = leaf(np.vstack([np.eye(3), -np.eye(3)]))
    loss = PCA(1).fit(X).components_.sum()
    with pytest.warns(AccuracyWarning, match="repeated eigenvalue"):
        loss.backward()
    assert X.grad.isfinite().all()


@on_torch
def test_float32_gradients_match_autograd_on_the_textbook_steps(place, rng):
    values = decaying(rng, 300, 12, mean=5)
    X, exact = place(values.astype("float32")).requires_grad_(), torch.from_numpy(values)
    PCA(3).fit_transform(X).abs().sum().backward()
    centered = exact.requires_grad_() - exact.mean(dim=0)
    (centered @ torch.linalg.eigh(centered.T @ centered)[1][:, -3:]).abs().sum().backward()
    assert_allclose(to_numpy(X.grad), exact.grad.numpy(), atol=1e-3)


def test_second_derivatives_through_fit_are_refused(rng):
    X = leaf(decaying(rng, 8, 3))
    (gradient,) = torch.autograd.grad(PCA(1).fit(X).explained_variance_, X, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives"):
        gradient.square().sum().backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients_tensors_take_numpys_path(mode, rng):
    X = decaying(rng, 500, 20).astype("float32")
    tensor = leaf(X)
    with mode():
        pca = PCA(3).fit(tensor)
        assert_array_equal(pca.transform(tensor), PCA(3).fit_transform(X))
    assert not pca.components_.requires_grad
    pca.reconstruction_error(tensor).sum().backward()
    assert tensor.grad.isfinite().all()


def test_a_model_with_a_graph_can_be_copied_and_used_from_numpy(rng):
    X = decaying(rng, 30, 4)
    pca = PCA(2).fit(leaf(X))
    for twin in copy.deepcopy(pca), pickle.loads(pickle.dumps(pca)):
        assert_array_equal(twin.transform(X), pca.transform(X))
    assert pca.components_.requires_grad


def test_a_data_loader_streams_and_leaves_no_graph(rng):
    X = decaying(rng, 100, 6)
    pairs = torch.utils.data.TensorDataset(leaf(X), torch.arange(100))
    loader = torch.utils.data.DataLoader(pairs, batch_size=33)
    pca = IncrementalPCA(2).fit(loader)
    assert_contract(pca, X)
    assert not pca.components_.requires_grad


@pytest.mark.shared_out
@pytest.mark.parametrize("options", [{}, {"whiten": True, "standardize": True}])
@pytest.mark.views
def test_the_module(place, options, rng):
    X = decaying(rng, 40, 5, mean=100).astype("float32")
    pca = PCA(2, **options).fit(place(X))
    module, rows = pca.to_torch().cpu(), torch.from_numpy(X)
    assert not list(module.parameters())
    assert "n_features=5, n_components=2" in repr(module)
    assert_allclose(to_numpy(module(rows)), pca.transform(X), atol=1e-5)
    assert_allclose(to_numpy(module.inverse_transform(module(rows))), pca.reconstruct(X), rtol=1e-6)
    assert module.to(torch.float64)(rows).dtype == torch.float64
    assert module.to("meta")(rows.to("meta")).shape == (40, 2)


def test_the_module_round_trips_and_exports(rng):
    X = torch.tensor(decaying(rng, 40, 5))
    pca, other, file = PCA(2, whiten=True).fit(X), PCA(2).fit(X * 2 + 1), io.BytesIO()
    before = other.transform(X)
    torch.save(pca.to_torch().state_dict(), file)
    module = other.to_torch()
    module.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_array_equal(other.transform(X), before)
    exported = torch.export.export(module, (X,), dynamic_shapes=({0: torch.export.Dim("n")},))
    assert_allclose(exported.module()(X[:7]), pca.transform(X[:7]), atol=1e-12)


@pytest.mark.parametrize("mean", [0.1, 1e4])
@pytest.mark.parametrize("rows", [(), (7,), (3, 1000)])
def test_the_module_loses_no_digits_to_the_mean(mean, rows, rng):
    X = decaying(rng, 3000, 100, mean).astype("float32")
    pca, X = PCA(4).fit(X), X[: int(np.prod(rows))].reshape(*rows, 100)
    expected = pca.transform(X[None].astype(float))[0]
    assert_allclose(pca.to_torch()(torch.from_numpy(X)), expected, atol=3e-6)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("convert", [torch.jit.script, torch.fx.symbolic_trace])
def test_the_module_can_be_scripted(convert, rng):
    X = torch.tensor(decaying(rng, 40, 5))
    pca = PCA(2).fit(X)
    assert_allclose(convert(pca.to_torch())(X), pca.transform(X), atol=1e-12)


@pytest.mark.parametrize("mean", [0.1, 1e4])
def test_an_empty_module_is_rebuilt_from_a_state(mean, rng):
    X = torch.tensor(decaying(rng, 40, 5, mean))
    saved = torch.nn.Sequential(PCA(2, whiten=True).fit(X).to_torch())
    network = torch.nn.Sequential(PCA().to_torch())
    with pytest.raises(NotFittedError, match="load_state_dict"):
        network(X)
    network.load_state_dict(saved.state_dict())
    assert_array_equal(network(X), saved(X))
    assert_array_equal(torch.compile(network, fullgraph=True, backend="eager")(X), saved(X))
    with pytest.raises(RuntimeError, match="size mismatch"):
        network[0].load_state_dict(PCA(3).fit(X).to_torch().state_dict())


def test_a_state_of_version_0_1_loads(rng):
    X = torch.tensor(decaying(rng, 40, 5, mean=0.1))
    mean, low, axes = X[0], X[1], X[2:4]
    state = {"mean": mean, "mean_low": low, "projection": axes.T, "reconstruction": axes}
    for module in PCA().to_torch(), PCA(2).fit(X).to_torch():
        module.load_state_dict(state)
        assert_allclose(module(X), (X - mean - low) @ axes.T, atol=1e-12)
        assert_allclose(module.inverse_transform(X[:, :2]), X[:, :2] @ axes + mean + low)
