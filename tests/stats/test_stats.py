"""The statistics, against values from R, plain NumPy and simulation."""

import io
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_wine

import xpca
from xpca import PCA, AccuracyWarning, IncrementalPCA, NotFittedError, stats
from xpca.stats import _varimax

from ..backends import assert_beside, to_numpy
from ..conftest import ROOT
from .tables import beta_limit, box_limit, with_gaps


@pytest.fixture
def arrests():
    return pd.read_csv(ROOT / "examples/data/usarrests.csv", index_col=0)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("xpca._data.CPU_BLOCK", 100)


def reference(X, k, standardize=False, center=True):
    """T², Q, the rows' cos2 and the columns' cos2, by a float64 SVD."""
    X = np.asarray(X, float)
    Z = (X - center * X.mean(axis=0)) / (X.std(axis=0, ddof=1) if standardize else 1)
    U, s, V = np.linalg.svd(Z, full_matrices=False)
    rows, columns = (U * s) ** 2, (V.T * s) ** 2
    return (
        (len(X) - 1) * np.sum(U[:, :k] ** 2, axis=1),
        rows[:, k:].sum(axis=1),
        rows[:, :k] / rows.sum(axis=1, keepdims=True),
        columns[:, :k] / columns.sum(axis=1, keepdims=True),
    )


def assert_matches(pca, X, expected, tolerance=1e-9):
    rows, columns = stats.samples(pca, X), stats.variables(pca, X)
    for got, wanted in zip((*rows[:3], columns.cos2), expected, strict=True):
        if "variable" in getattr(got, "column_names", getattr(got, "columns", ())):
            got = got.drop("variable")
        got = to_numpy(got).reshape(wanted.shape)
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * wanted.mean())


# Values from R's FactoMineR and varimax, and from the textbook formulas for the limits


def test_arrests_agree_with_r(place, arrests):
    X = place(arrests.to_numpy())
    pca = PCA(2, standardize=True).fit(X)
    columns, rows, rotated = stats.variables(pca, X), stats.samples(pca, X), stats.varimax(pca)
    for field in (*columns, *rows, *rotated):
        assert_beside(field, X)
        assert field.dtype == X.dtype

    def check(got, expected):
        assert_allclose(got, expected, atol=1e-6, rtol=0 if place.has_float64 else 1e-5)

    check(to_numpy(columns.contributions)[:, 0], [28.718825, 34.010315, 7.739016, 29.531844])
    check(to_numpy(columns.cos2)[:, 0], [0.712296, 0.843538, 0.191946, 0.732461])
    check(to_numpy(columns.correlations), to_numpy(columns.loadings))
    check(to_numpy(rows.cos2)[0], [0.392031, 0.518453])
    check(to_numpy(rows.contributions)[0], [0.783263, 2.595723])
    check(to_numpy(rows.q)[:2], [0.217358, 4.266890])
    q, limits = reference(arrests, 2, True)[1], stats.control_limits(pca, X, rows="fitted")
    check(limits, [beta_limit(50, 2), box_limit(q)])
    check(stats.control_limits(pca, X).t2, 6.514402)
    assert list(arrests.index[to_numpy(rows.q) > limits.q]) == ["Alaska", "Rhode Island"]
    first, second = to_numpy(rotated.loadings).T
    check(first, [0.938989, 0.919963, 0.071725, 0.726620])
    check(second, [-0.060667, 0.179397, 0.969946, 0.481865])


# Rows and columns


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("whiten", [True, False])
def test_every_option(iris, whiten, standardize, center):
    pca = PCA(2, whiten=whiten, standardize=standardize, center=center).fit(iris)
    assert_matches(pca, iris, reference(iris, 2, standardize, center))
    assert pca.whiten is whiten


def test_leading_axes(place, arrests):
    X = place(arrests.to_numpy().reshape(2, 25, 4))
    pca = PCA(2, standardize=True).fit(arrests.to_numpy())  # on another device
    assert [field.shape for field in stats.samples(pca, X)] == [(2, 25)] * 2 + [(2, 25, 2)] * 2
    assert_matches(pca, X, reference(arrests, 2, True), 1e-9 if place.has_float64 else 1e-4)


@pytest.mark.parametrize(
    ("module", "convert"),
    [
        ("pandas", lambda pd, x: pd.DataFrame(x).astype({0: "Int64", 1: int, 2: "Float64"})),
        ("scipy.sparse", lambda sparse, x: sparse.coo_matrix(x)),
        ("dask.array", lambda da, x: da.from_array(x.reshape(30, 5, 4), chunks=(16, 5, 2))),
        ("dask.array", lambda da, x: (lazy := da.from_array(x, chunks=80))[lazy[:, 0] >= 0]),
        ("torch", lambda torch, x: torch.tensor(x).to_sparse()),
        ("h5py", lambda h5, x: h5.File(io.BytesIO(), "w").create_dataset("x", data=x)),
        ("zarr", lambda zarr, x: zarr.array(x.reshape(5, 30, 4))),
    ],
)
def test_containers_over_many_blocks(iris, small_blocks, module, convert):
    values = np.where(iris > 1.5, np.round(10 * iris), 0)
    X = convert(pytest.importorskip(module), values)
    pca = PCA(2).fit(X)
    assert_matches(pca, X, reference(values, 2))
    assert_allclose(stats.control_limits(pca, X), stats.control_limits(PCA(2).fit(values), values))
    found, expected = (stats.parallel_analysis(table, draws=2) for table in (X, values))
    assert_allclose(to_numpy(found.threshold), expected.threshold)


def test_no_gradients_are_kept(iris):
    X = pytest.importorskip("torch").tensor(iris, requires_grad=True)
    pca = PCA(2).fit(X)
    fields = (*stats.samples(pca, X), *stats.variables(pca, X), *stats.varimax(pca))
    assert not any(field.requires_grad for field in fields)
    assert pca.components_.requires_grad


def test_an_incremental_model(iris):
    pca = IncrementalPCA(2).partial_fit(iris[:70]).partial_fit(iris[70:])
    assert_matches(pca, iris, reference(iris, 2))


def test_pandas_results_are_labelled(arrests):
    pca = PCA(2, standardize=True).set_output(transform="polars").fit(arrests)
    rows, columns = stats.samples(pca, arrests), stats.variables(pca, arrests)
    assert rows.q.idxmax() == "Alaska"
    assert (rows.t2.name, rows.q.name) == ("t2", "q")
    assert rows.cos2.loc["Alabama", "PC2"] == pytest.approx(0.518453, abs=1e-6)
    assert columns.cos2.loc["Rape", "PC1"] == pytest.approx(0.732461, abs=1e-6)
    assert stats.parallel_analysis(arrests, draws=1).observed.idxmin() == "PC4"


@pytest.mark.parametrize(("module", "make"), [("polars", "DataFrame"), ("pyarrow", "table")])
def test_frames_without_an_index_name_the_variables_in_a_column(arrests, module, make):
    X = getattr(pytest.importorskip(module), make)(arrests.to_dict("list"))
    pca = PCA(2, standardize=True).fit(X)
    cos2, rows = stats.variables(pca, X).cos2, stats.samples(pca, X)
    assert type(cos2) is type(rows.cos2) is type(X)
    assert type(rows.q) is type(X["Murder"])
    assert list(cos2["variable"].to_numpy()) == list(arrests.columns)
    assert cos2["PC1"].to_numpy()[3] == pytest.approx(0.732461, abs=1e-6)


def test_correlations_are_pearsons_in_other_data_too(iris):
    pca, X = PCA(2).fit(iris), iris[100:].copy()
    expected = np.corrcoef(X.T, pca.transform(X).T)[:4, 4:]
    assert_allclose(stats.variables(pca, X).correlations, expected)
    X[:, 1] = 0.1
    assert_allclose(stats.variables(pca, X).correlations[1], 0, atol=1e-12)


def test_float32_with_large_means(place, arrests):
    X = (arrests.to_numpy() + 1e6).astype("float32")
    assert_matches(PCA(2, standardize=True).fit(place(X)), place(X), reference(X, 2, True), 1e-4)


def test_long_float32_columns(rng):
    X = rng.integers(2, size=(300_000, 2)).astype("float32") @ np.float32([[1, 0.1], [0, 0.7]])
    assert_matches(PCA(1).fit(X), X, reference(X, 1), 1e-4)


@pytest.mark.parametrize("size", [1e-25, 1e-12, 1e12])
def test_float32_far_from_one(iris, size):
    X = (iris * size).astype("float32")
    pca, (_, _, rows, columns) = PCA(2).fit(X), reference(X, 2)
    assert_allclose(stats.samples(pca, X).cos2, rows, atol=1e-4)
    assert_allclose(stats.variables(pca, X).cos2, columns, atol=1e-4)
    unscaled = PCA(2).fit(iris)
    assert_allclose(stats.varimax(pca).rotation, stats.varimax(unscaled).rotation, atol=1e-4)
    t2, q = stats.control_limits(unscaled, iris)
    assert_allclose(stats.control_limits(pca, X), (t2, q * size**2), rtol=1e-4)


@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_rounding_is_no_outlier_but_a_broken_dependence_is(iris, k, kind):
    X = (iris[:, :2] @ [[1, 0, 1, 0.3], [0, 1, 1, -2]]).astype(kind)
    pca = PCA(k).fit(X)
    rows, limits = stats.samples(pca, X), stats.control_limits(pca, X)
    assert rows.q.max() == limits.q == 0
    assert stats.control_limits(pca, X, rows="fitted") == pytest.approx((beta_limit(150, 2), 0))
    for field in (rows.cos2, rows.contributions, *stats.variables(pca, X)[1:]):
        assert_array_equal(field[:, 2:], 0)
    assert_array_equal(stats.varimax(pca).rotation[2:, :2], 0)

    broken = X[:1] + np.array([[1, 1, -1, 0]], kind)  # at right angles to every row
    assert_allclose(stats.samples(pca, broken).q, 3, rtol=1e-3)


def test_a_model_of_every_component_leaves_no_q(iris):
    X = iris.astype("float32")
    pca = PCA().fit(X)
    assert_array_equal(stats.samples(pca, X).q, 0)
    assert stats.control_limits(pca, X).q == 0


def test_constant_data_gives_zeros():
    X = np.full((5, 3), 0.1)
    pca = PCA(2).fit(X)
    for field in (*stats.samples(pca, X), *stats.variables(pca, X), stats.varimax(pca).loadings):
        assert_array_equal(field, 0)
    assert stats.control_limits(pca, X) == (0, 0)
    assert stats.parallel_analysis(X, draws=3).n_components == 0


def test_sparse_input_is_never_dense_all_at_once(monkeypatch):
    monkeypatch.setattr("xpca._data.CPU_BLOCK", 2**14)
    X = sparse.random_array((20_000, 200), density=0.01, format="csr", rng=0)
    pca = PCA(2).fit(X)
    for function in stats.samples, stats.variables, stats.control_limits:
        tracemalloc.start()
        function(pca, X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * np.prod(X.shape) / 5


# Gaps and weights


def test_gaps_are_filled_and_empty_rows_and_columns_are_left_out(place, arrests):
    values = arrests.to_numpy(float, copy=True)[1:, 1:]
    values[[3, 10, 20], [0, 1, 2]] = np.nan
    complete = PCA(2, standardize=True, missing="impute").fit(values).impute(values)
    X = place(np.pad(values, ((1, 0), (1, 0)), constant_values=np.nan))
    pca = PCA(2, standardize=True, missing="impute").fit(X)

    t2, q, row_cos2, column_cos2 = reference(complete, 2, True)
    lost = 1 + (1 - column_cos2.sum(axis=1, keepdims=True)) / 48  # the noise of one value in each
    rows = [to_numpy(field) for field in stats.samples(pca, X)]
    assert all(np.isnan(field[0]).all() for field in rows)
    assert_allclose(rows[0][1:], t2, atol=1e-3)
    whole = ~np.isnan(values).any(axis=1)
    assert_allclose(rows[1][1:][whole], q[whole], atol=1e-3)
    assert_allclose(rows[2][1:][whole], row_cos2[whole], atol=1e-3)
    assert np.all(rows[1][1:][~whole] > q[~whole])
    assert_allclose(rows[3][1:].sum(axis=0), 100, rtol=1e-5)
    assert_allclose(
        to_numpy(stats.variables(pca, X).cos2), [[0, 0], *column_cos2 / lost], atol=1e-3
    )

    plain = PCA(2, standardize=True).fit(complete)
    rotated = to_numpy(stats.varimax(pca).loadings)
    assert_allclose(rotated, [[0, 0], *stats.varimax(plain).loadings], atol=1e-3)


@pytest.mark.shared_out(among=["strict"])
def test_empty_rows_and_columns_change_no_limit(place, arrests):
    values = arrests.to_numpy(float, copy=True)[1:, 1:]
    values[[3, 10, 20], [0, 1, 2]] = np.nan
    found, expected = (
        stats.control_limits(PCA(2, standardize=True, missing="impute").fit(X), X)
        for X in (place(np.pad(values, ((1, 0), (1, 0)), constant_values=np.nan)), values)
    )
    assert_allclose(found, expected, rtol=1e-2)


def test_gaps_in_masked_arrays_and_nullable_columns(arrests):
    frame = arrests.convert_dtypes()
    frame.iloc[3, 1] = pd.NA
    values = frame.to_numpy(float, na_value=np.nan)
    pca = PCA(2, standardize=True, missing="impute").fit(values)
    q = stats.samples(pca, values).q
    for X in frame, np.ma.array(arrests.to_numpy(), mask=np.isnan(values)):
        assert_allclose(stats.samples(pca, X).q, q, atol=1e-3)


def test_feature_weights_count_in_the_distances(iris):
    weights = np.arange(1, 5)
    pca = PCA(2, feature_weight=weights).fit(iris)
    assert_matches(pca, iris, reference(iris * np.sqrt(weights), 2))


def test_imputing_does_not_raise_what_the_components_describe(rng):
    wine = load_wine().data
    pca = PCA(2, standardize=True, missing="impute").fit(X := with_gaps(rng, wine, 0.3))
    truth = reference(wine, 2, True)[3].sum(axis=1).mean()
    assert stats.variables(pca, X).cos2.sum(axis=1).mean() == pytest.approx(truth, abs=0.03)


def test_the_limit_of_t2_counts_the_sample_weights(iris):
    pca = PCA(2).fit(iris[:10], sample_weight=np.full(10, 3))
    assert stats.control_limits(pca, iris[:10], rows="fitted").t2 == pytest.approx(
        beta_limit(30, 2)
    )


# Varimax


def criterion(loadings):
    squares = loadings**2
    return np.var(squares / squares.sum(axis=1, keepdims=True), axis=0).sum()


@pytest.mark.parametrize(("d", "k"), [(2, 2), (12, 3), (30, 6)])
def test_no_turn_of_a_pair_improves_on_varimax(rng, d, k):
    """Two standardized columns begin at the criterion's minimum, where its gradient is zero too."""
    pca = PCA(k, standardize=True).fit(rng.normal(size=(80, d)))
    loadings, rotation = stats.varimax(pca)
    assert_allclose(rotation.T @ rotation, np.eye(k), atol=1e-12)
    assert_allclose(loadings, pca.loadings_ @ rotation)
    assert np.all(np.diff(np.sum(loadings**2, axis=0)) < 1e-12)
    assert_array_equal(loadings.max(axis=0), np.abs(loadings).max(axis=0))

    def loss(angle, pair):
        turned, (cos, sin) = loadings.copy(), (np.cos(angle), np.sin(angle))
        turned[:, pair] = loadings[:, pair] @ [[cos, -sin], [sin, cos]]
        return -criterion(turned)

    for pair in np.transpose(np.triu_indices(k, 1)):
        best = minimize_scalar(loss, bounds=(-0.7, 0.8), args=(pair,))
        assert -best.fun < criterion(loadings) + 1e-12


def test_many_turns_in_float32_leave_the_rotation_orthogonal(rng):
    rotation = stats.varimax(PCA(12).fit(rng.normal(size=(40, 200)).astype("float32"))).rotation
    assert_allclose(rotation.T @ rotation, np.eye(12), atol=5e-7)


def test_varimax_keeps_the_names_of_the_variables(arrests):
    expected = stats.varimax(PCA(2).fit(arrests.to_numpy())).loadings
    pca, file = PCA(2).fit(arrests), io.BytesIO()
    pca.save(file)
    for model in pca, xpca.load(file), IncrementalPCA(2).partial_fit(arrests):
        found = stats.varimax(model).loadings
        assert (list(found.index), list(found)) == (list(arrests), ["PC1", "PC2"])
        assert_allclose(found, expected)
    polars = pickle.loads(pickle.dumps(PCA(2).fit(pl.from_pandas(arrests))))
    found = stats.varimax(polars).loadings
    assert found.filter(variable="Rape")["PC2"].item() == pytest.approx(expected[3, 1])


def test_varimax_ignores_a_constant_column(iris):
    padded = np.insert(iris, 1, 0.1, axis=1)
    found, expected = (stats.varimax(PCA(3).fit(X)).rotation for X in (padded, iris))
    assert_allclose(found, expected, atol=1e-8)


def test_varimax_warns_if_it_does_not_converge(iris, monkeypatch):
    monkeypatch.setattr(_varimax, "_MAX_SWEEPS", 1)
    with pytest.warns(AccuracyWarning, match="did not converge"):
        stats.varimax(PCA(3).fit(iris))


# Parallel analysis


def test_parallel_analysis_finds_the_planted_factors(place, rng):
    values = np.repeat(rng.normal(size=(200, 3)), 4, axis=1) + rng.normal(size=(200, 12))
    X = place(values * np.arange(1, 13))
    found = stats.parallel_analysis(X, draws=20)
    assert found.n_components == 3
    assert_beside(found.threshold, X)
    expected = np.linalg.eigvalsh(np.corrcoef(values.T))[::-1]
    assert_allclose(to_numpy(found.observed), expected, rtol=1e-4)
    on_host = stats.parallel_analysis(values, draws=20).threshold
    assert_allclose(to_numpy(found.threshold), on_host, rtol=1e-4)


@pytest.mark.parametrize("standardize", [True, False])
def test_thresholds_are_those_of_independent_columns(rng, standardize):
    X = rng.normal(size=(100, 5)) * [1, 1, 1.2, 1.5, 2]
    matrix = np.corrcoef if standardize else np.cov
    chance = [np.linalg.eigvalsh(matrix([rng.permutation(x) for x in X.T])) for _ in range(1000)]
    found = stats.parallel_analysis(X, standardize=standardize, draws=300, quantile=0.9)
    assert_allclose(found.threshold, np.quantile(chance, 0.9, axis=0)[::-1], rtol=0.02)


def test_parallel_analysis_is_seeded(iris):
    a, b, c = (stats.parallel_analysis(iris, draws=2, random_state=s) for s in (None, None, 1))
    assert_array_equal(a.threshold, b.threshold)
    assert np.all(a.threshold != c.threshold)


@pytest.mark.shared_out
@pytest.mark.parametrize("rank", [0, 3])
def test_parallel_analysis_works_on_the_observed_values(place, rank, rng):
    values = np.repeat(rng.normal(size=(200, 3)), 4, axis=1) * bool(rank) + rng.normal(
        size=(200, 12)
    )
    values = with_gaps(rng, values * np.arange(1, 13) + 100, 0.2)
    found = stats.parallel_analysis(place(np.insert(values, 4, np.nan, axis=1)), draws=20)
    assert found.n_components == rank
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    assert_allclose(to_numpy(found.observed), np.linalg.eigvalsh(np.corrcoef(filled.T))[::-1], 1e-3)


def test_gaps_that_fall_together_are_no_structure(rng):
    """Were the gaps shuffled too, the thresholds would be those of 400 rows, and too low."""
    X = np.r_[rng.normal(size=(40, 10)), np.full((360, 10), np.nan)]
    found, expected = (stats.parallel_analysis(table).threshold for table in (X, X[:40]))
    assert_allclose(found, expected, rtol=0.1)


def test_one_column_has_no_structure(iris):
    assert stats.parallel_analysis(iris[:, :1], standardize=False, draws=5).n_components == 0


# Bad input


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda pca, X: stats.samples(PCA(), X), NotFittedError, "not fitted"),
        (lambda pca, X: stats.varimax(X), TypeError, "fitted xpca.PCA .* not ndarray"),
        (lambda pca, X: stats.samples(pca, X[0]), ValueError, r"shape \(4,\)"),
        (lambda pca, X: stats.samples(pca, X[:0]), ValueError, "no rows"),
        (lambda pca, X: stats.variables(pca, X[:, :2]), ValueError, "X has 2 features"),
        (lambda pca, X: stats.samples(pca, np.where(X > 7.8, np.nan, X)), ValueError, "row 131"),
        (lambda pca, X: stats.variables(pca, X[:1]), ValueError, "at least 2 rows"),
        (lambda pca, X: stats.control_limits(pca, X[:1]), ValueError, "at least 2 rows"),
        (lambda pca, X: stats.control_limits(pca, X, rows="old"), ValueError, "rows must be"),
        (lambda pca, X: stats.control_limits(pca, X[50:], rows="fitted"), ValueError, "fitted on"),
        (lambda pca, X: stats.control_limits(PCA(1).fit(X[:2]), X[:2]), ValueError, "3 rows"),
        (lambda pca, X: stats.control_limits(pca, X, 5), ValueError, "alpha must be"),
        (lambda pca, X: stats.control_limits(pca, X, "0.05"), ValueError, "alpha must be"),
        (
            lambda pca, X: stats.control_limits(PCA(center=False).fit(X[::50]), X),
            ValueError,
            "more rows than components",
        ),
        (lambda pca, X: stats.parallel_analysis(X, draws=0), ValueError, "draws must be"),
        (lambda pca, X: stats.parallel_analysis(X, quantile=95), ValueError, "quantile must be"),
    ],
)
def test_bad_input_names_the_cause(iris, call, error, message):
    with pytest.raises(error, match=message):
        call(PCA(2).fit(iris), iris)


def test_columns_in_another_order_are_refused(arrests):
    with pytest.raises(ValueError, match="same order"):
        stats.samples(PCA(2).fit(arrests), arrests.iloc[:, ::-1])


def test_without_scipy_the_limits_say_what_to_install():
    code = (
        "import sys; sys.modules['scipy'] = None; from xpca import PCA, stats;"
        "X = [[0, 1], [2, 5], [3, 3]]; pca = PCA(1).fit(X);"
        "stats.samples(pca, X), stats.variables(pca, X), stats.varimax(pca);"
        "print(stats.parallel_analysis(X).n_components); stats.control_limits(pca, X)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "0\n"
    assert 'pip install ".[stats]"' in result.stderr
