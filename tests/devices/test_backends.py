"""Each specialised operation against its portable twin, and what the GPU path relies on."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA
from xpca._backends import HOST, Backend, backend_of

from .. import backends
from ..backends import assert_beside, to_numpy
from ..conftest import ROOT
from ..reference import assert_contract, decaying, scatter_miss

PORTABLE = Backend.on(np, "cpu")


@pytest.mark.parametrize("n", [1, 64, 2500])
def test_kernels_agree_with_their_portable_twins(place, dtype, n, rng):
    X = rng.standard_normal((n, 7)).astype(dtype)
    special, exact = backend_of(place(X)), X.astype(float)
    atol = n * np.finfo(dtype).eps * 8
    for backend, block in (special, place(X)), (PORTABLE, X):
        with backend.exact():
            assert_allclose(to_numpy(backend.scatter(block)), exact.T @ exact, atol=atol * 4)
            assert_allclose(to_numpy(backend.column_sums(block)), exact.sum(axis=0), atol=atol)
            for tall in block, block.T:
                expected = to_numpy(tall) @ to_numpy(tall).T[:, :1]
                assert_allclose(
                    to_numpy(backend.multiply(tall, tall.T[:, :1])), expected, atol=atol * 4
                )
            triangle = to_numpy(backend.qr_factor(block))
            assert_allclose(triangle.T @ triangle, exact.T @ exact, atol=atol * 8)
            left, values, right = map(to_numpy, backend.svd(block))
            assert_allclose(left * values @ right, X, atol=1e3 * np.finfo(dtype).eps)
        assert backend.working_dtype(block.dtype) == block.dtype
        assert backend.memory() > 0


def test_jax_runs_the_portable_code_on_immutable_arrays(monkeypatch, rng):
    jax = pytest.importorskip("jax")
    from xpca._backends.jax import JaxBackend

    monkeypatch.setattr(JaxBackend, "open", JaxBackend.open_natively)
    X = decaying(rng, 80, 70).astype("float32")
    for solver in "covariance_eigh", "gram_eigh", "krylov", "full":
        pca = PCA(2, svd_solver=solver).fit(jax.numpy.asarray(X))
        assert_contract(pca, X)
    scores = pca.transform(jax.numpy.asarray(X))
    assert_beside(scores, jax.numpy.asarray(X))
    assert_allclose(scores, pca.transform(X), atol=1e-5)
    assert_contract(IncrementalPCA(2).fit([jax.numpy.asarray(X[:40])] * 2), np.tile(X[:40], (2, 1)))


def test_the_mps_back_end_solves_small_matrices_on_the_host(monkeypatch, solver, rng):
    torch = pytest.importorskip("torch")
    from xpca._backends import torch as module

    backend = module.MPSBackend(module.xp, torch.device("cpu"), torch.float32, gpu=True)
    monkeypatch.setattr(module, "_backend_on", lambda device: backend)
    monkeypatch.setattr(module.MPSBackend, "open", module.MPSBackend.open_natively)
    for name in "eigh", "svd":
        monkeypatch.setattr(module.xp.linalg, name, None)
        monkeypatch.setattr(torch.linalg, name, None)
    X = decaying(rng, 200, 80).astype("float32")
    assert_contract(PCA(3, svd_solver=solver).fit(torch.from_numpy(X)), X)


def test_overlapping_fits_restore_the_blas_threads(rng):
    X = rng.random((300_000, 16), dtype="float32")
    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info()
        with ThreadPoolExecutor(3) as pool:
            fits = list(pool.map(lambda _: PCA(2).fit(X), range(6)))
        assert threadpoolctl.threadpool_info() == before
    for pca in fits:
        assert_array_equal(pca.components_, fits[0].components_)


@pytest.mark.parametrize("d", [2, 8, 500])
def test_a_product_of_repeated_values_rounds_no_more_than_reported(place, d, rng):
    X = (rng.choice([-1, 1], (5000, d)) * rng.uniform(1, 2, d)).astype("float32")
    block = place(X)
    backend = backend_of(block)
    assert scatter_miss(backend.scatter(block), X) <= backend.scatter_error(block.dtype, d)


def test_a_thread_of_ours_does_not_claim_every_core_again():
    with threadpoolctl.threadpool_limits(2):
        assert list(HOST.map(lambda _: HOST.workers(), range(3))) == [1, 1, 1]
        assert HOST.workers() == 2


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
