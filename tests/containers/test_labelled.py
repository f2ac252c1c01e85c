"""AnnData, xarray, and frames of every kind."""

from decimal import Decimal

import anndata
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr
from dask.callbacks import Callback
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA, plot, stats

from ..reference import assert_contract

both = pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])


@pytest.fixture
def X(rng):
    return rng.poisson(2 / np.arange(1, 41), (120, 40)).astype("float32")


@pytest.fixture
def frame(X):
    return pd.DataFrame(X[:, :4].astype(float), np.arange(len(X)) * 2, list("abcd"))


@pytest.fixture
def back(tmp_path, monkeypatch):
    """Turns a sparse matrix into the X of a backed file, which is read in several slabs."""
    monkeypatch.setattr("xpca._data.anndata.SPARSE_HEIGHT", 32)
    monkeypatch.setattr("xpca._data.anndata.SLAB_ENTRIES", 400)

    def back(matrix):
        # AnnData 0.12.6 cannot write pandas' own type of string.
        cells, genes = (pd.Index(map(str, range(size)), object) for size in matrix.shape)
        with h5py.File(tmp_path / "x.h5ad", "w") as file:
            elements = {
                "X": matrix,
                "obs": pd.DataFrame(index=cells),
                "var": pd.DataFrame(index=genes),
            }
            anndata.io.write_elem(file, "/", elements)
            file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        return anndata.read_h5ad(tmp_path / "x.h5ad", backed="r").X

    return back


def assert_works(pca, data, X, weights=None):
    assert_contract(pca.fit(data, sample_weight=weights), X, weights)
    assert_allclose(pca.transform(data), pca.transform(X), atol=1e-4)


@pytest.mark.parametrize(("layout", "wide"), [("csr", False), ("csr", True), ("csc", False)])
def test_a_backed_file(back, layout, wide, X, rng):
    X = X.T if wide else X
    stored = back(scipy.sparse.csr_matrix(X).asformat(layout))
    for solver in "covariance_eigh", "gram_eigh", "krylov", "full":
        assert_works(PCA(3, svd_solver=solver), stored, X, rng.integers(0, 3, len(X)))
    assert_works(IncrementalPCA(3), stored, X)


@pytest.mark.parametrize("kind", ["csr", "csc", "dask", "xarray", "categories"])
def test_statistics_and_plots_read_what_the_estimators_read(back, kind, X, monkeypatch):
    monkeypatch.setattr(plot._sample, "MAX_POINTS", 40)
    X = X.astype(float)
    data = {
        "csr": lambda: back(scipy.sparse.csr_matrix(X)),
        "csc": lambda: back(scipy.sparse.csc_matrix(X)),
        "dask": lambda: da.from_array(X, (70, -1)).map_blocks(scipy.sparse.csr_array),
        "xarray": lambda: xr.DataArray(X).chunk(50),
        "categories": lambda: pd.DataFrame(X).astype({0: "category", 1: "Sparse[float]"}),
    }[kind]()
    pca = PCA(2).fit(X)
    residuals = X - pca.reconstruct(X)
    assert_allclose(stats.samples(pca, data).q, (residuals**2).sum(axis=1))
    assert_allclose(stats.control_limits(pca, data), stats.control_limits(pca, X))
    for draw in plot.scores, plot.reconstruction, plot.outliers:
        found, expected = (draw(pca, x, ax=Figure().subplots()).collections[0] for x in (data, X))
        assert_allclose(found.get_offsets(), expected.get_offsets(), atol=1e-9)


@pytest.mark.parametrize("function", [stats.samples, plot.scores])
def test_statistics_and_plots_name_the_remedy_for_a_dask_frame(function, frame):
    pca, lazy = PCA(2).fit(frame), dd.from_pandas(frame, npartitions=3)
    with pytest.raises(TypeError, match=r"X\.to_dask_array\(\)"):
        function(pca, lazy)
    assert_allclose(stats.samples(pca, lazy.to_dask_array()).q, pca.reconstruction_error(frame))


def test_a_backed_file_with_a_nan(back, X):
    X[77, 5] = np.nan
    with pytest.raises(ValueError, match="NaN at row 77, column 5"):
        PCA(2).fit(back(scipy.sparse.csr_matrix(X)))


@pytest.mark.filterwarnings("ignore::UserWarning")  # AnnData's, about Zarr's formats
def test_a_sparse_matrix_in_zarr(X, tmp_path):
    group = zarr.open_group(tmp_path, mode="w")
    anndata.io.write_elem(group, "X", scipy.sparse.csr_matrix(X))
    assert_contract(PCA(3).fit(anndata.io.sparse_dataset(group["X"])), X)


@pytest.mark.parametrize(
    ("kind", "chunks"), [(scipy.sparse.csr_matrix, (70, -1)), (scipy.sparse.csc_array, (70, 25))]
)
def test_dask_with_sparse_blocks(kind, chunks, solver, X):
    assert_works(PCA(3, svd_solver=solver), da.from_array(X, chunks).map_blocks(kind), X)


@both
def test_anndata_itself_is_refused(estimator, X):
    for call in estimator(2).fit, estimator(2).fit(X).transform:
        with pytest.raises(TypeError, match=r"Pass its \.X"):
            call(anndata.AnnData(X))


@both
def test_xarray_over_dask_stays_lazy(estimator, X):
    array, tasks = xr.DataArray(X).chunk(50), []
    pca = estimator(3)
    assert_works(pca, array, X)
    with Callback(pretask=lambda *task: tasks.append(task)):
        assert isinstance(pca.transform(array), da.Array)
    assert not tasks


@pytest.mark.parametrize("grid", [("lat", "lon"), ("south_north", "west_east")])
def test_a_field_of_maps_warns(grid, X):
    field = xr.DataArray(X.reshape(-1, 5, 8), dims=("time", *grid))
    with pytest.warns(UserWarning, match=rf"'{grid[1]}'.*\.stack\(cell=\('{grid[0]}', "):
        assert PCA(2).fit(field).n_features_in_ == 8
    assert_works(PCA(2), field.stack(cell=grid), X)


@both
def test_a_dask_frame_is_as_a_pandas_frame(estimator, frame):
    lazy, pca = dd.from_pandas(frame, npartitions=2), estimator(2)
    assert_works(pca, lazy, frame.to_numpy())
    assert pca.feature_names_in_.tolist() == list(frame)
    assert_array_equal(pca.set_output(transform="pandas").transform(lazy).index, frame.index)
    with pytest.raises(ValueError, match="b is where a was"):
        pca.transform(lazy[list("bacd")])
    with pytest.raises(ValueError, match="Column 'a' has type"):
        pca.fit(lazy.astype({"a": str}).astype({"a": "category"}))


COLUMNS = {
    "sparse": lambda f: f.astype(pd.SparseDtype(float, 0)),
    "decimal": lambda f: f.map(Decimal),
    "decimal and float": lambda f: f.map(lambda value: Decimal(value) if value else 0.0),
    "categorical": lambda f: f.astype(int).astype("category"),
    "polars decimal": lambda f: pl.from_pandas(f).cast(pl.Decimal(10, 2)),
    "arrow dictionary": lambda f: pa.table({c: pa.array(f[c]).dictionary_encode() for c in f}),
    "arrow batch": lambda f: pa.record_batch({c: f[c] for c in f}),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_numbers_in_any_type_of_column(kind, frame):
    pca = PCA(2)
    assert_works(pca, COLUMNS[kind](frame), frame.to_numpy())
    assert pca.feature_names_in_.tolist() == list(frame)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1j, 2, 3], "'b' has type complex128"),
        (pd.Categorical(["1", "2", "1"]), "'b' has type category"),
        (np.array([1, "2", 3], object), "'b' has type object"),
        (pd.Categorical([1, None, 3]), "NaN at row 1, column 'b'"),
        ([Decimal(1), None, Decimal(3)], "NaN at row 1, column 'b'"),
    ],
)
def test_a_column_of_anything_else_is_named(column, message):
    with pytest.raises(ValueError, match=message):
        PCA(1).fit(pd.DataFrame({"a": [1, 2, 4], "b": column}))


@both
def test_weights_with_the_index_in_another_order_warn(estimator, frame, rng):
    weights, X = pd.Series(rng.integers(1, 4, len(frame)), frame.index), frame.to_numpy()
    assert_works(estimator(2), frame, X, weights)
    with pytest.warns(UserWarning, match="index in another order"):
        assert_works(estimator(2), frame, X, weights[::-1])
