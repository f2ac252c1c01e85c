"""The accuracy contract, checked against a float64 SVD that shares no code with xpca."""

import hashlib
import tracemalloc

import numpy as np

from .backends import to_numpy

KNOWN = {}  # singular values by matrix, since each solver and back end meets the same ones


def prepared(X, weights=None, center=True, standardize=False):
    """The matrix whose SVD defines the answer."""
    single, X = X.dtype == np.float32, np.asarray(X, np.float64).reshape(-1, X.shape[-1])
    w = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    X, w = (X, w) if weights is None else (X[w > 0], w[w > 0])

    def total(rows):
        # float64's contract needs pairwise sums, which NumPy makes only along a contiguous axis.
        return w @ rows if single else np.multiply(rows.T, w, order="C").sum(axis=1)

    centered = X - X[np.argmax(w)]
    for _ in range(1 if single else 2):
        centered -= total(centered) / w.sum()
    Z = centered if center else X
    if standardize:
        peak = np.where(centered.any(axis=0), np.abs(centered).max(axis=0), 1)
        scale = peak * np.sqrt(total((centered / peak) ** 2) / (w.sum() - 1))
        Z = Z / np.where(scale > 0, scale, 1)
    return Z if weights is None else Z * np.sqrt(w)[:, None]


def rtol_for(dtype):
    return 5e-5 if np.dtype(dtype) == np.float32 else 1e-8


def bound(reference, dtype):
    return rtol_for(dtype) * reference + 20 * float(np.finfo(dtype).eps) * reference[0]


def singular_values(Z):
    """Equal rows and columns are merged first: LAPACK's own sums round too much over many."""
    values = np.linalg.svd(_merged(_merged(Z).T).T, compute_uv=False)
    return np.pad(values, (0, min(Z.shape) - len(values)))


def _merged(Z):
    if 2 * len({row.tobytes() for row in Z[:2000]}) > len(Z[:2000]):
        return Z
    rows, counts = np.unique(Z, axis=0, return_counts=True)
    return rows * np.sqrt(counts)[:, None]


def misses(pca, X, weights=None):
    """Each value's error as a multiple of the contract's bound, and the reference values."""
    Z = prepared(X, weights, pca.center, pca.standardize)
    if pca.feature_weight is not None:
        Z = Z * np.sqrt(to_numpy(pca.feature_weight))
    values, components = to_numpy(pca.singular_values_), to_numpy(pca.components_)
    dtype, k, unit = components.dtype, len(values), max(Z.max(), -Z.min()) or 1.0
    Z, values = Z / unit, values.astype(float) / unit
    reference = _reference(Z, dtype)
    lengths = np.linalg.norm(components.astype(float) @ Z.T, axis=1)
    errors = np.maximum(abs(values - reference[:k]), abs(lengths - values))
    return errors / (bound(reference, dtype)[:k] + 1e-300), reference


def _reference(Z, dtype):
    key = Z.shape, dtype, hashlib.sha256(np.ascontiguousarray(Z)).digest()
    if key not in KNOWN and dtype == np.float32:  # a float64 product is good to 1e-8, and quicker
        tall = Z if len(Z) >= Z.shape[1] else Z.T
        KNOWN[key] = np.sqrt(np.maximum(np.linalg.eigvalsh(tall.T @ tall)[::-1], 0))
    elif key not in KNOWN:
        KNOWN[key] = singular_values(Z)
    return KNOWN[key].copy()


def assert_contract(pca, X, weights=None):
    errors, reference = misses(pca, X, weights)
    components = to_numpy(pca.components_)
    eps, k, components = np.finfo(components.dtype).eps, len(errors), components.astype(float)
    assert errors.max() <= 1
    assert np.abs(components @ components.T - np.eye(k)).max() <= 100 * eps
    shares = reference[:k] ** 2 / ((reference**2).sum() or 1)
    np.testing.assert_allclose(to_numpy(pca.explained_variance_ratio_), shares, 2e-4, 1e-6)


def assert_noise(pca, X, weights=None):
    """Within 1% of the reference, or else the reference is within what the input's type rounds."""
    Z = prepared(X, weights, pca.center, pca.standardize)
    k, (n, d), unit = pca.n_components_, Z.shape, np.abs(Z).max() or 1.0
    count = n if weights is None else np.sum(weights)
    axes_left = min(max(count, n), d) - k
    squares = singular_values(Z / unit) ** 2
    found = (np.sqrt(to_numpy(pca.noise_variance_).astype(float)) / unit) ** 2
    found, expected = found * axes_left * (count - 1), squares[k:].sum()

    # Each value was rounded to be stored, at its own size and so with its mean.
    stored = np.square(prepared(X, weights, False, pca.standardize) / unit).sum()
    eps = float(np.finfo(X.dtype).eps)
    rounding = eps**2 * (stored + 20**2 * squares.sum())
    if found == 0:
        assert expected <= 4 * rounding
    else:
        floor = 20 * np.finfo(float).eps * np.sqrt(squares.sum())
        assert abs(np.sqrt(found) - np.sqrt(expected)) <= 0.005 * np.sqrt(expected) + floor


def with_spectrum(rng, n, d, values, mean=0.0):
    """Rows whose centred singular values are `values` times sqrt(n - 1)."""
    left = rng.standard_normal((n, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((d, len(values))))[0]
    return (left * values * np.sqrt(n - 1)) @ right.T + mean


def decaying(rng, n, d, mean=1.0):
    return with_spectrum(rng, n, d, np.arange(1, min(n - 1, d) + 1) ** -0.5, mean)


def massive(rng, n=10_000, d=768):
    """Like a language model's activations: every 48th row is huge in three columns."""
    X = rng.standard_normal((n, d)) / np.arange(1, d + 1) ** 0.5
    X = X @ np.linalg.qr(rng.standard_normal((d, d)))[0]
    sizes = np.array([300, 600, 1000]) * (1 + 0.01 * rng.standard_normal((len(X[::48]), 3)))
    X[::48, [1, d // 3, d // 2]] += sizes * X.std()
    return X.astype("float32")


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
