"""Which device `device=` and `model.to` take, and how much crosses the bus."""

import array_api_strict
import jax
import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca import PCA, IncrementalPCA

from .. import pretend_cuda
from ..backends import PLACES, assert_beside, to_numpy
from ..reference import assert_contract, decaying
from .test_cuda import CONSUMER, hard, pretending

both = pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
LARGE = 17_000, 1024  # just enough work for "auto" to take a card
SMALL_ARRAYS = 1.15  # times the data: the vectors and matrices that go up beside it


@pretending
@both
@pytest.mark.parametrize("device", ["cuda", "cuda:1", "mps", "gpu", "meta", ""])
def test_a_device_that_is_not_there(estimator, device, iris):
    pca = estimator(2).fit(iris)
    before = pca.components_.copy()
    for call in pca.set_params(device=device).fit, pca.fit_transform, pca.transform:
        with pytest.raises(ValueError, match=f"cannot use device '{device}'.*torch: .*cupy: "):
            call(iris * 2)
    with pytest.raises(ValueError, match="cannot use device"):
        pca.to(device)
    assert_array_equal(pca.components_, before)


@both
@pytest.mark.parametrize("device", [0, True, np.ones(2), ["cuda"]], ids=str)
def test_what_is_no_device(estimator, device, iris):
    with pytest.raises(ValueError, match="device must be"):
        estimator(2, device=device).fit_transform(iris)


@pretending
def test_a_second_card_that_is_not_there(iris):
    with pretend_cuda.card(), pytest.raises(ValueError, match="invalid device ordinal"):
        PCA(2, device="cuda:1").fit(iris)


@pretending
@both
@pytest.mark.parametrize("device", ["auto", "cpu", torch.device("cpu")], ids=repr)
def test_with_no_card_the_result_is_the_same_to_the_bit(estimator, device):
    X = hard("gaussian", *LARGE) if device == "auto" else hard("gaussian")
    ours, plain = (estimator(4, device=x).fit(X) for x in (device, None))
    assert_array_equal(ours.components_, plain.components_)
    assert_array_equal(ours.transform(X), plain.transform(X))


@pretending
@both
@pytest.mark.parametrize(
    ("shape", "gains"), [(LARGE, True), ((3000, 1024), False), ((500_000, 8), False)]
)
def test_auto_takes_the_card_for_large_work(estimator, shape, gains):
    X = hard("gaussian", *shape)
    with pretend_cuda.card() as bill:
        pca = estimator(4, device="auto").fit(X)
        uploaded = bill.uploaded
        pca.transform(X)
    assert uploaded >= X.nbytes if gains else not bill.launches
    assert bill.uploaded == uploaded  # four scores of a row do not repay its upload
    assert_contract(pca, X)


@pretending
def test_auto_moves_a_stream_once_it_is_long():
    X, pca, uploads = hard("gaussian", *LARGE), IncrementalPCA(4, device="auto"), []
    with pretend_cuda.card() as bill:
        for batch in np.split(X, [100, 8000, 8100, 16_500, 16_900]):
            pca.partial_fit(batch)
            uploads.append(bill.uploaded > 0)
        assert_contract(pca, X)
    assert uploads == [False] * 3 + [True] * 3


@pretending
def test_auto_leaves_a_full_card_alone():
    X, stream = hard("gaussian", *LARGE), IncrementalPCA(4, device="auto")
    with pretend_cuda.card(memory=1e5, fills=True):
        pca = PCA(600, device="auto")
        scores = pca.fit_transform(X)
        for batch in np.split(X, 17):
            stream.partial_fit(batch)
        for model in pca, stream:
            assert_contract(model, X)
        with pytest.raises(MemoryError, match="1,024 x 1,024 matrix"):
            stream.set_params(device="cuda").partial_fit(X[:2])
    assert_allclose(scores, pca.set_params(device=None).transform(X), atol=1e-4)


@pytest.mark.pairwise
@both
@pytest.mark.parametrize("name", ["strict", "no float64", "jax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_device_object_of_another_library(estimator, name, dtype, rng):
    """What a device could hold only by losing digits is worked on where it lives."""
    if name == "jax":
        device = jax.devices()[0]
    else:
        device = array_api_strict.Device("device1" if name == "strict" else "no_float64")
    X = decaying(rng, 300, 12, mean=1e3).astype(dtype)
    for data in X, scipy.sparse.csr_array(X):
        pca = estimator(3, device=device).fit(data)
        assert type(pca.components_) is np.ndarray and pca.transform(data).dtype == dtype
        assert_contract(pca, X)
        weights = rng.integers(0, 3, len(X))
        assert_contract(pca.fit(data, sample_weight=weights), X, weights)


def test_a_float64_stream_keeps_its_digits_beside_a_device_without(rng):
    X = decaying(rng, 3000, 12).astype("float32")
    pca = IncrementalPCA(3, device=array_api_strict.Device("no_float64"))
    assert_contract(pca.fit([X[:1500].astype(float), X[1500:]]), X.astype(float))


# The bus


@pytest.mark.pairwise
@pretending
@both
@pytest.mark.parametrize("call", ["fit", "fit_transform"])
@pytest.mark.parametrize("form", ["array", "shards", "float16", "bfloat16", "wide"])
def test_data_that_fits_is_uploaded_once(estimator, call, form):
    X = torch.from_numpy(hard("gaussian", 60_000, 128))
    X = X.to(getattr(torch, form)) if form.endswith("16") else X
    X = X.T if form == "wide" and estimator is PCA else X
    with pretend_cuda.card(memory=2.2 * X.nbytes if estimator is PCA else 1e9, fills=True) as bill:
        pca = estimator(4, device="cuda")
        getattr(pca, call)(list(X.split(7000)) if form == "shards" else X)
        assert X.nbytes <= bill.uploaded < SMALL_ARRAYS * X.nbytes
        assert_contract(pca, X.float().numpy())


@pretending
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_loader_is_uploaded_once_and_leaves_the_card_to_its_network(device):
    X = hard("gaussian", 60_000, 128)

    def network():
        for batch in np.split(X, 20):
            torch.empty(int(0.7 * X.nbytes), dtype=torch.uint8, device="cuda")
            yield batch

    with pretend_cuda.card(memory=X.nbytes, fills=True, capability=CONSUMER) as bill:
        assert_contract(PCA(4, device=device).fit(network), X)
    assert X.nbytes <= bill.uploaded < SMALL_ARRAYS * X.nbytes


@pretending
@pytest.mark.parametrize("call", ["fit", "fit_transform"])
@pytest.mark.parametrize(
    ("pca", "shape", "memory"),
    [
        (PCA(20), (25_000, 200), 2.5e7),
        (PCA(), (3000, 512), 2e7),
        (IncrementalPCA(4), (3000, 512), 1.25e7),
    ],
    ids=str,
)
def test_rows_that_leave_no_room_for_the_fit_are_streamed(pca, shape, memory, call):
    X = hard("gaussian", *shape)
    X = X.T if len(X) > 10_000 else X
    with pretend_cuda.card(memory=memory, fills=True):
        getattr(pca.set_params(device="cuda"), call)(X)
        assert_contract(pca, X)


@pretending
def test_a_stream_comes_home_when_its_device_is_unset():
    X = hard("gaussian", 3000, 64)
    with pretend_cuda.card() as bill:
        pca = IncrementalPCA(4, device="cuda").partial_fit(X[:1000]).partial_fit(X[1000:2000])
        before = bill.uploaded
        assert_contract(pca.set_params(device=None).partial_fit(X[2000:]), X)
        assert bill.uploaded == before


@pytest.mark.pairwise(apart=("kind", "capability"))
@pretending
@pytest.mark.parametrize("kind", ["gaussian", "offset", "massive"])
@pytest.mark.parametrize(("capability", "passes"), [((9, 0), 1), (CONSUMER, 2)])
def test_data_larger_than_the_card_is_uploaded_at_most_twice(kind, capability, passes):
    X = hard(kind, 32_000, 256)
    with pretend_cuda.card(memory=0.9 * X.nbytes, fills=True, capability=capability) as bill:
        pca = PCA(16, device="cuda").fit(X)
        assert X.nbytes <= bill.uploaded < (passes + 0.1) * X.nbytes
        restored = pca.reconstruct(X)  # which the card could not hold either
    assert_contract(pca, X)
    assert_allclose(restored, pca.set_params(device=None).reconstruct(X), rtol=1e-5, atol=1e-3)


@pretending
def test_a_batch_larger_than_the_card_is_uploaded_once():
    X = hard("gaussian", 32_000, 256)
    with pretend_cuda.card(memory=0.9 * X.nbytes, fills=True) as bill:
        assert_contract(IncrementalPCA(16, device="cuda").fit(X), X)
    assert bill.uploaded < SMALL_ARRAYS * X.nbytes


@pretending
def test_the_next_part_travels_during_the_product(monkeypatch):
    monkeypatch.setattr("xpca._data.sent._room", lambda rows: 0)
    monkeypatch.setattr("xpca._data.sent.PART_SIZE", 2**17)
    X, beside, real = hard("gaussian", 17_000, 128), [], pretend_cuda.transfers.Stream.synchronize
    with pretend_cuda.card() as bill:

        def synchronize(stream, seen=[0]):  # noqa: B006
            beside.append(bool(stream.copies) and bill.busy["full product"] > seen[0])
            seen[0] = bill.busy["full product"]
            real(stream)

        monkeypatch.setattr(pretend_cuda.transfers.Stream, "synchronize", synchronize)
        PCA(4, device="cuda").fit(X)
    assert beside == [False] + [True] * 16


@pretending
def test_an_upload_that_runs_out_of_memory_gives_way_to_streaming(monkeypatch):
    monkeypatch.setattr("xpca._data.sent.PART_SIZE", 2**18)
    X = hard("gaussian", 60_000, 128)
    with pretend_cuda.card(largest_tensor=X.nbytes / 2, memory=X.nbytes / 2, fills=True):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1e9, 1e9))
        assert_contract(PCA(4, device="cuda").fit(X), X)
        monkeypatch.undo()


@pretending
def test_memory_that_cannot_be_pinned(monkeypatch, iris):
    def refuse(tensor):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(pretend_cuda.transfers, "pinned", refuse)
    with pretend_cuda.card():
        assert_contract(PCA(2, device="cuda").fit(iris), iris)


@pytest.mark.skipif(not PLACES["pretend-cupy"].available, reason="a card is here")
def test_cupy_takes_over_from_a_pytorch_with_no_kernels_for_the_card(iris):
    from ..pretend_cupy import POOL, pretend

    with pretend(with_torch=True, has_kernels=False):
        assert_contract(PCA(2, device="cuda").fit(iris), iris)
        assert POOL.uploaded == iris.nbytes


# model.to


@both
@pytest.mark.views
def test_to_an_array_and_back(estimator, place, iris):
    X = iris.astype("float32")
    pca = estimator(2, whiten=True).fit(X)
    before, moved = pca.components_.copy(), pca.to(place(X))
    for name in "components_", "mean_", "explained_variance_", "scale_":
        assert_beside(getattr(moved, name), place(X))
        assert_array_equal(to_numpy(getattr(moved, name)), getattr(pca, name))
    assert moved.get_params() == pca.get_params()

    back = moved.to("cpu")
    assert type(back.mean_) is (np.ndarray if place.module == "cupy" else type(place(X)))
    assert not place.is_gpu or str(back.mean_.device) == "cpu"
    assert_array_equal(to_numpy(back.components_), before)
    moved.to(X).components_[:] = 0
    assert_array_equal(pca.components_, before)
    assert_array_equal(to_numpy(moved.components_), before)


@both
@pytest.mark.views
@pytest.mark.places(where=lambda place: place.is_gpu and not place.name.endswith("alone"))
@pytest.mark.parametrize("device", ["cuda", "cuda:0", torch.device("cuda")], ids=repr)
def test_to_a_device_gives_tensors(estimator, place, device, iris):
    for X in iris, place(iris):
        moved = estimator(2).fit(X).to(device)
        assert isinstance(moved.components_, torch.Tensor) and moved.components_.is_cuda
        assert_contract(moved, iris)


@pytest.mark.views
@pytest.mark.parametrize("rows", [1, 100])
def test_a_moved_stream_carries_on_by_itself(place, rows, iris):
    X = iris.astype("float32")
    pca = IncrementalPCA(2).partial_fit(X[:rows])
    moved = pca.to(place(X)).partial_fit(place(X[rows:]))
    assert_beside(moved.components_, place(X))
    assert_contract(moved, X)
    assert (pca.n_samples_seen_, type(pca.var_)) == (rows, np.ndarray)


def test_to_keeps_what_was_assigned(iris):
    pca = PCA(2).fit(iris)
    pca.explained_variance_[0], pca.feature_names_in_ = 9, list("abcd")
    moved = pca.to(torch.ones(1))
    assert moved.explained_variance_[0] == 9 and moved.mean_.dtype == torch.float64
    assert moved.feature_names_in_.tolist() == list("abcd")


@both
def test_to_needs_a_fitted_model_and_a_place(estimator, iris):
    with pytest.raises(xpca.NotFittedError):
        estimator(2).to("cpu")
    for wrong in (
        None,
        0,
        torch.float32,
        np.float32,
        np.dtype("float32"),
        "auto",
        torch.ones(1, device="meta"),
    ):
        with pytest.raises(TypeError, match="an array or a device"):
            estimator(2).fit(iris).to(wrong)
