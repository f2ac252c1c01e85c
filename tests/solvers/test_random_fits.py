"""Seeded fits over shapes, units, offsets, massive rows, ties, options, weights and threads.

`XPCA_SEEDS=5000 python -m pytest tests/solvers/test_random_fits.py` runs them at length.
"""

import os
from importlib import import_module

import numpy as np
import pytest

from xpca import PCA, IncrementalPCA

from ..backends import PLACES
from ..reference import assert_contract, assert_noise, with_spectrum
from . import hard_inputs

SEEDS = range(int(os.environ.get("XPCA_SEEDS", 30)))
# Rare inputs, which run however few the seeds are.
MASSIVE_FIRST_ROW, WIDE_REPEATED_COLUMNS = 261, 834
FAINT_AXIS_BESIDE_NULL_ONES, NULL_AXIS_BESIDE_CONSTANT_COLUMNS = 1045, 2356
MATRIX_AT_THE_LIMIT_OF_FLOAT64 = 1138
# These take branches that the first thirty seeds miss.
RARE_BRANCHES = 37, 48, 54, 58
NULL_AXIS_TILTED_BY_THE_QR, DEPENDENT_AXES_OF_WIDE_ROWS = 8, 794


def power_law(rng, n, d):
    X = rng.standard_normal((n, d)) * np.arange(1, d + 1) ** -rng.uniform(0, 3)
    return X @ np.linalg.qr(rng.standard_normal((d, d)))[0] if d < 500 and rng.random() < 0.5 else X


def ties(rng, n, d):
    """A few levels, each repeated exactly or nearly."""
    rank = min(n - 1, d, 200)
    levels = 10 ** rng.uniform(-4, 0, rng.integers(1, 5))
    spread = rng.choice([0, 1e-7, 1e-4]) * rng.random(rank)
    return with_spectrum(rng, n, d, rng.choice(levels, rank) * (1 + spread))


def faint_noise(rng, n, d):
    return hard_inputs.low_rank(rng, n, d) + 10 ** rng.uniform(-12, -1) * rng.standard_normal(
        (n, d)
    )


def coin_flips(rng, n, d):
    return rng.choice([rng.choice([-1.0, 0.0]), 1.0], (n, d))


def a_few_large_columns(rng, X):
    count = rng.integers(1, min(20, X.shape[1]))
    X[:, :count] = rng.standard_normal((len(X), count)) * X.std() * 10 ** rng.uniform(2, 7, count)


def one_massive_row(rng, X):
    X[rng.integers(3)] = X.std() * 10 ** rng.uniform(2, 5)


def constant_columns(rng, X):
    X[:, rng.integers(X.shape[1], size=2)] = rng.choice([0, 0.1])


BASES = [*hard_inputs.BASES, power_law, power_law, ties, ties, faint_noise, coin_flips]
TWISTS = [*hard_inputs.TWISTS, a_few_large_columns, one_massive_row, constant_columns]
# The large ones have enough elements for threads.
SHAPES = [(60, 12), (400, 50), (20, 90), (200, 550), (3000, 150), (900, 400), (20_000, 30)] * 2
SHAPES += [(280_000, 8), (9000, 260), (160, 14_000)]


def random_fit(seed):
    """A description, the data, its weights, the parameters and a number of threads."""
    rng = np.random.default_rng(seed)
    n, d = (round(size * rng.uniform(1, 1.2)) for size in SHAPES[rng.integers(len(SHAPES))])
    base, twists = BASES[rng.integers(len(BASES))], [t for t in TWISTS if rng.random() < 0.2]
    X = base(rng, n, d)
    for twist in twists:
        twist(rng, X)
    X = X.astype(rng.choice(["float32", "float64"]))

    weights = None
    if rng.random() < 0.25:
        weights = rng.integers(4, size=n) * 10 ** rng.uniform(0, rng.choice([0, 3]), n)
    side = min(n if weights is None else np.count_nonzero(weights), d)
    counts = [1, 2, 4, 1 + side // 20, 1 + side // 8, side // 2, side - 1, None, None, 0.9, 0.9999]
    parameters = {
        "n_components": counts[rng.integers(len(counts))],
        "center": bool(rng.random() < 0.75),
        "standardize": bool(rng.random() < 0.15),
        "svd_solver": str(rng.choice(["auto", "krylov", "full"], p=[0.7, 0.2, 0.1])),
    }
    names = " ".join(step.__name__ for step in (base, *twists))
    return f"{names} {n} x {d} {X.dtype}", X, weights, parameters, int(rng.integers(1, 5))


@pytest.mark.parametrize("seed", sorted({*SEEDS, *RARE_BRANCHES, MASSIVE_FIRST_ROW}))
def test_the_values_the_axes_and_the_noise_are_those_of_an_svd(seed, monkeypatch):
    name, X, weights, parameters, threads = random_fit(seed)
    print(name, parameters, f"weighted: {weights is not None}, threads: {threads}")
    monkeypatch.setattr("xpca._threads.available", lambda: threads)
    pca = PCA(**parameters).fit(X, sample_weight=weights)
    assert_contract(pca, X, weights)
    assert_noise(pca, X, weights)


@pytest.mark.parametrize(
    "seed", sorted({*SEEDS[::3], *RARE_BRANCHES, MASSIVE_FIRST_ROW, WIDE_REPEATED_COLUMNS})
)
def test_the_same_in_batches(seed, monkeypatch):
    """Weights need a list. Otherwise it is a shuffled loader, whose wide rows are never held."""
    name, X, weights, parameters, threads = random_fit(seed)
    print(name, parameters, f"weighted: {weights is not None}, threads: {threads}")
    monkeypatch.setattr("xpca._solvers.solve.WIDEST_UNSEEN", (len(X), len(X)))
    monkeypatch.setattr("xpca._data.batches.THREADED_SIZE", 1)
    rng = np.random.default_rng(seed)

    def cut(X):
        return np.split(X, np.sort(rng.integers(len(X), size=5)))

    batches = cut(X) if weights is not None else lambda: cut(rng.permutation(X))
    monkeypatch.setattr("xpca._threads.available", lambda: threads)
    pca = PCA(**parameters).fit(batches, sample_weight=weights)
    assert_contract(pca, X, weights)
    assert_noise(pca, X, weights)


@pytest.mark.parametrize(
    "seed",
    sorted(
        {
            *SEEDS[1::3],
            *RARE_BRANCHES,
            FAINT_AXIS_BESIDE_NULL_ONES,
            NULL_AXIS_BESIDE_CONSTANT_COLUMNS,
            MATRIX_AT_THE_LIMIT_OF_FLOAT64,
        }
    ),
)
def test_the_same_as_a_stream(seed):
    """A result is read half way, so that the second half starts from it."""
    name, X, weights, parameters, _ = random_fit(seed)
    X = X[:, :600]  # so that the matrix stays small
    del parameters["svd_solver"]
    print(name, parameters, f"weighted: {weights is not None}")
    pca, cuts = IncrementalPCA(**parameters), np.random.default_rng(seed).integers(len(X), size=5)
    for number, rows in enumerate(np.split(np.arange(len(X)), np.sort(cuts))):
        pca.partial_fit(X[rows], sample_weight=None if weights is None else weights[rows])
        if number == 3 and pca.n_samples_seen_ > X.shape[1]:
            assert pca.n_components_
    assert_contract(pca, X, weights)
    assert_noise(pca, X, weights)


@pytest.mark.skipif(not PLACES["pretend-cuda"].available, reason="a card is here")
@pytest.mark.parametrize(
    "seed", sorted({*SEEDS[2::6], NULL_AXIS_TILTED_BY_THE_QR, DEPENDENT_AXES_OF_WIDE_ROWS})
)
def test_the_same_streamed_through_a_card(seed, monkeypatch):
    """Every other card has slow float64, and so tries float32 first."""
    name, X, weights, parameters, _ = random_fit(seed)
    print(name, parameters, f"weighted: {weights is not None}")
    monkeypatch.setattr("xpca._data.sent._room", lambda rows: 0)
    monkeypatch.setattr("xpca._data.sent.PART_SIZE", max(2**10, X.size // 4))
    with import_module("tests.pretend_cuda").card(capability=(8, 6) if seed // 6 % 2 else (9, 0)):
        pca = PCA(**parameters, device="cuda").fit(X, sample_weight=weights)
    assert_contract(pca, X, weights)
    assert_noise(pca, X, weights)
