"""The accuracy contract, checked against a float64 SVD that shares no code with xpca."""

import numpy as np

from .backends import to_numpy


def prepared(X, weights=None, center=True, standardize=False):
    """The matrix whose SVD defines the answer."""
    X = np.asarray(X, np.float64).reshape(-1, X.shape[-1])
    w = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    X, w = X[w > 0], w[w > 0]
    centered = X - X[np.argmax(w)]
    for _ in range(2):
        centered = centered - w @ centered / w.sum()
    Z = centered if center else X
    if standardize:
        peak = np.where(centered.any(axis=0), np.abs(centered).max(axis=0), 1)
        scale = peak * np.sqrt(w @ (centered / peak) ** 2 / (w.sum() - 1))
        Z = Z / np.where(scale > 0, scale, 1)
    return Z * np.sqrt(w)[:, None]


def bound(reference, dtype):
    rtol = 5e-5 if np.dtype(dtype) == np.float32 else 1e-8
    return rtol * reference + 20 * float(np.finfo(dtype).eps) * reference[0]


def scatter_miss(scatter, X):
    """The largest error in `scatter` as `X.T @ X`, relative to the diagonal."""
    X = np.asarray(X, np.float64)
    exact = X.T @ X
    lengths = np.sqrt(np.diag(exact))
    return (abs(to_numpy(scatter) - exact) / np.outer(lengths, lengths)).max()


def assert_contract(pca, X, weights=None):
    Z = prepared(X, weights, pca.center, pca.standardize)
    values, components = to_numpy(pca.singular_values_), to_numpy(pca.components_)
    dtype, k = components.dtype, len(values)
    unit = np.abs(Z).max() or 1.0
    Z, values, components = Z / unit, values.astype(float) / unit, components.astype(float)
    reference = np.linalg.svd(Z, compute_uv=False)
    allowed = bound(reference, dtype)[:k] + 1e-300

    assert (np.abs(values - reference[:k]) / allowed).max() <= 1
    assert (np.abs(np.linalg.norm(Z @ components.T, axis=0) - values) / allowed).max() <= 1
    assert np.abs(components @ components.T - np.eye(k)).max() <= 100 * np.finfo(dtype).eps
    shares = reference[:k] ** 2 / ((reference**2).sum() or 1)
    np.testing.assert_allclose(to_numpy(pca.explained_variance_ratio_), shares, 2e-4, 1e-6)


def with_spectrum(rng, n, d, values, mean=0.0):
    """Rows whose centred singular values are `values` times sqrt(n - 1)."""
    left = rng.standard_normal((n, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((d, len(values))))[0]
    return (left * values * np.sqrt(n - 1)) @ right.T + mean


def decaying(rng, n, d, mean=1.0):
    return with_spectrum(rng, n, d, np.arange(1, min(n - 1, d) + 1) ** -0.5, mean)
