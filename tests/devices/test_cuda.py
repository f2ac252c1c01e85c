"""What makes the CUDA path fast and right, on the pretend card and on a real one."""

import io
from functools import cache, partialmethod

import numpy as np
import pytest
from numpy.testing import assert_allclose

from xpca import PCA, IncrementalPCA
from xpca._backends import backend_of

from ..backends import PLACES, to_numpy
from ..reference import assert_contract, decaying, massive, with_spectrum

torch = pytest.importorskip("torch")
pretend_cuda = pytest.importorskip("tests.pretend_cuda")
CudaBackend = pytest.importorskip("xpca._backends.torch").CudaBackend

on_cuda = pytest.mark.places(where=lambda place: place.name.endswith("cuda"))
pretending = pytest.mark.skipif(not PLACES["pretend-cuda"].available, reason="a card is here")
CONSUMER = (8, 6)  # its slow float64 makes tensor cores pay on a small matrix
ROWS = 4500  # two whole runs of a product, and a remainder
COLUMNS = 512  # the fewest that go to tensor cores


@cache
def hard(kind, n=ROWS, d=COLUMNS):
    rng = np.random.default_rng(0)
    if kind == "massive":
        return massive(rng, n, d)
    X = rng.standard_normal((n, d), dtype="float32") / np.arange(1, d + 1, dtype="float32") ** 0.5
    X = X @ np.linalg.qr(rng.standard_normal((d, d), dtype="float32"))[0]
    X /= X.std()
    if kind == "two-valued":
        return np.where(X > 0, 0.7, -0.3)
    return X + {"gaussian": 1, "offset": 20}[kind]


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
    X = hard(kind, ROWS, 1024 if kind == "massive" else COLUMNS)
    X = place(X.T if wide else X).to(precision)
    with HalfProducts() as products:
        pca = PCA(32, standardize=standardize, svd_solver="gram_eigh" if wide else "auto").fit(X)
    assert products.seen
    assert attempts[0]["precision"] in ("bfloat16", "float16")
    assert_contract(pca, to_numpy(X.float()))


@pytest.mark.pairwise(apart=("truncation", "precision"))
@pretending
@pytest.mark.parametrize("truncation", [30, 100])
@pytest.mark.parametrize(
    ("precision", "stream"),
    [(torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)],
)
def test_tensor_cores_that_round_far_worse_cost_only_time(precision, stream, truncation):
    X = torch.from_numpy(hard("gaussian")).to(precision)
    with pretend_cuda.card(capability=CONSUMER, truncation=truncation) as bill:
        data = X.cuda()
        pca = IncrementalPCA(32).fit(data.split(ROWS // 2)) if stream else PCA(32).fit(data)
        assert bill.busy["half product"]
        assert_contract(pca, X.float().numpy())


@on_cuda
@pytest.mark.parametrize("precision", [torch.float32, torch.float16])
def test_tensor_cores_get_the_scale_of_nearly_constant_columns(place, slow_float64, precision, rng):
    X, weights = hard("gaussian").copy(), rng.integers(1, 3, ROWS)
    X[:, 0], X[:, 1] = 0.1, 1001.3 + 1e-3 * X[:, 1]  # which bfloat16 cannot hold
    X = place(X).to(precision)
    with HalfProducts() as products:
        pca = PCA(8, standardize=True).fit(X, sample_weight=weights)
    assert products.seen
    assert_contract(pca, to_numpy(X.float()), weights)
    assert to_numpy(pca.scale_)[0] == 1


@pretending
def test_a_check_on_tensor_cores_is_not_fooled_by_their_own_rounding(attempts, rng):
    """With one dominant direction, a product and a check of equal runs would lose the same."""
    X = rng.standard_normal((2**14, 1)) * rng.standard_normal(512)
    X = torch.from_numpy(X + rng.standard_normal(X.shape)).bfloat16()
    with pretend_cuda.card(truncation=60):
        assert_contract(PCA(1).fit(X.cuda()), X.float().numpy())
    assert attempts[0]["precision"] == "bfloat16"


@on_cuda
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("size", [1e-12, 1e-5, 1e6, "one value"])
def test_float32_beyond_the_range_of_float16(place, slow_float64, size, wide):
    X = hard("gaussian", 2200, 512) * (1 if size == "one value" else np.float32(size))
    X[1234, 5] += 1e5 * (size == "one value")
    X = X.T if wide else X
    with HalfProducts() as products:
        assert_contract(PCA(8).fit(place(X)), X)
    assert products.seen


@pretending
def test_an_older_card_gets_no_half_precision_product():
    X = torch.from_numpy(hard("gaussian"))
    with pretend_cuda.card(capability=(7, 5)) as bill:
        PCA(32).fit(X.cuda())
    assert bill.busy["full product"] and not bill.busy["half product"]


@on_cuda
def test_a_half_precision_stream_stays_on_tensor_cores(place):
    X = place(hard("gaussian", ROWS, 1024)).bfloat16()
    first, *others = X.split(ROWS // 3)
    with HalfProducts() as products:
        pca = IncrementalPCA(32).partial_fit(first)
    assert products.seen
    with HalfProducts() as products:
        for batch in others:
            pca.partial_fit(batch)
        assert pca.n_components_ == 32
    assert products.seen
    assert_allclose(to_numpy(pca.var_), to_numpy(X.double().var(dim=0, correction=0)), rtol=1e-5)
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
def test_a_batch_that_is_gathered_waits_once(precision, rows):
    def under_way():
        X = torch.from_numpy(hard("gaussian", 4096, 512)).to(precision).cuda()
        return IncrementalPCA(8).partial_fit(X), X[:rows]

    assert waits(under_way, lambda both: both[0].partial_fit(both[1])) == 1


@pretending
@pytest.mark.parametrize("shape", [(150, 4), (10_000, 64)])
def test_a_narrow_fit_waits_six_times_at_most(shape):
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
def test_no_route_gives_eigh_a_side_that_it_fails_on(pca):
    with pretend_cuda.card(memory=8e10), pytest.raises(MemoryError, match=r"23,000|93.6 GB"):
        pca.fit(noise(1, 1).expand(30_000, 30_000))


@on_cuda
@pytest.mark.parametrize("read_first", [False, True])
@pytest.mark.parametrize("rows", [50, ROWS])
def test_a_pickled_stream_follows_its_arrays_to_the_cpu(place, rows, read_first):
    X, file = hard("gaussian")[:rows], io.BytesIO()
    pca = IncrementalPCA(4).partial_fit(place(X)).partial_fit(place(X))
    if read_first:
        assert pca.components_.is_cuda
    torch.save(pca, file)
    assert b"cuda" not in file.getvalue() or not place.is_pretend  # whose tensors are the CPU's

    twin = torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=False)
    assert not twin.components_.is_cuda
    twin.partial_fit(torch.from_numpy(X))
    assert not twin.components_.is_cuda
    assert_contract(twin, np.tile(X, (3, 1)))


@pretending
@pytest.mark.parametrize(("kind", "k"), [("gaussian", 64), ("massive", 20)])
def test_a_few_components_of_a_large_matrix_need_no_eigh_on_the_card(kind, k):
    X = hard(kind, ROWS, 1024)
    with pretend_cuda.card() as bill:
        assert_contract(PCA(k, svd_solver="covariance_eigh").fit(torch.from_numpy(X).cuda()), X)
    assert not bill.busy["_linalg_eigh"]
    assert bill.waits < 120  # Lanczos would wait several times at each of its steps


@pretending
def test_the_filter_gives_way_on_a_flat_spectrum(rng):
    X = with_spectrum(rng, 1100, 1024, 1 - np.arange(1000) * 1e-6)
    with pretend_cuda.card() as bill:
        assert_contract(PCA(20, svd_solver="covariance_eigh").fit(torch.from_numpy(X).cuda()), X)
    assert bill.busy["_linalg_eigh"]


@pretending
@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_half_precision_input_is_checked_with_no_float32_copy(precision, monkeypatch):
    X, seen = torch.from_numpy(hard("gaussian")).to(precision), set()
    multiply = partialmethod(
        lambda self, block, thin, real: seen.add(block.dtype) or real(self, block, thin),
        real=CudaBackend.multiply,
    )
    monkeypatch.setattr(CudaBackend, "multiply", multiply)
    with pretend_cuda.card(capability=CONSUMER):
        assert_contract(PCA(8).fit(X.cuda()), X.float().numpy())
    assert seen == {precision}


@on_cuda
@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_a_thin_product_on_tensor_cores_keeps_float32s_digits(place, precision, size, rng):
    block, thin = (
        place(rng.standard_normal((3000, 200))).to(precision),
        rng.standard_normal((200, 8)),
    )
    thin = (thin * size).astype("float32")
    found = to_numpy(backend_of(block).multiply(block, place(thin)))
    expected = to_numpy(block.double()) @ thin
    assert abs(found - expected).max() < 3e-6 * abs(expected).max()
