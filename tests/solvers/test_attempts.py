"""Each route is really taken, as the `xpca` logger tells it."""

import re

import numpy as np
import pytest

from xpca import PCA, AccuracyWarning, IncrementalPCA, steps
from xpca._solvers import lanczos

from ..reference import assert_contract, assert_noise, decaying, massive, with_spectrum

COVARIANCE, GRAM = "covariance_eigh", "gram_eigh"
FIELDS = "solver", "precision", "passes", "how", "polished", "outcome"


def single(make):
    return lambda rng: make(rng).astype("float32")


def mixed_units(rng, n=8000):
    return (decaying(rng, n, 30) + 5) * np.geomspace(1e-3, 1e4, 30)[rng.permutation(30)]


def one_hot(rng):
    return np.hstack([np.eye(m)[rng.integers(m, size=9000)] for m in (3, 7, 12)])


def steep(rng, n=6000, d=200):
    return with_spectrum(rng, n, d, np.arange(1, d + 1) ** -2.0)


def under_a_giant(rng, size, n=2000, d=120):
    return with_spectrum(rng, n, d, np.r_[1, size * (1 - np.arange(d - 1) / 1000)])


# The data, k, and for each attempt its fields. None stands for any value.
ROUTES = {
    "small": (lambda rng: decaying(rng, 150, 4), 2, [(COVARIANCE, "float64", 1, "proved", 0)]),
    "narrow": (
        single(lambda rng: decaying(rng, 70_000, 16)),
        2,
        [(COVARIANCE, "float64", 1, "proved", 0)],
    ),
    "few of many": (
        lambda rng: massive(rng, 6000, 400),
        32,
        [(COVARIANCE, "float32", 2, "measured", 0)],
    ),
    "mixed units": (mixed_units, None, [(COVARIANCE, "float64", 1, "proved", 0)]),
    "null pairs": (one_hot, None, [(COVARIANCE, "float64", 2, "measured", 3)]),
    "faint noise": (single(steep), 12, [(COVARIANCE, "float32", 2, "measured", 28)]),
    "last pairs": (steep, None, [(COVARIANCE, "float64", 2, "measured", None)]),
    "wide": (
        single(lambda rng: decaying(rng, 100, 5000)),
        5,
        [(GRAM, "float32", 3, "measured", 21)],
    ),
    "wide, many": (
        single(lambda rng: decaying(rng, 100, 5000)),
        60,
        [(GRAM, "float64", 3, "proved", 0)],
    ),
    "float32 falls short": (
        single(lambda rng: under_a_giant(rng, 1e-4, 6000, 400)),
        20,
        [(COVARIANCE, "float32", None, "measured", 36), (COVARIANCE, "float64", 1, "proved", 0)],
    ),
    "products fall short": (
        lambda rng: under_a_giant(rng, 1e-10),
        5,
        [(COVARIANCE, "float64", None, "measured", 21), ("full", "float64", None, None, None)],
    ),
}


@pytest.mark.parametrize("case", ROUTES)
def test_the_route(case, attempts, rng):
    make, k, expected = ROUTES[case]
    X = make(rng)
    pca = PCA(k).fit(X)
    outcomes = ["rejected"] * (len(expected) - 1) + ["accepted"]
    for line, fields, outcome in zip(attempts, expected, outcomes, strict=True):
        wanted = {n: x for n, x in zip(FIELDS, (*fields, outcome), strict=True) if x is not None}
        assert {name: line[name] for name in wanted} == wanted
        assert (line["error"] <= 1) == (outcome == "accepted")
    assert_contract(pca, X)
    assert_noise(pca, X)


@pytest.fixture
def products(monkeypatch):
    """The shapes of the blocks that are multiplied by themselves."""
    shapes, covariance = [], steps.covariance
    monkeypatch.setattr(
        steps, "covariance", lambda x, **options: shapes.append(x.shape) or covariance(x, **options)
    )
    return shapes


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.name in ("numpy", "torch"))
def test_all_components_of_activations_take_one_product(place, attempts, products, rng):
    X = massive(rng, 6000, 400)
    assert_contract(PCA().fit(place(X)), X)
    assert [(line["precision"], line["passes"]) for line in attempts] == [("float64", 1)]
    assert sum(rows for rows, _ in products) == len(X)


@pytest.mark.parametrize(("n_components", "kept"), [(2, 2), (None, 4), (0.95, 2), (0.99, 3)])
def test_a_small_ordinary_fit_needs_no_driver(monkeypatch, iris, n_components, kept):
    monkeypatch.setattr("xpca._estimators.pca.solve", None)
    pca = PCA(n_components).fit(iris)
    assert pca.n_components_ == kept
    assert_contract(pca, iris)


def test_the_driver_goes_on_from_a_small_fits_product(attempts, products, rng):
    X = mixed_units(rng, 500)
    assert_contract(PCA().fit(X), X)
    assert [(line["how"], line["passes"]) for line in attempts] == [("proved", 1)]
    assert products == [X.shape]


def test_only_the_last_pairs_of_a_steep_spectrum_are_polished(attempts, rng):
    PCA().fit(steep(rng))
    assert 0 < attempts[0]["polished"] < 100


def test_a_formed_matrix_is_iterated_on_for_a_few_values(monkeypatch, rng):
    X = decaying(rng, 1500, 700)
    monkeypatch.setattr("xpca._solvers.symmetric.whole_eigh", None)
    assert_contract(PCA(5, svd_solver=COVARIANCE).fit(X), X)


def test_the_lines_read_as_the_docs_say(attempts, monkeypatch, rng):
    X = rng.standard_normal((500, 400))
    IncrementalPCA(2).fit([X])
    monkeypatch.setattr(lanczos, "MAX_STEPS", 3)
    monkeypatch.setattr("xpca._solvers.driver.MOST_POLISHED", 0)
    with pytest.warns(AccuracyWarning):
        PCA(40, svd_solver="krylov").fit(X)
    error = r"measured error: \S+ of what is allowed, in component \d+"
    stream, krylov = (line["line"] for line in attempts)
    assert re.fullmatch(rf"stream in float64; passes: 1; {error}; accepted", stream)
    assert re.fullmatch(rf"krylov in float64; passes: \d+; polished: \d+; {error}; warned", krylov)
