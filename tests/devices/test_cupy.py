"""What is particular to CuPy arrays, on the pretend CuPy and on a real card."""

from functools import partial
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, IncrementalPCA

from ..backends import assert_beside, to_numpy
from ..reference import assert_contract, decaying
from .test_cuda import HalfProducts, hard, slow_float64  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.views, pytest.mark.places(where=lambda place: place.module == "cupy")]
with_torch = pytest.mark.places(where=lambda place: not place.name.endswith("alone"))
FITS = {
    "PCA": lambda X, **options: PCA(2, **options).fit(X).explained_variance_ratio_,
    "stream": lambda X, **options: IncrementalPCA(2, **options).fit(X).explained_variance_ratio_,
    "function": lambda X, **options: xpca.pca(X, 2, **options).explained_variance_ratio,
}


@pytest.fixture
def cupy(place):
    return import_module("cupy")


@pytest.fixture
def pool(cupy):
    yield cupy.get_default_memory_pool()
    cupy.get_default_memory_pool().set_limit(size=0)


# CuPy's own ways, which the stand-in must share


@pytest.mark.parametrize(
    "mix",
    [np.asarray, lambda x: x + np.ones(3), lambda x: np.ones(3) * x, lambda x: x @ np.ones(3)],
)
def test_numpy_arrays_do_not_mix_with_it(place, mix):
    with pytest.raises(TypeError):
        mix(place([1.0, 2.0, 3.0]))


def test_scalars_are_arrays_and_indices_wrap_round(place, cupy):
    x = place([1.0, 2.0, 3.0])
    assert all(isinstance(scalar, cupy.ndarray) for scalar in (x.sum(), x[0], x @ x))
    assert x[place([4])].tolist() == [2.0]


def test_subnormal_numbers_are_flushed(place):
    assert (place(np.float32([1e-39, 1e-37])) * 2 > 0).tolist() == [False, True]


@with_torch
def test_pytorch_shares_its_memory(place):
    x = place([1.0, 2.0])
    tensor = import_module("torch").from_dlpack(x)
    tensor += 1
    assert tensor.is_cuda and x.tolist() == [2.0, 3.0]


# xpca on it


@pytest.mark.usefixtures("slow_float64")
@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_large_arrays_borrow_tensor_cores(place, precision):
    dtype = ml_dtypes.bfloat16 if precision == "bfloat16" else precision
    values = hard("gaussian", 9000).astype(dtype)
    X, values = place(values), values.astype("float32")
    with HalfProducts() as products:
        fits = PCA(32).fit(X), IncrementalPCA(32).fit([X[:4400], X[4400:8900], X[8900:]])
    assert products.seen != place.name.endswith("alone")
    for pca in fits:
        assert_beside(pca.components_, X)
        assert_beside(pca.transform(X), X)
        assert_contract(pca, values)
        assert_allclose(to_numpy(pca.transform(X)), pca.transform(values), atol=1e-3)


@with_torch
@pytest.mark.parametrize("rows", [2**16 - 1, 2**16, 2**16 + 1])
def test_the_model_is_in_cupy_at_the_size_where_lending_begins(place, rows, rng, monkeypatch):
    monkeypatch.setattr("xpca._backends.cupy.WORTH_IMPORTING_TORCH", 2**22)
    X = place(rng.standard_normal((rows, 64), dtype="float32"))
    pca = PCA(2).fit(X)
    for result in pca.components_, pca.mean_, pca.explained_variance_, pca.transform(X):
        assert_beside(result, X)


@with_torch
@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_under_a_pool_limit_nothing_is_lent(place, pool, estimator, rng, monkeypatch):
    X = decaying(rng, 70_000, 64, mean=100).astype("float32")
    data = place(X)
    pool.set_limit(size=pool.total_bytes() + 10 * X.nbytes)
    monkeypatch.setattr("torch.from_dlpack", lambda x: pytest.fail("PyTorch has no such limit"))
    assert_contract(estimator(3).fit(data), X)


@pytest.mark.pairwise
@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("size", [1e-43, 1e-39, 1e-38, 1e-36, 1e-33, 1e-29])
@pytest.mark.parametrize("columns", [slice(None), slice(1)], ids=["all", "one"])
def test_tiny_float32_values_are_right_or_refused(place, fit, standardize, size, columns, rng):
    X = decaying(rng, 300, 6)
    X[:, columns] *= size
    X = X.astype("float32")
    try:
        values = to_numpy(FITS[fit](place(X), standardize=standardize))
    except ValueError as error:
        assert "too small" in str(error)
        assert size < 1e-30 and (standardize or columns == slice(None))
    else:
        assert_allclose(values, FITS[fit](X.astype(float), standardize=standardize), rtol=1e-4)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("size", [1e-41, 1e-38])
def test_a_constant_column_does_not_hide_tiny_values(place, fit, size, rng):
    X = (decaying(rng, 100, 6) * size).astype("float32")
    X[:, 0] = 1
    with pytest.raises(ValueError, match="too small"):
        FITS[fit](place(X))


def test_rows_of_weight_zero_do_not_hide_tiny_values(place, rng):
    X, weights = (decaying(rng, 100, 6) * 1e-38).astype("float32"), np.arange(100) > 0
    X[0] = 1
    for fit in PCA(2).fit, partial(xpca.pca, n_components=2):
        with pytest.raises(ValueError, match="too small"):
            fit(place(X), sample_weight=place(weights))


def test_gaps_do_not_hide_tiny_values(place, rng):
    X = (decaying(rng, 100, 6) * 1e-41).astype("float32")
    X[::7, 2] = np.nan
    with pytest.raises(ValueError, match="too small"):
        PCA(2, missing="impute").fit(place(X))


def test_a_stream_may_hold_some_tiny_values(place, rng):
    X = np.exp(20 * rng.standard_normal((440, 10)))
    X = (X / X.sum(axis=1, keepdims=True)).astype("float32")  # a softmax
    batches = [place(batch) for batch in np.split(X, range(400, 440))]
    assert_contract(IncrementalPCA(2, standardize=True).fit(batches), X)


@pytest.mark.shared_out
@pytest.mark.parametrize("rows", [5000, 20_000])
def test_a_side_stream_with_tf32(place, cupy, rows, rng):
    X = decaying(rng, rows, 256, mean=0.1).astype("float32")
    before, tf32 = cupy._core.get_compute_type(cupy.float32), 7
    cupy._core.set_compute_type(cupy.float32, tf32)
    try:
        chosen = cupy._core.get_compute_type(cupy.float32)
        with cupy.cuda.Stream(non_blocking=True):
            assert_contract(PCA(8, svd_solver="krylov").fit(cupy.asarray(X)), X)
        assert cupy._core.get_compute_type(cupy.float32) == chosen
    finally:
        cupy._core.set_compute_type(cupy.float32, before)
