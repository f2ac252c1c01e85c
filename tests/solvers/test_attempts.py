"""Each route is really taken, as the `xpca` logger tells it."""

import re

import numpy as np
import pytest

from xpca import PCA, IncrementalPCA, steps

from ..reference import assert_contract, assert_noise, decaying, massive, with_spectrum

COVARIANCE, GRAM = "covariance_eigh", "gram_eigh"
FIELDS = "solver", "precision", "test", "outcome"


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


def beside_a_sentinel(rng):
    X = decaying(rng, 6000, 400)
    X[0] = -99
    return X


PROVED, PROBED = (COVARIANCE, "float64", "proved"), (COVARIANCE, "float32", "probed")
RITZ = COVARIANCE, "float32", "Rayleigh-Ritz"
# The data, k, and the fields of each attempt.
ROUTES = {
    "small": (lambda rng: decaying(rng, 150, 4), 2, [PROVED]),
    "narrow": (single(lambda rng: decaying(rng, 70_000, 16)), 2, [PROVED]),
    "few of many": (lambda rng: massive(rng, 6000, 400), 3, [PROBED]),
    "faint noise": (single(steep), 6, [PROBED]),
    "mixed units": (mixed_units, None, [PROVED]),
    "null pairs": (one_hot, None, [PROVED]),
    "last pairs": (steep, None, [PROVED]),
    "a cautious bound": (
        lambda rng: steep(rng, 6000, 40),
        None,
        [(COVARIANCE, "float64", "probed")],
    ),
    "under a giant": (lambda rng: under_a_giant(rng, 1e-10), 5, [PROVED]),
    "wide": (single(lambda rng: decaying(rng, 150, 5000)), 5, [(GRAM, "float32", "probed")]),
    "wide, many": (single(lambda rng: decaying(rng, 100, 5000)), 60, [(GRAM, "float64", "proved")]),
    "good vectors": (single(beside_a_sentinel), 10, [RITZ]),
    "float32 falls short": (
        single(lambda rng: under_a_giant(rng, 1e-4, 6000, 400)),
        20,
        [PROBED, PROVED],
    ),
    "iterated": (
        single(lambda rng: rng.standard_normal((3000, 2000)) / np.arange(1, 2001)),
        5,
        [("krylov", "float32", "Rayleigh-Ritz")],
    ),
}


@pytest.mark.parametrize("case", ROUTES)
def test_the_route(case, attempts, rng):
    make, k, expected = ROUTES[case]
    X = make(rng)
    pca = PCA(k).fit(X)
    outcomes = ["rejected"] * (len(expected) - 1) + ["accepted"]
    for line, fields, outcome in zip(attempts, expected, outcomes, strict=True):
        assert tuple(line[name] for name in FIELDS) == (*fields, outcome)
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
def test_all_components_of_activations_take_one_product(place, products, rng):
    X = massive(rng, 6000, 400)
    assert_contract(PCA().fit(place(X)), X)
    assert sum(rows for rows, _ in products) == len(X)


def test_the_lines_read_as_the_docs_say(attempts, rng):
    X = rng.standard_normal((500, 400))
    IncrementalPCA(2).fit([X])
    PCA(2).fit(X)
    stream, fit = (line["line"] for line in attempts)
    ending = r"error: \S+ of what is allowed; accepted"
    assert re.fullmatch(f"stream in float64, by numpy on cpu; passes: 1; probed {ending}", stream)
    assert re.fullmatch(
        f"covariance_eigh in float64, by numpy on cpu; passes: 1; proved {ending}", fit
    )


def test_progress_changes_no_number(solver, iris, capsys):
    quiet, shown = (PCA(2, svd_solver=solver, progress=on).fit(iris) for on in (False, True))
    assert capsys.readouterr().err
    assert np.array_equal(quiet.components_, shown.components_)
