"""One of each use of a GPU besides the dense fit: plots, sparse input, gradients, JAX and NCCL."""

from dataclasses import replace
from functools import partialmethod

import numpy as np
import pytest
import torch
import torch.distributed as dist
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, IncrementalPCA, plot, stats
from xpca._backends import backend_of
from xpca._data import sparse_formats

from ..backends import assert_beside, to_numpy
from ..containers.sparse_formats import sparse_on
from ..reference import assert_contract, decaying, prepared
from .test_cuda import on_cuda


def on_a_gpu(test):
    return pytest.mark.views(pytest.mark.places(where=lambda place: place.is_gpu)(test))


@pytest.mark.shared_out
@on_a_gpu
@pytest.mark.parametrize("draw", [plot.scores, plot.biplot, plot.outliers])
def test_a_plot_has_the_points_of_the_same_data_on_the_host(place, draw, iris):
    def points(X):
        ax = draw(PCA(2).fit(X), X, ax=Figure().subplots())
        return np.concat([dots.get_offsets() for dots in ax.collections])

    assert len(points(iris)) >= len(iris)
    assert_allclose(points(place(iris)), points(iris), atol=1e-8)


@on_a_gpu
def test_statistics_stay_on_the_device(place, iris):
    found = stats.samples(PCA(2).fit(place(iris)), place(iris))
    assert_beside(found.q, place(iris))
    assert_allclose(to_numpy(found.q), stats.samples(PCA(2).fit(iris), iris).q, atol=1e-10)


@pytest.fixture
def as_on_a_gpu(place, monkeypatch):
    """The pretend card has no sparse tensors, so CPU ones are sent down a GPU's path."""
    if place.name == "torch":
        backend = replace(backend_of(place([1.0])), gpu=True)
        monkeypatch.setattr("xpca._backends.torch._backend_on", lambda device: backend)


def sparse_on_a_gpu(test):
    where = pytest.mark.places(where=lambda p: p.module == "cupy" or p.name in ("torch", "cuda"))
    return pytest.mark.usefixtures("as_on_a_gpu")(pytest.mark.views(where(test)))


@pytest.mark.shared_out
@sparse_on_a_gpu
def test_sparse_input(place, solver, rng):
    X = rng.poisson(0.2, (400, 150)).astype("float32")
    X[:, 0] += 100  # Such a large mean is subtracted before each product.
    pca = PCA(3, svd_solver=solver).fit(sparse_on(place, X))
    assert_contract(pca, X)
    assert_beside(pca.transform(sparse_on(place, X)), place(X))


@sparse_on_a_gpu
@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
def test_sparse_input_is_not_transposed_in_each_pass(place, shape, rng, monkeypatch):
    X, calls = rng.poisson(0.05, shape).astype("float32"), []
    for library in sparse_formats._Torch, sparse_formats._CuPy:
        counted = partialmethod(
            lambda x, real: calls.append(x.shape) or real(x), library.transposed
        )
        monkeypatch.setattr(library, "transposed", counted)
    assert_contract(PCA(5, svd_solver="krylov").fit(sparse_on(place, X)), X)
    assert (
        len(calls) <= 4
    )  # It and its transpose, in each precision. Lanczos takes many more passes.


@sparse_on_a_gpu
@pytest.mark.places(where=lambda place: place.module == "torch")
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor_with_repeated_entries_is_refused(place):
    arrays = map(place, ([0, 2, 3, 4], [0, 0, 1, 4], [1.0, 2.0, 3.0, 4.0]))
    with pytest.raises(ValueError, match="two entries in one place"):
        PCA(1).fit(torch.sparse_csr_tensor(*arrays, (3, 5), check_invariants=False))


@on_a_gpu
@pytest.mark.parametrize(
    "call",
    [
        lambda X, rows: PCA(2).fit(rows),
        lambda X, rows: PCA(2).fit(X).transform(tuple(rows)),
        lambda X, rows: PCA(2).fit(X, sample_weight=[row[0] for row in rows]),
        lambda X, rows: PCA(2, feature_weight=list(rows[0])).fit(X),
        lambda X, rows: IncrementalPCA(2).partial_fit(rows),
        lambda X, rows: xpca.pca([rows, rows], 2),
        lambda X, rows: stats.samples(PCA(2).fit(X), rows),
    ],
)
def test_a_list_of_rows_on_the_device_is_to_be_stacked(place, call, iris):
    with pytest.raises((TypeError, ValueError), match=r"torch\.stack"):
        call(place(iris), [place(row) for row in iris])


@on_cuda
def test_the_gradient_of_the_largest_variance(place, rng):
    X = decaying(rng, 300, 20)
    tensor = place(X).requires_grad_()
    PCA(3).fit(tensor).explained_variance_[0].backward()
    left, values, right = np.linalg.svd(prepared(X), full_matrices=False)
    expected = 2 * values[0] / (len(X) - 1) * np.outer(left[:, 0], right[0])
    assert_allclose(to_numpy(tensor.grad), expected, atol=1e-10)


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.name == "jax")
def test_jax_on_its_default_device(place, rng):
    import jax

    X = decaying(rng, 300, 20).astype("float32")
    pca = PCA(3).fit(place(X))
    assert_contract(pca, X)
    assert_beside(pca.components_, place(X))
    expected = prepared(X) @ to_numpy(pca.components_).T
    assert_allclose(to_numpy(jax.jit(pca.transform)(place(X))), expected, atol=1e-5)


@pytest.mark.pairwise
@on_a_gpu
@pytest.mark.parametrize("backend", ["nccl", None])
@pytest.mark.parametrize("on_host", [False, True])
def test_all_reduce_with_one_rank(place, device, backend, on_host, rng, tmp_path, monkeypatch):
    """Under NCCL on a card. A stand-in has gloo answer as NCCL does, and refuse a CPU tensor."""
    for variable in "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME":
        monkeypatch.setenv(variable, "lo")
    if place.is_pretend and torch.cuda.is_available():

        def all_reduce(tensor, group, real=dist.all_reduce):
            if not tensor.is_cuda:
                raise RuntimeError("No backend type associated with device type cpu")
            real(tensor, group=group)

        monkeypatch.setattr(dist, "get_backend", lambda group: backend or "undefined")
        monkeypatch.setattr(dist, "get_backend_config", lambda group: "cuda:nccl")
        monkeypatch.setattr(dist, "all_reduce", all_reduce)
    X, store = decaying(rng, 300, 20, mean=100).astype("float32"), f"file://{tmp_path}/store"
    data = X if on_host else place(X)
    dist.init_process_group("gloo" if place.is_pretend else backend, store, world_size=1, rank=0)
    try:
        pca = IncrementalPCA(3, device=device).partial_fit(data[:100, :]).all_reduce()
        pca.partial_fit(data[:9, :], sample_weight=np.zeros(9))
        assert_contract(pca, X[:100])
        assert_contract(pca.partial_fit(data[100:, :]), X)
        pca.all_reduce()
    finally:
        dist.destroy_process_group()
    assert_beside(pca.components_, data)
    assert_contract(pca, X)
