"""The spectrum of rows that cannot be read again, from their moments and measured error alone."""

from dataclasses import replace

from .._backends import HOST, DType, move, to_host
from .._data.moments import Moments
from .contract import Contract
from .costs import Problem
from .covariance import from_moments
from .eigenpairs import Eigenpairs
from .linalg import eigh, graded_eigh
from .measure import EIGH_ROUNDINGS
from .request import Request
from .spectrum import TOTAL_ROUNDINGS, Spectrum

GRADED = 100  # the ratio of column variances from which eigh blurs what the product resolved
ZERO_SAFETY = 4  # measured roundings within which a value counts as zero


def solve(moments: Moments, request: Request, dtype: DType) -> tuple[Spectrum, bool]:
    """The spectrum of rows of type `dtype`, and whether it meets the contract."""
    backend, xp, host = moments.backend, moments.backend.xp, HOST.xp
    contract, pairs = Contract.of(backend, dtype), eigenpairs(moments, request, dtype)
    k = request.count_from(pairs.values, pairs.scaling, contract)
    solving = EIGH_ROUNDINGS * HOST.eps(float) * pairs.values[0]
    if solving > contract.allowed(pairs.values[:k], 0.0)[-1] and _is_graded(pairs):
        pairs, solving = _graded(pairs), 0.0

    # Only float64's rounding is small enough for what lies within it to be called zero.
    scaling, vectors = pairs.scaling, pairs.vectors[:, :k]
    fine = xp.minimum(scaling.error, TOTAL_ROUNDINGS * HOST.eps(float) * scaling.norms**2)
    sizes = xp.stack([scaling.error @ (vectors * vectors), (xp.sqrt(fine) @ abs(vectors)) ** 2])
    errors, aligned = to_host(sizes).astype(float)
    errors += solving / EIGH_ROUNDINGS + (pairs.convergence + 0 * pairs.values)[:k]
    zero = pairs.values[:k] <= ZERO_SAFETY * aligned + solving
    values = host.where(zero, 0.0, pairs.values[:k])
    resolved = bool((zero | (errors <= contract.allowed(values))).all())

    spectrum = Spectrum.of(replace(pairs, values=values), vectors, errors)
    if spectrum.discarded <= ZERO_SAFETY * float(xp.sum(fine)) + k * solving:
        spectrum = spectrum._replace(discarded=0.0)
    return spectrum, resolved


def eigenpairs(moments: Moments, request: Request, dtype: DType) -> Eigenpairs:
    backend, d = moments.backend, moments.shift.shape[0]
    problem = Problem.square(d, request, backend)
    return from_moments(moments, request, problem, Contract.of(backend, dtype))


def _is_graded(pairs: Eigenpairs) -> bool:
    variances = to_host(pairs.scaling.norms).astype(float) ** 2
    return bool(((variances > 0) & (GRADED * variances < variances.max())).any())


def _graded(pairs: Eigenpairs) -> Eigenpairs:
    """Polished on the matrix itself, which resolves small values beside their own columns."""
    backend = pairs.scaling.moments.backend
    vectors = pairs.vectors
    if vectors.shape[1] < vectors.shape[0]:
        vectors = move(eigh(pairs.matrix, backend)[1], backend, backend.double)
    within = vectors.T @ pairs.matrix @ vectors
    _, rotation = graded_eigh(within, backend, pairs.rounding @ (vectors * vectors))
    vectors = vectors @ move(rotation, backend, backend.double)

    # Rounding leaves the matrix slightly indefinite, which spoils the values of a square root.
    # So take Rayleigh quotients, and their errors from what is left off the diagonal.
    within = to_host(vectors.T @ pairs.matrix @ vectors).astype(float)
    values = within.diagonal()
    couplings, gaps = abs(within - HOST.xp.diag(values)), abs(values - values[:, None])
    errors = HOST.xp.fmin(couplings, couplings**2 / gaps).sum(axis=0)
    order = HOST.xp.argsort(-values, stable=True)
    vectors = backend.xp.take(vectors, backend.asarray(order), axis=1)
    return replace(pairs, values=values[order], vectors=vectors, convergence=errors[order])
