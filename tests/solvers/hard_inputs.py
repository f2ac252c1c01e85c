"""Seeded inputs of the kinds that make products round badly, in random combinations."""

import numpy as np

from ..reference import with_spectrum


def smooth(rng, n, d):
    rank = min(n - 1, d)
    return with_spectrum(rng, n, d, np.arange(1, rank + 1) ** -rng.choice([0, 0.5, 1, 2, 3]))


def one_hot(rng, n, d):
    sizes = np.diff([0, *np.unique(rng.integers(1, d, 3)), d])
    return np.hstack([np.eye(size)[rng.integers(size, size=n)] for size in sizes])


def two_valued(rng, n, d):
    return np.where(smooth(rng, n, d) > 0, *rng.uniform(-2, 2, 2))


def repeated_rows(rng, n, d):
    return rng.standard_normal((6, d))[np.sort(rng.integers(6, size=n))]


def repeated_columns(rng, n, d):
    """A few groups of equal columns, which nearly agree with each other."""
    common = rng.choice([-1, 1], (n, 1)) * np.where(
        rng.random((n, 3)) < 10 ** rng.uniform(-3, -1), -1, 1
    )
    return (common * rng.uniform(1, 1.1, 3))[:, np.arange(d) % 3]


def low_rank(rng, n, d):
    return with_spectrum(rng, n, d, 0.3 ** np.arange(min(4, d - 1, n - 1)))


def massive_rows(rng, X):
    X[:: rng.choice([48, 500]), rng.integers(X.shape[1], size=3)] += X.std() * 10 ** rng.uniform(
        2, 4
    )


def mixed_scales(rng, X):
    X *= 10 ** rng.uniform(-3, 3, X.shape[1])


def dependent_columns(rng, X):
    X[:, -1] = X[:, : rng.integers(1, X.shape[1])].sum(axis=1)


def offsets(rng, X):
    X += X.std(axis=0) * 10 ** rng.uniform(-1, 3)


BASES = [smooth, smooth, one_hot, two_valued, repeated_rows, repeated_columns, low_rank]
TWISTS = [massive_rows, mixed_scales, dependent_columns, offsets]
SHAPES = [(70_000, 6), (70_000, 24), (6000, 60), (2500, 260), (60, 3000), (300, 700), (40, 12)]


def hard_input(seed):
    """A description, the data, and a number of components."""
    rng = np.random.default_rng(seed)
    base, (n, d) = BASES[rng.integers(len(BASES))], SHAPES[rng.integers(len(SHAPES))]
    X, twists = base(rng, n, d), [twist for twist in TWISTS if rng.random() < 0.3]
    for twist in twists:
        twist(rng, X)
    dtype = rng.choice(["float32", "float32", "float64"])
    k = rng.choice([1, 2, 5, max(1, min(n, d) // 8), min(n, d)])
    names = " ".join(step.__name__ for step in (base, *twists))
    return f"{names} {n} x {d} {dtype} k={k}", X.astype(dtype), int(k)
