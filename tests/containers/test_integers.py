"""Integers that floating point cannot hold give the results of the same integers less an offset."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, IncrementalPCA, stats

from ..backends import to_numpy

NOW = 1_700_000_000_000_000_000  # in nanoseconds
OFFSETS = [(2**60, 3), (NOW + 110, 1), (-NOW, 1000), (2**53 - 9, 1), (NOW, 10**12 + 1)]
FITS = {
    "PCA": lambda X, **options: PCA(2, **options).fit(X),
    "gram": lambda X, **options: PCA(2, svd_solver="gram_eigh", **options).fit(X),
    "full": lambda X, **options: PCA(2, svd_solver="full", **options).fit(X),
    "list": lambda X, **options: PCA(2, svd_solver="gram_eigh", **options).fit(halves(X)),
    "loader": lambda X, **options: PCA(2, **options).fit(lambda: halves(X)),
    "stream": lambda X, **options: IncrementalPCA(2, **options).fit(halves(X)),
    "sketch": lambda X, **options: IncrementalPCA(2, max_rank=2, **options).fit(halves(X)),
}


def halves(X):
    return [X[:20, :], X[20:, :]]


def times(offset, step=1):
    return np.column_stack([step * (np.arange(50) % 7), offset + step * np.arange(50)])


def expected(step=1, weights=None):
    """The variances and the scores, from integers that float64 does hold."""
    Z = times(0, step) - np.average(times(0, step), 0, weights)
    variances, axes = np.linalg.eigh(np.cov(Z.T, fweights=weights))
    return variances[::-1], abs(Z @ axes[:, ::-1])


@pytest.mark.shared_out("offset")
@pytest.mark.views
@pytest.mark.places(where=lambda place: place.has_float64)
@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("offset", "step"), OFFSETS)
def test_the_variances_and_the_scores(place, fit, offset, step):
    X, (variances, scores) = place(times(offset, step)), expected(step)
    pca = FITS[fit](X, whiten=True)
    assert_allclose(to_numpy(pca.explained_variance_), variances, rtol=1e-8)
    assert_allclose(abs(to_numpy(pca.transform(X))), scores / variances**0.5, atol=1e-7)


@pytest.mark.shared_out
@pytest.mark.views
@pytest.mark.parametrize(("offset", "step"), OFFSETS)
def test_the_function_and_padding(place, offset, step):
    offset, step = (offset, step) if place.has_float64 else (1_700_000_000, 1)
    X, weights = times(offset, step), np.arange(50) % 3
    X = np.where(weights[:, None], X, 0).astype("int64" if place.has_float64 else "int32")
    variances, scores = expected(step, weights)
    found = xpca.pca(place(X), sample_weight=place(weights))
    assert_allclose(to_numpy(found.explained_variance), variances, rtol=1e-5)
    assert_allclose(abs(to_numpy(found.scores))[weights > 0], scores[weights > 0], atol=1e-4 * step)
    assert_allclose(to_numpy(found.mean)[1], offset + 25 * step, rtol=1e-6)
    pca = PCA().fit(place(X), sample_weight=place(weights))
    assert_allclose(to_numpy(pca.explained_variance_), variances, rtol=1e-5)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "dask.dataframe"])
def test_in_a_frame_beside_floats(library, estimator):
    columns = {"x": times(0)[:, 0] + 0.5, "when": times(NOW)[:, 1]}
    module = pytest.importorskip(library)
    if library == "dask.dataframe":
        frame = module.from_dict(columns, npartitions=2)
    else:
        frame = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
        assert_allclose(xpca.pca(frame).explained_variance, expected()[0])
    pca, (variances, scores) = estimator(whiten=True).fit(frame), expected()
    assert_allclose(pca.explained_variance_, variances)
    assert_allclose(abs(np.asarray(pca.transform(frame))), scores / variances**0.5, atol=1e-7)


@pytest.mark.parametrize("form", ["lists", "objects", "frame of objects"])
def test_pythons_own_integers_beside_floats(form):
    X = [[x + 0.5, when] for x, when in times(NOW).tolist()]
    X = X if form == "lists" else np.array(X, object)
    X = pytest.importorskip("pandas").DataFrame(X) if form.startswith("frame") else X
    pca, (variances, scores) = PCA().fit(X), expected()
    assert_allclose(pca.explained_variance_, variances)
    assert_allclose(abs(pca.transform(X)), scores, atol=1e-9)


@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_new_rows_with_a_gap(missing):
    frame = pytest.importorskip("pandas").DataFrame(times(NOW)).astype({0: float})
    pca = PCA(1, missing=missing).fit(frame)
    small = frame - [0, NOW]
    twin = PCA(1, missing=missing).fit(small)
    frame.iloc[-1, 0] = small.iloc[-1, 0] = np.nan
    assert_allclose(pca.transform(frame), twin.transform(small), atol=1e-9)
    assert_allclose(abs(pca.transform(frame))[:-1], expected()[1][:-1, :1], atol=1e-9)


def test_statistics(rng):
    small = np.column_stack([times(0), rng.integers(9, size=50)])
    found = []
    for X in small, small + np.array([0, NOW, 0]):
        pca = PCA(2).fit(X)
        scores, limits = stats.least_squares_scores(pca, X), stats.parallel_analysis(X).threshold
        errors = stats.cross_validate(X, folds=3).errors
        found.append([scores, errors, *stats.samples(pca, X), *stats.variables(pca, X), limits])
    for ordinary, huge in zip(*found, strict=True):
        assert_allclose(huge, ordinary, atol=1e-8)


def test_unsigned_integers_at_their_limit():
    X = times(0).astype("uint64") + np.uint64([0, 2**64 - 50])
    assert_allclose(PCA().fit(X).explained_variance_, expected()[0])


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_a_constant_column_stays_constant_under_weights(estimator, rng):
    X = np.column_stack([times(0), np.full(50, NOW + 110)])
    pca = estimator(standardize=True).fit(X, sample_weight=1 + rng.random(50))
    assert pca.scale_[2] == 1 and pca.explained_variance_[2] == 0


def test_what_cannot_keep_them_exact_is_refused():
    pandas = pytest.importorskip("pandas")
    gaps = pandas.DataFrame({"x": np.r_[np.nan, np.arange(49.0)], "when": times(NOW)[:, 1]})
    for pca, X, name in (
        (PCA(1, missing="mean"), gaps, "'when'"),
        (PCA(1), scipy.sparse.csr_array(times(NOW)), "1"),
        (IncrementalPCA(1), scipy.sparse.csr_array(times(NOW)), "1"),
    ):
        with pytest.raises(ValueError, match=f"Column {name} has integers.* Subtract an offset"):
            pca.fit(X)
    with pytest.raises(ValueError, match="Column 1 has integers"):
        PCA(1).fit(times(NOW)).transform(scipy.sparse.csr_array(times(NOW)))
    found = PCA(1).fit(scipy.sparse.csr_array(times(NOW, 10**12)))
    assert_allclose(found.explained_variance_, expected(10**12)[0][:1], rtol=1e-8)


@pytest.mark.parametrize("way", ["module", "script", "vmap", "jit"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_modules_and_tracers_keep_huge_integers(way):
    torch, X = pytest.importorskip("torch"), times(2**60)
    pca = PCA(2).fit(X)
    if way == "jit":
        jax = pytest.importorskip("jax")
        with jax.enable_x64():
            scores = np.asarray(jax.jit(pca.transform)(X))
    elif way == "vmap":
        scores = torch.vmap(pca.transform)(torch.from_numpy(X))
        assert torch.equal(torch.vmap(pca.transform)(torch.from_numpy(X.astype("uint64"))), scores)
    else:
        module = torch.jit.script(pca.to_torch()) if way == "script" else pca.to_torch()
        scores = module(torch.from_numpy(X))
        assert torch.equal(module(torch.from_numpy(X.astype("uint64"))), scores)
    np.testing.assert_allclose(abs(scores), expected()[1], atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_module_takes_small_integers_as_it_does_their_floats(dtype, rng):
    torch, X = pytest.importorskip("torch"), rng.integers(-30, 30, (50, 3))
    module, X = PCA(2).fit(X).to_torch().to(getattr(torch, dtype)), torch.from_numpy(X)
    floats = X.to(module.mean.dtype)
    assert torch.equal(module(X), (floats - module.mean - module.mean_low) @ module.projection)


def test_the_function_keeps_huge_integers_under_a_tracer():
    torch, X = pytest.importorskip("torch"), times(2**60)[None]
    for trace in torch.vmap, lambda f: torch.compile(f, backend="eager", fullgraph=True):
        scores = trace(lambda item: xpca.pca(item).scores)(torch.from_numpy(X))
        np.testing.assert_allclose(abs(scores[0]), expected()[1], atol=1e-9)
