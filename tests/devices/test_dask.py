"""Dask's workers fit CuPy blocks where they lie, and upload NumPy blocks themselves."""

from contextlib import ExitStack

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from xpca import PCA, IncrementalPCA

from ..backends import assert_beside, to_numpy
from ..clusters import enter_stand_in, two_workers
from ..reference import assert_contract, decaying
from .test_sending import scores_of

pytestmark = pytest.mark.places(where=lambda place: place.is_gpu)
in_cupy = pytest.mark.places(where=lambda place: place.module == "cupy")


def in_blocks(X, convert=np.asarray, height=100):
    return da.from_array(X, (height, -1)).map_blocks(convert, meta=convert(X[:0]))


@pytest.mark.pairwise
@in_cupy
@pytest.mark.views
@pytest.mark.parametrize("shape", [(300, 80), (80, 300)])
def test_cupy_blocks(place, dtype, solver, shape, rng):
    X, weights = decaying(rng, *shape, mean=10).astype(dtype), rng.integers(0, 3, shape[0])
    blocks = in_blocks(X, place, 50)
    pca = PCA(3, svd_solver=solver).fit(blocks, sample_weight=weights)
    assert_beside(pca.components_, place(X))
    assert_contract(pca, X, weights)
    scores = pca.transform(blocks).blocks[1].compute()
    assert_beside(scores, place(X))
    assert_allclose(to_numpy(scores), scores_of(pca, X[50:100]), atol=1e-5)


@pytest.mark.pairwise
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("shape", [(300, 80), (80, 300)])
def test_blocks_on_the_host(device, on_card, solver, convert, shape, rng):
    X, weights = decaying(rng, *shape, mean=10).astype("float32"), rng.integers(0, 3, shape[0])
    blocks = in_blocks(X, convert)
    pca = PCA(3, svd_solver=solver, device=device).fit(blocks, sample_weight=weights)
    assert on_card() and type(pca.components_) is np.ndarray
    assert_contract(pca, X, weights)
    scores = pca.transform(blocks)
    assert isinstance(scores, da.Array) and not on_card()
    assert_allclose(scores.compute(), scores_of(pca, X), atol=1e-5)


@pytest.mark.shared_out
@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize("kind", ["uint16", "int64", "float16"])
def test_blocks_of_other_types(device, estimator, kind, rng):
    X = (decaying(rng, 900, 6, mean=5) * 10).astype(kind)
    batches = [in_blocks(X[:500]), in_blocks(X[500:])]
    pca = estimator(2, device=device).fit(in_blocks(X) if estimator is PCA else batches)
    assert_contract(pca, X.astype(pca.mean_.dtype))


def test_a_stream_a_frame_and_gaps(device, on_card, rng):
    X = np.round(decaying(rng, 900, 6) * 100)
    frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").astype({"x0": int}), npartitions=3)
    for pca in IncrementalPCA(2, device=device), PCA(2, device=device):
        assert_contract(pca.fit(frame), X)
        assert_allclose(pca.fit_transform(frame).compute(), scores_of(pca, X), atol=1e-9)
        assert on_card()
    X[700, 2] = np.nan
    with pytest.raises(ValueError, match="row 700, column 2"):
        PCA(2, device=device).fit(X[:9]).transform(in_blocks(X)).compute()
    pca = PCA(2, missing="mean", device=device).fit(in_blocks(X))
    assert_contract(pca, np.where(np.isnan(X), np.nanmean(X[:, 2]), X))


def test_each_chunk_takes_only_its_own_weights(device, rng):
    X, weights, sizes = decaying(rng, 20_000, 3), rng.random(20_000), []

    def scheduler(graph, keys, **options):
        sizes.append(len(cloudpickle.dumps(dict(graph.__dask_graph__()))))
        return dask.get(graph, keys)

    with dask.config.set(scheduler=scheduler):
        pca = PCA(2, device=device).fit(in_blocks(X, height=1000), sample_weight=weights)
    assert_contract(pca, X, weights)
    assert sizes[0] < 2 * (X.nbytes + weights.nbytes)


def test_workers_in_processes_of_their_own(place, device, rng, tmp_path):
    """Arrays of the card pass between the processes, as they do under dask-cuda."""
    X = decaying(rng, 600, 80, mean=10).astype("float32")
    with two_workers(tmp_path) as client, ExitStack() as stack:
        if place.is_pretend:
            client.run(enter_stand_in, place.name)
        if place.name == "pretend-cuda":
            from ..pretend_cuda import pickling

            stack.enter_context(pickling())
        for solver in "auto", "krylov", "full":
            assert_contract(PCA(3, svd_solver=solver, device=device).fit(in_blocks(X)), X)
        if place.module == "cupy":
            assert_contract(PCA(3).fit(in_blocks(X, place.__call__)), X)
