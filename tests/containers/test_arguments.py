"""Input that is easy to get slightly wrong."""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, IncrementalPCA

from ..backends import to_numpy
from ..reference import assert_contract, decaying

both = pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])


def test_masks_in_lists_are_never_dropped(iris):
    masked = np.ma.masked_equal(iris, 7.9)
    for X in [masked, masked], [list(masked), list(iris)], (iris, masked):
        with pytest.raises(ValueError, match="X has masked entries"):
            xpca.pca(X)
    with pytest.raises(ValueError, match="sample_weight has masked entries"):
        xpca.pca([iris, iris], sample_weight=[masked[:, 0]] * 2)
    with pytest.raises(ValueError, match="masked entry at row 281, column 0"):
        PCA(2).fit([list(iris), list(masked)])
    with pytest.raises(ValueError, match="is nan at row 281"):
        PCA(2).fit(np.stack([iris, iris]), sample_weight=[iris[:, 0], masked[:, 0]])


@pytest.mark.shared_out
@both
@pytest.mark.parametrize("shape", [(5,), (30, 1), (1, 5), ()])
def test_weights_broadcast(estimator, shape, place, iris, rng):
    X, weights = place(iris.reshape(30, 5, 4)), rng.integers(1, 4, shape)
    pca = estimator(2).fit(X, sample_weight=place(weights))
    assert_contract(pca, to_numpy(X), np.broadcast_to(weights, (30, 5)).ravel())
    with pytest.raises(ValueError, match=r"\(30,\), which does not broadcast .* \(30, 5\)"):
        pca.fit(X, sample_weight=np.ones(30))


@pytest.mark.parametrize("shape", [(4,), (3, 1), (12,)])
def test_gradients_reach_broadcast_weights(shape, rng):
    X = torch.tensor(decaying(rng, 12, 3)).reshape(3, 4, 3)
    weights = torch.tensor(1 + rng.random(shape), requires_grad=True)
    assert torch.autograd.gradcheck(lambda w: PCA(2).fit(X, sample_weight=w).loadings_, weights)


@both
@pytest.mark.views
@pytest.mark.places(where=lambda place: place.module == "torch" and place.has_float64)
@pytest.mark.parametrize("kind", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("shape", [(100, 6), (3000, 200), (40, 600)])
def test_float8_fits_as_half_precision_does(estimator, kind, shape, place, rng):
    X = place(decaying(rng, *shape, mean=0.3)).to(getattr(torch, kind))
    pca = estimator(3).fit(X)
    assert_contract(pca, to_numpy(X.float()))
    assert_allclose(to_numpy(pca.transform(X)), to_numpy(pca.transform(X.float())), atol=1e-5)


@both
@pytest.mark.parametrize("X", ["a.safetensors", Path("a.npy"), ["a.npy", "b.npy"], [Path("a")]])
def test_a_path_is_not_data(estimator, X, iris):
    for call in estimator(2).fit, estimator(2).fit(iris).transform, xpca.pca:
        with pytest.raises(ValueError, match=r"a path is not data.*mmap_mode"):
            call(X)
    with pytest.raises(ValueError, match="a path is not data"):
        estimator(2).fit(lambda: ["a.npy"])


@pytest.mark.parametrize("value", [None, "auto"])
def test_an_unused_parameter_may_hold_anything(value, iris):
    assert_contract(PCA(2, svd_solver="randomized", n_oversamples=value).fit(iris), iris)
