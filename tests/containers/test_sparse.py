from functools import partial

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA

from .. import backends
from ..backends import to_numpy
from ..reference import assert_contract, peak_bytes, prepared, singular_values
from .sparse_formats import sparse_on

FORMATS = {}
for place in backends.selected():
    for layout in "csr", "csc", "coo":
        if place.name == "numpy":
            for name in f"{layout}_array", f"{layout}_matrix":
                FORMATS[name] = getattr(scipy.sparse, name)
        elif place.name in ("torch", "cuda", "cupy", "pretend-cupy"):
            FORMATS[f"{place.name}-{layout}"] = partial(sparse_on, place, layout=layout)
LIBRARIES = [name for name in FORMATS if name.endswith(("csr_array", "-csr"))]


@pytest.fixture(autouse=True)
def in_its_place(request):
    kind = request.node.callspec.params.get("kind", "") if "kind" in request.fixturenames else ""
    with backends.PLACES[kind.rpartition("-")[0] or "numpy"].context():
        yield


def counts(rng, n, d, rate=0.3):
    return rng.poisson(rate / np.arange(1, d + 1) ** 0.5, (n, d)).astype("float32")


@pytest.mark.parametrize("kind", FORMATS)
def test_formats(kind, rng):
    X = counts(rng, 300, 90)
    pca = PCA(4, whiten=True).fit(FORMATS[kind](X))
    assert_contract(pca, X)
    for method in pca.transform, pca.reconstruct, pca.reconstruction_error, pca.score_samples:
        assert_allclose(to_numpy(method(FORMATS[kind](X))), method(X), rtol=1e-4, atol=1e-4)


@pytest.mark.pairwise
@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize("shape", [(300, 90), (90, 300)])
@pytest.mark.parametrize(
    ("k", "options"), [(0.3, {}), (4, {"standardize": True}), (4, {"center": False})]
)
def test_options(kind, solver, shape, options, k, rng):
    X, weights = counts(rng, *shape), rng.integers(0, 3, shape[0])
    pca = PCA(k, svd_solver=solver, **options).fit(FORMATS[kind](X), sample_weight=weights)
    assert_contract(pca, X, weights)


@pytest.mark.pairwise
@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize("shape", [(300, 90), (90, 300)])
@pytest.mark.parametrize(("dtype", "mean"), [("float32", 1e4), ("float64", 1.7e9)])
def test_full_columns_with_large_means(kind, solver, shape, dtype, mean, rng):
    X = counts(rng, *shape).astype(dtype)
    X[:, 3] += mean
    X[:, 7] = 2024.1
    pca = PCA(4, svd_solver=solver).fit(FORMATS[kind](X))
    assert_contract(pca, X)
    expected = prepared(X) @ to_numpy(pca.components_).T
    scores = to_numpy(pca.transform(FORMATS[kind](X)))
    assert_allclose(scores, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize("solver", ["krylov", "covariance_eigh"])
def test_one_hot_rows_over_many_blocks(kind, solver, rng):
    X = np.eye(70, dtype="float32")[rng.geometric(0.2, 34_000) % 70] * np.float32(0.7)
    assert_contract(PCA(6, svd_solver=solver).fit(FORMATS[kind](X)), X)


@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize("density", [0.005, 0.2], ids=["sparse", "dense"])
def test_each_way_to_the_scatter(kind, density, rng):
    n, d = 2100, 1030
    X = (rng.random((n, d)) < density) * np.float32(0.7)  # repeated values round the worst
    X[:, 500] = 0.7
    assert_contract(PCA(5, svd_solver="covariance_eigh").fit(FORMATS[kind](X)), X)


@pytest.mark.parametrize("kind", LIBRARIES)
def test_batches(kind, rng):
    X = counts(rng, 300, 40)
    batches = [FORMATS[kind](X[:1]), FORMATS[kind](X[1:100]), X[100:]]
    assert_contract(IncrementalPCA(4).fit(batches), X)


@pytest.mark.parametrize("kind", LIBRARIES)
def test_nan_is_located(kind, rng):
    X = counts(rng, 50, 20)
    pca = PCA(2).fit(X)
    X[31, 4] = np.nan
    for call in pca.fit, pca.transform:
        with pytest.raises(ValueError, match="NaN at row 31, column 4"):
            call(FORMATS[kind](X))


@pytest.mark.parametrize("dtype", ["bool", "int16"])
def test_integers_and_empty_matrices(dtype, solver, rng):
    for X in counts(rng, 100, 20).astype(dtype), np.zeros((100, 20), dtype):
        assert_contract(PCA(3, svd_solver=solver).fit(scipy.sparse.csr_array(X)), X)


@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize("size", [1, 1e303])
def test_the_mean_of_repeated_float64_rows_leaves_no_trace(kind, size, rng):
    rows, picks = rng.standard_normal((6, 20)), np.sort(rng.integers(6, size=6000))
    pca = PCA(8).fit(FORMATS[kind](rows[picks] * size))
    values = pca.singular_values_ / size
    assert_allclose(to_numpy(values[:5]), singular_values(prepared(rows[picks]))[:5], rtol=1e-8)
    assert (values[5:] <= 20 * np.finfo(float).eps * values[0]).all()


def test_duplicate_entries_add_up_and_the_input_is_untouched():
    columns = np.array([1, 0, 1, 2, 0, 0])
    X = scipy.sparse.csr_array((np.arange(1.0, 7), columns.copy(), [0, 3, 4, 6]), shape=(3, 3))
    assert_contract(PCA(2, standardize=True).fit(X), X.toarray())
    assert_array_equal(X.indices, columns)


def test_nothing_is_densified_whole(rng):
    X = scipy.sparse.random_array((100_000, 20_000), density=2e-4, format="csr", rng=rng)
    X = (X @ scipy.sparse.diags_array(1 / np.arange(1, 20_001))).tocsr()
    pca = PCA(5)
    assert peak_bytes(lambda: pca.fit_transform(X)) < 500e6  # dense, X takes 16 GB
    assert_allclose(pca.transform(X).var(axis=0, ddof=1), pca.explained_variance_, rtol=1e-8)


def test_sparse_tensors_that_cannot_be_fitted_are_refused(rng):
    X = pytest.importorskip("torch").tensor(counts(rng, 12, 4))
    refusals = {
        "two axes, not 3": X.reshape(3, 4, 4).to_sparse(),
        "dense axes": X.to_sparse(1),
        "Gradients do not flow": X.to_sparse().requires_grad_(),
    }
    for cause, tensor in refusals.items():
        with pytest.raises(ValueError, match=cause):
            PCA(2).fit(tensor)


def test_iteration_over_sparse_and_dense_batches(rng):
    X = counts(rng, 600, 200)
    batches = [scipy.sparse.csr_array(X[:300]), X[300:]]
    assert_contract(PCA(4, svd_solver="krylov").fit(batches), X)
