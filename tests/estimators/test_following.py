"""Following a stream: `halflife`, and reading a result after every batch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, IncrementalPCA
from xpca._streams import stream

from ..backends import to_numpy
from ..reference import assert_contract, assert_noise, decaying, with_spectrum


def aged(weights, halflife):
    return np.array([w * 0.5 ** (weights[i + 1 :].sum() / halflife) for i, w in enumerate(weights)])


def drifting(rng, n, d):
    return decaying(rng, n, d) + np.linspace(0, 0.5, n)[:, None] * rng.standard_normal(d)


@given(
    cuts=st.lists(st.integers(0, 90), max_size=10),
    power=st.sampled_from([-200, 0, 0, 200]),
    options=st.sampled_from([{}, {"center": False}, {"standardize": True}, {"max_rank": 6}]),
)
def test_it_is_pca_with_those_weights_for_any_batches(cuts, power, options):
    rng = np.random.default_rng(len(cuts))
    X, weights = drifting(rng, 90, 6) * 10.0**power, rng.choice([0, 0.5, 1, 3], 90)
    pca = IncrementalPCA(3, halflife=25, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "GATHERED_ROWS", 12)  # so that some batches wait, and others do not
        for rows in np.split(np.arange(90), sorted([*cuts, 3, 5, 40, 41])):
            pca.partial_fit(X[rows], sample_weight=weights[rows])
    assert_contract(pca, X, aged(weights, 25))
    assert pca.n_samples_seen_ == np.count_nonzero(weights)


@pytest.mark.shared_out
@pytest.mark.views
def test_large_batches_on_any_device(place, dtype, rng):
    X = drifting(rng, 6000, 240).astype(dtype)
    pca = IncrementalPCA(4, halflife=1500).fit(map(place, np.split(X, [2000, 2010, 4000])))
    assert_contract(pca, X, aged(np.ones(6000), 1500))


def test_the_distant_past_is_forgotten_but_counted(dtype, place, rng):
    X = np.vstack([rng.normal(1e6, 1e4, (3000, 5)), decaying(rng, 6000, 5)]).astype(dtype)
    pca = IncrementalPCA(2, halflife=4).fit(map(place, np.split(X, [3000])))
    assert_contract(pca, X[-200:], aged(np.ones(200), 4))
    assert pca.n_samples_seen_ == 9000


def test_a_forgotten_mean_leaves_no_rounding(rng):
    X = np.vstack([rng.normal(1e12, 1, (1100, 3)), rng.standard_normal((3000, 3))])
    pca = IncrementalPCA(2, halflife=20).fit(np.split(X, [1100]))
    assert_allclose(pca.mean_, np.average(X, 0, 0.5 ** (np.arange(4100)[::-1] / 20)), atol=1e-14)


def test_an_array_that_is_read_again_keeps_its_weights(rng):
    X = with_spectrum(rng, 2000, 20, 0.1 ** np.arange(20.0))
    assert_contract(IncrementalPCA(12, halflife=300).fit(X), X, aged(np.ones(2000), 300))


def test_merging_ages_nothing_and_saving_changes_nothing(rng, tmp_path):
    X, weights = drifting(rng, 100, 5), aged(np.ones(40), 30)
    a, b = (IncrementalPCA(2, halflife=30).partial_fit(x) for x in (X[:40], X[40:80]))
    a.merge(b).save(tmp_path / "pca.npz")
    both = np.r_[weights, weights]
    assert_contract(a.merge(b), X[:80], both)
    later = np.r_[both * 0.5 ** (20 / 30), aged(np.ones(20), 30)]
    for pca in a.merge(b), xpca.load(tmp_path / "pca.npz"):
        assert_contract(pca.partial_fit(X[80:]), X, later)
    with pytest.raises(ValueError, match="equal halflife can be merged, not 30 and None"):
        a.merge(IncrementalPCA(2).fit(X))


def test_a_new_halflife_applies_to_later_rows(rng):
    X = drifting(rng, 60, 4)
    pca = IncrementalPCA(2).partial_fit(X[:40]).set_params(halflife=20).partial_fit(X[40:])
    assert_contract(pca, X, np.r_[np.full(40, 0.5), aged(np.ones(20), 20)])


@pytest.mark.parametrize("halflife", [0, -1, np.nan, "10", True])
def test_a_bad_halflife(halflife, iris):
    with pytest.raises(ValueError, match="halflife must be"):
        IncrementalPCA(halflife=halflife).partial_fit(iris)


@pytest.mark.shared_out
@pytest.mark.parametrize(
    "options", [{}, {"halflife": 150, "standardize": True}, {"halflife": 150, "center": False}]
)
def test_a_reading_after_each_batch(options, place, dtype, rng, monkeypatch):
    monkeypatch.setattr(stream, "GATHERED_ROWS", 100)
    X = with_spectrum(rng, 480, 320, 1 / np.arange(1, 100), mean=1).astype(dtype)
    pca, stops = IncrementalPCA(3, **options), [60, 61, 150, 240, 330, 450, 480]
    for start, stop in zip([0, *stops], stops, strict=False):
        weights = aged(np.ones(stop), options.get("halflife", np.inf))
        assert_contract(pca.partial_fit(place(X[start:stop])), X[:stop], weights)
    assert_noise(pca, X, weights)


@pytest.mark.parametrize("copies", [1, 12])
@pytest.mark.parametrize("excess", [1.002, 1.05, 3])
@pytest.mark.parametrize("others", [[], np.linspace(0.99, 0.5, 200)], ids=["none", "many"])
def test_a_direction_that_no_earlier_component_touches_is_found(copies, excess, others, rng):
    """The new rows lie in columns that were all zeros, so the last components are still exact."""
    old = with_spectrum(rng, 300, 900, np.r_[np.linspace(2, 1, 14), others] / 299**0.5)
    new = with_spectrum(rng, 30, 100, np.full(copies, excess) / 29**0.5)
    X = np.block([[old, np.zeros((300, 100))], [np.zeros((30, 900)), new]]).astype("float32")
    pca = IncrementalPCA(14).fit(X[:300])
    assert_contract(pca.partial_fit(X[300:]), X)


def test_new_parameters_and_merges_between_readings(rng):
    X = decaying(rng, 400, 640)
    pca = IncrementalPCA(3).fit(X[:100])
    assert_contract(pca.partial_fit(X[100:150]), X[:150])
    pca = pca.merge(IncrementalPCA().partial_fit(X[150:200]))
    for stop, k in zip(range(250, 401, 50), (8, 0.4, 30, None), strict=True):
        pca.set_params(n_components=k, standardize=k == 8).partial_fit(X[stop - 50 : stop])
        assert_contract(pca, X[:stop])
    assert_allclose(to_numpy(pca.mean_), PCA(1).fit(X).mean_)
