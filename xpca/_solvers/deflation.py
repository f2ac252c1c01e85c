"""Small eigenpairs beside large ones: keep those that are proved, and solve the others again.

`eigh` rounds at the scale of the largest eigenvalue, and a product at the scale of its columns.
Both are far smaller in the problem that the small pairs have among themselves. With the vectors
split into `large` and `small`, and A the true product, that problem is the Schur complement

    H - C.T @ inv(diag(large values)) @ C,  where H = small.T @ A @ small, C = large.T @ A @ small.

H and C come from S if only `eigh` fell short, and otherwise from another pass over the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, move
from .._data.centered import Centered
from .._data.moments import diagonal, product_rounding
from .._data.rows import totals
from .contract import EIGH_ROUNDING, FLOAT64
from .linalg import eigh
from .request import Request
from .spectrum import Spectrum, sorted_spectrum
from .tolerance import Tolerance, error_bounds


class _SmallProblem(NamedTuple):
    H: Array
    C: Array
    error: Array  # bounds the rounding of the product that H came from, as `Moments.error` does
    in_small_basis: bool  # whether that product was of the scores, rather than of Z's columns


def solve_by_deflation(
    Z: Centered, request: Request, S: Array, error: Array, T: Tolerance
) -> Spectrum:
    """Mend the small pairs among all those of S, which T holds.

    The result's error is infinite if they stay in doubt.
    """
    place, (rtol, eps, _) = backend_of(S), request.contract
    values, V = T.values, T.vectors
    solved = 0  # So many leading pairs are proved.
    from_rows = False
    coordinates = V  # of the unsolved vectors, in the basis to which `error` belongs
    for _ in range(6):  # Each round resolves about seven more decades of variance.
        # Test the unsolved pairs. The unwanted ones share out what their sum may be off by.
        t = T.t[solved:].copy()
        if T.noise < math.inf:
            first = max(0, T.k - solved)
            t[first:] = np.minimum(t[first:], T.noise / (len(values) - T.k))
        least = float(t.min())
        norm, along = error_bounds(error, coordinates)
        of_eigh = EIGH_ROUNDING * abs(float(values[solved]))
        of_product = min(norm / least, float((along / t).sum()))
        if (share := of_product + of_eigh / least) <= 1:
            return sorted_spectrum(values, V, "proved", share)

        # Turning the vectors by first-order angles errs by the angles' squares. So a pair counts as
        # large only if its relative error is under sqrt(eps), and is within the contract too.
        digits = min(2 * rtol, eps**0.5)
        limits = np.minimum(t, digits * abs(values[solved:]))
        solved += _covered(limits[:-1], norm, along[:-1], of_eigh)
        large, small = V[:, :solved], V[:, solved:]
        # Forming `small.T @ S @ small` may double the product's error, so over 1/2 needs the rows.
        from_rows = from_rows or of_product > 1 / 2
        if from_rows:
            H, C, error, in_small_basis = _from_rows(Z, large, small, exactly=eps == FLOAT64.eps)
        else:
            image = S @ small
            H, C, in_small_basis = small.T @ image, large.T @ image, False

        # Solve the Schur complement, and turn both sets of vectors by the small angles.
        angles = C / place.asarray(values[:solved, None])
        if solved and float(place.xp.max(abs(angles))) > eps**0.5:
            break  # Rounding had hidden a pair that is larger than some of the large ones.
        held = C.T @ angles  # what the small vectors still held of the large ones
        inner, rotation = eigh(H - held, place)
        rotation = move(rotation, place)
        large, small = large + small @ angles.T, (small - large @ angles) @ rotation
        values, V = np.concat([values[:solved], inner]), place.xp.concat([large, small], axis=1)
        # `of_eigh` bounds how far the values have moved. If that is under a tenth of the least, T
        # still holds. The error is then twice the product's, plus that of the new `eigh`.
        share = 2 * of_product + EIGH_ROUNDING * float(inner[0]) / least
        if not from_rows and of_eigh < inner[-1] / 10 and share <= 1:
            return sorted_spectrum(values, V, "proved", share)
        coordinates = rotation if in_small_basis else small
        T = Tolerance.of(Z, request, values, V)
        if from_rows:  # `held` is known only to the digits of the large values, which adds error.
            error = error + digits * place.xp.sum(diagonal(held)) / error.shape[0]
    return sorted_spectrum(values, V, "proved", math.inf)


def _covered(t: Array, norm: float, along: Array, of_eigh: float) -> int:
    """How many of the leading pairs the a priori bound covers, if it is applied to them alone."""
    least = np.minimum.accumulate(t)
    return int(np.count_nonzero(np.minimum(norm, least * (along / t).cumsum()) + of_eigh < least))


def _from_rows(Z: Centered, large: Array, small: Array, exactly: bool) -> _SmallProblem:
    """H and C from one pass over the rows, by the way that takes fewer operations.

    If the small vectors are few, the rows are projected on them. If the large ones are few, they
    are taken out of the rows, and what is left is multiplied by itself.
    """
    backend, place, (dimension, m) = Z.backend, backend_of(small), small.shape
    length = Z.squares.shape[0] if Z.transposed else Z.moments.rows
    rounding = product_rounding(length, height=512)
    # These are the operations for each entry of Z.
    projecting = 4 * m + m * m / dimension
    deflating = 6 * (dimension - m) + dimension
    if projecting <= deflating or m == dimension:
        H, image = Z.project(small, backend.double, exactly=exactly)
        return _SmallProblem(H, large.T @ image, rounding * diagonal(H), True)

    vectors = move(large, backend)

    def deflated(block: Array) -> tuple[Array, Array]:
        scores = block @ vectors
        block -= scores @ vectors.T
        return backend.scatter(block), scores.T @ block

    sums = Z.reduce(deflated, totals, backend.double, exactly=exactly, least=512, thread_rows=512)
    product, coupling = (move(x, place) for x in sums)
    H, error = small.T @ (product @ small), rounding * diagonal(product)
    return _SmallProblem(H, coupling @ small, error, False)
