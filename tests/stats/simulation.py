"""Designs whose truth is known, for the tests and for the tables in docs/stats.md.

`python -m tests.stats.simulation` prints those tables.
"""

from functools import cache, partial

import numpy as np
from sklearn import datasets
from sklearn.feature_extraction.image import extract_patches_2d
from statsmodels import datasets as statsmodels_datasets

from xpca import PCA, stats

from .tables import with_gaps

NEW_ROWS = 2000


@cache
def real_table(name):
    if name == "image patches":
        image = datasets.load_sample_image("china.jpg") / 255
        return extract_patches_2d(image, (6, 6), max_patches=3000, random_state=0).reshape(3000, -1)
    if name in ("anes96", "randhie", "star98"):
        return getattr(statsmodels_datasets, name).load().data.to_numpy(float)
    return getattr(datasets, f"load_{name.replace(' ', '_')}")().data


# Choosing k


def factors(rng, n, d, rank, unequal=False, variances=None, gaps=0.0):
    """A table and its rank. The loadings are standard normal, unless `variances` are given."""
    loadings = rng.normal(size=(rank, d))
    if variances:
        loadings = np.linalg.qr(loadings.T).Q.T * np.sqrt(variances)[:, None]
    noise = rng.normal(size=(n, d)) * (rng.uniform(0.3, 2, d) if unequal else 1)
    return with_gaps(rng, rng.normal(size=(n, rank)) @ loadings + noise, gaps), rank


RANKS = {
    "2,000 x 20, rank 3": partial(factors, n=2000, d=20, rank=3),
    "2,000 x 20, rank 3, unequal noise": partial(factors, n=2000, d=20, rank=3, unequal=True),
    "40 x 300, rank 4": partial(factors, n=40, d=300, rank=4),
    "40 x 300, rank 4, unequal noise": partial(factors, n=40, d=300, rank=4, unequal=True),
    "15 x 100, rank 3": partial(factors, n=15, d=100, rank=3),
    "60 x 12, rank 3, unequal noise": partial(factors, n=60, d=12, rank=3, unequal=True),
    "30 x 10, rank 2": partial(factors, n=30, d=10, rank=2),
    "500 x 20, variances 20, 5 and 1": partial(factors, n=500, d=20, rank=3, variances=[20, 5, 1]),
    "200 x 50, variances 20, 5 and 2": partial(factors, n=200, d=50, rank=3, variances=[20, 5, 2]),
    "60 x 300, variances 100, 40 and 15": partial(
        factors, n=60, d=300, rank=3, variances=[100, 40, 15]
    ),
    "300 x 30, rank 4, unequal noise, 30% gaps": partial(
        factors, n=300, d=30, rank=4, unequal=True, gaps=0.3
    ),
    "500 x 20, no structure": partial(factors, n=500, d=20, rank=0),
    "30 x 10, no structure, unequal noise": partial(factors, n=30, d=10, rank=0, unequal=True),
}


def share_with_true_rank(rng, design, tables, standardize=True):
    made = (design(rng) for _ in range(tables))
    return np.mean([stats.cross_validate(X, standardize=standardize)[0] == k for X, k in made])


# Limits. A design gives a model, its ordinary rows, and new ones.


def simulated(rng, n, d, k, falling=False, freedom=None, gaps=0.0, new_gaps=0.0):
    """Three components stand above noise of 1, unless the deviations are `falling` as 1 / j."""
    deviations = 1 / np.arange(1, d + 1) if falling else np.sqrt([20, 10, 5, *[1] * (d - 3)])
    X = rng.normal(size=(n + NEW_ROWS, d)) * deviations @ np.linalg.qr(rng.normal(size=(d, d))).Q
    if freedom:  # the multivariate t distribution
        X /= np.sqrt(rng.chisquare(freedom, (len(X), 1)) / freedom)
    pca = PCA(k, missing="impute" if gaps else "error")
    return pca, with_gaps(rng, X[:n], gaps), with_gaps(rng, X[n:], new_gaps)


def real(rng, name, n, k, standardize=True):
    X = rng.permutation(real_table(name))
    return PCA(k, standardize=standardize), X[:n], X[n : n + NEW_ROWS]


LIMITS = {
    "2,000 x 20, k=3": partial(simulated, n=2000, d=20, k=3),
    "30 x 30, k=3": partial(simulated, n=30, d=30, k=3),
    "30 x 30, k=7, deviations 1/j": partial(simulated, n=30, d=30, k=7, falling=True),
    "100 x 100, k=25": partial(simulated, n=100, d=100, k=25),
    "500 x 384, k=100, deviations 1/j": partial(simulated, n=500, d=384, k=100, falling=True),
    "50 x 200, k=3": partial(simulated, n=50, d=200, k=3),
    "500 x 20, k=3, t with 3 degrees": partial(simulated, n=500, d=20, k=3, freedom=3),
    "30 x 30, k=3, t with 5 degrees": partial(simulated, n=30, d=30, k=3, freedom=5),
    "500 x 10, k=3, 30% imputed": partial(simulated, n=500, d=10, k=3, gaps=0.3),
    "the same, with 30% gaps in the new rows": partial(
        simulated, n=500, d=10, k=3, gaps=0.3, new_gaps=0.3
    ),
    "wine, 60 x 13, k=3": partial(real, name="wine", n=60, k=3),
    "breast cancer, 200 x 30, k=7": partial(real, name="breast cancer", n=200, k=7),
    "digits, 100 x 64, k=16": partial(real, name="digits", n=100, k=16, standardize=False),
    "image patches, 200 x 108, k=25": partial(
        real, name="image patches", n=200, k=25, standardize=False
    ),
    "star98, 100 x 22, k=5": partial(real, name="star98", n=100, k=5),
    "randhie, 1,000 x 10, k=2": partial(real, name="randhie", n=1000, k=2),
}


def false_alarms(rng, design, fits, alpha):
    """The shares of new rows beyond the limits of T² and of Q, on average over the fits."""
    shares = []
    for _ in range(fits):
        pca, X, new = design(rng)
        limits, rows = stats.control_limits(pca.fit(X), X, alpha), stats.samples(pca, new)
        shares.append([np.mean(rows.t2 > limits.t2), np.mean(rows.q > limits.q)])
    return np.mean(shares, axis=0)


if __name__ == "__main__":
    for name, design in RANKS.items():
        share = share_with_true_rank(np.random.default_rng(1), design, 100)
        print(f"| {name} | {share:.0%} |", flush=True)
    for name, design in LIMITS.items():
        shares = [false_alarms(np.random.default_rng(1), design, 200, a) for a in (0.05, 0.01)]
        print(f"| {name} |", *(f"{100 * x:.1f} |" for x in np.ravel(shares)), flush=True)
