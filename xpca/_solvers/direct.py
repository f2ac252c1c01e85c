"""The direct route: form `S = Z.T @ Z`, find its eigenpairs, and bound what rounding did."""

import math

import numpy as np

from .._backends import Array, DType, backend_of, move
from .._data.centered import Centered
from .._data.moments import diagonal, product_rounding
from .contract import EIGH_ROUNDING, NOISE_RTOL
from .lanczos import leading_pairs, rayleigh_ritz
from .linalg import eigh, where_to_factor
from .request import Request
from .spectrum import SPARE, Spectrum, sorted_spectrum
from .tolerance import Probes, Tolerance, discarded, error_bounds


def solve_in_low_precision(Z: Centered, request: Request, dtype: DType) -> Spectrum:
    """In float32 or on tensor cores, where no a priori bound is tight enough to use."""
    S = where_to_factor(Z.scatter(dtype)[0], Z.backend)
    values, V, _, unsolved, _ = leading_pairs(S, Z, request)
    T = Tolerance.of(Z, request, values, V)
    T = T.leading(T.k + SPARE)
    probes = Probes.of(T)
    error, of_noise = probes.errors(product_error(Z, S, probes.vectors, dtype))
    share = max(error, of_noise) + unsolved + T.eigh_error()
    if share <= 1 or of_noise > 1:  # only a better product can mend the noise
        return Spectrum(values, V, "probed", share)

    # The vectors may be good although the values are not, as their error enters only squared.
    # The test has shown how far the product may have ranked some other direction too low.
    hidden = error * T.t[-1] + EIGH_ROUNDING * values[0]
    return rayleigh_ritz(Z, request, T.vectors, Z.backend.adding_type(dtype), hidden)


def product_error(Z: Centered, S: Array, probes: Array, dtype: DType) -> Array:
    """`E @ probes`, where S was multiplied in `dtype`."""
    assert Z.rows is not None
    # Tensor cores may check their own product only if the rows came in half precision.
    if dtype != Z.rows.array.dtype:
        dtype = Z.backend.adding_type(dtype)
    dtype = Z.rows.product_type(dtype)
    return Z.project(probes, dtype, gram=False)[1] - S @ probes


def solve_in_float64(
    Z: Centered, request: Request, S: Array, error: Array, start: Array = None
) -> Spectrum:
    """Accept what the a priori bound covers, which needs no second pass, and solve the rest again.

    `error` is as in `Moments`. An iteration may begin at the vectors in `start`.
    """
    S = where_to_factor(S, Z.backend)
    values, V, _, unsolved, _ = leading_pairs(S, Z, request, start)
    k, of_eigh = min(request.needed(values, Z), len(values)), EIGH_ROUNDING * abs(values[0])

    # Usually the norm of E is within the least tolerance, and nothing more need be worked out.
    norm = float(Z.backend.xp.sum(error)) + of_eigh
    share = norm / (2 * request.contract.rtol * abs(values[k - 1]))
    if k < Z.most_components:
        share = max(share, (k + 1) * norm / (NOISE_RTOL * discarded(Z, values, k)))
    if share + unsolved <= 1:
        return Spectrum(values, V, "proved", share + unsolved)

    if len(values) < Z.dimension:
        T = Tolerance.of(Z, request, values, V)
        share = T.proved_error(error) + T.eigh_error()
        if share + unsolved <= 1:
            return Spectrum(values, V, "proved", share + unsolved)
        values, V = eigh(S, backend_of(S))
    return _by_deflation(Z, request, S, error, values, V)


def _by_deflation(
    Z: Centered, request: Request, S: Array, error: Array, values: Array, V: Array
) -> Spectrum:
    """Keep the leading pairs that are proved, and solve the others again among themselves.

    `eigh` rounds at the scale of the largest eigenvalue, so the small pairs gain from a problem of
    their own. If the product itself is too coarse for them, that problem comes from the rows.
    """
    place, solved, from_rows = backend_of(S), 0, False
    coordinates = V  # of the unsolved vectors, in the basis to which `error` belongs
    for _ in range(6):  # each round resolves about seven more decades of variance
        T = Tolerance.of(Z, request, values, V)
        t = T.t.copy()
        t[T.k :] = np.minimum(t[T.k :], T.noise / max(1, len(t) - T.k))
        bounds, of_eigh = error_bounds(error, coordinates), EIGH_ROUNDING * abs(values[solved])
        share = _shares(t[solved:], *bounds, of_eigh).max()
        if share <= 1:
            return sorted_spectrum(values, V, "proved", share)

        # Deflation turns the vectors to first order, so it needs each large pair to several digits.
        digits = request.contract.eps**0.5 / 8
        safe = np.minimum(t[solved:], digits * abs(values[solved:]))
        from_rows = from_rows or _shares(t[solved:], *bounds, 0.0).max() > 1 / 2
        solved += int((_shares(safe, *bounds, of_eigh) <= 1).sum())
        large, small = V[:, :solved], V[:, solved:]
        if from_rows:
            H, W = Z.project(small, Z.backend.double, exactly=True)
        else:
            W = S @ small
            H = small.T @ W

        # The Schur complement takes out what the small vectors still hold of the large ones.
        coupling = large.T @ W
        angles = coupling / place.asarray(values[:solved, None])
        held = coupling.T @ angles
        if solved and float(place.xp.max(abs(angles))) > 4 * digits:
            break
        inner, rotation = eigh(H - held, place)
        rotation = move(rotation, place)
        large, small = large + small @ angles.T, (small - large @ angles) @ rotation
        values = np.concat([values[:solved], inner])
        V, coordinates = place.xp.concat([large, small], axis=1), small
        if from_rows:
            length = Z.moments.rows if not Z.transposed else Z.squares.shape[0]
            error = product_rounding(length, len(inner)) * diagonal(H) + digits * diagonal(held)
            coordinates = rotation
    return sorted_spectrum(values, V, "proved", math.inf)


def _shares(t: Array, norm: float, along: Array, of_eigh: float) -> Array:
    """For each i, the a priori bound on the first i pairs alone, as a share of their tolerance."""
    least = np.minimum.accumulate(t)
    return np.minimum(norm / least, (along / t).cumsum()) + of_eigh / least
