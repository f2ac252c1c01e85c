"""Everyday fits on default settings: each kind of table, in both precisions, for four choices of k.

Nothing should be tuned to one of them. The figures that count are the mean and the worst case.
"""

from functools import partial
from statistics import geometric_mean

import numpy as np
import sklearn.datasets
import sklearn.decomposition
from sklearn.feature_extraction.image import extract_patches_2d

import xpca

from ..reference import prepared, singular_values, with_spectrum
from . import activations
from .report import line, table
from .timing import race

TOKENS = 16_384  # that are cached for each model; the seed chooses among them
FEW = 10  # components, or a quarter of the side if that is less
MISS = ", but xpca missed the contract"
HEADER = ["Table", "n x d", "Type", "A few", "Half", "0.99", "All"]


def tokens(source, n, rng):
    return activations.cached(source, TOKENS).numpy()[np.sort(rng.permutation(TOKENS)[:n])]


def patches(rng):
    """Grey squares from scikit-learn's photographs (danielbuechele, vultilion; CC BY 2.0)."""
    cut = partial(extract_patches_2d, max_patches=15_000, random_state=rng.integers(2**32))
    photos = sklearn.datasets.load_sample_images().images
    return np.concat([cut(photo.mean(axis=2), (16, 16)) for photo in photos]).reshape(-1, 256)


def one_hot(rng, n=150_000):
    levels = [np.eye(m)[rng.choice(m, n, p=rng.dirichlet(np.full(m, 3)))] for m in (3, 7, 12, 25)]
    return np.hstack([*levels, rng.standard_normal((n, 10)) * 10 ** rng.uniform(-1, 1, 10)])


def mixed_units(n, d, rng):
    """Correlated columns whose units span six decades, with means of up to 100 deviations."""
    X = rng.standard_normal((n, 5)) @ rng.standard_normal((5, d)) / 2 + rng.standard_normal((n, d))
    return (X + 10 ** rng.uniform(-1, 2, d)) * 10 ** rng.uniform(-2, 4, d)


def factors(rng, n=50_000, d=100):
    return rng.standard_normal((n, d)) / np.arange(1, d + 1) @ rng.standard_normal((d, d))


def steep(rng, n=30_000, d=300):
    return with_spectrum(rng, n, d, np.arange(1, d + 1) ** -2.0)


def classic(name, rng):
    return getattr(sklearn.datasets, f"load_{name}")().data


TABLES = {
    "distilgpt2": partial(tokens, activations.gpt2_residual, 12_288),
    "distilbert": partial(tokens, activations.distilbert_output, 8192),
    "patches": patches,
    "one-hot": one_hot,
    "mixed units": partial(mixed_units, 60_000, 40),
    "factors": factors,
    "steep": steep,
    "few rows": partial(tokens, activations.gpt2_residual, 300),
    "wide, mixed units": partial(mixed_units, 200, 5000),
    **{name: partial(classic, name) for name in ("iris", "wine", "breast_cancer", "digits")},
}


def choices_of_k(side):
    return min(FEW, side // 4), side // 2, 0.99, None


def inputs(seed, scale=1):
    """Each table's name, and its values in each precision."""
    for name, make in TABLES.items():
        X = make(np.random.default_rng(seed))
        X = X[: max(200, int(len(X) * scale))]
        for dtype in "float32", "float64":
            yield name, np.ascontiguousarray(X, dtype)


def lines(seed, scale):
    """Speed-ups over scikit-learn as a Markdown table, line by line, and then their summary."""
    yield table(HEADER)
    speed_ups, misses = {}, {"xpca": 0, "scikit-learn": 0}
    for name, X in inputs(seed, scale):
        expected, cells = singular_values(prepared(X)), []
        for k in choices_of_k(min(X.shape)):
            fits = {"xpca": xpca.PCA(k).fit, "scikit-learn": sklearn.decomposition.PCA(k).fit}
            results = race(
                {who: partial(fit, X) for who, fit in fits.items()}, expected, dtype=X.dtype
            )
            for who, result in results.items():
                misses[who] += not result.accurate
            ours, theirs = results.values()
            speed_up = speed_ups[f"{name}, {X.dtype}, k={k}"] = theirs.seconds / ours.seconds
            marks = " ✗" * (not theirs.accurate) + MISS * (not ours.accurate)
            cells.append(f"{speed_up:.2f}x{marks}")
        yield line([name, "{:,} x {:,}".format(*X.shape), X.dtype, *cells])

    worst = min(speed_ups, key=speed_ups.get)
    yield f"\nOver {len(speed_ups)} fits with seed {seed}:"
    yield f"- geometric mean: {geometric_mean(speed_ups.values()):.2f}x"
    yield f"- worst: {speed_ups[worst]:.2f}x ({worst})"
    yield "- outside the contract (✗): " + ", ".join(f"{who} {n}" for who, n in misses.items())
