"""Every kind of container, given to every public function that takes data.

Each pair gives what the dense array gives, or else is listed here with its refusal.
"""

import inspect
import io
from functools import cache
from tempfile import TemporaryFile

import anndata
import dask.array as da
import dask.dataframe as dd
import h5py
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import xarray as xr
import zarr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, IncrementalPCA, plot, stats

N, D = 60, 5


def frame(X):
    return pd.DataFrame(X, columns=list("abcde"))


def shards(X):
    return np.split(X, [7, 40])


def in_hdf5(X):
    group = h5py.File(io.BytesIO(), "w")
    anndata.io.write_elem(group, "X", X)
    return group["X"]


def in_memmap(X):
    with TemporaryFile() as file:
        X.tofile(file)
        return np.memmap(file, X.dtype, "r", shape=X.shape)


def data_loader(X):
    pairs = torch.utils.data.TensorDataset(torch.tensor(X), torch.arange(len(X)))
    return torch.utils.data.DataLoader(pairs, batch_size=16)


CONTAINERS = {
    "nested lists": np.ndarray.tolist,
    "integers": lambda X: X.astype(int),
    "masked": np.ma.asarray,
    "masked rows": lambda X: list(np.ma.asarray(X)),
    "memmap": in_memmap,
    "hdf5": in_hdf5,
    "zarr": zarr.array,
    "torch": lambda X: torch.tensor(X),
    "torch with a graph": lambda X: torch.tensor(X, requires_grad=True),
    "torch bfloat16": lambda X: torch.tensor(X).bfloat16(),
    "torch float8": lambda X: torch.tensor(X).to(torch.float8_e4m3fn),
    "jax": jnp.asarray,
    "jax float8": lambda X: jnp.asarray(X, jnp.float8_e4m3fn),
    "sparse": scipy.sparse.csc_array,
    "sparse torch": lambda X: torch.tensor(X).to_sparse(),
    "sparse anndata": lambda X: anndata.io.sparse_dataset(in_hdf5(scipy.sparse.csr_array(X))),
    "sparse dask": lambda X: da.from_array(X, (25, -1)).map_blocks(scipy.sparse.csr_array),
    "dask": lambda X: da.from_array(X, (25, 3)),
    "dask frame": lambda X: dd.from_pandas(frame(X), npartitions=2),
    "pandas": frame,
    "pandas nullable": lambda X: frame(X).astype("Int64"),
    "polars": lambda X: pl.from_pandas(frame(X)),
    "arrow table": lambda X: pa.table(frame(X)),
    "arrow record batch": lambda X: pa.record_batch(frame(X)),
    "pandas column": lambda X: pd.Series(list(X)),
    "polars column": pl.Series,
    "arrow column": lambda X: pa.chunked_array([shard.tolist() for shard in shards(X)]),
    "pandas with a column": lambda X: pd.DataFrame({"text": "a", "vector": list(X)}),
    "polars with a column": lambda X: pl.DataFrame({"text": ["a"] * N, "vector": X.tolist()}),
    "arrow with a column": lambda X: pa.table({"text": ["a"] * N, "vector": X.tolist()}),
    "list of columns": lambda X: [pa.array(shard.tolist()) for shard in shards(X)],
    "xarray": lambda X: xr.DataArray(X, {"x": np.arange(D) / 2}, ("time", "x")),
    "list of arrays": shards,
    "list of frames": lambda X: [frame(shard) for shard in shards(X)],
    "list of files": lambda X: [zarr.array(shard) for shard in shards(X)],
    "sparse list": lambda X: [scipy.sparse.csr_array(shard) for shard in shards(X)],
    "data loader": data_loader,
    "function": lambda X: lambda: iter(shards(X)),
    "iterator": lambda X: iter(shards(X)),
}


def drawn(draw):
    def points(pca, data):
        ax = Figure().subplots()
        ax.set_axis_off()  # since placing the ticks would take longer than the rest
        ax = draw(pca, data, ax=ax)
        arrows = [text.xy for text in ax.texts if text.get_text()]
        return ax.collections[0].get_offsets() if ax.collections else arrows

    return points


FUNCTIONS = {
    "PCA.fit": lambda _, data: PCA(2).fit(data).loadings_,
    "PCA.fit_transform": lambda _, data: PCA(2, missing="impute").fit_transform(data),
    "IncrementalPCA.fit": lambda _, data: IncrementalPCA(2).fit(data).loadings_,
    "IncrementalPCA.fit_transform": lambda _, data: IncrementalPCA(2).fit_transform(data),
    "partial_fit": lambda _, data: IncrementalPCA(2).partial_fit(data).loadings_,
    "transform": PCA.transform,
    "inverse_transform": lambda _, data: PCA().fit(np.tri(9, D)).inverse_transform(data),
    "reconstruct": PCA.reconstruct,
    "reconstruction_error": PCA.reconstruction_error,
    "hotelling_t2": PCA.hotelling_t2,
    "score_samples": PCA.score_samples,
    "score": PCA.score,
    "impute": PCA.impute,
    "xpca.pca": lambda _, data: xpca.pca(data, 2).scores,
    "svd": lambda _, data: xpca.svd(data, 2).U,
    "PCAResult.transform": lambda _, data: xpca.pca(np.tri(9, D) ** 2 * range(D), 2).transform(
        data
    ),
    "whiten": lambda _, data: xpca.whiten(data),
    "samples": lambda pca, data: stats.samples(pca, data).cos2,
    "variables": lambda pca, data: stats.variables(pca, data).correlations,
    "control_limits": stats.control_limits,
    "parallel_analysis": lambda _, data: stats.parallel_analysis(data, draws=2).threshold,
    "outlier_contributions": lambda pca, data: stats.outlier_contributions(pca, data).q,
    "least_squares_scores": stats.least_squares_scores,
    "cross_validate": lambda _, data: stats.cross_validate(data, folds=2).errors,
    "bootstrap": lambda pca, data: stats.bootstrap(pca, data, draws=2).explained_variance,
    "scores": drawn(plot.scores),
    "biplot": drawn(plot.biplot),
    "outliers": drawn(plot.outliers),
    "reconstruction": drawn(plot.reconstruction),
    "correlation_circle": drawn(plot.correlation_circle),
}


def refusal(container, function):
    """What the message must say, or None if the pair works."""
    sparse, listed = container.startswith("sparse"), "list" in container.split()
    made_afresh = container in ("data loader", "function", "iterator")
    if function == "svd" and container in ("sparse", "sparse torch"):
        return None
    if function in ("xpca.pca", "svd", "PCAResult.transform", "whiten"):
        return "use xpca.PCA" if sparse or listed or made_afresh else None
    if function == "partial_fit" and (listed or made_afresh):
        return "several tables of one width" if listed else "Expected one batch"
    if container == "iterator" and function != "IncrementalPCA.fit":
        return "can be read only once"
    return "Sparse input cannot have gaps" if sparse and function == "impute" else None


def numbers(result):
    if hasattr(result, "compute"):
        result = result.compute()
    if isinstance(result, pl.DataFrame | pa.Table):
        result = result.to_pandas().drop(columns=["variable", "bound"], errors="ignore")
    return np.asarray(result.detach() if isinstance(result, torch.Tensor) else result, float)


def table():
    """Small counts, which even float8 holds."""
    return np.random.default_rng(0).binomial([16, 9, 5, 3, 1], 0.5, (N, D)).astype(float)


@cache
def dense_result(function):
    return FUNCTIONS[function](PCA(2).fit(table()), table())


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_the_dense_result_or_a_clear_refusal(container, function, monkeypatch):
    monkeypatch.setattr("xpca.plot._scores.add_names", lambda *args, **style: None)  # it is slow
    monkeypatch.setattr("xpca.plot._outliers.add_names", lambda *args, **style: None)
    pca, data, call = PCA(2).fit(table()), CONTAINERS[container](table()), FUNCTIONS[function]
    if message := refusal(container, function):
        with pytest.raises((TypeError, ValueError), match=message):
            numbers(call(pca, data))
    else:
        assert_allclose(numbers(call(pca, data)), dense_result(function), 1e-4, 1e-4)


def test_the_table_has_every_function_that_takes_data():
    public = [*(getattr(stats, name) for name in stats.__all__), xpca.pca, xpca.svd, xpca.whiten]
    public += [getattr(plot, name) for name in plot.__all__]
    public += [getattr(kind, name) for kind in (PCA, IncrementalPCA) for name in dir(kind)]
    functions = (f for f in public if inspect.isfunction(f) and not f.__name__.startswith("_"))
    take_data = {f.__name__ for f in functions if "X" in inspect.signature(f).parameters}
    assert take_data == {name.rpartition(".")[2] for name in FUNCTIONS}
