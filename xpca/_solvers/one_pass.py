"""The spectrum of rows that cannot be read again, from their moments and measured error alone."""

from dataclasses import replace

from .._backends import HOST, to_host
from .._data.moments import Moments
from .aim import Check, aim_for
from .contract import FLOAT64, WORST_ROUNDINGS
from .covariance import from_moments
from .lanczos import whole_eigh
from .log import log_attempt
from .request import Request
from .spectrum import Spectrum

ZERO_SAFETY = 4  # measured roundings within which a value counts as zero


def solve(moments: Moments, request: Request) -> tuple[Spectrum, bool]:
    """The spectrum, and whether it meets the contract."""
    backend, xp, host = moments.backend, moments.backend.xp, HOST.xp
    pairs = from_moments(moments, request)
    scaling, solved = pairs.scaling, replace(pairs, errors=pairs.solver_errors)
    # Solving for a few values can lose those far below the first, and the noise with them.
    if not Check.of("proved", solved, aim_for(pairs, request)).passed:
        pairs = whole_eigh(pairs.matrix, scaling, request._replace(n_components=None))

    # Only float64's rounding is small enough for what lies within it to be called zero.
    vectors = pairs.vectors
    fine = xp.minimum(scaling.error, WORST_ROUNDINGS * FLOAT64.eps * scaling.norms**2)
    sizes = xp.stack([scaling.error @ (vectors * vectors), (xp.sqrt(fine) @ abs(vectors)) ** 2])
    errors, aligned = to_host(sizes).astype(float)
    zero = pairs.values <= ZERO_SAFETY * aligned + pairs.solver_errors
    order = host.argsort(zero, stable=True)  # the rounding of large columns can outrank a small one
    values, errors = (host.where(zero, 0.0, x)[order] for x in (pairs.values, errors))
    k = request.wanted(values, scaling)
    errors += host.where(zero, 0.0, pairs.solver_errors)[order]

    pairs = replace(pairs, values=values, errors=errors)
    check = Check("measured", errors[:k], request.contract.allowed(values[:k]), k)
    log_attempt("stream", backend.double, 1, "accepted" if check.passed else "warned", check)
    return Spectrum.of(pairs, xp.take(vectors, backend.asarray(order[:k]), axis=1)), check.passed
