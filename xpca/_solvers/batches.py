"""Multiplying the batches of a stream. Nothing can be polished later, so each is checked now.

A batch is multiplied in the lowest precision whose error, measured along the components found so
far, is within its share of the contract. The errors add up in the moments, for the last word.
"""

from dataclasses import replace
from typing import NamedTuple

from .._backends import HOST, Array, DType, backend_of, floats, to_host
from .._data.centered import checksum
from .._data.centering import LARGE_MEAN, Centering, are_small
from .._data.moments import Moments, diagonal, merge_all, split_sum
from .._data.rows import Rows
from .._data.scaling import LEAST_WEIGHT
from .._data.scan import Sums, in_range, scan, shift_for, summarize, sums_about
from . import probes
from .contract import Contract
from .costs import MANY, Problem, dtype_for
from .one_pass import eigenpairs
from .request import Request

WORTH_ROUNDING = 1e8  # multiplications in a batch, from which a lower precision saves anything
HALF_EPS = 2.0**-10  # of float16; only such input multiplies exactly on tensor cores
LEAST_DISCARDED = 1e3  # float32 roundings of the total, for a noise variance good to about 1%
PILOT_ROWS = 8192  # of a batch, that are enough to find the components to probe


class Rough(NamedTuple):
    """Batches that were multiplied in one lower precision about one shift, and their probes."""

    request: Request
    dtype: DType
    shift: Array
    probes: Array  # (d, PROBES), in units of the error that rows of total `weight` are allowed
    weight: float
    error: Array  # (d,), what a miss of 1 along the probes comes to in each column
    sums: Sums | None = None
    miss: float = 0.0  # summed over the batches

    def suits(self, rows: Rows, request: Request, dtype: DType) -> bool:
        same_place = backend_of(self.probes) == rows.backend
        return same_place and self.request == request and self.dtype == dtype

    def with_batch(self, rows: Rows) -> "Rough | None":
        """None if the batch's error is more than its share, or NaN. This is the one wait."""
        sums, shift = sums_about(rows, self.dtype, self.shift), self.shift
        centering = Centering(rows.backend, None if shift is None else shift[None, :], None)
        miss = float(
            probes.error_norm(to_host(checksum(rows, centering, sums.products, self.probes)))
        )
        if not miss * self.weight <= sums.weight:
            return None
        return self._replace(
            sums=self.sums.plus(sums) if self.sums else sums, miss=self.miss + miss
        )


class Tally(NamedTuple):
    """All the batches so far. Only `closed().moments` is saved."""

    moments: Moments | None = None  # of those that are not in `rough`
    rough: Rough | None = None
    least_bits: int = 16  # lower precisions have failed
    mixtures: Array = None  # (d, PROBES), kept on the device

    @property
    def parts(self) -> list[Moments | Sums]:
        return [part for part in (self.moments, self.rough and self.rough.sums) if part]

    def closed(self) -> "Tally":
        """With every batch in `moments`."""
        if not (rough := self.rough) or not (sums := rough.sums):
            return self
        backend = backend_of(sums.sums)
        with backend.exact():
            finest = backend.eps(backend.double) * diagonal(sums.products)
            moments = sums.moments(finest + rough.miss * rough.error)
        return self._replace(rough=rough._replace(sums=None, miss=0.0)).merge(moments)

    def merge(self, moments: Moments) -> "Tally":
        if self.moments is None:
            return self._replace(moments=moments)
        with self.moments.backend.exact():
            return self._replace(moments=self.moments.merge(moments.to(self.moments.backend)))

    def add(self, rows: Rows, request: Request) -> "Tally":
        tally = self
        for bits in _rough_precisions(rows, request):
            if bits < tally.least_bits:
                continue
            dtype, rough = dtype_for(bits, rows), tally.rough
            if rough and rough.suits(rows, request, dtype) and (grown := rough.with_batch(rows)):
                return tally._replace(rough=grown)
            tally = tally.closed()  # the probes are missing, or may just be out of date
            if not (pilot := _pilot(rows, tally.moments, request)):
                break
            rough = _calibrated(pilot, rows, request, dtype)
            if rough and (grown := rough.with_batch(rows)):
                return tally._replace(rough=grown)
            tally = tally._replace(rough=None, least_bits=2 * bits)

        backend, mixtures = rows.backend, tally.mixtures
        if mixtures is None or backend_of(mixtures) != backend:
            mixtures = backend.asarray(probes.mixtures(rows.shape[1]), backend.double)
        return tally._replace(mixtures=mixtures).merge(_exactly(rows, request, mixtures))


def _rough_precisions(rows: Rows, request: Request) -> list[int]:
    """Those quicker than double precision, if few components of a large batch are wanted."""
    problem = Problem.of(rows, request)
    machine, few = problem.machine, request.k and MANY * request.k <= problem.short
    if not few or problem.n * problem.d**2 < WORTH_ROUNDING:
        return []
    exact_in_half = HOST.xp.min(rows.input_eps) >= HALF_EPS
    return [
        bits
        for bits in problem.precisions(tensor_cores=exact_in_half)
        if machine.rate(bits) > machine.rate(problem.double)
    ]


def _pilot(rows: Rows, seen: Moments | None, request: Request) -> Moments | None:
    """The moments of the earlier rows and some of these; None if they are unfit to go by."""
    first = replace(rows.part(0, min(PILOT_ROWS, rows.shape[0])), progress=None)
    moments = scan(first, rows.dtype, products=True, every_column=True)
    moments = merge_all([moments, seen.to(rows.backend)]) if seen else moments
    enough = moments.rows >= MANY * (request.k or 1) and moments.weight > LEAST_WEIGHT
    return moments if enough and moments.unit is None else None


def _calibrated(pilot: Moments, rows: Rows, request: Request, dtype: DType) -> Rough | None:
    """Probes for the components of `pilot`; None if these need double precision in any case."""
    backend, xp, contract = rows.backend, rows.backend.xp, Contract.of(rows.backend, rows.dtype)
    pairs = eigenpairs(pilot, request, rows.dtype)
    scaling, squares = pairs.scaling, pairs.values[: request.k]
    faint = scaling.total - squares.sum() <= LEAST_DISCARDED * contract.eps * scaling.total
    # A column that has been constant has no scale yet, and so no probe could weigh it.
    if faint or (request.options.rescales and not xp.all(pilot.norms > 0)):
        return None
    allowed, kept = contract.allowed(squares), pairs.vectors[:, : len(squares)]
    vectors = probes.in_units_of(allowed, pairs).vectors * scaling.factor[:, None]
    exposures = to_host(scaling.norms**2 @ (kept * kept)) / allowed
    error = scaling.moments.norms**2 / float(HOST.xp.linalg.norm(exposures))

    sizes = _mean_sizes(pilot)
    shift = (
        None if are_small(sizes, backend) else shift_for(pilot.shift + pilot.offset, sizes, dtype)
    )
    return Rough(request, dtype, shift, backend.cast(vectors, rows.dtype), pilot.weight, error)


def _exactly(rows: Rows, request: Request, mixtures: Array) -> Moments:
    """In double precision. With no components to go by, the probes weigh all columns alike."""
    backend, dtype = rows.backend, rows.backend.double
    moments = summarize(rows, dtype, True, may_wait=not backend.gpu)
    # The parameters may change later, so any column that holds something counts.
    columns = request.options.rescales or (moments.shift + moments.offset) != 0
    sound, miss = floats(backend, in_range(moments, dtype, columns), _miss(rows, moments, mixtures))
    if not sound:
        moments = scan(rows, dtype, products=True, every_column=True)
        miss = float(_miss(rows, moments, mixtures))
    measured = miss / rows.shape[1] ** 0.5 * abs(diagonal(moments.scatter))
    return replace(moments, error=moments.error + measured)


def _miss(rows: Rows, moments: Moments, mixtures: Array) -> Array:
    backend, xp, sizes = rows.backend, rows.backend.xp, _mean_sizes(moments)
    mean = split_sum(moments.shift, moments.offset, backend, backend.double)
    # Taking only the large means first suits any container, and needs no answer from the device.
    centering = Centering.of(backend, *mean, first=sizes > LARGE_MEAN)
    lengths = xp.sqrt(abs(diagonal(moments.scatter)))
    if moments.unit is not None:
        centering = centering.scaled_first(1 / moments.unit[None, :])
    vectors = mixtures * xp.where(lengths > 0, 1 / lengths, 0.0)[:, None]
    return probes.error_norm(checksum(rows, centering, moments.scatter, vectors))


def _mean_sizes(moments: Moments) -> Array:
    """In standard deviations. That of a constant column is infinite, unless it is zero."""
    mean = abs(moments.shift + moments.offset)
    return moments.backend.xp.where(mean > 0, mean * moments.weight**0.5 / moments.norms, 0.0)
