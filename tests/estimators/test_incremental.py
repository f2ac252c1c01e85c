"""Streams give the one-shot answer."""

import copy
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, AccuracyWarning, IncrementalPCA, load
from xpca._streams import stream

from ..backends import assert_beside, to_numpy
from ..reference import assert_contract, assert_noise, decaying, with_spectrum


def test_batches_smaller_than_k(place, rng):
    X = decaying(rng, 640, 384, mean=0.1).astype("float32")
    pca = IncrementalPCA(64).fit(place(batch) for batch in np.split(X, 20))
    assert_beside(pca.components_, place(X))
    assert pca.n_samples_seen_ == 640
    assert_contract(pca, X)


@given(
    cuts=st.lists(st.integers(0, 40), max_size=12),
    power=st.sampled_from([-200, 0, 0, 200]),
    center=st.booleans(),
    standardize=st.booleans(),
)
def test_any_batches_in_any_order(cuts, power, center, standardize):
    rng = np.random.default_rng(len(cuts))
    X, weights = decaying(rng, 40, 5) * 10.0**power, rng.integers(0, 3, 40)
    pca = IncrementalPCA(3, center=center, standardize=standardize)
    for batch in np.split(rng.permutation(40), sorted([*cuts, 0, 1, 1, 2])):
        pca.partial_fit(X[batch], sample_weight=weights[batch])
    assert_contract(pca, X, weights)
    whole = PCA(3, center=center, standardize=standardize).fit(X, sample_weight=weights)
    assert_allclose(pca.transform(X), whole.transform(X), rtol=1e-7)


@pytest.mark.shared_out("size")
@pytest.mark.parametrize("size", [1e-25, 1, 1e18])
def test_drifting_means(place, dtype, size, rng):
    drift = np.arange(200)[:, None] // 20 * rng.standard_normal(4) / 2
    X = ((decaying(rng, 200, 4) + drift + 1e4) * size).astype(dtype)
    for order in 1, -1:
        assert_contract(IncrementalPCA(2).fit(map(place, np.split(X, 10)[::order])), X)


def test_counts_cannot_overflow(iris):
    pca = IncrementalPCA(2).fit(iris)
    for _ in range(70):
        pca = pca.merge(pca)
    assert pca.n_samples_seen_ == 150 * 2**70
    assert_allclose(pca.explained_variance_, PCA(2).fit(iris).explained_variance_ * 149 / 150)


def test_the_eigenproblem_waits_until_it_is_needed(monkeypatch, iris):
    calls, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda C: calls.append(1) or eigh(C))
    pca = IncrementalPCA(2).partial_fit(iris[:1])
    with pytest.raises(ValueError, match="n_samples=1"):
        pca.transform(iris)
    pca.partial_fit(iris[1:70]).partial_fit(iris[70:100])
    assert (pca.n_samples_seen_, pca.n_features_in_, calls) == (100, 4, [])
    assert_contract(pca, iris[:100])
    assert len(calls) == 1
    assert_contract(pca.partial_fit(iris[100:]), iris)


def test_a_bad_batch_loses_nothing(iris):
    pca = IncrementalPCA(2).partial_fit(iris[:75])
    for bad, message in (iris * np.nan, "NaN"), (iris[:, :3], "3 features"), (iris[0], "Reshape"):
        with pytest.raises(ValueError, match=message):
            pca.partial_fit(bad)
        with pytest.raises(ValueError, match=f"(?s){message}.*batch 1"):
            pca.fit(iter([iris, bad]))
    with pytest.raises(ValueError, match="0 samples"):
        pca.fit(iter([]))
    assert_contract(pca.partial_fit(iris[75:]), iris)


@pytest.mark.views
def test_merge_gives_a_new_model(place, iris):
    X = iris.astype("float32")
    a, b = IncrementalPCA(1).fit(place(X[:60])), IncrementalPCA(3).fit(X[60:])
    before = to_numpy(a.components_).copy()
    for merged in a.merge(b), IncrementalPCA(1).merge(a).merge(b).merge(IncrementalPCA()):
        assert_beside(merged.components_, place(X))
        assert merged.n_components_ == 1
        assert_contract(merged, X)
    assert_array_equal(to_numpy(a.components_), before)
    with pytest.raises(ValueError, match="2 features"):
        a.merge(IncrementalPCA().fit(X[:, :2]))
    with pytest.raises(TypeError, match="not a PCA"):
        a.merge(PCA().fit(X))


@pytest.mark.shared_out
@pytest.mark.places(where=lambda place: place.has_float64)
@pytest.mark.parametrize("batches", [1, 7])
@pytest.mark.parametrize("n", [300, 9000])
def test_a_float64_stream_resolves_what_a_product_cannot(place, n, batches, rng):
    X = with_spectrum(rng, n, 13, np.logspace(0, -12, 13), mean=0.1)
    pca = IncrementalPCA().fit(map(place, np.array_split(X, batches)))
    assert_contract(pca, X)
    assert_allclose(to_numpy(pca.singular_values_)[8] / (n - 1) ** 0.5, 1e-8, rtol=1e-7)


@pytest.mark.shared_out
@pytest.mark.parametrize("row", [0, 2500, -1])
@pytest.mark.parametrize("batches", [1, 4, 40])
def test_one_huge_row_hides_no_component(place, dtype, row, batches, rng):
    X = rng.standard_normal((5000, 6)).astype(dtype)
    X[row] *= 1e9 if dtype == "float64" else 1e5
    pca = IncrementalPCA(4).fit(map(place, np.split(X, batches)))
    assert_contract(pca, X)
    assert_noise(pca, X)


def test_the_values_beside_a_huge_first_row(rng):
    X = rng.standard_normal((1000, 6))
    X[0] *= 1e9
    for data in X, np.split(X, 10):
        values = IncrementalPCA(4).fit(data).singular_values_
        assert_allclose(values[1:], [32.7, 32.2, 31.2], atol=0.05)


@pytest.mark.parametrize("k", [0.99, 10])
def test_constant_columns_leave_no_noise_to_be_in_doubt(k, rng):
    X = rng.standard_normal((300, 40), "float32") * (np.arange(40) % 4 == 0)
    pca = IncrementalPCA(k).fit(X[3:]).merge(IncrementalPCA(k).partial_fit(X[:3]))
    assert_contract(pca, X)
    assert pca.noise_variance_ == 0


def test_merging_streams_whose_means_lie_far_apart(rng):
    X = rng.standard_normal((4000, 6))
    X[2000:] += 1e9 * rng.standard_normal(6)
    a, b = (IncrementalPCA(4).fit(x) for x in np.split(X, 2))
    assert_contract(a.merge(b), X)


@pytest.mark.parametrize(
    "options", [{}, {"center": False, "standardize": True}, {"halflife": 9000}]
)
def test_a_steep_stream_is_saved_merged_and_carries_on(options, rng, tmp_path):
    X = with_spectrum(rng, 6000, 9, np.logspace(0, -10, 9), mean=0.1)
    weights = 0.5 ** (np.arange(6000)[::-1] / options.get("halflife", np.inf))
    IncrementalPCA(**options).fit(np.split(X[:4000], 2)).save(tmp_path / "model")
    pca = load(tmp_path / "model").partial_fit(X[4000:])
    assert_contract(pca, X, weights)
    assert_allclose(pca.covariance_, np.cov(X.T, aweights=weights, ddof=0), rtol=1e-3)
    ordinary = IncrementalPCA(**options).fit(X[:2000] + 1e-3 * rng.standard_normal((2000, 9)))
    assert pca.merge(ordinary).n_samples_seen_ == ordinary.merge(pca).n_samples_seen_ == 8000
    assert_allclose(*(m.singular_values_ for m in (pca.merge(ordinary), ordinary.merge(pca))))


def test_a_stream_goes_back_to_products_once_they_are_enough(rng):
    """Its first rows are of low rank, which no product could show. It is then saved as a matrix."""
    X = np.vstack([with_spectrum(rng, 1500, 8, [3, 2, 1]), rng.standard_normal((6000, 8))])
    pca, kept_as = IncrementalPCA(), []
    for batch in np.split(X, 5):
        pca.partial_fit(batch).save(file := io.BytesIO())
        kept_as.append("root" if "root" in np.load(io.BytesIO(file.getvalue())) else "matrix")
    assert kept_as == ["root"] + ["matrix"] * 4
    assert_contract(pca, X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_steep_array(dtype, rng):
    X = with_spectrum(rng, 20_000, 80, 0.1 ** np.arange(80.0)).astype(dtype)
    assert_contract(IncrementalPCA(12).fit(X), X)


def test_progress(capsys, iris):
    IncrementalPCA(2, progress=True).fit(np.split(iris, 3))
    assert "150 rows" in capsys.readouterr().err
    PCA(2, progress=True).fit(iris)
    assert "150/150" in capsys.readouterr().err
    PCA(2).fit(iris)
    assert capsys.readouterr() == ("", "")


@pytest.mark.views
def test_gathering_small_batches_changes_no_result(place, monkeypatch, rng):
    X, weights = decaying(rng, 90, 6, mean=1e3), rng.integers(0, 3, 90)
    weights[:30] = 1
    for gathered in 1, 16, 1024:  # never, at times, and until the result is read
        monkeypatch.setattr(stream, "GATHERED_ROWS", gathered)
        pca = IncrementalPCA(3)
        for rows in np.split(np.arange(90), [1, 2, 9, 30, 31, 36, 60, 75, 88]):
            given = place(weights[rows]) if rows[0] >= 30 else None
            pca.partial_fit(place(X[rows]), sample_weight=given)
        assert pca.n_samples_seen_ == np.count_nonzero(weights)
        assert_contract(pca, to_numpy(place(X)), weights)


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.name != "jax")  # whose arrays are immutable
def test_the_buffers_of_a_batch_may_be_reused(place, dtype, rng):
    X, weights = decaying(rng, 40, 4).astype(dtype), rng.integers(1, 4, 40).astype(dtype)
    pca, batch, weight = IncrementalPCA(2), place(X[:8]), place(weights[:8])
    for rows in np.split(np.arange(40), 5):
        batch[...], weight[...] = place(X[rows]), place(weights[rows])
        pca.partial_fit(batch, sample_weight=weight)
        batch[...], weight[...] = np.nan, np.nan
    assert_contract(pca, X, weights)


def test_gathered_batches_are_saved_copied_and_merged(iris, tmp_path):
    def gathering(X):
        return IncrementalPCA(2).partial_fit(X[:10]).partial_fit(X[10:])

    pca = gathering(iris[:100])
    pca.save(tmp_path / "model")
    for twin in load(tmp_path / "model"), copy.deepcopy(pca), copy.copy(pca):
        assert_contract(twin.partial_fit(iris[100:]), iris)
    assert_contract(pca.merge(gathering(iris[100:])), iris)
    assert_contract(pca, iris[:100])


@pytest.mark.parametrize("read", [False, True])
def test_new_parameters_are_obeyed_whether_or_not_a_result_was_read(read, iris):
    pca = IncrementalPCA(2).partial_fit(iris)
    if read:
        assert pca.n_components_ == 2
    assert pca.set_params(n_components=4).n_components_ == 4
    assert_contract(pca.set_params(standardize=True), iris)


@pytest.mark.places(where=lambda place: place.has_float64)
@pytest.mark.parametrize("height", [1, 2000])
def test_a_batch_beyond_the_streams_type_is_refused(place, height, iris, rng):
    X = iris.astype("float32")
    pca = IncrementalPCA(2).partial_fit(place(X[:75]))
    huge = place(1e40 * (1 + rng.random((height, 4))))
    with pytest.raises(ValueError, match="too large in magnitude for float32"):
        pca.partial_fit(huge)
    assert_contract(pca.partial_fit(place(X[75:])), X)


def test_a_small_batch_with_overflowing_weights_is_refused_at_once(iris):
    pca = IncrementalPCA(2).partial_fit(iris)
    with pytest.raises(ValueError, match="too large"):
        pca.partial_fit(iris[:9], sample_weight=np.full(9, 1e308))
    assert_contract(pca, iris)


def test_a_float32_batch_keeps_a_float64_stream_to_its_contract(rng):
    first, second = np.split(decaying(rng, 8000, 200), 2)
    second = second.astype("float32")
    pca = IncrementalPCA(4).partial_fit(first).partial_fit(second)
    assert_contract(pca, np.vstack([first, second]))


def test_components_that_are_asked_for_too_late_are_not_passed_off_as_right(rng, tmp_path):
    """The batches were multiplied for two components. Their error is saved and merged with them."""
    X = with_spectrum(rng, 2000, 5, [1, 0.5, 0.3, 2e-6, 1e-11])
    early, late = (IncrementalPCA(2).fit(x) for x in (X, X[:20] * 1e-3))
    early.save(tmp_path / "model")
    assert_contract(copy.copy(early).set_params(n_components=3), X)
    for pca in early.merge(late), late.merge(early), load(tmp_path / "model"):
        with pytest.warns(AccuracyWarning, match="other parameters") as caught:
            scores = pca.set_params(n_components=5, whiten=True).transform(X)
        assert caught[0].filename == __file__
        assert not scores[:, 4].any()


@pytest.mark.parametrize(("k", "rows"), [(None, 1), (3, 2), ("mle", 3)])
def test_a_stream_of_too_few_rows_has_no_attributes_yet(k, rows, iris):
    pca = IncrementalPCA(k).partial_fit(iris[:rows])
    assert not any(hasattr(pca, name) for name in ("components_", "n_components_", "loadings_"))
    assert hasattr(pca, "covariance_") == (rows > 1) and pca.n_samples_seen_ == rows
    with pytest.raises(ValueError, match=r"at least|at most"):
        pca.transform(iris)
    assert_contract(pca.partial_fit(iris[rows:]), iris)
