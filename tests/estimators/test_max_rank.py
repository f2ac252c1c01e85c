"""Streams that keep only `max_rank` directions."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca import PCA, IncrementalPCA

from ..backends import assert_beside, to_numpy
from ..reference import assert_contract, decaying, peak_bytes, prepared, with_spectrum


def low_rank(rng, n=300, d=150, mean=100):
    return with_spectrum(rng, n, d, np.linspace(3, 1, 6), mean)


def streamed(pca, X, weights=None, cuts=(1, 1, 2, 30, 200), put=lambda x: x):
    for rows in np.split(np.arange(len(X)), cuts):
        pca.partial_fit(put(X[rows]), sample_weight=None if weights is None else put(weights[rows]))
    return pca


@pytest.mark.shared_out
@pytest.mark.views
@pytest.mark.parametrize("center", [True, False])
def test_nothing_is_lost_if_the_rank_fits(center, place, dtype, rng):
    X, weights = low_rank(rng).astype(dtype), rng.integers(0, 3, 300)
    X[weights == 0] = np.nan
    pca = IncrementalPCA(4, max_rank=8, center=center, feature_weight=rng.uniform(1, 4, 150))
    streamed(pca, X, weights, put=place)
    assert_contract(pca, X, weights)
    assert_beside(pca.components_, place(X))
    assert pca.n_samples_seen_ == np.count_nonzero(weights)


@pytest.mark.parametrize(
    ("dtype", "least"), [("float32", 0.1), ("float32", 1e-3), ("float64", 1e-3), ("float64", 4e-7)]
)
def test_nothing_is_lost_if_the_rank_is_just_max_rank(least, dtype, rng):
    X = with_spectrum(rng, 240, 4200, np.geomspace(1, least, 6), 0).astype(dtype)
    pca = IncrementalPCA(6, max_rank=6).fit(np.split(X, 6))
    assert_contract(pca, X)


@pytest.mark.shared_out
@pytest.mark.parametrize("order", ["as drawn", "sorted"])
def test_variances_are_lower_bounds_and_the_rest_is_exact(order, dtype, place, rng):
    X = with_spectrum(rng, 600, 200, 1 / np.arange(1, 200) ** 0.75, mean=10).astype(dtype)
    X = X[X[:, 0].argsort()] if order == "sorted" else X
    exact = np.linalg.svd(prepared(X), compute_uv=False) ** 2 / 599
    shortfalls = []
    for rank in 5, 20, 80:
        pca = IncrementalPCA(5, max_rank=rank).fit(map(place, np.split(X, 12)))
        variances = to_numpy(pca.explained_variance_)
        shortfalls.append((1 - variances / exact[:5]).max())
        assert (variances <= exact[:5] * (1 + 1e-5)).all()
        assert_allclose(to_numpy(pca.mean_), X.mean(axis=0, dtype=float), 1e-6)
        assert_allclose(to_numpy(pca.var_), X.var(axis=0, dtype=float), 1e-5)
        assert_allclose(to_numpy(pca.explained_variance_ratio_), variances / exact.sum(), 1e-5)
        assert_allclose(to_numpy(pca.noise_variance_) * 195, exact.sum() - variances.sum(), 1e-4)
    theirs = sklearn.decomposition.IncrementalPCA(5, batch_size=50).fit(X).explained_variance_
    assert shortfalls[0] > shortfalls[1] > shortfalls[2]
    assert shortfalls[1] < (1 - theirs / exact[:5]).max() / 10


@pytest.mark.parametrize("size", [1e-33, 1, 1e30])
def test_steep_float32_data_of_any_size(size, rng):
    X = (with_spectrum(rng, 400, 100, np.logspace(0, -4.5, 8), mean=0.1) * size).astype("float32")
    assert_contract(streamed(IncrementalPCA(8, max_rank=10), X), X)


@pytest.mark.shared_out(among=["strict-float32", "pretend-cupy-alone"])
@pytest.mark.parametrize("max_rank", [4, 6, 8])
def test_small_components_are_kept_beside_a_large_one(place, dtype, max_rank, rng):
    X = np.zeros((3000, 8))
    X[:, 1:] = rng.standard_normal((3000, 3)) @ rng.standard_normal((3, 7))
    X[:, 0] = 1.7e12 + 1e9 * rng.standard_normal(3000)
    X = X.astype(dtype)
    pca = IncrementalPCA(4, max_rank=max_rank).fit(map(place, np.split(X, 30)))
    assert_contract(pca, X)
    expected = np.linalg.svd(prepared(X), compute_uv=False)[:4]
    assert_allclose(to_numpy(pca.singular_values_), expected, rtol=1e-4)


def test_a_rank_above_the_weighted_features_is_saved(rng, tmp_path):
    X, pca = rng.standard_normal((128, 10)), IncrementalPCA(2, max_rank=8)
    pca.set_params(feature_weight=[1] * 3 + [0] * 7).fit(X[:64]).save(tmp_path / "model")
    assert_contract(xpca.load(tmp_path / "model").partial_fit(X[64:]), X)


def test_a_long_idle_spell_does_no_harm(rng):
    X, pca = rng.standard_normal((100, 6), "float32"), IncrementalPCA(2, halflife=10, max_rank=6)
    for batch in [X, *[X * 0] * 40]:
        assert np.isfinite(pca.partial_fit(batch).explained_variance_).all()
    whole = np.vstack([X * 0, X * 0, X])
    assert_contract(pca.partial_fit(X), whole, 0.5 ** (np.arange(300)[::-1] / 10))


def test_sparse_rows_other_types_and_constant_data(rng):
    X = rng.poisson(0.3, (300, 5)) @ (rng.random((5, 120)) < 0.1).astype("float32")
    batches = [scipy.sparse.csr_array(X[:100], dtype="float32"), X[100:200], X[200:].astype(int)]
    pca = IncrementalPCA(max_rank=9, whiten=True).fit(batches)
    assert_contract(pca, X.astype("float32"))
    assert pca.n_components_ == 9 and pca.noise_variance_ == 0
    assert not pca.transform(X)[:, 5:].any()
    assert not streamed(IncrementalPCA(2, max_rank=3), X * 0 + 7).explained_variance_.any()


def test_memory_is_a_few_times_the_rank(rng):
    d, rank = 20_000, 32
    X = rng.random((700, d), "float32")
    pca = IncrementalPCA(4, max_rank=rank)
    assert peak_bytes(lambda: pca.fit([X[:5], X[5:]])) < 12 * rank * d * 8 < X.nbytes * 1.2


def test_counts_of_components(rng):
    X = decaying(rng, 200, 60)
    pca = IncrementalPCA(max_rank=20).partial_fit(X[:7])
    assert pca.n_components_ == 7
    assert pca.partial_fit(X[7:]).n_components_ == 20
    assert pca.set_params(n_components=0.6).n_components_ == PCA(0.6).fit(X).n_components_
    assert pca.set_params(n_components=0).transform(X).shape == (200, 0)
    with pytest.raises(ValueError, match=r"0\.95 is out of reach.*max_rank=20"):
        pca.set_params(n_components=0.95).transform(X)
    assert IncrementalPCA(0.999999, max_rank=500).fit(X).n_components_ == 60


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"standardize": True}, "standardize cannot go with max_rank"),
        ({"n_components": 4}, "more directions than max_rank=3"),
        ({"n_components": "mle"}, "more directions than max_rank=3"),
        ({"max_rank": 0}, "max_rank must be"),
        ({"max_rank": 2.5}, "max_rank must be"),
    ],
)
def test_what_it_cannot_serve_is_refused_at_once(parameters, message, iris):
    with pytest.raises(ValueError, match=message):
        IncrementalPCA(max_rank=3).set_params(**parameters).partial_fit(iris)


def test_it_cannot_change_in_mid_stream_and_is_never_chosen_in_silence(iris):
    for before, after in (None, 4), (4, None), (4, 5):
        pca = IncrementalPCA(2, max_rank=before).fit(iris).set_params(max_rank=after)
        for call in pca.partial_fit, pca.transform:
            with pytest.raises(ValueError, match=f"max_rank was {before}"):
                call(iris)
        assert_contract(pca.fit(iris), iris)
    assert not hasattr(pca, "covariance_")
    with pytest.raises(MemoryError, match=r"PCA\.fit.*max_rank"):
        IncrementalPCA(2).partial_fit(np.ones((2, 10**6)))


def test_a_bad_batch_loses_nothing(rng):
    X = low_rank(rng).astype("float32")
    pca = IncrementalPCA(3, max_rank=8).partial_fit(X[:100])
    for bad, message in (
        (X * np.nan, "NaN"),
        ((X - 100) * 1e38, "too large"),
        (X * np.float64(1e60), "large"),
    ):
        with pytest.raises(ValueError, match=message):
            pca.partial_fit(bad)
    assert_contract(pca.partial_fit(X[100:]), X)


@pytest.mark.views
def test_merging(place, rng):
    X = low_rank(rng).astype("float32")
    a, b = (IncrementalPCA(3, max_rank=8).fit(x) for x in (place(X[:120]), X[120:].astype(float)))
    assert_contract(a.merge(b), X)
    assert_beside(a.merge(b).components_, place(X))
    assert_contract(a, X[:120])
    for rank in 9, None:
        with pytest.raises(ValueError, match=f"equal max_rank can be merged, not 8 and {rank}"):
            a.merge(IncrementalPCA(3, max_rank=rank).fit(X))


@pytest.mark.views
def test_a_saved_sketch_carries_on_as_if_it_had_never_stopped(place, rng, tmp_path):
    X = decaying(rng, 300, 100).astype("float32")
    pca = IncrementalPCA(3, max_rank=6, halflife=500).fit(map(place, np.split(X[:180], 9)))
    pca.save(tmp_path / "pca.npz")
    twins = [xpca.load(tmp_path / "pca.npz", like=place(X))]
    if not place.is_pretend:  # pickling can take a tensor off the pretend card
        twins.append(pickle.loads(pickle.dumps(pca)))
    assert_array_equal(to_numpy(twins[0].components_), to_numpy(pca.components_))
    expected = to_numpy(pca.partial_fit(place(X[180:])).loadings_)
    for twin in twins:
        assert_allclose(to_numpy(twin.partial_fit(place(X[180:])).loadings_), expected, atol=1e-5)
