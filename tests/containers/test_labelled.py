"""AnnData, xarray, and frames of every kind."""

from decimal import Decimal
from functools import partial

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

import xpca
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
        axes = (Figure().add_subplot(xticks=[], yticks=[]) for _ in range(2))  # ticks are slow
        found, expected = (draw(pca, x, ax=next(axes)).collections[0] for x in (data, X))
        assert_allclose(found.get_offsets(), expected.get_offsets(), atol=1e-9)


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
def test_a_field_of_maps_is_refused(grid, X):
    field = xr.DataArray(X.reshape(-1, 5, 8), dims=("time", *grid))
    with pytest.raises(ValueError, match=rf"\.stack\(cell=\('{grid[0]}', .*'{grid[1]}'.*X\.data"):
        PCA(2).fit(field)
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
def test_weights_with_the_index_in_another_order_are_refused(estimator, frame, rng):
    weights, X = pd.Series(rng.integers(1, 4, len(frame)), frame.index), frame.to_numpy()
    assert_works(estimator(2), frame, X, weights)
    with pytest.raises(ValueError, match=r"index in another order.*\.loc\[.*\.values"):
        estimator(2).fit(frame, sample_weight=weights[::-1])
    assert_works(estimator(2), frame, X, weights[::-1].values)
    with pytest.raises(ValueError, match="other labels than X's index"):
        estimator(2).fit(frame, sample_weight=weights.rename(lambda label: label + 1))
    estimator(2).fit(frame, sample_weight=weights.reset_index(drop=True))  # which says nothing


def test_all_that_goes_with_the_rows_is_checked(frame):
    backwards = pd.Series(2.0, frame.index[::-1])
    series = xr.DataArray(frame.to_numpy(), {"time": frame.index.to_numpy()}, ("time", "x"))
    for call in (
        lambda: xpca.pca(frame, 2, sample_weight=backwards),
        lambda: PCA(2).fit([frame[:50], frame[50:]], sample_weight=backwards),
        lambda: PCA(2).fit(dd.from_pandas(frame, npartitions=2), sample_weight=backwards),
        lambda: PCA(2).fit(pd.Series(list(frame.values), frame.index), sample_weight=backwards),
        lambda: IncrementalPCA(2).partial_fit(frame, sample_weight=backwards),
        lambda: PCA(2).fit(series, sample_weight=series[::-1, 0] + 1),
    ):
        with pytest.raises(ValueError, match="sample_weight has X's index in another order"):
            call()


@both
def test_all_that_goes_with_the_columns_is_checked(estimator, frame):
    weights = pd.Series([1.0, 2, 3, 4], list("abcd"))
    pca = estimator(2, feature_weight=weights).fit(frame)
    with pytest.raises(ValueError, match=r"feature_weight has .* columns in another order"):
        estimator(2, feature_weight=weights[::-1]).fit(frame)
    with pytest.raises(ValueError, match=r"mean_ has .* columns in another order"):
        pca.mean_ = frame.mean()[::-1]
    with pytest.raises(ValueError, match=r"feature_names has .* columns in another order"):
        plot.loadings(pca, feature_names=weights.astype(str)[::-1], ax=Figure().subplots())
    scores = pca.set_output(transform="pandas").transform(frame)
    with pytest.raises(ValueError, match="scores are in another order"):
        pca.inverse_transform(scores.iloc[:, ::-1])
    assert_array_equal(*(pca.inverse_transform(x) for x in (scores, scores.add_prefix("my"))))


@both
@pytest.mark.parametrize("stacked", [False, True])
def test_coordinates_are_checked_even_after_saving(estimator, stacked, X, tmp_path):
    grid = {"lat": np.linspace(-60, 60, 5), "lon": np.arange(8) * 45}
    field = xr.DataArray(X.reshape(-1, 5, 8), grid, ("time", "lat", "lon"))

    def table(field):
        return field.stack(cell=("lat", "lon")) if stacked else field.isel(lon=0)

    estimator(2).fit(table(field)).save(tmp_path / "pca.npz")
    pca = xpca.load(tmp_path / "pca.npz")
    scores = pca.transform(table(field.assign_coords(lat=field.lat.astype(int))))
    assert not hasattr(pca, "feature_names_in_")
    for use in pca.transform, pca.impute, partial(stats.samples, pca):
        with pytest.raises(ValueError, match=r"same order(?s:.*)60.* is where .*-60"):
            use(table(field.sortby("lat", ascending=False)))
    with pytest.raises(ValueError, match=r"other coordinates.*\.values"):
        pca.transform(table(field.assign_coords(lat=field.lat + 1)))
    assert_array_equal(pca.transform(table(field).data), scores)


def test_numbered_columns_in_another_order_are_refused(X):
    pca = PCA(2).fit(numbered := pd.DataFrame(X))
    with pytest.raises(ValueError, match="39 is where 0 was"):
        pca.transform(numbered.iloc[:, ::-1])
    assert_array_equal(*map(pca.transform, (numbered, numbered.rename(columns=lambda j: j + 1))))


def test_a_new_feature_weight_is_checked_in_mid_stream(frame):
    pca = IncrementalPCA(2).fit(frame)
    pca.set_params(feature_weight=pd.Series([1.0, 2, 3, 4], list("dcba")))
    with pytest.raises(ValueError, match="feature_weight has"):
        pca.transform(frame)


@pytest.mark.parametrize(
    ("names", "refusal"),
    [
        (["PC1", "PC2"], None),
        (["pca1", "pca2"], None),
        (["Dim.1 (92%)", "Dim.2 (5%)"], None),
        (["size", "shape"], None),
        (["t2020", "t2024"], None),
        ([0, 1], None),
        (["PC2", "PC1"], "another order"),
        (["Dim.2 (5%)", "Dim.1 (92%)"], "another order"),
        (["pca__pca1", "pca__pca0"], "another order"),
        ([1, 0], "another order"),
        (["PC2", "PC3"], "other components"),
        (["pca0", "pca2"], "other components"),
    ],
)
def test_scores_that_are_numbered_must_be_in_order(names, refusal, frame):
    pca, scores = PCA(2).fit(frame), pd.DataFrame([[1.0, 2.0]], columns=names)
    if refusal:
        with pytest.raises(ValueError, match=refusal):
            pca.inverse_transform(scores)
    else:
        assert_allclose(pca.inverse_transform(scores), [[1, 2] @ pca.components_ + pca.mean_])


WAVELENGTHS = np.linspace(400, 700, 40)


@pytest.mark.parametrize(
    ("fitted", "given", "same"),
    [
        (WAVELENGTHS, WAVELENGTHS.astype("float32"), True),
        (WAVELENGTHS, WAVELENGTHS.round(2), True),
        (WAVELENGTHS, WAVELENGTHS.round(1).astype("float32"), True),
        (WAVELENGTHS.round(), WAVELENGTHS, True),
        (np.arange(-2, 1.95, 0.1), np.linspace(-2, 1.9, 40), True),
        (WAVELENGTHS, WAVELENGTHS + 100, False),
        (WAVELENGTHS, WAVELENGTHS + 0.1, False),
        (np.arange(1, 41), np.arange(1, 41) + 0.5, False),  # a staggered grid
        (np.arange(40) * 100 + 10**9, np.arange(40) * 100 + 10**9 + 1, False),
    ],
)
def test_coordinates_may_differ_only_by_rounding(fitted, given, same, X):
    pca = PCA(2).fit(xr.DataArray(X, {"nm": fitted}, ("sample", "nm")))
    for other in xr.DataArray(X, {"nm": given}, ("sample", "nm")), pd.DataFrame(X, columns=given):
        if same:
            assert_allclose(pca.transform(other), pca.transform(X), atol=1e-5)
        else:
            with pytest.raises(ValueError, match="other coordinates"):
                pca.transform(other)


@pytest.mark.parametrize("lon", [np.arange(6) / 3, np.arange(6) * 60])
def test_a_grid_that_is_stacked_the_other_way_is_refused_even_if_it_is_square(lon, X, tmp_path):
    grid = {"lat": np.arange(6) / 3, "lon": lon}
    field = xr.DataArray(X[:, :36].reshape(-1, 6, 6), grid, ("time", "lat", "lon"))
    PCA(2).fit(field.stack(cell=("lat", "lon"))).save(tmp_path / "pca.npz")
    pca = xpca.load(tmp_path / "pca.npz")
    rounded = field.assign_coords(lat=field.lat.round(2)).stack(cell=("lat", "lon"))
    assert_allclose(pca.transform(rounded), pca.transform(X[:, :36]), atol=1e-5)
    with pytest.raises(ValueError, match=r"\('lon', 'lat'\) is where \('lat', 'lon'\) was"):
        pca.transform(field.stack(cell=("lon", "lat")))


def test_equal_labels_of_another_type_agree(frame):
    times = pd.date_range("2020", periods=len(frame), tz="UTC")
    for ours, theirs in (
        (frame.index, frame.index.astype("Int64")),
        (times, times.tz_convert("CET")),
    ):
        pca = PCA(2).fit(frame.set_axis(ours), sample_weight=pd.Series(2, theirs))
        assert_contract(pca, frame.to_numpy(), np.full(len(frame), 2))
    numbered = frame.set_axis([400.0, 410, 420, 430], axis=1)
    pca = PCA(2).fit(numbered)
    assert_array_equal(pca.transform(numbered.rename(columns=str)), pca.transform(numbered))


def test_rows_and_labels_in_other_forms_are_checked(frame):
    pca, rows = PCA(2).fit(frame), [frame.iloc[0], frame.iloc[1]]
    assert_allclose(pca.transform(rows), pca.transform(frame[:2]))
    scores = pd.DataFrame([[1, 2]], columns=["PC2", "PC1"])
    for call in (
        lambda: pca.transform([row[::-1] for row in rows]),
        lambda: pca.transform([rows[0], rows[1][::-1]]),
        lambda: plot.scores(pca, frame, frame[["a"]][::-1], ax=Figure().subplots()),
        lambda: xpca.pca(frame, 2).inverse_transform(scores),
    ):
        with pytest.raises(ValueError, match=r"(same|another) order"):
            call()
