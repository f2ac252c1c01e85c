"""Each specialised operation against its portable twin, and what the GPU path relies on."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import array_api_compat.numpy
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA
from xpca._backends import HOST, Backend, backend_of, tracing
from xpca._threads import fold_map

from .. import backends
from ..backends import assert_beside, to_numpy
from ..conftest import ROOT
from ..reference import assert_contract, decaying

PORTABLE = Backend.on(array_api_compat.numpy, "cpu")


@pytest.mark.parametrize("n", [1, 64, 2500])
def test_kernels_agree_with_their_portable_twins(place, dtype, n, rng):
    X = rng.standard_normal((n, 7)).astype(dtype)
    special, exact = backend_of(place(X)), X.astype(float)
    atol = n * np.finfo(dtype).eps * 8
    for backend, block in (special, place(X)), (PORTABLE, X):
        with backend.exact():
            assert_allclose(to_numpy(backend.scatter(block)), exact.T @ exact, atol=atol * 4)
            assert_allclose(to_numpy(backend.column_sums(block)), exact.sum(axis=0), atol=atol)
            sums, squares = map(to_numpy, backend.column_moments(block))
            assert_allclose([sums, squares], [exact.sum(axis=0), (exact**2).sum(axis=0)], atol=atol)
            for tall in block, block.T:
                expected = to_numpy(tall) @ to_numpy(tall).T[:, :1]
                assert_allclose(
                    to_numpy(backend.multiply(tall, tall.T[:, :1])), expected, atol=atol * 4
                )
            triangle = to_numpy(backend.qr_factor(block))
            assert_allclose(triangle.T @ triangle, exact.T @ exact, atol=atol * 8)
            left, values, right = map(to_numpy, tracing.svd(block))
            assert_allclose(left * values @ right, X, atol=1e3 * np.finfo(dtype).eps)
        assert backend.eps(block.dtype) == np.finfo(dtype).eps
        assert backend.memory() > 0


def test_jax_on_an_accelerator_runs_the_portable_code_on_immutable_arrays(monkeypatch, rng):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr("xpca._backends.jax.JaxBackend.view", Backend.view)
    X = decaying(rng, 80, 70).astype("float32")
    pca = PCA(2, svd_solver="gram_eigh").fit(jax.numpy.asarray(X))
    assert_contract(pca, X)
    scores = pca.transform(jax.numpy.asarray(X))
    assert_beside(scores, jax.numpy.asarray(X))
    assert_allclose(scores, pca.transform(X), atol=1e-5)
    assert_contract(IncrementalPCA(2).fit([jax.numpy.asarray(X)] * 2), np.tile(X, (2, 1)))


@pytest.fixture
def like_mps(monkeypatch):
    """CPU tensors get the back end of Apple's GPUs, and fail at what those cannot do."""
    torch = pytest.importorskip("torch")
    from xpca._backends import torch as module

    class Limits(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name, result = getattr(function, "__name__", ""), function(*args, **(kwargs or {}))
            assert name not in ("linalg_eigh", "linalg_svd", "linalg_qr")
            assert getattr(result, "dtype", None) != torch.float64
            return result

    backend = module.TorchBackend(module.xp, torch.device("cpu"), torch.float32, gpu=True)
    monkeypatch.setattr(module, "_backend_on", lambda device: backend)
    with Limits():
        yield torch.from_numpy


@pytest.mark.parametrize("k", [3, None])
def test_mps_factors_on_the_host_and_makes_no_float64(like_mps, solver, k, rng):
    X, weights = decaying(rng, 300, 150).astype("float32"), rng.integers(1, 3, 300) / 1.0
    pca = PCA(k, svd_solver=solver).fit(like_mps(X), sample_weight=weights)
    assert_contract(pca, X, weights)
    assert_allclose(
        PCA(3).fit(X.astype(float)).transform(like_mps(X)), PCA(3).fit_transform(X), atol=1e-4
    )


def test_overlapping_fits_restore_the_blas_threads(rng):
    X = rng.random((300_000, 16), dtype="float32")
    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info()
        with ThreadPoolExecutor(3) as pool:
            fits = list(pool.map(lambda _: PCA(2).fit(X), range(6)))
        assert threadpoolctl.threadpool_info() == before
    for pca in fits:
        assert_array_equal(pca.components_, fits[0].components_)


def test_a_thread_of_ours_does_not_claim_every_core_again():
    with threadpoolctl.threadpool_limits(2):
        assert fold_map(list, lambda _: HOST.threads(), range(3), threads=2) == [1, 1, 1]
        assert HOST.threads() == 2


def test_importing_and_fitting_loads_no_optional_library():
    code = (
        "import sys, xpca; xpca.PCA(1).fit_transform([[1, 2], [3, 5], [4, 4]]);"
        "print(*sorted({name.partition('.')[0] for name in sys.modules}))"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split())
    optional = "torch cupy jax scipy sklearn matplotlib pandas polars pyarrow narwhals dask tqdm"
    assert "xpca" in loaded
    assert not loaded & set(optional.split())


def test_a_required_back_end_cannot_be_skipped(monkeypatch):
    monkeypatch.setitem(backends.PLACES, "gone", backends.Place("gone", "no_such_library", None))
    monkeypatch.setitem(os.environ, "XPCA_REQUIRE", "numpy,gone")
    with pytest.raises(RuntimeError, match="gone"):
        backends.selected()
