"""The spectrum of rows that cannot be read again, from their moments and measured error alone."""

from dataclasses import replace

from .._backends import HOST, move, to_host
from .._data.moments import Moments
from .contract import EIGH_ROUNDINGS, FLOAT64, WORST_ROUNDINGS
from .covariance import from_moments
from .eigenpairs import Eigenpairs
from .linalg import eigh, graded_eigh, second_order
from .request import Request
from .spectrum import Spectrum

GRADED = 100  # the ratio of column variances from which eigh loses what the product resolved
ZERO_SAFETY = 4  # measured roundings within which a value counts as zero


def solve(moments: Moments, request: Request) -> tuple[Spectrum, bool]:
    """The spectrum, and whether it meets the contract."""
    xp, host, contract = moments.backend.xp, HOST.xp, request.contract
    pairs = from_moments(moments, request)
    k = request.wanted(pairs.values, pairs.scaling)
    solving = EIGH_ROUNDINGS * FLOAT64.eps * pairs.values[0]
    if solving > contract.allowed(pairs.values[:k], 0.0)[-1] and _is_graded(pairs):
        pairs, solving = _graded(pairs), 0.0

    # Only float64's rounding is small enough for what lies within it to be called zero.
    scaling, vectors = pairs.scaling, pairs.vectors[:, :k]
    fine = xp.minimum(scaling.error, WORST_ROUNDINGS * FLOAT64.eps * scaling.norms**2)
    sizes = xp.stack([scaling.error @ (vectors * vectors), (xp.sqrt(fine) @ abs(vectors)) ** 2])
    errors, aligned = to_host(sizes).astype(float)
    errors += solving / EIGH_ROUNDINGS + pairs.convergence_errors[:k]
    zero = pairs.values[:k] <= ZERO_SAFETY * aligned + solving
    values = host.where(zero, 0.0, pairs.values[:k])
    resolved = bool((zero | (errors <= contract.allowed(values))).all())

    spectrum = Spectrum.of(replace(pairs, values=values), vectors, errors)
    if spectrum.discarded <= ZERO_SAFETY * float(xp.sum(fine)) + k * solving:
        spectrum = spectrum._replace(discarded=0.0)
    return spectrum, resolved


def _is_graded(pairs: Eigenpairs) -> bool:
    variances = to_host(pairs.scaling.norms).astype(float) ** 2
    return bool(((variances > 0) & (GRADED * variances < variances.max())).any())


def _graded(pairs: Eigenpairs) -> Eigenpairs:
    """Polished on the matrix itself, which resolves small values beside their own columns."""
    backend, vectors = pairs.scaling.backend, pairs.vectors
    if vectors.shape[1] < vectors.shape[0]:
        vectors = move(eigh(pairs.matrix, backend)[1], backend, backend.double)
    within = vectors.T @ pairs.matrix @ vectors
    _, rotation = graded_eigh(within, backend, pairs.rounding @ (vectors * vectors))
    vectors = vectors @ move(rotation, backend, backend.double)

    # Rounding leaves the matrix slightly indefinite, which spoils the values of a square root.
    # So take Rayleigh quotients, and their errors from what is left off the diagonal.
    within = to_host(vectors.T @ pairs.matrix @ vectors).astype(float)
    values = within.diagonal()
    couplings = abs(within - HOST.xp.diag(values))
    gaps = abs(values - values[:, None])
    errors = second_order(couplings, gaps).sum(axis=0)
    order = HOST.xp.argsort(-values, stable=True)
    vectors = backend.xp.take(vectors, backend.asarray(order), axis=1)
    return replace(pairs, values=values[order], vectors=vectors, convergence=errors[order])
