"""Lists of batches, loaders, and functions that return batches."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader, TensorDataset

from xpca import PCA, IncrementalPCA, plot, stats

from ..backends import assert_beside, to_numpy
from ..reference import assert_contract, assert_noise, decaying, peak_bytes, with_spectrum
from .sparse_formats import sparse_on

TOO_WIDE = 4200  # columns for a d x d matrix, on a CPU
both_types = pytest.mark.parametrize("dtype", ["float32", "float64"])


class Source:
    """A function that counts its passes, and may shuffle or `change` the rows of each."""

    def __init__(self, X, size=50, put=lambda x: x, shuffle=False, change=lambda X, number: X):
        self.X, self.size, self.put, self.shuffle, self.change = X, size, put, shuffle, change
        self.passes = 0

    def __call__(self):
        self.passes += 1
        X = self.change(self.X, self.passes)
        X = np.random.default_rng(self.passes).permutation(X) if self.shuffle else X
        return (self.put(X[i : i + self.size]) for i in range(0, len(X), self.size))


def uneven(X):
    return np.split(X, [1, 1, len(X) // 3])


@pytest.fixture
def X(rng):
    return decaying(rng, 240, 12, mean=100)


@pytest.fixture
def small_parts(monkeypatch):
    """So that a pass has many, and some batches are joined while others are not."""
    monkeypatch.setattr("xpca._data.batches.THREADED_SIZE", 1)
    monkeypatch.setattr("xpca._data.batches.SPARSE_HEIGHT", 60)
    monkeypatch.setattr("xpca._data.batches.MOST_PRODUCT_ROWS", 60)
    monkeypatch.setattr("xpca._data.CPU_BLOCK", 720)


@pytest.mark.shared_out
@pytest.mark.views
@pytest.mark.parametrize("shape", [(200, 30), (30, 200)])
def test_a_list_on_any_device(place, dtype, solver, shape, rng, small_parts):
    X, weights = decaying(rng, *shape, mean=100).astype(dtype), rng.integers(0, 3, shape[0])
    batches = [place(batch) for batch in uneven(X)]
    pca = PCA(3, svd_solver=solver, standardize=True)
    scores = pca.fit_transform(batches, sample_weight=weights)
    assert_contract(pca, X, weights)
    assert_beside(scores, batches[0])
    assert_allclose(to_numpy(scores), to_numpy(pca.transform(place(X))), atol=1e-4)


@pytest.mark.shared_out
@pytest.mark.views
@pytest.mark.parametrize("solver", ["auto", "krylov", "full"])
@pytest.mark.parametrize("shape", [(200, 30), (30, 500)])
def test_a_shuffled_function_on_any_device(place, dtype, solver, shape, rng, small_parts):
    X = decaying(rng, *shape, mean=100).astype(dtype)
    pca = PCA(3, svd_solver=solver).fit(Source(X, 13, place, shuffle=True))
    assert_contract(pca, X)
    assert pca.n_samples_ == len(X)
    assert_beside(pca.components_, place(X))
    assert_beside(pca.transform(Source(X, 13, place)), place(X))


@pytest.mark.places(where=lambda p: p.module in ("torch", "cupy") and p.name != "pretend-cuda")
@pytest.mark.views
def test_sparse_batches_on_any_device(place, rng, small_parts):
    X = rng.poisson(1 / np.arange(1, 21), (150, 20)).astype("float32")
    source = Source(X, 40, lambda x: sparse_on(place, x))
    assert_contract(PCA(3).fit(source), X)
    assert_contract(PCA(3, svd_solver="gram_eigh").fit(list(source())), X)


def test_a_list_may_mix_containers_and_types(solver, rng, tmp_path, small_parts):
    X = rng.poisson(2 / np.arange(1, 101), (90, 100)).astype(float)
    np.save(tmp_path / "x.npy", X[:20].astype("uint8"))
    batches = [
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        scipy.sparse.csc_array(X[20:50].astype("float32")),
        (X[50:70], np.arange(20)),
        pd.DataFrame(X[70:]),
    ]
    assert_contract(PCA(3, svd_solver=solver).fit(batches), X)


def test_a_data_loader_is_read_once(rng):
    X = decaying(rng, 900, 200, mean=10).astype("float32")
    X[:, 5] = 0  # a unit that never fires
    reads = []

    def collate(pairs):
        reads.append(len(pairs))
        return torch.utils.data.default_collate(pairs)

    pairs = TensorDataset(torch.tensor(X, requires_grad=True), torch.arange(900))
    loader = DataLoader(pairs, batch_size=64, shuffle=True, collate_fn=collate)
    for pca in PCA(5), PCA(0.9, standardize=True), PCA(150):
        reads.clear()
        assert_contract(pca.fit(loader), X)
        assert sum(reads) == len(X)
        assert not pca.components_.requires_grad


def test_few_rows_are_read_once_and_make_no_large_matrix(rng):
    X = decaying(rng, 40, 2000).astype("float32")
    source, pca = Source(X, 7), PCA()
    assert peak_bytes(lambda: pca.fit(source)) < 2000**2
    assert source.passes == 1
    assert_contract(pca, X)


@pytest.mark.parametrize("k", [4, 0.5, None])
@both_types
def test_wide_rows_take_few_passes(k, dtype, rng, attempts):
    X = decaying(rng, 120, TOO_WIDE, mean=10).astype(dtype)
    source = Source(X, shuffle=True)
    pca = PCA(k).fit(source)
    assert_contract(pca, X)
    assert_noise(pca, X)
    assert source.passes == sum(line["passes"] for line in attempts) <= 6


def test_a_steep_spectrum_is_resolved_on_further_passes(rng):
    for d in 30, TOO_WIDE:
        X = with_spectrum(rng, 100, d, np.logspace(0, -12, 25), mean=1)
        assert_contract(PCA(20).fit(Source(X, shuffle=True)), X)


@pytest.mark.parametrize("d", [64, 2 * TOO_WIDE])
def test_memory_does_not_grow_with_the_rows(d, rng):
    axes = (rng.standard_normal((10, d)) * np.logspace(0, -1, 10)[:, None]).astype("float32")

    def peak(batches):
        def source():
            rng = np.random.default_rng(0)
            return (rng.random((2**20 // d, 10), "float32") @ axes for _ in range(batches))

        return peak_bytes(lambda: PCA(3).fit(source))

    assert peak(24) < 1.1 * peak(8) < 8 * TOO_WIDE**2


def test_a_buffer_may_be_filled_again(X):
    buffer = np.empty((40, 12))

    def source():
        for batch in np.split(X, 6):
            buffer[:] = batch
            yield buffer

    for solver in "auto", "krylov":
        pca = PCA(3, svd_solver=solver)
        assert_allclose(pca.fit_transform(source), pca.transform(X))
        assert_contract(pca, X)


def nudged(X, number):
    X = X.copy()
    X[17, 3] += number * X[:, 3].std()
    return X


def normalized_in_other_batches(X, number):
    """Like BatchNorm in training, which leaves each column's mean and variance as they were."""
    X = np.random.default_rng(number).permutation(X).reshape(-1, 20, X.shape[1])
    return np.concatenate((X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True))


CHANGES = {
    "noise": lambda X, number: X * np.random.default_rng(number).normal(1, 0.01, X.shape),
    "one value in a small column": nudged,
    "flipped": lambda X, number: X[:, :: (-1) ** number],
    "batch norm": normalized_in_other_batches,
    "fewer rows": lambda X, number: X[: len(X) - number],
    "more rows": lambda X, number: X[: 100 + number],
    "used up": lambda X, number: X[: len(X) * (number == 1)],
}


@pytest.mark.parametrize("change", CHANGES)
@both_types
def test_rows_that_change_are_refused_and_the_model_stays(change, dtype, rng):
    X = decaying(rng, 240, 12) * np.logspace(-3, 8, 12)
    pca = PCA(2).fit(X[:50])
    for method, solver in (pca.fit, "krylov"), (pca.fit_transform, "auto"):
        pca.set_params(svd_solver=solver)
        with pytest.raises(ValueError, match=r"batches changed|gave no rows"):
            method(Source(X, put=lambda x: x.astype(dtype), change=CHANGES[change]))
        assert_contract(pca, X[:50])


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_rounding_that_depends_on_the_batch_is_no_change(kind, converted, rng):
    def rounded_otherwise(X, number):
        roundings = np.random.default_rng(number).integers(-2, 3, X.shape)
        return X * (1 + roundings * torch.finfo(kind).eps)

    X = decaying(rng, 400, 40, mean=0)
    X[:, 0] += 1000
    source = Source(
        X,
        64,
        lambda x: torch.tensor(x).to(kind).to(float if converted else kind),
        change=rounded_otherwise,
    )
    assert PCA(3).fit_transform(source).shape == (400, 3)
    assert source.passes == 2


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_fit_transform_warns_if_the_order_changed(estimator, X):
    def swapped(X, number):
        return X[[1, 0, *range(2, len(X))]] if number > 1 else X

    pca = estimator(2)
    with pytest.warns(UserWarning, match="another order") as caught:
        scores = pca.fit_transform(Source(X, change=swapped))
    assert [warning.filename for warning in caught] == [__file__]
    assert_allclose(scores, pca.transform(swapped(X, 2)))
    with pytest.raises(ValueError, match=r"another order.*to y"):  # as in a Pipeline
        pca.fit_transform(Source(X * 2, change=swapped), np.arange(len(X)))
    assert_contract(pca, X)


@pytest.mark.parametrize(("kind", "mean"), [(torch.bfloat16, 20), (torch.float8_e4m3fn, 2)])
def test_a_shuffle_is_seen_in_a_coarse_type(kind, mean, rng):
    X = rng.normal(mean, 1, (500, 40))
    with pytest.warns(UserWarning, match="another order"):
        PCA(2).fit_transform(Source(X, put=lambda x: torch.tensor(x).to(kind), shuffle=True))


def test_names_count_from_the_first_batch_that_has_them(X):
    numbered = pd.DataFrame(X)
    frame = numbered.add_prefix("x")
    for pca in PCA(2), IncrementalPCA(2):
        with pytest.raises(ValueError, match="x11 is where x0 was"):
            pca.fit([numbered, X, frame, frame.iloc[:, ::-1]])
        with pytest.raises(ValueError, match="x11 is where x0 was"):
            pca.fit([numbered, frame]).transform([X, frame.iloc[:, ::-1]])
    merged = IncrementalPCA(2).fit(numbered).merge(pca)
    assert list(merged.feature_names_in_) == list(frame)
    with pytest.raises(ValueError, match="Label all or none"):
        pca.transform(lambda: [X, frame])


@pytest.mark.parametrize("k", [3, 80, None])
def test_a_wide_list_makes_no_matrix_larger_than_itself(k, place, rng):
    assert PCA(k).fit([place(x) for x in rng.random((2, 45, 130))]).solver_ != "covariance_eigh"


def test_labels_cannot_follow_a_shuffled_loader(X):
    X[:, 5:][np.arange(len(X)), np.arange(len(X)) % 7] = np.nan  # a gap in every row
    pca, source = PCA(2, missing="impute").fit(X), Source(X, shuffle=True)
    plot.scores(pca, source, ax=Figure().subplots())
    with pytest.raises(ValueError, match=r"would belong to other rows.*no shuffling"):
        plot.scores(pca, source, X[:, 0] > 100, ax=Figure().subplots())


def test_each_row_of_a_shuffled_loader_keeps_its_own_statistics(X):
    pca = PCA(2).fit(X)
    found, expected = (np.column_stack(stats.samples(pca, x)) for x in (Source(X, shuffle=True), X))
    assert_allclose(found[found[:, 0].argsort()], expected[expected[:, 0].argsort()])


@pytest.mark.parametrize("error", [KeyError("x"), ValueError("x"), RuntimeError("out of memory")])
@pytest.mark.parametrize("failing", [1, 2])
def test_an_error_in_the_loader_comes_through_as_it_is(error, failing, X, monkeypatch):
    monkeypatch.setattr("xpca._data.CPU_BLOCK", 2**22)  # so that there are smaller ones to try
    passes = []

    def source():
        passes.append(None)
        yield X[:100]
        if len(passes) == failing:
            raise error
        yield X[100:]

    pca = PCA(2, svd_solver="krylov").fit(X[:50])
    with pytest.raises(type(error)) as caught:
        pca.fit(source)
    assert caught.value is error and not hasattr(error, "__notes__")
    assert len(passes) == failing
    assert_contract(pca, X[:50])


@pytest.mark.parametrize("as_function", [False, True])
def test_a_batch_of_another_kind_is_named(as_function, X):
    frame = pd.DataFrame(X).add_prefix("x")
    for first, other, message in (
        (X, X[:, :5], "5 features, but the first batch is expecting 12"),
        (X, torch.tensor(X), "torch data on cpu, but the first is dense numpy"),
        (frame, frame.iloc[:, ::-1], "x11 is where x0 was"),
        (X, X[0], "1-D array"),
        (X, {"x": X}, "got a dict"),
    ):
        batches = [first, first, other]
        with pytest.raises((ValueError, TypeError), match=f"{message}(?s:.*)batch 2"):
            PCA(2).fit((lambda: batches) if as_function else batches)  # noqa: B023


@pytest.mark.places(where=lambda place: place.is_gpu)
def test_a_batch_on_another_device(place, X):
    with pytest.raises(ValueError, match="numpy data on cpu, but the first"):
        PCA(2).fit(lambda: [place(X), X])


def test_what_needs_a_fixed_order_or_a_second_reading_is_refused(X):
    once = iter(uneven(X))
    with pytest.raises(TypeError, match=r"read only once.*IncrementalPCA"):
        PCA(2).fit(once)
    assert_contract(IncrementalPCA(2).fit(once), X)  # so none of it was used up
    with pytest.raises(ValueError, match=r"gram_eigh.*in a list"):
        PCA(2, svd_solver="gram_eigh").fit(Source(X))
    with pytest.raises(ValueError, match=r"sample_weight.*in a list"):
        PCA(2).fit(Source(X), sample_weight=np.ones(len(X)))
    for other in X.astype("float32"), scipy.sparse.csr_array(X):
        with pytest.raises(ValueError, match="Convert all of them to one type"):
            PCA(2).fit(partial(list, [X, other]))
    with pytest.raises(ValueError, match="gave no rows"):
        PCA(2).fit(lambda: [X[:0]])
    with pytest.raises(ValueError, match=r"more than min\(n_samples=5,"):
        PCA(8, svd_solver="krylov").fit(Source(X[:5]))


def test_gaps(X):
    masked = np.ma.masked_greater(X, 101)
    pca, whole = PCA(2, missing="impute"), PCA(2, missing="impute").fit(masked)
    assert_allclose(pca.fit(uneven(masked)).components_, whole.components_, atol=1e-7)
    assert_allclose(pca.impute(Source(masked)), whole.impute(masked))
    with pytest.raises(ValueError, match=r"cannot have gaps.*in a list"):
        pca.fit(Source(masked))
    X[123, 4] = np.nan
    for batches in uneven(X), Source(X):
        with pytest.raises(ValueError, match="NaN at row 123, column 4"):
            PCA(2).fit(batches)


def test_leading_axes_are_kept_if_they_agree(X):
    pca, tokens = PCA(2).fit(X), X.reshape(40, 6, 12)
    assert_allclose(pca.transform(Source(tokens, 7)), pca.transform(tokens))
    ragged = [tokens[:20], X[120:].reshape(30, 4, 12)]
    assert_allclose(pca.transform(ragged), pca.transform(X))
    mask = np.arange(6) < 4
    assert_contract(pca.fit(uneven(tokens), sample_weight=mask), tokens[:, :4])


def test_a_list_of_frames_keeps_its_index(X):
    frame = pd.DataFrame(X, np.arange(len(X)) * 2).add_prefix("x")
    pca = PCA(2).set_output(transform="pandas")
    assert_array_equal(pca.fit_transform([frame[:9], frame[9:]]).index, frame.index)
    assert list(pca.feature_names_in_) == list(frame)


@pytest.mark.places(where=lambda place: place.module == "torch")
@pytest.mark.views
def test_the_loader_and_the_fit_each_run_under_their_own_settings(place, rng, small_parts):
    X, seen = decaying(rng, 300, 200).astype("float32"), set()
    device = place(X).device.type

    def source():
        for batch in np.split(X, 3):
            seen.add((torch.get_float32_matmul_precision(), torch.is_grad_enabled()))
            with torch.autocast(device), torch.no_grad():  # these stay in force after the yield
                yield place(batch)
                seen.add(torch.is_autocast_enabled(device))

    try:
        torch.set_float32_matmul_precision("high")
        pca = PCA(3, svd_solver="krylov").fit(source)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_contract(pca, X)
    assert seen == {("high", True), True}
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled(device)


def test_progress_is_shown_for_every_use(X, capsys):
    pca = PCA(2, progress=True)
    for use in (
        pca.fit,
        pca.transform,
        lambda batches: stats.samples(pca, batches),
        lambda batches: plot.scores(pca, batches, ax=Figure().subplots()),
    ):
        for batches in uneven(X), Source(X):
            use(batches)
            assert "240" in capsys.readouterr().err.splitlines()[-1]
    pca.transform(X)
    assert not capsys.readouterr().err
