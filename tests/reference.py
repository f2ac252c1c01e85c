"""The accuracy contract, checked against a float64 SVD that shares no code with xpca."""

import hashlib
import tracemalloc
from collections import Counter
from functools import cached_property

import array_api_compat as compat
import numpy as np

from .backends import to_numpy

EPS = np.finfo(float).eps
KNOWN, KNOWN_BYTES = {}, 2**28  # the latest references, and the size of their matrices in all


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
    counts = Counter(row.tobytes() for row in np.add(Z, 0.0, order="C"))  # -0.0 + 0.0 is 0.0
    rows = np.frombuffer(b"".join(counts), Z.dtype).reshape(len(counts), -1)
    return rows * np.sqrt(list(counts.values()))[:, None]


class Reference:
    """The matrix of a fit, scaled to a largest entry of 1, and its decompositions."""

    def __init__(self, X, weights, center, standardize, feature_weight):
        Z = prepared(X, weights, center, standardize)
        if feature_weight is not None:
            Z = Z * np.sqrt(feature_weight)
        self.unit = max(Z.max(), -Z.min()) or 1.0
        self.Z = Z / self.unit
        self.column_squares = np.einsum("ij,ij->j", self.Z, self.Z)

    @cached_property
    def values(self):
        return singular_values(self.Z)

    @cached_property
    def axes(self):
        rows = _merged(self.Z)
        if len(rows) < rows.shape[1]:  # LAPACK is quicker on the transpose of a wide matrix
            return np.linalg.svd(rows.T, full_matrices=False).U.T
        return np.linalg.svd(np.linalg.qr(rows, mode="r")).Vh

    @cached_property
    def by_product(self):
        """The singular values, and the singular vectors of the shorter side as columns."""
        tall = self.Z if len(self.Z) >= self.Z.shape[1] else self.Z.T
        squares, vectors = np.linalg.eigh(tall.T @ tall)
        return np.sqrt(np.maximum(squares[::-1], 0)), vectors[:, ::-1]

    def decomposition(self, dtype, k):
        """All the singular values, and at least the first k axes that are not null."""
        if dtype == np.float32:  # the product is quicker, and will do unless the spectrum is steep
            values, vectors = self.by_product
            if values[k - 1] > 1e-4 * values[0]:
                wide, vectors = len(self.Z) < self.Z.shape[1], vectors[:, :k]
                return values, (self.Z.T @ vectors / values[:k] if wide else vectors).T
        return self.values, self.axes[:k]

    def squares(self, dtype, k):
        """The squared singular values, exact enough for the sum of those after the first k."""
        if dtype == np.float32 and "by_product" in vars(self):  # it has been formed already
            squares = self.by_product[0] ** 2
            if squares[k:].sum() > 1e-6 * squares.sum():  # far above the product's rounding
                return squares
        return self.values**2


def _reference(pca, X, weights, feature_weight=None):
    """The latest are kept, since each solver and back end meets the same matrices."""
    feature_weight = None if feature_weight is None else to_numpy(feature_weight)
    key = pca.center, pca.standardize, *map(_digest, (X, weights, feature_weight))
    known = KNOWN.pop(key, None)
    while len(KNOWN) > 30 or sum(other.Z.nbytes for other in KNOWN.values()) > KNOWN_BYTES:
        del KNOWN[next(iter(KNOWN))]
    KNOWN[key] = known or Reference(X, weights, pca.center, pca.standardize, feature_weight)
    return KNOWN[key]


def _digest(x):
    if x is None:
        return None
    x = np.asarray(x)
    stored = x.T if np.isfortran(x) else x  # so that neither order is copied
    return x.shape, x.dtype, stored is x, hashlib.sha256(stored.ravel().view("u1")).digest()


def _turns(components, axes, values, column_squares, dtype, roundings):
    """For each axis above its columns' rounding, sin(angle) * gap as a multiple of its bound."""
    k, d = axes.shape
    own = np.sqrt(axes**2 @ column_squares)
    real = values[:k] > roundings * np.finfo(dtype).eps * own + 1e-300
    steps = -np.diff(np.r_[np.inf, values**2, 0 if len(values) < d else -np.inf])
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
    known = _reference(pca, X, weights, pca.feature_weight)
    values, components = to_numpy(pca.singular_values_), to_numpy(pca.components_)
    dtype, k = components.dtype, len(values)
    values, components = values.astype(float) / known.unit, components.astype(float)
    reference, axes = known.decomposition(dtype, k)

    lengths = np.linalg.norm(components @ known.Z.T, axis=1)
    errors = np.maximum(abs(values - reference[:k]), abs(lengths - values))
    assert (errors / (bound(reference, dtype)[:k] + 1e-300)).max() <= 1
    # Without float64, centring rounds too, so only a larger component has its axis to the bound.
    roundings = 20 if _has_float64(pca.components_) else 2000
    turns = _turns(components, axes, reference, known.column_squares, dtype, roundings)
    assert turns.max(initial=0) <= 1
    assert np.abs(components @ components.T - np.eye(k)).max() <= 100 * np.finfo(dtype).eps
    shares = reference[:k] ** 2 / ((reference**2).sum() or 1)
    np.testing.assert_allclose(to_numpy(pca.explained_variance_ratio_), shares, 2e-4, 1e-6)


def assert_noise(pca, X, weights=None):
    """Within 1% of the reference, or else the reference is within what the input's type rounds."""
    known = _reference(pca, X, weights)
    k, (n, d), unit = pca.n_components_, known.Z.shape, known.unit
    count = n if weights is None else np.sum(weights)
    axes_left = min(max(count, n), d) - k
    squares = known.squares(X.dtype, k)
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
