"""The iterative solver on the spectra that trouble it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, AccuracyWarning

from ..backends import to_numpy
from ..reference import assert_contract, assert_noise, decaying, prepared, with_spectrum
from .test_random_fits import random_fit

INDEX = np.arange(1, 301)
SPECTRA = {
    "decaying": (INDEX**-0.5, 20),
    "flat": (1 - INDEX / 3000, 10),
    "steep": (0.5**INDEX, 30),
    "rank 5": (np.arange(5, 0, -1), 20),
    "repeated beyond the block": (np.r_[np.ones(70), 0.5 * INDEX[:200] ** -0.5], 75),
    "nearly repeated": (np.r_[1 + 3e-4 * np.linspace(1, 0, 40), 0.3 / INDEX[:200]], 22),
    "all equal": (np.ones(300), 40),
    "one giant": (np.r_[3e3, INDEX[:-1] ** -0.5], 10),
}


@pytest.mark.shared_out
@pytest.mark.places(where=lambda place: place.name not in ("strict", "pretend-cuda"))  # too slow
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(("shape", "mean"), [((700, 400), 0.01), ((400, 700), 100)])
def test_spectra(place, dtype, spectrum, shape, mean, rng):
    values, k = SPECTRA[spectrum]
    X = with_spectrum(rng, *shape, values, mean).astype(dtype)
    assert_contract(PCA(k, svd_solver="krylov").fit(place(X)), X)


@pytest.mark.parametrize("seed", [48, 57])  # with these, Lanczos loses one on an Intel Xeon
def test_components_under_the_rounding_of_the_products_are_not_left_out(seed):
    values, k = SPECTRA["steep"]
    X = with_spectrum(np.random.default_rng(seed), 700, 400, values, 0.01).astype("float32")
    assert_contract(PCA(k, svd_solver="krylov").fit(X), X)


@pytest.mark.parametrize("d", [16, 300])
@pytest.mark.parametrize("giant", np.logspace(1, 7, 13))
def test_a_giant_component_above_close_ones(d, giant, rng):
    """Rounding at the giant's scale mixes the last wanted vector with the next one."""
    X = with_spectrum(rng, 600, d, np.r_[giant, 1, 0.99999, 0.999, 0.5 / INDEX[: d - 4]])
    for data in X, X.astype("float32"):
        assert_contract(PCA(2, svd_solver="krylov").fit(data), data)


@pytest.mark.parametrize("seed", range(5))
def test_an_outlier_above_low_rank_data(seed):
    X = with_spectrum(np.random.default_rng(seed), 500, 400, 1 / INDEX[:20])
    X[0] *= 1e4
    X = X.astype("float32")
    assert_contract(PCA(3, standardize=True, svd_solver="krylov").fit(X), X)


def test_an_invariant_subspace_on_the_axes(rng):
    X = np.zeros((300, 200))
    X[:, :3] = rng.standard_normal((300, 3))
    assert_contract(PCA(12, svd_solver="krylov").fit(X), X)


def test_one_seed_gives_one_answer_everywhere(place, rng):
    X = decaying(rng, 400, 300).astype("float32")
    rough = PCA(5, svd_solver="krylov", tol=0.05, random_state=3)
    expected = rough.fit(X).components_
    assert_allclose(to_numpy(rough.fit(place(X)).components_), expected, atol=2e-5)
    assert np.abs(rough.set_params(random_state=4).fit(X).components_ - expected).max() > 1e-4


@pytest.mark.parametrize("seed", [None, 1, np.random.default_rng, np.random.RandomState])
def test_seeds_repeat_and_global_state_is_left_alone(seed, rng):
    X, state = decaying(rng, 200, 150), np.random.get_state()[1].copy()
    fits = [
        PCA(3, svd_solver=name, random_state=seed(1) if callable(seed) else seed).fit(X)
        for name in ("randomized", "krylov")
    ]
    assert {pca.solver_ for pca in fits} == {"krylov"}
    assert_array_equal(fits[0].components_, fits[1].components_)
    assert_array_equal(np.random.get_state()[1], state)


@pytest.mark.parametrize("tol", [1e-2, 1e-11])
def test_tol_bounds_the_residual(tol, rng):
    X = decaying(rng, 600, 400)
    pca, Z = PCA(8, svd_solver="krylov", tol=tol).fit(X), prepared(X)
    V, squares = pca.components_.T, pca.singular_values_**2
    assert (np.linalg.norm(Z.T @ (Z @ V) - V * squares, axis=0) <= tol * squares).all()


def test_a_loose_tol_loosens_no_direct_solver(rng):
    X = decaying(rng, 1500, 600)
    assert_contract(PCA(8, svd_solver="covariance_eigh", tol=0.1).fit(X), X)


@pytest.fixture(scope="module")
def large_problem():
    """A table, and the share of its variance that each number of components keeps."""
    X = np.random.default_rng(0).standard_normal((1300, 1200)) / np.arange(1, 1201) ** 0.6
    squares = np.linalg.svd(prepared(X := X.astype("float32")), compute_uv=False) ** 2
    return X, np.cumsum(squares) / squares.sum()


@pytest.mark.parametrize(
    ("solver", "fraction"),
    [("auto", 0.4), ("krylov", 0.9), ("covariance_eigh", 0.4), ("gram_eigh", 0.9)],
)
def test_fractions_on_large_problems(solver, fraction, large_problem):
    X, kept = large_problem
    pca = PCA(fraction, svd_solver=solver).fit(X)
    assert pca.n_components_ == (kept <= fraction).sum() + 1
    assert_contract(pca, X)


@pytest.mark.places(where=lambda place: place.name in ("numpy", "pretend-cuda", "cuda"))
@pytest.mark.parametrize("seed", [333, 796, 911, 3265])  # faint noise, null axes and near ties
def test_an_iteration_that_stalls_is_settled_with_no_warning(place, seed):
    _, X, weights, parameters, _ = random_fit(seed)
    pca = PCA(**parameters | {"svd_solver": "krylov"}).fit(place(X), sample_weight=weights)
    assert_contract(pca, X, weights)
    assert_noise(pca, X, weights)


def test_running_out_of_steps_is_never_silent(monkeypatch, rng):
    X = rng.standard_normal((1000, 750))
    monkeypatch.setattr("xpca._solvers.lanczos.MOST_STEPS", 4)
    pca = PCA(40, svd_solver="krylov").fit(X)
    assert pca.solver_ == "covariance_eigh"
    assert_contract(pca, X)
    monkeypatch.setattr("xpca._backends.base.host_memory", lambda: 1.2e7)  # too little for a matrix
    with pytest.warns(AccuracyWarning, match="krylov.*No other solver fits"):
        assert PCA(40).fit(X).n_components_ == 40


@pytest.mark.parametrize(("decay", "outcomes"), [(0, "gave up, accepted"), (1, "accepted")])
def test_auto_iterates_on_decay_and_gives_up_on_noise(decay, outcomes, attempts, rng):
    X = rng.standard_normal((6000, 2000), dtype="float32")
    PCA(30).fit(X / np.arange(1, 2001, dtype="float32") ** (decay / 2))
    assert attempts[0]["solver"] == "krylov"
    assert ", ".join(line["outcome"] for line in attempts) == outcomes
