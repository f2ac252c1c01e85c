"""Multiplying the batches of a stream. Nothing can be polished later, so each is checked now.

A batch is multiplied in the lowest precision whose error, measured along the components found so
far, is within its share of the contract. The errors add up in the moments, for the last word.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._backends import Array, DType, backend_of, floats, to_host
from .._data.centered import Centered, Centering, large_means
from .._data.moments import LEAST_WEIGHT, Moments, diagonal
from .._data.rows import Rows
from .._data.scan import Sums, in_range, scan, shift_for, unchecked_scan
from . import covariance
from .probes import error_norm, probes_for
from .problem import MANY, Problem
from .request import Request
from .tolerances import slack_for

WORTH_ROUNDING = 1e8  # multiplications in a batch, from which a lower precision saves anything
HALF_EPS = 2.0**-10  # of float16; only such input multiplies exactly on tensor cores
LEAST_DISCARDED = 1e3  # float32 roundings of the total, for a noise variance good to about 1%
PILOT_ROWS = 8192  # of a batch, that are enough to find the components to probe


class RoughSums(NamedTuple):
    """Batches that were multiplied in one lower precision about one shift, and their probes."""

    request: Request
    dtype: DType
    shift: Array
    probes: Array  # (d, PROBES), in units of the error that rows of total `weight` are allowed
    weight: float
    error: Array  # (d,), what a miss of 1 along the probes comes to in each column
    sums: Sums | None = None
    miss: float = 0.0  # summed over the batches

    @classmethod
    def like(cls, pilot: Moments, rows: Rows, request: Request, dtype: DType) -> "RoughSums | None":
        """No batches yet, and probes for the components of `pilot`; None if they need float64."""
        backend, pairs = rows.backend, covariance.from_moments(pilot, request)
        scaling, squares = pairs.scaling, pairs.values[: request.k]
        discarded = scaling.total - squares.sum()
        faint = discarded <= LEAST_DISCARDED * request.contract.eps * scaling.total
        # A column that has been constant has no scale yet, and so no probe could weigh it.
        if faint or (request.options.rescales and not backend.xp.all(pilot.norms > 0)):
            return None
        allowed = request.contract.allowed(squares)
        probes = probes_for(pairs, slack_for(pairs.values, allowed)) * scaling.factor[:, None]
        exposure = np.linalg.norm(pairs.column_sizes[0][: request.k] / allowed)
        error = scaling.moments.norms**2 / float(exposure)
        large = backend.xp.any(large_means(pilot.mean, pilot.deviations, each=rows.sparse))
        shift = shift_for(pilot.mean, pilot.deviations, rows, dtype) if large else None
        return cls(request, dtype, shift, backend.cast(probes, rows.dtype), pilot.weight, error)

    def with_batch(self, rows: Rows, request: Request, dtype: DType) -> "RoughSums | None":
        """None if the probes are for something else, or the batch's error is over its share."""
        same_place = backend_of(self.probes) == rows.backend
        if not (same_place and self.request == request and self.dtype == dtype):
            return None
        sums = Sums.of(rows, dtype, self.shift)
        centering = Centering(before=None if self.shift is None else self.shift[None, :])
        checksum = to_host(_checksum(rows, centering, sums.products, self.probes))  # the one wait
        miss = float(error_norm(checksum))
        if not miss * self.weight <= sums.weight:
            return None
        sums = self.sums.plus(sums) if self.sums else sums
        return self._replace(sums=sums, miss=self.miss + miss)

    def moments(self) -> Moments | None:
        if not (sums := self.sums):
            return None
        backend = backend_of(sums.sums)
        with backend.exact():
            finest = backend.eps(backend.double) * diagonal(sums.products)
            return sums.moments(finest + self.miss * self.error)


def rough_precisions(rows: Rows, request: Request) -> list[int]:
    """Those quicker than the device's highest, if few components of a large batch are wanted."""
    problem = Problem.of(rows, request)
    rate = problem.machine.rate
    if not request.k or problem.wants_many or problem.n * problem.d**2 < WORTH_ROUNDING:
        return []
    precisions = problem.precisions(tensor_cores=np.min(rows.input_eps) >= HALF_EPS)
    return [precision for precision in precisions if rate(precision) > rate(problem.highest)]


def pilot_moments(rows: Rows, seen: Moments, request: Request) -> Moments | None:
    """The moments of the earlier rows and some of these; None if they are unfit to go by."""
    first = replace(rows.part(slice(0, min(PILOT_ROWS, rows.shape[0]))), progress=None)
    moments = scan(first, rows.dtype, products=True, every_column=True).merge(seen.to(rows.backend))
    enough = moments.rows >= MANY * (request.k or 1) and moments.weight > LEAST_WEIGHT
    return moments if enough and moments.unit is None else None


def exact_moments(rows: Rows, request: Request, mixtures: Array) -> Moments:
    """In double precision. With no components to go by, the probes weigh all columns alike."""
    backend, xp, dtype = rows.backend, rows.backend.xp, rows.backend.double

    def miss_in(moments: Moments) -> Array:
        # Taking only the large means first suits any container, and needs no answer from a GPU.
        large = large_means(moments.mean, moments.deviations, each=True)
        centering = Centering.of(*moments.mean_in(dtype), first=large)
        if moments.unit is not None:
            centering = centering.scaled_first(1 / moments.unit[None, :])
        lengths = xp.sqrt(abs(diagonal(moments.scatter)))
        probes = mixtures * xp.where(lengths > 0, 1 / lengths, 0.0)[:, None]
        return error_norm(_checksum(rows, centering, moments.scatter, probes))

    moments = unchecked_scan(rows, dtype, products=True, may_wait=not backend.gpu)
    # The parameters may change later, so any column that holds something counts.
    columns = request.options.rescales or moments.mean != 0
    sound, miss = floats(backend, in_range(moments, dtype, columns), miss_in(moments))
    if not sound:
        moments = scan(rows, dtype, products=True, every_column=True)
        miss = float(miss_in(moments))
    measured = miss / rows.shape[1] ** 0.5 * abs(diagonal(moments.scatter))
    return replace(moments, error=moments.error + measured)


def _checksum(rows: Rows, centering: Centering, scatter: Array, probes: Array) -> Array:
    """How far a `scatter` of the rows is, along the probes, from a second route to it."""
    centering = centering._replace(left=rows.root_weights(probes.dtype))
    measured = Centered(rows, probes.dtype, centering).scatter_along(probes)
    probes = rows.backend.cast(probes, scatter.dtype)
    return probes.T @ (scatter @ probes) - measured
