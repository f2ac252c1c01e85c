"""Factor analysis, and how well it predicts each entry of a row from the others.

The model is `row = scores @ loadings + noise`, with a noise variance ψ for each column. PCA is the
case in which all of those are equal. Real columns differ, and a model with one noise variance
spends components on saying so.
"""

import numpy as np
from array_api_compat import device

from .._backends import Array, backend_of
from .._gaps.factors import Factors
from .._gaps.lost_noise import gap_products


def factor_analysis(root: Array, n: int, k: int, least_noise: float) -> Factors:
    """The k factors of greatest likelihood, for the correlations `root.T @ root` of n rows.

    `root` is an (m, d) NumPy array, and may lack the smallest components.

    Given ψ, the loadings come from the k leading eigenpairs (λ, v) of the correlations divided by
    `sqrt(ψ)` on both sides (Lawley and Maxwell). What those leave of column j should then be
    `ψ_j (1 - Σ v_j²)`, which gives a new ψ. The textbook's update, `ψ = 1 - Σ loadings²`, has the
    same fixed point, but is slow to reach a small ψ.
    """
    noise, varies = np.ones(root.shape[1]), root.any(axis=0)
    for _ in range(30):  # true factors take about five steps, and the others matter little
        weighted = root / np.sqrt(noise)
        values, vectors = np.linalg.eigh(weighted @ weighted.T)
        # A component whose λ is under 1 holds less than noise does, and gets no loadings.
        values, vectors = np.maximum(values[-k:], 1.0), vectors[:, -k:] * (values[-k:] > 1)
        parts = vectors.T @ root  # sqrt(λ ψ) v
        factors = Factors(parts * np.sqrt(1 - 1 / values)[:, None], np.sqrt(noise))

        left = 1 - np.sum(parts**2, axis=0)
        expected = 1 - np.sum(parts**2 / values[:, None], axis=0) / noise
        before, noise = noise, np.clip(left / np.maximum(expected, least_noise), 0.0, 1.0)
        # With few rows, a factor could fit one column exactly by chance. So each ψ is pooled with
        # their mean, which counts as two more degrees of freedom.
        freedom, mean = max(n - 1 - k, 0), noise[varies].mean() if varies.any() else 1.0
        noise = np.maximum((freedom * noise + 2 * mean) / (freedom + 2), least_noise)
        if np.allclose(noise, before, rtol=0.02, atol=0):
            break
    return factors


def prediction_errors(factors: Factors, rows: Array, gaps: Array) -> Array:
    """(m, d) Each entry less its conditional mean, given the other values in its row.

    `rows` are centred, with zeros in their `gaps`, where the result means nothing. With P for the
    precision of a row's values z, the error is `(P z)_j / P_jj`. In units of the noise, and with A
    for the loadings of those values, Woodbury's identity gives `P = I - A.T @ (I + A A.T)^-1 @ A`.
    """
    xp, (k, d) = backend_of(rows).xp, factors.loadings.shape
    A, rows = factors.loadings / factors.noise, rows / factors.noise
    whole = xp.eye(k, dtype=A.dtype, device=device(A)) + A @ A.T
    errors = []
    for at, lacking in gap_products(A, gaps, rows.shape[0]):
        back = xp.linalg.inv(whole - lacking) @ A  # one (k, d) for each row, or one for all
        products = xp.reshape(rows[at, :] @ A.T, (back.shape[0], -1, k))
        explained = xp.reshape(products @ back, (-1, d))
        errors.append((rows[at, :] - explained) / (1 - xp.sum(A * back, axis=1)))
    return xp.concat(errors) * factors.noise
