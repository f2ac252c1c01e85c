"""Rows that can be read only once. Nothing can be polished later, so each batch is checked now.

A batch is multiplied in the lowest precision whose error, measured along the components found so
far, is within its share of the contract. The errors add up in the moments, for the last word.
"""

from dataclasses import replace
from typing import NamedTuple

from .._backends import HOST, Array, DType, floats, move, to_host
from .._data.centered import checksum
from .._data.moments import Moments, diagonal
from .._data.rows import Rows
from .._data.scaling import LEAST_WEIGHT
from .._data.scan import in_range, scan, summarize
from . import probes
from .contract import Contract
from .costs import MANY, Problem, dtype_for
from .covariance import from_moments
from .eigenpairs import Eigenpairs
from .linalg import eigh, graded_eigh
from .measure import EIGH_ROUNDINGS
from .request import Request
from .spectrum import TOTAL_ROUNDINGS, Spectrum

WORTH_ROUNDING = 1e8  # multiplications in a batch, from which a lower precision saves anything
HALF_EPS = 2.0**-10  # of float16; only such input multiplies exactly on tensor cores
LEAST_DISCARDED = 1e3  # float32 roundings of the total, for a noise variance good to about 1%
GRADED = 100  # the ratio of column variances from which eigh blurs what the product resolved
ZERO_SAFETY = 4  # measured roundings within which a value counts as zero


class Check(NamedTuple):
    """What a stream has learnt about the precision that it needs. It is never saved."""

    request: Request
    mixtures: Array  # (d, PROBES), on the device
    least_bits: int = 16  # lower precisions have failed
    probes: Array = None  # (d, PROBES), in units of what `weight` rows are allowed
    weight: float = 0.0
    error: Array = None  # (d,), what an error of 1 along those probes comes to in each column


def summarize_batch(
    rows: Rows, request: Request, seen: Moments | None, check: Check | None
) -> tuple[Moments, Check]:
    """The moments of a batch that follows those `seen`, with its measured error."""
    backend, problem = rows.backend, Problem.of(rows, request)
    if not check or check.request != request or move(check.mixtures, backend) is not check.mixtures:
        check = Check(request, backend.asarray(probes.mixtures(problem.d), backend.widest))
    for bits in _rough_precisions(rows, problem, request):
        if bits < check.least_bits:
            continue
        moments = summarize(rows, dtype_for(bits, rows), True, may_wait=not backend.gpu)
        sound, miss = _measure(rows, moments, request, check.probes, rows.dtype)
        if not sound or moments.weight <= LEAST_WEIGHT:
            break
        if not miss * check.weight < moments.weight:  # the probes may just be out of date
            check = _calibrated(check, seen.to(backend).merge(moments) if seen else moments, rows)
            _, miss = _measure(rows, moments, request, check.probes, rows.dtype)
        if miss * check.weight < moments.weight:
            finest = backend.eps(backend.widest) * diagonal(moments.scatter)
            return replace(moments, error=finest + miss * check.error), check
        check = check._replace(least_bits=2 * bits)
    return _exactly(rows, request, check), check


def solve(moments: Moments, request: Request, dtype: DType) -> tuple[Spectrum, bool]:
    """The spectrum of rows of type `dtype` from their moments, and whether it meets the contract."""
    backend, xp, host = moments.backend, moments.backend.xp, HOST.xp
    contract, pairs = Contract.of(backend, dtype), _eigenpairs(moments, request, dtype)
    k = request.count(pairs.values, pairs.scaling, contract)
    solving = EIGH_ROUNDINGS * HOST.eps(float) * pairs.values[0]
    if solving > contract.allowed(pairs.values[:k], 0.0)[-1] and _is_graded(pairs):
        pairs, solving = _graded(pairs), 0.0

    # Only float64's rounding is small enough for what lies within it to be called zero.
    scaling, vectors = pairs.scaling, pairs.vectors[:, :k]
    fine = xp.minimum(scaling.error, TOTAL_ROUNDINGS * HOST.eps(float) * scaling.norms**2)
    sizes = xp.stack([scaling.error @ (vectors * vectors), (xp.sqrt(fine) @ abs(vectors)) ** 2])
    errors, aligned = to_host(sizes).astype(float)
    errors = errors + solving / EIGH_ROUNDINGS
    zero = pairs.values[:k] <= ZERO_SAFETY * aligned + solving
    values = host.where(zero, 0.0, pairs.values[:k])
    resolved = bool((zero | (errors <= contract.allowed(values))).all())

    spectrum = Spectrum.of(replace(pairs, values=values), vectors, errors)
    if spectrum.discarded <= ZERO_SAFETY * float(xp.sum(fine)) + k * solving:
        spectrum = spectrum._replace(discarded=0.0)
    return spectrum, resolved


def _rough_precisions(rows: Rows, problem: Problem, request: Request) -> list[int]:
    """Those quicker than the widest type, if few components of a large batch are wanted."""
    machine, few = problem.machine, request.k and MANY * request.k <= problem.short
    if not few or problem.n * problem.d**2 < WORTH_ROUNDING:
        return []
    exact_in_half = HOST.xp.min(rows.input_eps) >= HALF_EPS
    return [
        bits
        for bits in problem.precisions(tensor_cores=exact_in_half)
        if machine.rate(bits) > machine.rate(problem.widest)
    ]


def _exactly(rows: Rows, request: Request, check: Check) -> Moments:
    """In the widest type. With no components to go by, the probes weigh all columns alike."""
    backend, xp, dtype = rows.backend, rows.backend.xp, rows.backend.widest

    def probes_for(moments: Moments) -> Array:
        return check.mixtures * xp.where(moments.norms > 0, 1 / moments.norms, 0.0)[:, None]

    moments = summarize(rows, dtype, True, may_wait=not backend.gpu)
    sound, miss = _measure(rows, moments, request, probes_for(moments), dtype)
    if not sound:
        moments = scan(rows, dtype, products=True, every_column=True)
        _, miss = _measure(rows, moments, request, probes_for(moments), dtype)
    measured = miss / rows.shape[1] ** 0.5 * abs(diagonal(moments.scatter))
    return replace(moments, error=moments.error + measured)


def _measure(
    rows: Rows, moments: Moments, request: Request, vectors: Array, dtype: DType
) -> tuple[bool, float]:
    """Whether the sums stayed in range, and their error along probes. This is the one wait."""
    # The parameters may change later, so any column that holds something counts.
    columns = request.options.rescales or (moments.shift + moments.offset) != 0
    sound = in_range(moments, dtype, columns)
    if vectors is None:
        return bool(sound), HOST.xp.inf
    miss = probes.error_norm(checksum(rows, moments, vectors, dtype))
    sound, miss = floats(rows.backend, sound, miss)
    return bool(sound), miss


def _calibrated(check: Check, moments: Moments, rows: Rows) -> Check:
    """With probes for the components of `moments`; or none, if these need the widest type."""
    backend, contract = rows.backend, Contract.of(rows.backend, rows.dtype)
    pairs = _eigenpairs(moments, check.request, rows.dtype)
    scaling, squares = pairs.scaling, pairs.values[: check.request.k]
    if moments.unit is not None or not (
        scaling.total - squares.sum() > LEAST_DISCARDED * contract.eps * scaling.total
    ):
        return check._replace(probes=None)
    allowed, kept = contract.allowed(squares), pairs.vectors[:, : len(squares)]
    vectors = probes.in_units_of(allowed, pairs).vectors * scaling.factor[:, None]
    exposures = to_host(scaling.norms**2 @ (kept * kept)) / allowed
    error = scaling.moments.norms**2 / float(HOST.xp.linalg.norm(exposures))
    return check._replace(
        probes=backend.cast(vectors, rows.dtype), weight=moments.weight, error=error
    )


def _eigenpairs(moments: Moments, request: Request, dtype: DType) -> Eigenpairs:
    backend, d = moments.backend, moments.shift.shape[0]
    problem = Problem.square(d, request, backend)
    return from_moments(moments, request, problem, Contract.of(backend, dtype))


def _is_graded(pairs: Eigenpairs) -> bool:
    variances = to_host(pairs.scaling.norms).astype(float) ** 2
    return bool(((variances > 0) & (GRADED * variances < variances.max())).any())


def _graded(pairs: Eigenpairs) -> Eigenpairs:
    """Polished on the matrix itself, which leaves no more error than its own entries have."""
    backend = pairs.scaling.moments.backend
    vectors = pairs.vectors
    if vectors.shape[1] < vectors.shape[0]:
        vectors = move(eigh(pairs.matrix, backend)[1], backend, backend.widest)
    within = vectors.T @ pairs.matrix @ vectors
    values, rotation = graded_eigh(within, backend, pairs.rounding @ (vectors * vectors))
    return replace(pairs, values=values, vectors=vectors @ move(rotation, backend, backend.widest))
