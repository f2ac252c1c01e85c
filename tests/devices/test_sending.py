"""`device=`: data on the host is worked on by a card, and the results come back."""

import pickle

import anndata
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from torch.utils.data import DataLoader

import xpca
from xpca import PCA, IncrementalPCA
from xpca._backends import backend_of

from ..backends import to_numpy
from ..reference import assert_contract, decaying

pytestmark = pytest.mark.places(where=lambda place: place.is_gpu)
both = pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])


@pytest.fixture(params=["fits", "streams"])
def room(request, monkeypatch):
    monkeypatch.setattr("xpca._data.sent.PART_SIZE", 2**15)
    if request.param == "streams":
        monkeypatch.setattr("xpca._data.sent._room", lambda rows: 0)


@pytest.fixture
def X(rng):
    return decaying(rng, 4200, 24, mean=10).astype("float32")


def scores_of(pca, X):
    return (X.astype(float) - to_numpy(pca.mean_)) @ to_numpy(pca.components_).T


def in_hdf5(X, folder):
    return h5py.File(folder / "X.h5", "w").create_dataset("X", data=X, chunks=(500, X.shape[1]))


def in_memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def backed(X, folder):
    file = h5py.File(folder / "X.h5ad", "w")
    anndata.io.write_elem(file, "X", scipy.sparse.csr_matrix(X))
    return anndata.io.sparse_dataset(file["X"])


def from_one_buffer(X, folder):
    def batches():
        buffer = np.empty_like(X[:1400])
        for batch in np.split(X, 3):
            buffer[:] = batch
            yield buffer

    return batches


CONTAINERS = {
    "array": lambda X, _: X,
    "by columns": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "big-endian": lambda X, _: X.astype(">f4"),
    "tensor": lambda X, _: torch.from_numpy(X),
    "tokens": lambda X, _: X.reshape(42, 100, -1).transpose(1, 0, 2).copy().transpose(1, 0, 2),
    "pandas": lambda X, _: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X, _: pl.DataFrame(X),
    "memmap": in_memmap,
    "hdf5": in_hdf5,
    "zarr": lambda X, folder: zarr.create_array(folder / "X", data=X, chunks=(900, 10)),
    "csr": lambda X, _: scipy.sparse.csr_array(X),
    "csc": lambda X, _: scipy.sparse.csc_matrix(X),
    "backed": backed,
    "shards": lambda X, _: np.split(X, [5, 3000]),
    "sparse shards": lambda X, _: [scipy.sparse.csr_array(x) for x in np.split(X, 3)],
    "mixed shards": lambda X, _: [X[:2000], scipy.sparse.csr_array(X[2000:])],
    "loader": lambda X, _: DataLoader(torch.from_numpy(X), batch_size=700),
    "function": from_one_buffer,
}


@pytest.mark.pairwise
@both
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container(device, room, on_card, estimator, container, X, tmp_path):
    data = CONTAINERS[container](X, tmp_path)
    pca = estimator(3, device=device).fit(data)
    assert on_card()
    assert_contract(pca, X)
    scores = pca.transform(data)
    library = torch.Tensor if container in ("tensor", "loader") else np.ndarray
    for result in pca.components_, pca.mean_, scores:
        assert type(result) is library and str(result.device) == "cpu"
    assert scores.shape == ((42, 100, 3) if container == "tokens" else (4200, 3))
    assert_allclose(to_numpy(scores).reshape(-1, 3), scores_of(pca, X), atol=1e-5)


@pytest.mark.pairwise
@both
@pytest.mark.parametrize("kind", ["float32", "float16"])
def test_each_byte_is_uploaded_once(place, device, room, estimator, kind, X, monkeypatch):
    backend, sizes, X = type(backend_of(place([1.0]))), [], X.astype(kind)
    real = backend.uploading
    monkeypatch.setattr(backend, "uploading", lambda *a: sizes.append(a[1].nbytes) or real(*a))
    estimator(3, device=device).fit(X)
    assert len(sizes) > 2 and sum(sizes) == X.nbytes


def in_two_forms(X):
    return [X[:50], scipy.sparse.csr_array(X[50:])]


@pytest.mark.pairwise
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array, in_two_forms])
@pytest.mark.parametrize("shape", [(1500, 100), (100, 1500)])
def test_every_solver_with_weights(device, solver, kind, shape, rng, monkeypatch):
    monkeypatch.setattr("xpca._data.sent._room", lambda rows: 0)
    monkeypatch.setattr("xpca._data.sent.PART_SIZE", 2**16)
    X, weights = decaying(rng, *shape, mean=5), rng.integers(0, 3, shape[0])
    pca = PCA(3, svd_solver=solver, standardize=True, device=device)
    assert_contract(pca.fit(kind(X), sample_weight=weights), X, weights)


@pytest.mark.pairwise
@pytest.mark.parametrize(
    "kind", ["bool", "uint8", "uint16", "uint32", "int64", "float16", "float64", "longdouble"]
)
def test_every_type(device, room, on_card, kind, X):
    X = (X > 10 if kind == "bool" else X * 10).astype(kind)
    pca = PCA(3, device=device).fit(X)
    assert on_card()
    assert pca.components_.dtype == pca.transform(X).dtype == PCA(3).fit_transform(X).dtype
    assert_contract(pca, X.astype(pca.components_.dtype))


@pytest.mark.pairwise
@both
@pytest.mark.parametrize("library", ["numpy", "torch", "list"])
def test_bfloat16(device, room, estimator, library, X):
    tensor = torch.from_numpy(X - 10).bfloat16()
    X = tensor.float().numpy()
    data = {"numpy": X.astype(ml_dtypes.bfloat16), "torch": tensor, "list": tensor.split(999)}
    pca = estimator(3, device=device).fit(data[library])
    assert_contract(pca, X)
    assert_allclose(to_numpy(pca.transform(data[library])), scores_of(pca, X), atol=1e-5)


@pytest.mark.parametrize("kind", ["int64", "uint64", "frame"])
def test_huge_integers_stay_exact(device, room, kind, rng):
    small = rng.integers(0, 100, (5000, 12))
    data = small + 2**60 if kind != "uint64" else small.astype(kind) + np.uint64(2**63)
    data = pd.DataFrame(data).assign(x=0.5) if kind == "frame" else data
    variances = PCA(3, device=device).fit(data).explained_variance_
    assert_allclose(variances, np.linalg.eigvalsh(np.cov(small.T))[:-4:-1], rtol=1e-8)


def test_huge_integers_in_a_later_batch_are_refused(device):
    batches = [pd.DataFrame({"t": [1, 2], "x": 0.5}), pd.DataFrame({"t": [2**60 + 1], "x": 0.5})]
    with pytest.raises(ValueError, match="Subtract an offset"):
        PCA(1, device=device).fit(lambda: iter(batches))


@pytest.mark.pairwise
@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_gaps(device, room, on_card, missing, X, rng):
    X[rng.random(X.shape) < 0.02], X[:, 5] = np.nan, np.nan
    here, there = (PCA(1, missing=missing, device=x).fit(X) for x in (None, device))
    assert on_card()
    assert_allclose(there.components_, here.components_, atol=2e-4)
    assert_allclose(there.impute(X), here.impute(X), atol=1e-3)


MAPS = "transform inverse_transform reconstruct reconstruction_error hotelling_t2 score_samples"


@pytest.mark.pairwise
@pytest.mark.parametrize("method", MAPS.split())
@pytest.mark.parametrize("rows", [0, 1, 4200])
def test_transform_and_its_relatives(device, room, method, rows, X):
    here = PCA(3, whiten=True).fit(X)
    there = clone(here).fit(X).set_params(device=device)
    data = (here.transform(X) if method == "inverse_transform" else X)[:rows]
    found = getattr(there, method)(data)
    assert type(found) is np.ndarray and found.dtype == np.float32
    assert_allclose(found, getattr(here, method)(data), rtol=1e-4, atol=1e-4)


def test_transform_of_one_row_uses_the_device(device, on_card, X):
    PCA(3).fit(X).set_params(device=device).transform(X[:1])
    assert on_card()


@pytest.mark.pairwise
@both
def test_fit_transform(device, room, estimator, X, rng):
    frame = pd.DataFrame(X, index=range(7, 4207)).add_prefix("x")
    weights = pd.Series(rng.integers(0, 3, len(X)), frame.index)
    pca = estimator(3, device=device).set_output(transform="pandas")
    scores = pca.fit_transform(frame, sample_weight=weights)
    assert_contract(pca, X, weights.to_numpy())
    assert scores.index.equals(frame.index) and pca.feature_names_in_[1] == "x1"
    assert_allclose(scores, scores_of(pca, X), atol=1e-5)
    with pytest.raises(ValueError, match="another order"):
        pca.fit_transform(frame, sample_weight=weights[::-1])


@pytest.mark.pairwise
@both
def test_a_bad_value_is_named_and_the_model_stays(device, room, estimator, X):
    pca = estimator(3, device=device).fit(X)
    before, X[4100, 7] = pca.components_.copy(), np.nan
    for call in pca.fit, pca.transform, getattr(pca, "partial_fit", pca.fit_transform):
        with pytest.raises(ValueError, match="NaN at row 4100, column 7"):
            call(X)
        assert_array_equal(pca.components_, before)


def test_a_covariance(device, X):
    X = X.astype(float)
    pca = PCA(3, device=device).fit_covariance(np.cov(X.T), len(X), X.mean(axis=0))
    assert type(pca.components_) is np.ndarray
    assert_contract(pca, X)


@pytest.mark.parametrize("options", [{}, {"max_rank": 24}, {"halflife": 2000}], ids=str)
def test_a_stream_moves_between_devices_and_through_files(device, on_card, options, X, tmp_path):
    pca, batches = IncrementalPCA(3, device=device, **options), iter(np.split(X, 6))
    pca.partial_fit(next(batches)).partial_fit(next(batches)).save(tmp_path / "model.npz")
    pca = xpca.load(tmp_path / "model.npz")
    assert pca.device is None
    for where in None, device, "cpu", device:
        on_card()
        assert pca.set_params(device=where).partial_fit(next(batches)).n_components_ == 3
        assert bool(on_card()) == (where is device)
    assert type(pca.components_) is type(pca.var_) is np.ndarray
    assert_contract(pca, X, 0.5 ** (np.arange(4200)[::-1] / options.get("halflife", np.inf)))


@both
def test_a_pickle_holds_nothing_of_the_card(device, estimator, X):
    pca = estimator(3, device=device).fit(X[:4000] if estimator is IncrementalPCA else X)
    if estimator is IncrementalPCA:
        pca.partial_fit(X[4000:])
    pickled = pickle.dumps(pca.set_params(device="auto"))
    assert b"torch" not in pickled and b"cupy" not in pickled
    assert_contract(pickle.loads(pickled), X)


@pytest.mark.shared_out
@both
def test_scikit_learn_gets_numpy_on_both_sides(device, estimator, iris):
    y, name = np.repeat([0, 1, 2], 50), estimator.__name__.lower()

    def searched(device):
        pipeline = make_pipeline(estimator(2, device=device), LogisticRegression(max_iter=500))
        return GridSearchCV(pipeline, {f"{name}__n_components": [1, 3]}, cv=3).fit(iris, y)

    here, there = searched(None), searched(device)
    assert there.best_estimator_[0].device == device
    assert_allclose(there.predict_proba(iris), here.predict_proba(iris), atol=1e-6)


@pytest.mark.pairwise
@both
@pytest.mark.parametrize("where", ["cpu", "cuda", "cuda:0", "auto"])
def test_data_on_the_card_keeps_its_library_and_place(place, on_card, estimator, where, X):
    data = place(X)
    pca = estimator(3, device=where).fit(data)
    scores = pca.transform(data)
    assert bool(on_card()) == (where != "cpu")
    for result in pca.components_, scores:
        assert type(result) is type(data) and result.device == data.device
    assert_contract(pca, X)
    assert_allclose(to_numpy(scores), scores_of(pca, X), atol=1e-5)


def test_gradients_flow_to_a_tensor_on_the_host(device, X):
    def gradient(device):
        tensor = torch.from_numpy(X[:200]).double().requires_grad_()
        PCA(2, device=device).fit_transform(tensor)[:5].sum().backward()
        return tensor.grad.numpy()

    assert_allclose(gradient(device), gradient(None), atol=1e-8)


@pytest.mark.places(where=lambda place: place.module == "torch")
def test_a_loader_keeps_its_own_settings_and_is_watched(device, X, request):
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    seen, sizes = set(), iter([4200, 4000])

    def batches(rows=4200):
        for batch in np.split(X[:rows], 4):
            seen.add(torch.backends.cuda.matmul.fp32_precision)
            yield batch

    assert_contract(PCA(3, device=device).fit(batches), X)
    assert seen == {"tf32"}
    with pytest.raises(ValueError, match="batches changed"):
        PCA(3, device=device).fit_transform(lambda: batches(next(sizes)))


def test_a_short_wide_loader(device, rng):
    X = decaying(rng, 60, 500)
    assert_contract(PCA(3, device=device).fit(lambda: iter(np.split(X, 3))), X)


@both
@pytest.mark.places(where=lambda place: place.module == "cupy")
def test_values_that_cupy_would_flush_are_refused(device, estimator, X):
    with pytest.raises(ValueError, match="too small"):
        estimator(2, device=device).fit((X - 10) * np.float32(1e-40))


@pytest.mark.parametrize("standardize", [False, True])
def test_huge_float32_values_are_whitened_in_full(device, standardize, X):
    X = (X - 10) * np.float32(1e36)
    pca = PCA(3, whiten=True, standardize=standardize).fit(X)
    expected = pca.transform(X.astype(float))
    scores = pca.set_params(device=device).transform(X)
    assert scores.dtype == np.float32
    assert_allclose(scores, expected, atol=1e-4)


def test_the_bar_counts_the_upload(device, X, capsys):
    PCA(3, device=device, progress=True).fit(X)
    assert "4.20k/4.20k" in capsys.readouterr().err
