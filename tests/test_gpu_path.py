"""What makes the GPU path fast and right, as far as a CPU can show it. CUDA runs it too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from xpca import PCA

from . import backends
from .backends import to_numpy
from .reference import assert_contract, decaying, scatter_miss
from .tensor_cores import fit_on_tensor_cores

torch = pytest.importorskip("torch")
NAMES = [place.name for place in backends.selected()]
DEVICES = [device for name, device in [("torch", "cpu"), ("cuda", "cuda")] if name in NAMES]


class HostReads(torch.overrides.TorchFunctionMode):
    """Counts the calls that would make the host wait for a device."""

    WAITS = frozenset(
        [
            "__bool__",
            "__float__",
            "__int__",
            "__index__",
            "item",
            "tolist",
            "numpy",
            "cpu",
            "nonzero",
            "linalg_eigh",
            "linalg_svd",
        ]
    )
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in self.WAITS
        return function(*args, **(kwargs or {}))


@pytest.fixture
def like_a_gpu(monkeypatch):
    """CPU tensors get a GPU's back end, with so little memory that there are many blocks."""
    from xpca._backends import torch as module

    backend = module.TorchBackend(module.xp, torch.device("cpu"), torch.float64, gpu=True)
    monkeypatch.setattr(module, "_backend_on", lambda device: backend)
    monkeypatch.setattr(module.TorchBackend, "open", module.TorchBackend.open_natively)
    monkeypatch.setattr(module.TorchBackend, "block_size", lambda self: 2**12)


def reads(work):
    with HostReads() as counter:
        work()
    return counter.count


@pytest.mark.parametrize("solver", ["covariance_eigh", "full"])
@pytest.mark.parametrize("weighted", [False, True])
def test_host_reads_do_not_grow_with_the_rows(like_a_gpu, solver, weighted):
    def count(n):
        X = torch.randn(4, n, 16, generator=torch.Generator().manual_seed(0)) + 5
        weights = torch.ones(4, n) if weighted else None
        return reads(lambda: PCA(3, svd_solver=solver).fit(X, None, weights).transform(X))

    assert 0 < count(2000) == count(40_000) < 30


def test_host_reads_are_few_in_each_krylov_step(like_a_gpu, monkeypatch):
    from xpca._centered import Centered

    steps, multiply = [], Centered.normal_times
    monkeypatch.setattr(Centered, "normal_times", lambda *a: steps.append(1) or multiply(*a))
    X = torch.randn(3000, 400, generator=torch.Generator().manual_seed(0)) + 5
    count = reads(lambda: PCA(5, svd_solver="krylov").fit(X))
    assert len(steps) > 10
    assert count <= 30 + 10 * len(steps)


def test_blocks_are_sized_from_free_memory(monkeypatch):
    from xpca._backends import Backend

    def size(free):
        monkeypatch.setattr(Backend, "memory", lambda self: free)
        return Backend(np, "cpu", np.float64, gpu=True).block_size()

    assert 1e8 < size(80e9) * 4 < 80e9 / 32
    assert size(1e9) * 4 < 1e9 / 32


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mean", [0, 10])
@pytest.mark.parametrize("values", ["gaussian", "two-valued"])
@pytest.mark.parametrize("k", [8, 64])
def test_tensor_cores_meet_the_contract(device, dtype, mean, values, k, rng):
    X = (
        decaying(rng, 20_001, 64, mean=0)
        if k == 8
        else rng.random((20_001, 64)) @ rng.random((64, 64))
    )
    X = np.where(np.median(X) < X, 0.7, -0.3) if values == "two-valued" else X
    X = torch.from_numpy(X + mean).to(device, dtype)
    assert_contract(fit_on_tensor_cores(X, k), to_numpy(X.float()))


@pytest.mark.skipif("cupy" not in NAMES, reason="needs CuPy and a GPU")
def test_tensor_cores_take_cupy_arrays(rng):
    X = decaying(rng, 20_000, 64).astype("float32")
    assert_contract(fit_on_tensor_cores(backends.PLACES["cupy"](X), 8), X)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("values", ["gaussian", "two-valued"])
def test_the_kernel_is_as_precise_as_it_reports(device, dtype, values, rng):
    from xpca._backends.tensor_cores import TensorCoreBackend

    X = rng.standard_normal((30_000, 48))
    X = torch.from_numpy(X if values == "gaussian" else np.sign(X) * rng.uniform(1, 2, 48))
    X = X.to(device, dtype)
    backend = TensorCoreBackend.on_device_of(X)
    error = scatter_miss(backend.scatter(X), to_numpy(X.double()))
    reported = backend.scatter_error(torch.float32, 48, dtype)
    assert error <= reported
    if (values, dtype) != ("two-valued", torch.bfloat16):  # those sums can be exact
        assert error > reported / 1000
    assert_allclose(to_numpy(backend.column_sums(X)), to_numpy(X.double().sum(0)), atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_what_the_kernel_cannot_resolve_is_multiplied_again(device, monkeypatch, rng):
    from xpca._backends.tensor_cores import TensorCoreBackend

    types, scatter = set(), TensorCoreBackend.scatter
    monkeypatch.setattr(
        TensorCoreBackend, "scatter", lambda self, x: types.add(x.dtype) or scatter(self, x)
    )
    X = torch.from_numpy(decaying(rng, 20_000, 64)).to(device, torch.float32)
    fit_on_tensor_cores(X, 4)
    assert types == {torch.float32}
    assert_contract(fit_on_tensor_cores(X, 60), to_numpy(X))
    assert types == {torch.float32, torch.float64}


@pytest.mark.skipif("cupy" not in NAMES, reason="needs CuPy and a GPU")
def test_cupy_on_a_side_stream_with_tf32(rng):
    import cupy

    X = decaying(rng, 20_000, 256, mean=0.1).astype("float32")
    before, tf32 = cupy._core.get_compute_type(cupy.float32), 7
    cupy._core.set_compute_type(cupy.float32, tf32)
    try:
        chosen = cupy._core.get_compute_type(cupy.float32)
        with cupy.cuda.Stream(non_blocking=True):
            assert_contract(PCA(8, svd_solver="krylov").fit(cupy.asarray(X)), X)
        assert cupy._core.get_compute_type(cupy.float32) == chosen
    finally:
        cupy._core.set_compute_type(cupy.float32, before)
