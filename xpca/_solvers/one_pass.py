"""The spectrum of rows that cannot be read again, from their moments and measured error alone."""

from dataclasses import replace

import numpy as np

from .._backends import to_host
from .._data.moments import Moments
from .contract import FLOAT64, WORST_ROUNDINGS
from .covariance import from_moments
from .eigenpairs import Eigenpairs, Spectrum
from .lanczos import whole_eigh
from .request import Request
from .tolerances import Check, tolerances

ZERO_SAFETY = 4  # measured roundings within which a value counts as zero


def leading_pairs(moments: Moments, request: Request) -> Eigenpairs:
    pairs = from_moments(moments, request)
    if are_enough(pairs, request):
        return pairs
    return whole_eigh(pairs.matrix, pairs.scaling, request._replace(n_components=None))


def are_enough(pairs: Eigenpairs, request: Request) -> bool:
    """Solving for a few values can lose those far below the first, and the noise with them."""
    solved = replace(pairs, errors=pairs.solver_errors)
    return Check.of("proved", solved, tolerances(pairs, request)).passed


def spectrum(pairs: Eigenpairs, request: Request) -> tuple[Spectrum, Check]:
    """The spectrum, and how it stands with the contract."""
    scaling, backend = pairs.scaling, pairs.scaling.backend
    xp = backend.xp

    # Only float64's rounding is small enough for what lies within it to be called zero.
    vectors = pairs.vectors
    fine = xp.minimum(scaling.error, WORST_ROUNDINGS * FLOAT64.eps * scaling.norms**2)
    sizes = xp.stack([scaling.error @ (vectors * vectors), (xp.sqrt(fine) @ abs(vectors)) ** 2])
    errors, aligned = to_host(sizes).astype(float)
    zero = pairs.values <= ZERO_SAFETY * aligned + pairs.solver_errors
    order = np.argsort(zero, stable=True)  # the rounding of large columns can outrank a small one
    values, errors = (np.where(zero, 0.0, x)[order] for x in (pairs.values, errors))
    k = request.wanted(values, scaling)
    errors += np.where(zero, 0.0, pairs.solver_errors)[order]

    pairs = replace(pairs, values=values, errors=errors)
    check = Check("measured", errors[:k], request.contract.allowed(values[:k]), k)
    return Spectrum.of(pairs, xp.take(vectors, backend.asarray(order[:k]), axis=1)), check
