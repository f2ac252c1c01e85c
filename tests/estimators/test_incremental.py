"""Streams give the one-shot answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, AccuracyWarning, IncrementalPCA, steps

from ..backends import assert_beside, to_numpy
from ..reference import assert_contract, decaying, with_spectrum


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
    calls, eigh = [], steps.eigh
    monkeypatch.setattr(steps, "eigh", lambda C: calls.append(1) or eigh(C))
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


def test_a_stream_warns_of_what_one_pass_cannot_resolve(rng):
    X = with_spectrum(rng, 300, 10, np.logspace(0, -12, 10))
    with pytest.warns(AccuracyWarning, match="single pass") as caught:
        IncrementalPCA().fit(iter([X]))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_array_can_be_read_again(dtype, rng):
    X = with_spectrum(rng, 20_000, 80, 0.1 ** np.arange(80.0)).astype(dtype)
    assert_contract(IncrementalPCA(12).fit(X), X)


def test_progress(capsys, iris):
    IncrementalPCA(2, progress=True).fit(np.split(iris, 3))
    assert "150 rows" in capsys.readouterr().err
    PCA(2, progress=True).fit(iris)
    assert "150/150" in capsys.readouterr().err
    PCA(2).fit(iris)
    assert capsys.readouterr() == ("", "")
