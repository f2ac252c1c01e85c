"""Arrays on disk, and on a cluster."""

import os
import subprocess
import sys

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from dask.callbacks import Callback
from numpy.testing import assert_allclose

from xpca import PCA, IncrementalPCA, stats

from .. import backends
from ..backends import to_numpy
from ..clusters import two_workers
from ..conftest import ROOT
from ..reference import assert_contract, decaying, with_spectrum


@pytest.fixture(params=["memmap", "h5py", "zarr"])
def store(request, tmp_path):
    def memmap(X):
        np.save(tmp_path / "x.npy", X)
        return np.load(tmp_path / "x.npy", mmap_mode="r")

    with h5py.File(tmp_path / "x.h5", "w") as file:
        yield {
            "memmap": memmap,
            "h5py": lambda X: file.create_dataset("x", data=X),
            "zarr": lambda X: zarr.create_array(tmp_path / "x.zarr", data=X),
        }[request.param]


@pytest.mark.pairwise
@pytest.mark.parametrize("shape", [(90, 70), (70, 90), (5, 20, 8)])
def test_every_solver_reads_from_disk(store, solver, shape, rng):
    X = rng.standard_normal(shape).astype("float16")
    stored = store(X)
    pca = PCA(3, svd_solver=solver).fit(stored)
    assert_contract(pca, X)
    assert_allclose(pca.transform(stored), pca.transform(X), atol=1e-6)


@pytest.mark.pairwise(apart=("store", "shape"))
@pytest.mark.parametrize("shape", [(500_001, 10), (20, 250_001)])
def test_many_slabs(store, shape, rng):
    X, weights = rng.random(shape, dtype="float32"), rng.integers(0, 3, shape[0])
    assert_contract(PCA(3).fit(store(X), sample_weight=weights), X, weights)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on allocations is Linux's")
@pytest.mark.parametrize("kind", ["memmap", "h5py"])
def test_a_file_several_times_larger_than_the_memory_allowed(kind, tmp_path):
    """The 0.8 GB file is mostly holes, so that it takes no time to write."""
    code = """
import resource, sys, numpy as np, xpca
kind, path = sys.argv[1:]
n, cap = 3_125_000, 260 * 10**6
if kind == "h5py":
    import h5py
    X = h5py.File(path, "w").create_dataset("x", (n, 64), "float32")
else:
    X = np.memmap(path, "float32", "w+", shape=(n, 64))
X[0, 3], X[n - 1, 3] = 1000, -1000
X = X if kind == "h5py" else np.memmap(path, "float32", "r", shape=(n, 64))
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
try:
    np.ones(cap // 8)
except MemoryError:
    print(xpca.PCA(1).fit(X).singular_values_[0])
"""
    command = [sys.executable, "-c", code, kind, str(tmp_path / "x")]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    printed = subprocess.check_output(command, cwd=ROOT, env=env, text=True)
    assert float(printed) == pytest.approx(1000 * 2**0.5)


@pytest.mark.pairwise
@pytest.mark.parametrize("shape", [(90, 70), (70, 90)])
@pytest.mark.parametrize("chunks", [-1, (25, 30), "ragged"])
def test_dask_with_any_chunking(solver, shape, chunks, rng):
    X, weights = decaying(rng, *shape, mean=1e3), rng.integers(0, 3, shape[0])
    chunks = ((1, 0, 40, shape[0] - 41), -1) if chunks == "ragged" else chunks
    pca = PCA(3, svd_solver=solver).fit(da.from_array(X, chunks), sample_weight=weights)
    assert_contract(pca, X, weights)


@pytest.mark.parametrize(
    "place",
    [place for place in backends.selected() if place.module in ("numpy", "cupy")],
    ids=lambda place: place.name,
    indirect=True,
)
def test_dask_results_stay_lazy(place, rng):
    X = decaying(rng, 60, 5).astype("float32").reshape(6, 10, 5)
    lazy = da.from_array(place(X), (4, 3, 2), asarray=False)
    pca, tasks = PCA(2).fit(lazy), []
    assert_contract(pca, X)
    with Callback(pretask=lambda *task: tasks.append(task)):
        scores = pca.transform(lazy)
        restored, errors = pca.inverse_transform(scores), pca.reconstruction_error(lazy)
    assert not tasks
    assert (scores.shape, scores.dtype, errors.shape) == ((6, 10, 2), np.float32, (6, 10))
    assert_allclose(to_numpy(restored.compute()), pca.reconstruct(X), atol=1e-5)
    assert_allclose(to_numpy(errors.compute()), pca.reconstruction_error(X), atol=1e-5)
    assert pca.score(lazy) == pytest.approx(pca.score(X))


def test_dask_edge_cases(rng, capsys):
    X = with_spectrum(rng, 100, 6, np.logspace(0, -11, 6))
    lazy = da.from_array(X, (30, 4))
    assert_contract(PCA(progress=True).fit(lazy), X)
    assert "100/100" in capsys.readouterr().err
    assert_contract(IncrementalPCA(2).fit(lazy, sample_weight=da.ones(100)), X)
    filtered = lazy[lazy[:, 0] > 0]
    pca = PCA(2).fit(filtered)
    assert_contract(pca, X[X[:, 0] > 0])
    assert_allclose(pca.transform(filtered).compute(), pca.transform(X[X[:, 0] > 0]))
    with pytest.raises(ValueError, match="5 features"):
        pca.transform(lazy[:, :5])
    X[71, 5] = np.nan
    for call in pca.fit, lambda x: pca.transform(x).compute():
        with pytest.raises(ValueError, match="NaN at row 71, column 5"):
            call(da.from_array(X, (30, 4)))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_cluster_survives_the_loss_of_a_worker(tmp_path, rng):
    X, marker = decaying(rng, 1200, 8, mean=50), tmp_path / "died"

    def die_once(block, block_id=None):
        if block_id[0] == 7 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    with two_workers(tmp_path):
        lazy = da.from_array(X, (100, -1))
        assert_contract(PCA(3, svd_solver="full").fit(lazy.map_blocks(scipy.sparse.csr_array)), X)
        pca = PCA(3).fit(lazy.map_blocks(die_once, meta=X[:0]))
        assert_allclose(pca.transform(lazy).compute(), pca.transform(X))
    assert marker.exists()
    assert_contract(pca, X)


def test_dask_may_run_any_task_twice(rng):
    X = decaying(rng, 300, 100)
    lazy = da.from_array(X, (30, -1))
    once_more = Callback(pretask=lambda key, graph, state: graph[key](state["cache"]))
    with dask.config.set(scheduler="synchronous"), once_more:
        pca = PCA(3, svd_solver="gram_eigh").fit(lazy.T)
        correlations = stats.variables(model := PCA(3).fit(X), lazy).correlations
    assert_contract(pca, X.T)
    assert_allclose(correlations, stats.variables(model, X).correlations)
