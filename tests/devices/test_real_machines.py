"""What ordinary machines do that the simplest one does not: limits, switches and allocators."""

import os
from importlib import import_module
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, IncrementalPCA, _threads, stats
from xpca._backends import HOST, backend_of
from xpca._function import householder
from xpca._solvers.choose import Problem, choose

from .. import pretend_cuda
from ..backends import PLACES, assert_beside, to_numpy
from ..containers.sparse_formats import sparse_on
from ..reference import assert_contract, decaying
from .test_cuda import HalfProducts, hard, on_cuda, pretending, slow_float64  # noqa: F401
from .test_uses import on_a_gpu

with_pretend_cupy = pytest.mark.skipif(
    not PLACES["pretend-cupy"].available, reason="a card is here"
)


def variances_of(X):
    Z = X - X.mean(axis=-2, keepdims=True)
    return np.linalg.svd(Z, compute_uv=False) ** 2 / (X.shape[-2] - 1)


def whitened(X):
    left, values, right = np.linalg.svd(X - X.mean(axis=-2, keepdims=True), full_matrices=False)
    live = values[..., None, :] > 1e-12 * values[..., :1, None]
    return (left * live) @ right * (X.shape[-2] - 1) ** 0.5


# Many small items


def first_variances(X):
    return xpca.pca(X, 1).explained_variance[..., 0]


@on_cuda
@pytest.mark.parametrize("how", ["eager", "gradient", "vmap", "nested vmap"])
def test_more_items_than_cusolver_takes(place, how, rng):
    X = rng.standard_normal((200, 200, 6, 3)).astype("float32")
    tensor = place(X).requires_grad_(how == "gradient")
    if how == "vmap":
        found = torch.vmap(first_variances)(tensor.flatten(0, 1)).unflatten(0, (200, 200))
    elif how == "nested vmap":
        found = torch.vmap(torch.vmap(first_variances))(tensor)
    else:
        found = first_variances(tensor)
    assert_allclose(to_numpy(found), variances_of(X.astype(float))[..., 0], rtol=1e-5)
    if how == "gradient":  # a variance is homogeneous of degree two
        found.sum().backward()
        assert_allclose(
            to_numpy((tensor.grad * tensor).sum((2, 3))), 2 * to_numpy(found), atol=1e-4
        )


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("tracer", ["compile", "compile of vmap", "export", "jacfwd"])
def test_the_groups_under_tracers(tracer, rng, monkeypatch):
    """The stand-in cannot be compiled, so CPU tensors are sent down a card's path."""
    monkeypatch.setattr("xpca._backends.tracing.is_on_cuda", lambda x: True)
    X = torch.from_numpy(rng.standard_normal((5000, 6, 3), dtype="float32"))
    expected, sizes = variances_of(X.double().numpy())[:, 0], []

    def backend(graph, inputs):
        def record(graph, inputs):
            calls = (node for node in graph.graph.nodes if "linalg_eigh" in str(node.target))
            sizes.extend(node.args[0].meta["val"].shape[0] for node in calls)
            return graph

        return import_module("torch._dynamo.backends.common").aot_autograd(fw_compiler=record)(
            graph, inputs
        )

    if tracer == "jacfwd":
        slope = torch.func.jacfwd(lambda scale: first_variances(X * scale))(torch.tensor(1.0))
        assert_allclose(slope, 2 * expected, rtol=1e-4)
    elif tracer == "export":
        module = type("Module", (torch.nn.Module,), {"forward": lambda _, x: first_variances(x)})()
        program = torch.export.export(module, (X,))
        assert "xpca" not in str(program.graph) and str(program.graph).count("linalg_eigh.") == 2
        assert_allclose(program.module()(X), expected, rtol=1e-5)
    else:
        function = first_variances if tracer == "compile" else torch.vmap(first_variances)
        assert_allclose(torch.compile(function, fullgraph=True, backend=backend)(X), expected, 1e-5)
        assert sizes == [2500, 2500]


@pretending
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("card", [{"memory": 2e8, "fills": True}, {"largest_tensor": 1e8}], ids=str)
def test_the_workspace_of_small_items_fits_the_memory(card, gradient, rng):
    X = rng.standard_normal((5000, 3, 3)).astype("float32")
    with pretend_cuda.card(**card):
        found = first_variances(torch.from_numpy(X).cuda().requires_grad_(gradient))
        assert_allclose(to_numpy(found), variances_of(X.astype(float))[:, 0], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")
@pytest.mark.parametrize("exporter", ["export", "trace"])
def test_an_exported_program_takes_other_batches(exporter, rng, monkeypatch):
    monkeypatch.setattr("xpca._backends.tracing.is_on_cuda", lambda x: True)
    X = torch.from_numpy(rng.standard_normal((5000, 40, 3), dtype="float32"))
    few = X[:7].double().numpy()
    if exporter == "trace":
        program = torch.jit.trace(first_variances, X, check_trace=False)
        assert_allclose(program(X[:7]), variances_of(few)[:, 0], rtol=1e-5)
    else:
        module = type("Module", (torch.nn.Module,), {"forward": lambda _, x: xpca.whiten(x)})()
        program = torch.export.export(module, (X,), dynamic_shapes=[{0: torch.export.Dim("b")}])
        assert_allclose(program.module()(X[:7]), whitened(few), atol=1e-5)


@on_a_gpu
def test_more_rows_with_gaps_than_cusolver_takes(place, rng):
    X = decaying(rng, 40_000, 6)
    pca, X[:, 2] = PCA(2).fit(X), np.nan
    expected = np.linalg.lstsq(np.delete(pca.components_, 2, 1).T, np.delete(X - pca.mean_, 2, 1).T)
    assert_allclose(to_numpy(stats.least_squares_scores(pca, place(X))), expected[0].T, atol=1e-9)


@with_pretend_cupy
def test_the_first_chunks_leave_room_for_the_workspace(rng):
    from ..pretend_cupy import POOL, pretend

    X = rng.standard_normal((5000, 3, 3)).astype("float32")
    with pretend(with_torch=False):
        POOL.set_limit(2e8)
        found = first_variances(PLACES["pretend-cupy"](X))
        assert 1e7 < POOL.largest <= 2e8
        assert_allclose(to_numpy(found), variances_of(X.astype(float))[:, 0], rtol=1e-5)


@with_pretend_cupy
@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_cupy_works_inside_the_context_of_its_device(estimator, form, rng, monkeypatch):
    """Outside it, a kernel would run on the first card, wherever its arrays are."""
    from ..pretend_cupy import arrays, pretend

    monkeypatch.setattr("xpca._data.sent.PART_SIZE", 2**12)
    X = decaying(rng, 20_000, 20)
    with pretend(with_torch=False):
        place = PLACES["pretend-cupy"]
        on_card = place(X) if form is np.asarray else sparse_on(place, X)
        with monkeypatch.context() as patch:
            patch.setattr(arrays.CURRENT, "required", True)
            there = estimator(2, device=arrays.Device(0)).fit(form(X[:500]))
            there.transform(form(X[:500]))
            here = estimator(2, device="cpu").fit(on_card)
            here.transform(on_card)
            moved = there.to(here.mean_)
        assert_contract(moved, X[:500])
        assert_contract(here, X)


@pretending
def test_chunks_shrink_if_memory_runs_out(rng):
    X = rng.standard_normal((2000, 200, 3)).astype("float32")
    with pretend_cuda.card(largest_tensor=X.nbytes * 1.5):
        found = first_variances(torch.from_numpy(X).cuda())
        assert_allclose(to_numpy(found), variances_of(X.astype(float))[:, 0], rtol=1e-5)


@pretending
@pytest.mark.parametrize("shape", [(20, 3), (100, 8), (600, 4), (8, 20), (6, 100), (4, 600)])
@pytest.mark.parametrize("call", ["whiten", "float64", "float32"])
def test_small_items_are_not_factored_one_at_a_time(shape, call, rng):
    X = rng.standard_normal((1024, *shape)).astype("float32" if call == "float32" else float)
    with pretend_cuda.card() as bill:
        tensor = torch.from_numpy(X).cuda()
        if call == "whiten":
            assert_allclose(to_numpy(xpca.whiten(tensor)), whitened(X), atol=1e-10)
        else:
            found = first_variances(tensor.requires_grad_())
            assert_allclose(to_numpy(found), variances_of(X.astype(float))[:, 0], rtol=1e-6)
    assert bill.launches < len(X) / 2


@pretending
@pytest.mark.parametrize(
    "factor", [torch.linalg.qr, lambda x: torch.linalg.svd(x, driver="gesvd")], ids=["qr", "svd"]
)
def test_the_pretend_card_bills_a_loop_as_a_loop(factor):
    with pretend_cuda.card() as bill:
        factor(torch.ones(8192, 4, 4).cuda())
    assert bill.launches >= 8192 and bill.seconds > 0.2


@on_a_gpu
@pytest.mark.parametrize("kind", [float, complex])
def test_the_batched_qr_on_hard_items(place, kind, rng):
    A = rng.standard_normal((40, 50, 6, 2)) @ np.array([1, 1j if kind is complex else 0])
    A[0], A[1, :, 0], A[2, :, 3], A[3, 0, 0] = 0, 0, A[2, :, 1], 0
    A[4] *= 10.0 ** np.arange(0, -200, -34)
    A[5] = np.eye(50, 6) * -1
    assert householder.is_quicker(place(A))
    Q, R = map(to_numpy, householder.qr(place(A)))
    assert not np.tril(R, -1).any()
    assert_allclose(Q.conj().mT @ Q, np.broadcast_to(np.eye(6), R.shape), atol=3e-15)
    assert (abs(Q @ R - A) <= 1e-14 * abs(A).max(axis=1, keepdims=True)).all()


# PyTorch's switches and allocators


@on_cuda
@pytest.mark.usefixtures("slow_float64")
def test_half_precision_sums_are_set_aside(place, request):
    matmul, X = torch.backends.cuda.matmul, place(hard("gaussian")).half()
    request.addfinalizer(lambda: setattr(matmul, "allow_fp16_accumulation", False))
    matmul.allow_fp16_accumulation = True
    with HalfProducts() as products, Widening() as copies:
        pca = PCA(32).fit(X)
    assert products.seen and not copies.seen and matmul.allow_fp16_accumulation
    assert_contract(pca, to_numpy(X.float()))


class Widening(torch.overrides.TorchFunctionMode):
    """Whether a half-precision product was refused, and its factors converted instead."""

    seen = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen |= function is torch.Tensor.float
        return function(*args, **(kwargs or {}))


@pretending
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_a_card_that_refuses_the_tensor_cores_product(precision):
    X = torch.from_numpy(hard("gaussian")).to(precision)
    with pretend_cuda.card(widens=False), Widening() as copies:
        pca = PCA(32).fit(X.cuda())
        assert copies.seen
        assert_contract(pca, X.float().numpy())


@pretending
@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_a_pluggable_allocator(estimator):
    X = hard("gaussian")
    with pretend_cuda.card(pluggable=True):
        assert_contract(estimator(4).fit(torch.from_numpy(X).cuda()), X)
        assert_contract(estimator(4, device="cuda").fit(X), X)
        assert first_variances(torch.from_numpy(X[:, :3]).cuda()) > 0


# CuPy beside PyTorch


@with_pretend_cupy
@pytest.mark.parametrize("obstacle", ["managed memory", "old PyTorch", "no kernels"])
def test_an_array_that_cannot_be_lent_stays_in_cupy(obstacle, monkeypatch):
    from ..pretend_cupy import POOL, pretend

    X = hard("gaussian", 2200, 512)
    if obstacle == "old PyTorch":
        monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.4.1+cu121"))
    with pretend(with_torch=True, has_kernels=obstacle != "no kernels") as bill:
        POOL.managed, data = obstacle == "managed memory", PLACES["pretend-cupy"](X)
        for pca in PCA(4).fit(data), IncrementalPCA(4).fit(data):
            assert_beside(pca.components_, data)
            assert_contract(pca, X)
        assert not bill.busy["full product"] and not bill.busy["half product"]
        if obstacle != "old PyTorch":
            assert pca.to_torch().mean.is_cuda == (obstacle == "managed memory")


@with_pretend_cupy
@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_the_free_blocks_of_cupys_pool_count_as_free(estimator):
    from ..pretend_cupy import POOL, pretend

    X = hard("gaussian")
    with pretend(with_torch=True, memory=1e9):
        POOL.cached = 0.998e9
        assert_contract(estimator().fit(PLACES["pretend-cupy"](X)), X)


@with_pretend_cupy
@pytest.mark.parametrize("with_torch", [False, True])
def test_the_pool_of_another_allocator_is_no_reason_to_refuse(with_torch, monkeypatch):
    from ..pretend_cupy import Device, pretend

    X = hard("gaussian")
    with pretend(with_torch, memory=1e6), monkeypatch.context() as patch:
        patch.setattr(Device, "mem_info", (1e6, 80e9))
        with pytest.raises(MemoryError):
            IncrementalPCA(4).fit(PLACES["pretend-cupy"](X))
        patch.setattr("cupy.cuda.get_allocator", lambda: print)
        assert_contract(IncrementalPCA(4).fit(PLACES["pretend-cupy"](X)), X)


# The speed of float64


@with_pretend_cupy
@pytest.mark.parametrize(
    ("capability", "is_hip", "precision"),
    [
        ("90", False, "float64"),
        ("100", False, "float64"),
        ("75", False, "float32"),
        ("120", False, "float32"),
        ("90", True, "float32"),
    ],
)
def test_cupy_multiplies_in_float64_only_where_that_is_fast(
    capability, is_hip, precision, attempts, monkeypatch
):
    from ..pretend_cupy import Device, pretend

    X = hard("gaussian", 4000, 256)
    with pretend(with_torch=False), monkeypatch.context() as patch:
        patch.setattr(Device, "compute_capability", capability)
        patch.setattr(import_module("cupy").cuda.runtime, "is_hip", is_hip)
        assert_contract(PCA(4).fit(PLACES["pretend-cupy"](X)), X)
    assert attempts[0]["precision"] == precision


@pytest.mark.parametrize(("capability", "fast"), [("9.0", True), ("8.9", False), ("gfx90a", False)])
def test_jax_knows_its_card(capability, fast):
    kind = type(backend_of(jax.numpy.ones(1)))
    device = SimpleNamespace(compute_capability=capability)
    assert kind(jax.numpy, device, jax.numpy.float64, gpu=True).has_fast_float64() == fast


@pretending
def test_rocm_has_slow_float64(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    with pretend_cuda.card():
        assert not backend_of(torch.ones(1).cuda()).has_fast_float64()


@pytest.mark.parametrize(
    ("n", "d", "k"), [(10_000, 2048, 20), (5000, 5000, 100), (10_000, 8192, 200)]
)
def test_a_gpu_that_leaves_eigh_to_the_host_prefers_iteration(n, d, k):
    assert choose(Problem(n, d, k, gpu=True, float64="absent"))[0].solver == "krylov"
    assert choose(Problem(n, d, k, gpu=True, float64="fast"))[0].solver != "krylov"


# Frames, and other systems


@on_a_gpu
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_scores_on_a_card_become_a_frame(place, library, iris):
    frame = PCA(2).set_output(transform=library).fit_transform(place(iris))
    assert type(frame).__module__.startswith(library)
    assert_allclose(np.asarray(frame["pca1"]), PCA(2).fit_transform(iris)[:, 1], atol=1e-10)


def test_the_memory_of_windows_is_obeyed(monkeypatch):
    monkeypatch.delattr(os, "sysconf")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2e9))
    with pytest.raises(MemoryError, match=r"has 2\.0 GB"):
        IncrementalPCA(2).fit(np.ones((2, 20_000)))


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "3"}, 3),
        ({"OMP_NUM_THREADS": "4,2", "VECLIB_MAXIMUM_THREADS": "6"}, 4),
        ({"OMP_NUM_THREADS": "", "VECLIB_MAXIMUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "0"}, 8),
    ],
)
def test_the_limit_on_threads_is_obeyed_beside_accelerate(variables, threads, monkeypatch):
    unseen = _threads._blas().select(internal_api="accelerate")
    monkeypatch.setattr(_threads, "_blas", lambda: unseen)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "environ", variables)
    assert HOST.threads() == threads
