"""The accuracy contract, checked against a float64 SVD that shares no code with xpca."""

import hashlib
import tracemalloc

import array_api_compat as compat
import numpy as np

from .backends import to_numpy

EPS = np.finfo(float).eps
KNOWN = {}  # the latest decompositions, since each solver and back end meets the same matrices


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


def _decomposed(pca, X, weights):
    """The matrix of that fit, scaled to a largest entry of 1, and the scale."""
    Z = prepared(X, weights, pca.center, pca.standardize)
    if pca.feature_weight is not None:
        Z = Z * np.sqrt(to_numpy(pca.feature_weight))
    unit = max(Z.max(), -Z.min()) or 1.0
    return Z / unit, unit


def _reference(Z, dtype, k):
    """All the singular values, and at least the first k axes that are not null."""
    key = Z.shape, dtype, k, hashlib.sha256(np.ascontiguousarray(Z)).digest()
    if key not in KNOWN:
        if len(KNOWN) > 20:
            del KNOWN[next(iter(KNOWN))]
        KNOWN[key] = (dtype == np.float32 and _by_product(Z, k)) or _by_svd(Z, k)
    return KNOWN[key]


def _by_product(Z, k):
    """This is quicker, and good enough for float32 unless the spectrum is steep."""
    tall = Z if len(Z) >= Z.shape[1] else Z.T
    squares, vectors = np.linalg.eigh(tall.T @ tall)
    values, vectors = np.sqrt(np.maximum(squares[::-1], 0)), vectors[:, ::-1][:, :k]
    if not values[k - 1] > 1e-4 * values[0]:
        return None
    return values, (vectors if tall is Z else tall @ vectors / values[:k]).T


def _by_svd(Z, k):
    rows = _merged(Z)
    rows = np.linalg.qr(rows, mode="r") if len(rows) > Z.shape[1] else rows
    return singular_values(Z), np.linalg.svd(rows, full_matrices=False).Vh[:k]


def _turns(components, axes, values, Z, dtype, roundings=20):
    """For each axis above its columns' rounding, sin(angle) * gap as a multiple of its bound."""
    k = len(axes)
    own = np.sqrt(axes**2 @ np.square(Z).sum(axis=0))
    real = values[:k] > roundings * np.finfo(dtype).eps * own + 1e-300
    steps = -np.diff(np.r_[np.inf, values**2, 0 if len(values) < Z.shape[1] else -np.inf])
    nearest, values = np.minimum(steps[:k], steps[1 : k + 1])[real], values[:k][real]
    found, axes = components[:k][real], axes[real]
    sines = np.linalg.norm(found - (found * axes).sum(axis=1, keepdims=True) * axes, axis=1)
    # No method in float64, the reference included, places an axis better than the second term.
    allowed = (5e-4 if dtype == np.float32 else 1e-5) + 40 * EPS * values[:1] / values
    return sines * np.minimum(1, nearest / values**2) / allowed


def _has_float64(x):
    if compat.is_torch_array(x):
        return x.device.type != "mps"
    if compat.is_jax_array(x):
        return x.device.platform == "cpu" or x.dtype == np.float64  # a CPU's go by way of NumPy
    return "no_float64" not in str(x.device)


def assert_contract(pca, X, weights=None):
    Z, unit = _decomposed(pca, X, weights)
    values, components = to_numpy(pca.singular_values_), to_numpy(pca.components_)
    dtype, k = components.dtype, len(values)
    values, components = values.astype(float) / unit, components.astype(float)
    reference, axes = _reference(Z, dtype, k)

    lengths = np.linalg.norm(components @ Z.T, axis=1)
    errors = np.maximum(abs(values - reference[:k]), abs(lengths - values))
    assert (errors / (bound(reference, dtype)[:k] + 1e-300)).max() <= 1
    # Without float64, centring rounds too, so only a larger component has its axis to the bound.
    roundings = 20 if _has_float64(pca.components_) else 2000
    assert _turns(components, axes, reference, Z, dtype, roundings).max(initial=0) <= 1
    assert np.abs(components @ components.T - np.eye(k)).max() <= 100 * np.finfo(dtype).eps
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
