"""What makes the CUDA path fast and right, on the pretend card and on a real one."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from xpca import PCA, IncrementalPCA

from ..backends import PLACES, assert_beside, to_numpy
from ..reference import assert_contract, decaying, massive, with_spectrum

torch = pytest.importorskip("torch")
pretend_cuda = pytest.importorskip("tests.pretend_cuda")

on_cuda = pytest.mark.places(where=lambda place: place.name.endswith("cuda"))
pretending = pytest.mark.skipif(not PLACES["pretend-cuda"].available, reason="a card is here")
CONSUMER = (8, 6)  # its slow float64 makes tensor cores pay on a small matrix
ROWS, COLUMNS = 4500, 1024  # two whole runs of a product, and a remainder


@cache
def hard(kind, n=ROWS, d=COLUMNS):
    rng = np.random.default_rng(0)
    if kind == "massive":
        return massive(rng, n, d)
    X = rng.standard_normal((n, d), dtype="float32") / np.arange(1, d + 1, dtype="float32") ** 0.5
    X = X @ np.linalg.qr(rng.standard_normal((d, d), dtype="float32"))[0]
    X /= X.std()
    return {"gaussian": X + 1, "offset": X + 20, "two-valued": np.where(X > 0, 0.7, -0.3)}[kind]


class HalfProducts(torch.overrides.TorchFunctionMode):
    seen = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen |= "out_dtype" in (kwargs or {})
        return function(*args, **(kwargs or {}))


@pytest.fixture
def slow_float64(place, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: CONSUMER)


@on_cuda
@pytest.mark.parametrize(
    ("kind", "precision", "wide", "standardize"),
    [
        ("gaussian", torch.float32, False, False),
        ("massive", torch.float32, False, False),
        ("two-valued", torch.float32, False, True),
        ("gaussian", torch.bfloat16, False, True),
        ("offset", torch.float16, False, False),
        ("gaussian", torch.float32, True, False),
    ],
)
def test_tensor_cores_meet_the_contract(
    place, slow_float64, attempts, kind, precision, wide, standardize
):
    X = hard(kind)
    X = place(X.T if wide else X).to(precision)
    with HalfProducts() as products:
        pca = PCA(32, standardize=standardize, svd_solver="gram_eigh" if wide else "auto").fit(X)
    assert products.seen
    assert attempts[0]["precision"] in ("bfloat16", "float16")
    assert_contract(pca, to_numpy(X.float()))


@pretending
@pytest.mark.parametrize(
    ("precision", "stream"),
    [(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)],
)
def test_tensor_cores_that_round_a_hundred_times_worse_cost_only_time(precision, stream):
    X = torch.from_numpy(hard("gaussian")).to(precision)
    with pretend_cuda.card(capability=CONSUMER, truncation=100) as bill:
        data = X.cuda()
        pca = IncrementalPCA(32).fit(data.split(ROWS // 2)) if stream else PCA(32).fit(data)
        assert bill.busy["half product"]
        assert_contract(pca, X.float().numpy())


@pretending
def test_an_older_card_gets_no_half_precision_product():
    X = torch.from_numpy(hard("gaussian"))
    with pretend_cuda.card(capability=(7, 5)) as bill:
        PCA(32).fit(X.cuda())
    assert bill.busy["full product"] and not bill.busy["half product"]


@on_cuda
def test_a_half_precision_stream_stays_on_tensor_cores(place):
    X = place(hard("gaussian")).bfloat16()
    first, *others = X.split(ROWS // 2)
    pca = IncrementalPCA(32).partial_fit(first)
    for batch in others:
        with HalfProducts() as products:
            pca.partial_fit(batch)
        assert products.seen
    assert_contract(pca, to_numpy(X.float()))


def waits(prepare, work):
    with pretend_cuda.card() as bill:
        subject = prepare()
        before = bill.waits
        work(subject)
        return bill.waits - before


def noise(*shape):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 5).cuda()


@pretending
@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("rows", [1, 4096])
def test_a_batch_waits_once(precision, rows):
    def under_way():
        X = torch.from_numpy(hard("gaussian", 4096, 512)).to(precision).cuda()
        return IncrementalPCA(8).partial_fit(X), X[:rows]

    assert waits(under_way, lambda both: both[0].partial_fit(both[1])) == 1


@pretending
@pytest.mark.parametrize("shape", [(150, 4), (10_000, 256)])
def test_a_small_fit_waits_six_times_at_most(shape):
    assert waits(lambda: noise(*shape), PCA(2).fit) <= 6


@pretending
def test_waits_do_not_grow_with_the_blocks():
    def count(memory):
        with pretend_cuda.card(memory=memory) as bill:
            X = noise(1, 2**16, 130).expand(4, -1, -1).contiguous()
            PCA(3).fit(X, None, X[..., 0].abs()).transform(X)
            return bill.launches, bill.waits

    (many_launches, many_waits), (few_launches, few_waits) = count(1e8), count(1e10)
    assert many_launches > few_launches + 50
    assert many_waits == few_waits


@pretending
def test_transform_makes_no_centred_copy_of_data_with_small_means():
    with pretend_cuda.card(memory=1e9) as bill:
        X = noise(40_000, 256) - 5
        pca = PCA(4).fit(X[:1000])
        before = bill.bytes
        scores = pca.transform(X)
        assert bill.bytes - before < 1.25 * X.nbytes
        assert_allclose(to_numpy(scores), pca.transform(to_numpy(X)), atol=1e-5)


@pretending
@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_running_out_of_memory_leads_to_smaller_blocks(estimator, rng):
    X = decaying(rng, 60_000, 32, mean=100).astype("float32")
    with pretend_cuda.card(largest_tensor=X.nbytes / 2):
        pca = estimator(3).fit(torch.from_numpy(X).cuda())
        assert_contract(pca, X)


@pretending
def test_running_out_of_memory_leads_to_a_leaner_solver(rng):
    X = with_spectrum(rng, 800, 700, 0.9 ** np.arange(100))
    with pretend_cuda.card():
        assert PCA(5).fit(torch.from_numpy(X).cuda()).solver_ == "covariance_eigh"
    with pretend_cuda.card(largest_tensor=7 * 700**2):
        pca = PCA(5).fit(torch.from_numpy(X).cuda())
        assert pca.solver_ == "krylov"
        assert_contract(pca, X)


@pretending
def test_the_memory_fraction_counts(monkeypatch):
    with pretend_cuda.card():
        X = noise(1, 1).expand(10, 4000)
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda device: 0.001)
            with pytest.raises(MemoryError, match=r"has 0\.1 GB"):
                IncrementalPCA(2).fit(X)


@pretending
@pytest.mark.parametrize(
    "pca",
    [PCA(), PCA(2, svd_solver="covariance_eigh"), PCA(svd_solver="krylov"), IncrementalPCA(2)],
    ids=repr,
)
def test_no_route_gives_eigh_a_side_that_it_fails_on(pca, monkeypatch):
    monkeypatch.setattr("xpca._solvers.svd.TRIANGLES", np.inf)  # it would take hours
    with pretend_cuda.card(memory=1e12), pytest.raises(MemoryError, match=r"23,000|inf GB"):
        pca.fit(noise(1, 1).expand(30_000, 30_000))


@pytest.mark.places(where=lambda place: place.name == "cupy")
@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("with_torch", [True, False])
def test_large_cupy_arrays(place, slow_float64, precision, with_torch, monkeypatch):
    import cupy

    monkeypatch.setattr("xpca._backends.cupy._torch_with_cuda", lambda: with_torch)
    tensor = torch.from_numpy(hard("gaussian", 9000)).to("cuda", getattr(torch, precision))
    X, values = cupy.from_dlpack(tensor), to_numpy(tensor.float())
    with HalfProducts() as products:
        fits = PCA(32).fit(X), IncrementalPCA(32).fit([X[:4400], X[4400:8900], X[8900:]])
    assert products.seen == with_torch
    for pca in fits:
        assert_beside(pca.components_, X)
        assert_beside(pca.transform(X), X)
        assert_contract(pca, values)
        assert_allclose(to_numpy(pca.transform(X)), pca.transform(values), atol=1e-3)


@pytest.mark.places(where=lambda place: place.name == "cupy")
@pytest.mark.parametrize("rows", [5000, 20_000])
def test_cupy_on_a_side_stream_with_tf32(place, rows, rng):
    import cupy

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
