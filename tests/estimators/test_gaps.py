"""Tables with gaps, against R's missMDA and against the definition, iterated plainly."""

import io
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

import xpca
from xpca import PCA, AccuracyWarning, IncrementalPCA
from xpca._gaps import iteration

from ..backends import assert_beside, to_numpy
from ..conftest import ROOT
from ..reference import assert_contract, peak_bytes

Imputing = partial(PCA, missing="impute")


@pytest.fixture
def air():
    return pd.read_csv(ROOT / "examples/data/airquality.csv").iloc[:, :4]


def table(rng, n=60, d=7, rank=2, noise=0.4, share=0.15):
    """A table, and the same with gaps."""
    whole = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d)) + rng.normal(size=d)
    whole += noise * rng.standard_normal((n, d))
    return whole, np.where(rng.random((n, d)) < share, np.nan, whole)


def refilled(Y, gaps, k, fitted=None, center=True, standardize=False, feature_weight=1):
    """One step of the definition, with the model of `fitted` or else of `Y`."""
    fitted = Y if fitted is None else fitted
    (n, d), mean = fitted.shape, fitted.mean(axis=0) * center
    scale = (fitted.std(axis=0, ddof=1) if standardize else 1) / np.sqrt(feature_weight)
    _, values, axes = np.linalg.svd((fitted - mean) / scale, full_matrices=False)
    variances = values**2 / (n - 1)
    noise = n * d / min(d, n - 1) * variances[k:].sum() / ((n - 1 - k) * (d - k))
    scores = (Y - mean) / scale @ axes[:k].T * (1 - min(noise, variances[k]) / variances[:k])
    return np.where(gaps, scores @ axes[:k] * scale + mean, Y)


def fixed_point(X, k, **options):
    gaps = np.isnan(X)
    Y = np.where(gaps, np.nanmean(X, axis=0), X)
    for _ in range(5000):
        Y, before = refilled(Y, gaps, k, **options), Y
        if np.allclose(Y, before, rtol=1e-11, atol=1e-12):
            return Y
    raise AssertionError("the reference did not converge")


@pytest.mark.shared_out
@pytest.mark.views
def test_air_quality_matches_r(place, dtype, air):
    values = air.to_numpy(dtype)
    pca = Imputing(2, standardize=True).fit(X := place(values))
    assert_beside(pca.impute(X), X)
    assert_beside(pca.components_, X)
    filled, atol = to_numpy(pca.impute(X)), 1e-4 if dtype == "float64" else 1e-2
    assert filled.dtype == dtype
    assert_allclose(filled[[4, 4, 5], [0, 1, 1]], [-4.959620, 115.316248, 176.372492], atol=atol)
    deviations = to_numpy(pca.explained_variance_) ** 0.5
    assert_allclose(deviations, [1.523458, 0.975357], atol=atol / 100)
    assert_array_equal(np.where(np.isnan(values), np.nan, filled), values)
    assert_array_equal(to_numpy(X), values)
    assert_allclose(pca.impute(values), filled, atol=atol)


@pytest.mark.parametrize(
    ("shape", "k", "options"),
    [
        ((60, 7), 2, {}),
        ((60, 7), 2, {"center": False}),
        ((60, 7), 2, {"feature_weight": np.arange(1, 8)}),
        ((60, 7), 3, {"standardize": True, "feature_weight": np.arange(1, 8)}),
        ((40, 3), 2, {"standardize": True}),  # here the noise is variance k + 1
        ((12, 50), 2, {"standardize": True}),
        ((80, 40), 4, {}),
        ((90, 40, 18), 18, {}),
    ],
)
def test_the_fixed_point(shape, k, options, rng):
    _, X = table(rng, *shape)
    X = X[~np.isnan(X).all(axis=1)]
    expected, pca = fixed_point(X, k, **options), Imputing(k, **options)
    scores = pca.fit_transform(X)
    assert_allclose(pca.impute(X), expected, atol=2e-6)
    plain = PCA(k, **options).fit(expected)
    assert_allclose(pca.explained_variance_, plain.explained_variance_, rtol=1e-7)
    assert_allclose(scores, plain.transform(expected), atol=2e-6)
    for name in "reconstruct", "reconstruction_error", "hotelling_t2":
        assert_allclose(getattr(pca, name)(X), getattr(plain, name)(expected), 1e-6, 1e-5)
    plain.noise_variance_ = pca.noise_variance_  # which the completed table understates
    assert_allclose(pca.score_samples(X), plain.score_samples(expected), 1e-6, 1e-5)


@pytest.mark.parametrize("share", [0.3, 0.5])
def test_gaps_do_not_raise_the_share_that_wine_explains(share, rng):
    wine = load_wine().data
    truth, found = np.linalg.eigvalsh(np.corrcoef(wine.T))[-2:].sum() / 13, []
    for _ in range(3):
        X = np.where(rng.random(wine.shape) < share, np.nan, wine)
        found.append(Imputing(2, standardize=True).fit(X).explained_variance_ratio_.sum())
    assert np.mean(found) == pytest.approx(truth, abs=0.03)


@pytest.mark.shared_out
@pytest.mark.parametrize("shape", [(1000, 10), (30, 200)])
def test_shares_and_noise_are_those_of_the_whole_table(place, shape, rng):
    whole, X = table(rng, *shape, noise=1, share=0.3)
    variances = np.linalg.svd(whole - whole.mean(axis=0), compute_uv=False) ** 2 / (shape[0] - 1)
    pca = Imputing(2).fit(place(X))
    discarded = 1 - to_numpy(pca.explained_variance_ratio_).sum()
    assert discarded == pytest.approx(variances[2:].sum() / variances.sum(), rel=0.07)
    assert float(pca.noise_variance_) == pytest.approx(variances[2:].mean(), rel=0.05)


def test_the_fixed_point_attracts(rng):
    """Noise has several. Extrapolation could settle on one that the plain iteration runs from."""
    _, X = table(rng, 60, 12, noise=5, share=0.45)
    filled, gaps = Imputing(2).fit(X).impute(X), np.isnan(X)
    nudged = filled + 1e-2 * gaps * rng.standard_normal(X.shape)
    for _ in range(500):
        nudged = refilled(nudged, gaps, 2)
    assert_allclose(nudged, filled, atol=1e-2)


def test_every_solver(solver, rng):
    _, X = table(rng, 25, 30)
    assert_allclose(Imputing(2, svd_solver=solver).fit(X).impute(X), fixed_point(X, 2), atol=1e-6)


def test_weights_repeat_rows(place, rng):
    (_, X), counts = table(rng), rng.integers(0, 4, 60)
    expected = fixed_point(np.repeat(X, counts, axis=0), 2, standardize=True)
    X[counts == 0, 0] = np.inf
    pca = Imputing(2, standardize=True).fit(place(X), sample_weight=place(counts))
    found = pca.impute(np.repeat(X, counts, axis=0))
    assert_allclose(found, expected, atol=1e-6 if place.has_float64 else 1e-3)
    repeated = Imputing(2, standardize=True).fit(np.repeat(X, counts, axis=0))
    assert float(pca.noise_variance_) == pytest.approx(repeated.noise_variance_, rel=1e-3)


@pytest.mark.parametrize(("factor", "shift"), [(1e-150, 0), (1e150, 0), (1, 1e8)])
@pytest.mark.parametrize("standardize", [False, True])
def test_units_and_origin_do_not_matter(factor, shift, standardize, rng):
    _, X = table(rng)
    moved = X * factor + shift
    found = (Imputing(2, standardize=standardize).fit(moved).impute(moved) - shift) / factor
    assert_allclose(found, fixed_point(X, 2, standardize=standardize), atol=1e-6)


def test_small_columns_converge_beside_a_huge_one(rng):
    _, X = table(rng, 200, rank=1)
    X[:, 0] = 3e5 * rng.standard_normal(200)
    assert_allclose(Imputing(2).fit(X).impute(X), fixed_point(X, 2), atol=1e-6)


@pytest.mark.parametrize("k", [2, 3])
def test_a_table_without_noise_is_recovered(k, rng):
    whole, X = table(rng, 100, 12, noise=0)
    assert_allclose(Imputing(k).fit(X).impute(X), whole, atol=1e-5)


def test_a_constant_column_stays_constant(rng):
    _, X = table(rng)
    X[:, 3] = np.where(np.isnan(X[:, 3]), np.nan, 0.1)
    pca = Imputing(2, standardize=True).fit(X)
    assert_allclose(pca.impute(X)[:, 3], 0.1, rtol=1e-14)
    assert pca.scale_[3] == 1


def test_no_components_fill_with_the_mean(rng):
    _, X = table(rng)
    assert_allclose(Imputing(0).fit(X).impute(X), np.where(np.isnan(X), np.nanmean(X, axis=0), X))


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA, Imputing])
def test_any_model_imputes_new_rows(estimator, rng):
    whole, X = table(rng, 120, share=0.3)
    X, pca = X[100:], estimator(2).fit(whole[:100])
    assert_contract(pca, whole[:100])
    assert_allclose(pca.impute(X), fixed_point(X, 2, fitted=whole[:100]), atol=1e-8)
    assert_array_equal(pca.impute(X.reshape(4, 5, 7)), pca.impute(X).reshape(4, 5, 7))


def test_a_model_of_all_components_regresses(rng):
    whole, units = table(rng)[0], np.array([3e5, 1, 1, 0.02, 1, 1, 1])
    X = whole * units
    X[:, :2] = np.nan
    design = np.c_[np.ones(60), whole[:, 2:]]
    expected = design @ np.linalg.lstsq(design, whole[:, :2])[0]
    assert_allclose((PCA().fit(whole * units).impute(X) / units)[:, :2], expected, atol=1e-5)


def padded(X):
    """With an empty first row and first column."""
    return np.pad(X, ((1, 0), (1, 0)), constant_values=np.nan)


def test_empty_rows_and_columns(place, rng):
    whole, _ = table(rng)
    X, plain = place(padded(whole)), PCA(3, feature_weight=range(2, 9)).fit(whole)
    pca = Imputing(3, feature_weight=range(1, 9)).fit(X)

    def same(found, expected):
        assert_allclose(to_numpy(found), expected, rtol=1e-4, atol=1e-4)

    assert pca.n_samples_ == 60
    same(pca.components_, np.c_[[0, 0, 0], plain.components_])
    same(pca.mean_, np.r_[np.nan, plain.mean_])
    same(pca.scale_, np.r_[1, plain.scale_])
    same(pca.transform(X), padded(plain.transform(whole))[:, 1:])
    same(pca.score_samples(X), np.r_[np.nan, plain.score_samples(whole)])
    same(pca.reconstruct(X), padded(plain.reconstruct(whole)))
    same(pca.inverse_transform(pca.transform(X)), padded(plain.reconstruct(whole)))
    same(pca.impute(X)[0, :], np.r_[np.nan, plain.mean_])
    same(pca.get_covariance(), padded(plain.get_covariance()))
    same(pca.get_precision(), padded(plain.get_precision()))
    same(pca.affine()[1], plain.affine()[1])
    same(pca.truncate(1).noise_variance_, plain.truncate(1).noise_variance_)


@pytest.mark.parametrize("k", [None, 0.9, "mle"])
@pytest.mark.parametrize("wrap", [np.asarray, partial(da.from_array, chunks=25)])
def test_empty_columns_allow_any_k_and_lazy_input(k, wrap, rng):
    whole, _ = table(rng)
    X = wrap(padded(whole))
    assert_allclose(Imputing(k).fit_transform(X)[1:], PCA(k).fit_transform(whole), atol=1e-9)


def test_masked_arrays(rng):
    _, X = table(rng)
    X = np.round(10 * X)
    masked = np.ma.array(np.nan_to_num(X, nan=-999).astype(int), mask=np.isnan(X))
    pca = Imputing(2).fit(masked)
    assert_allclose(pca.impute(masked), fixed_point(X, 2), atol=1e-5)
    assert_array_equal(pca.transform(masked), pca.transform(X))
    assert masked.data.min() == -999


def to_polars(frame):
    return pytest.importorskip("polars").from_pandas(frame)


@pytest.mark.parametrize("convert", [pd.DataFrame, to_polars, pa.table])
def test_frames_stay_frames(convert, air):
    X = convert(air.astype({"Ozone": "Int64", "Solar.R": "float32"}))
    filled = Imputing(2, standardize=True).fit(X).impute(X)
    assert type(filled) is type(X)
    filled = pd.DataFrame({name: np.asarray(filled[name]) for name in air})
    assert filled.dtypes.tolist() == ["float64", "float32", "float64", "int64"]
    assert_allclose(filled.iloc[4], [-4.959620, 115.316248, 14.3, 56], atol=1e-4)
    pd.testing.assert_frame_equal(filled.where(air.notna()), air, check_dtype=False)


def test_scikit_learn_knows_that_nan_is_allowed():
    assert get_tags(Imputing()).input_tags.allow_nan
    assert get_tags(PCA(missing="mean")).input_tags.allow_nan
    assert not get_tags(PCA()).input_tags.allow_nan


def test_saving(air):
    X, file = padded(air.to_numpy()), io.BytesIO()
    pca = Imputing(3, standardize=True).fit(torch.tensor(X))
    pca.save(file)
    loaded = xpca.load(file)
    assert_array_equal(loaded.impute(X), pca.impute(X))
    assert_array_equal(loaded.transform(X), pca.transform(X))


def test_gradients_reach_the_known_values(rng):
    _, X = table(rng)
    pca, gaps = Imputing(2).fit(X), torch.tensor(np.isnan(X[:4]))
    assert gaps.any()
    rows = torch.tensor(np.nan_to_num(X[:4]), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: pca.transform(x.masked_fill(gaps, np.nan)), rows)


def test_a_file_is_never_held_whole(rng, tmp_path):
    np.save(tmp_path / "X.npy", table(rng, 80_000, 100, share=0.1)[1])
    X, pca = np.load(tmp_path / "X.npy", mmap_mode="r"), Imputing(2)
    with threadpool_limits(1):
        assert peak_bytes(lambda: pca.fit(X)) < X.nbytes
    assert_allclose(pca.noise_variance_, 0.4**2, rtol=0.02)


def test_not_converging_warns(air, monkeypatch):
    monkeypatch.setattr(iteration, "MOST_ROUNDS", 2)
    with pytest.warns(AccuracyWarning, match="did not converge") as caught:
        Imputing(2).fit(air)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("params", "change", "cause"),
    [
        ({"missing": "error"}, np.asarray, 'missing="impute"'),
        ({"missing": "drop"}, np.asarray, "missing must be"),
        ({"n_components": 0.9}, np.asarray, "integer n_components"),
        ({"n_components": None}, np.asarray, "integer n_components"),
        ({"n_components": 7}, np.asarray, "at most 6"),
        ({}, sparse.csr_array, "Sparse input cannot have gaps"),
        ({}, da.from_array, "lazy array with scattered gaps"),
        ({}, lambda X: X * np.nan, "every entry is a gap"),
        ({}, lambda X: X + np.r_[0, 0, np.inf, 0, 0, 0, 0], "infinity in column 2"),
        ({}, lambda X: torch.tensor(X, requires_grad=True), "Gradients do not flow"),
    ],
)
def test_refusals_leave_the_model(params, change, cause, rng):
    whole, X = table(rng)
    pca = Imputing(2).fit(whole)
    with pytest.raises(ValueError, match=cause):
        pca.set_params(**params).fit(change(X))
    assert_contract(pca, whole)


def test_new_rows_are_checked(rng):
    whole, X = table(rng)
    pca = Imputing(2).fit(X)
    assert_allclose(pca.transform(sparse.csr_array(whole)), pca.transform(whole))
    for method in pca.transform, pca.impute:
        with pytest.raises(ValueError, match="Sparse input cannot have gaps"):
            method(sparse.csr_array(X))
        with pytest.raises(ValueError, match="infinity in column 0"):
            method(X - np.inf)
    with pytest.raises(ValueError, match="infinity"):
        pca.inverse_transform([[np.inf, 0]])


def test_impute_under_vmap_names_the_cause(rng):
    torch, X = pytest.importorskip("torch"), rng.normal(size=(20, 3))
    with pytest.raises(TypeError, match="Call impute outside"):
        torch.vmap(PCA(1).fit(X).impute)(torch.from_numpy(X))


def test_a_model_truncated_after_imputing_says_why_it_misses_its_rows(rng):
    X = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 8)) + rng.normal(size=(200, 8)) / 10
    X[rng.random(X.shape) < 0.2] = np.nan
    truncated = PCA(4, missing="impute").fit(X).truncate(1)
    with pytest.raises(ValueError, match="truncated after imputing gaps"):
        xpca.stats.control_limits(truncated, X, rows="fitted")
