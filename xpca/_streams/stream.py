"""Stream: what an IncrementalPCA remembers of the batches that it has seen.

That is their scatter matrix, to which each batch is added in the lowest precision that passes the
test: on tensor cores, in float32 or in float64. If none does, the matrix gives way to a factor.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from .. import _data
from .._backends import Array, Backend, DType, backend_of, floats, move, to_host, worker_for
from .._data.integers import largest_exact
from .._data.lost_digits import count_subnormals, require_exact_integers, require_normal
from .._data.moments import Moments
from .._data.rows import Rows, coarser
from .._data.weights import decayed, least_decay
from .._model.fitted import Fitted
from .._solvers import one_pass
from .._solvers.choose import COVARIANCE, Precision, Problem, dtype_for, precisions
from .._solvers.factor import Factor
from .._solvers.one_pass import Gauge
from .._solvers.request import Request
from .._solvers.solve import Solution, log_attempt
from .._solvers.spectrum import SPARE

GATHERED_ROWS = 1024  # smaller batches wait for each other, as each merge costs d x d whatever n is
GATHERED_SHARE = 1 / 2  # of d, if that is more: so many rows take less memory than a merge does
# On a GPU, testing and merging take some 150 launches, so batches wait until they fill this much.
GATHERED_GPU_BYTES = 2**28
GATHERED_RANGE = 2.0**60  # larger values might be refused later, when it would be too late
FLOAT32_RANGE = 2.0**126  # a quarter of the largest, which leaves room for two means' distance


class _Batch(NamedTuple):
    values: Array
    weights: Array
    rows: int  # those of positive weight
    bytes: int

    def to(self, backend: Backend) -> "_Batch":
        is_double = self.values.dtype == backend_of(self.values).xp.float64
        dtype = backend.float_type(single=not is_double)  # not every library has bfloat16
        weights = None if self.weights is None else move(self.weights, backend, backend.double)
        return self._replace(values=move(self.values, backend, dtype), weights=weights)


@dataclass(frozen=True)
class Stream:
    """Small batches are in `waiting` at first. Once it is `flushed`, all are in the `summary`."""

    summary: Moments | Factor
    single: bool  # whether results are float32
    input_eps: Array  # as in `Rows`: the coarsest of any batch
    like: Array  # an empty array of the user's library and device
    waiting: tuple[_Batch, ...] = ()
    halflife: float | None = None  # by which the rows that wait will age the others
    subnormals: Array = 0  # in each column, where the library flushes them
    gauge: Gauge | None = None
    # A precision that has failed is tried again at this count of rows.
    retry_at: dict[Precision, int] = field(default_factory=dict)
    start: Array = None  # the last components, from which Lanczos finds the next

    @classmethod
    def before(cls, rows: Rows, max_rank: int | None) -> Self:
        """An empty stream, in the place and type of its first batch."""
        summary = _no_rows(rows.shape[1], rows.backend, rows.dtype, max_rank)
        return cls(summary, rows.single, rows.stored_eps, rows.origin.empty)

    def emptied(self) -> Self:
        """An empty stream, in the place and type of this one."""
        backend = self.moments.backend
        summary = _no_rows(self.width, backend, backend.float_type(self.single), self.max_rank)
        return type(self)(summary, self.single, self.input_eps, self.like)

    @property
    def moments(self) -> Moments:
        return self.summary.moments if isinstance(self.summary, Factor) else self.summary

    @property
    def max_rank(self) -> int | None:
        return self.summary.max_rank if isinstance(self.summary, Factor) else None

    @property
    def rows(self) -> int:
        return self.moments.rows + sum(batch.rows for batch in self.waiting)

    @property
    def width(self) -> int:
        return self.moments.shift.shape[0]

    def add(self, rows: Rows, request: Request, halflife: float | None) -> Self:
        stream = self if halflife == self.halflife else self.flushed(request)
        eps = coarser(self.input_eps, rows.stored_eps)
        stream = replace(stream, input_eps=eps, halflife=halflife)
        if rows.backend.flushes and rows.single:
            with rows.backend.exact():
                subnormals = move(self.subnormals, rows.backend) + count_subnormals(rows)
            stream = replace(stream, subnormals=subnormals)
        if (batch := self._copy_if_small(rows)) is None:
            return (stream.flushed(request) if halflife else stream)._taking(rows, request)
        stream = replace(stream, waiting=(*stream.waiting, batch))
        return stream.flushed(request) if stream._has_gathered_enough(rows) else stream

    def flushed(self, request: Request) -> Self:
        if not self.waiting:
            return self
        return replace(self, waiting=())._taking(self._rows_of(self.waiting), request)

    def merge(self, other: Self, request: Request) -> Self:
        """Both streams, in the place and type of this one. `other` must be flushed."""
        stream, request = self.flushed(request), request.for_results(self.single)
        if self.single and not other.single:
            require_float32_range(other.moments)
        ours, theirs, backend = stream.summary, other.summary, stream.moments.backend
        stream = replace(stream, input_eps=coarser(self.input_eps, other.input_eps))
        with backend.exact():
            if isinstance(ours, Moments) and isinstance(theirs, Moments):
                theirs = theirs.to(backend)
                merged = ours.merge(theirs)
                if one_pass.survives_merge(merged, ours.error + theirs.error, request):
                    return replace(stream, summary=merged)
            return replace(stream, summary=stream.factor().merge(other.factor(), request))

    def aged(self, decay: float) -> Self:
        """With the weight of each row in its summary times `decay`."""
        decay = max(decay, least_decay(self.moments.backend))
        with self.moments.backend.exact():
            return replace(self, summary=self.summary.aged(decay), gauge=self._aged_gauge(decay))

    def factor(self) -> Factor:
        """The summary in that form."""
        if isinstance(self.summary, Factor):
            return self.summary
        with self.moments.backend.exact():
            return Factor.of(self.summary)

    def covariance(self) -> Array:
        moments = self.moments
        if isinstance(self.summary, Factor):
            root = moments.backend.join(list(self.summary.pieces))
            root = root if moments.unit is None else root / moments.unit
            moments = replace(moments, scatter=moments.backend.scatter(root))
        return moments.covariance()

    def to(self, origin: Backend) -> Self:
        """For a user of that library and device. This stream must be flushed."""
        single = self.single or not origin.has_float64
        summary = self._summary_on(worker_for(origin), single)
        return type(self)(summary, single, self.input_eps, origin.empty)

    def at_home(self) -> Self:
        """With its arrays back on the user's device, if an estimator's `device` has moved them."""
        here, origin = self.moments.backend, backend_of(self.like)
        # Sparse data on Apple's GPUs is summarized on the host, and is at home there.
        if here.name == origin.name or not (here.gpu or origin.has_float64):
            return self
        return self.worked_on(worker_for(origin))

    def worked_on(self, backend: Backend) -> Self:
        """With its arrays on that device. Unlike `to`, it leaves the results where they were."""
        return replace(
            self,
            summary=self._summary_on(backend, self.single),
            waiting=tuple(batch.to(backend) for batch in self.waiting),
            subnormals=to_host(self.subnormals),
            gauge=None,
            start=None,
        )

    def _summary_on(self, backend: Backend, single: bool) -> Moments | Factor:
        if isinstance(self.summary, Factor):
            return self.summary.to(backend, backend.float_type(single and bool(self.max_rank)))
        return self.summary.to(backend)

    def solve(self, request: Request) -> tuple[Fitted, bool, Self]:
        """The model so far, whether it meets the contract, and this stream for the next time."""
        if self.rows:
            request.check_shape(self.rows, self.width)
        request, backend = request.for_results(self.single), self.moments.backend
        with backend.exact():
            solution, stream = self._solved(request)
            Z, spectrum = solution.Z, solution.spectrum
            if (backend_of(self.like).flushes or backend.flushes) and self.single:
                deviations = Z.moments.deviations
                require_normal(deviations, request.options.rescales, lambda: self.subnormals)
            fitted = Fitted.of(solution, self.single, self.input_eps, self.like)
        log_attempt("stream", backend, backend.double, 1, spectrum)

        fraction = request.n_components
        if self.max_rank and isinstance(fraction, float) and fitted.count_for(fraction) is None:
            raise ValueError(
                f"n_components={fraction} is out of reach: the max_rank={self.max_rank} directions "
                f"hold {spectrum.values.sum() / Z.total:.3g} of the variance. Ask for less, or "
                "start again with a larger max_rank."
            )
        return fitted.finished(request.n_components), spectrum.error <= 1, stream

    def _solved(self, request: Request) -> tuple[Solution, Self]:
        stream, found = self, None
        few_wait = sum(batch.values.shape[0] for batch in self.waiting) < self._gathered_rows
        if few_wait and (start := self._start_for(request)) is not None:
            rows, decay = None, 1.0
            if self.waiting:
                rows, decay = decayed(self._rows_of(self.waiting), self.halflife)
            found = one_pass.solve_beside(self.summary, rows, decay, request, start)
        if found is None:
            stream = self.flushed(request)
            found = one_pass.solve_afresh(stream.summary, stream.gauge, request)

        # A block of more vectors would take longer than a narrow one from a random start.
        (Z, spectrum), m = found, (request.k or self.width) + SPARE
        narrow = 16 * m <= self.width and not self.max_rank and Z.backend.has_float64
        stream = replace(stream, start=spectrum.vectors[:, :m] + 0 if narrow else None)
        solver = "sketch" if self.max_rank else COVARIANCE
        return Solution.of(Z, request, one_pass.judged(Z, spectrum, request), solver), stream

    def _start_for(self, request: Request) -> Array:
        suits = self.start is not None and request.k == self.start.shape[1] - SPARE
        return self.start if suits else None

    def _taking(self, rows: Rows, request: Request) -> Self:
        """With those rows as the latest."""
        rows, decay = decayed(rows, self.halflife)
        stream = self if decay == 1 else self.aged(decay)
        if not self.single:
            rows = replace(rows, dtype=rows.backend.double)
        with rows.backend.exact():
            request = request.for_results(self.single)
            stream = _data.within_memory(partial(stream._with_rows, request), rows)
            require_exact_integers(rows, stream.moments, request.contract.rtol)
        if self.single and not rows.single:
            require_float32_range(stream.moments)
        return stream

    def _aged_gauge(self, decay: float) -> Gauge | None:
        """Its tolerance shrinks with the rows that it stands for."""
        gauge = self.gauge
        if gauge is None or decay < 1e-6:
            return None
        return gauge._replace(factor=gauge.factor / decay**0.5, unit_error=gauge.unit_error * decay)

    def _with_rows(self, request: Request, rows: Rows) -> Self:
        stream, moments, (count, weight) = self, self.moments, rows.counts()
        count, weight = count + moments.rows, weight + moments.weight
        enough = self.max_rank is None and one_pass.has_enough_rows(count, weight, moments, request)
        if enough and isinstance(self.summary, Moments):
            for precision in self._precisions(rows, request, count):
                dtype, start = dtype_for(precision, rows), self._start_for(request)
                if found := one_pass.with_product(moments, self.gauge, rows, request, dtype, start):
                    return replace(stream, summary=found[0], gauge=found[1])
                stream = stream._failed(precision, count)

        factor = self.factor().with_rows(rows, request)
        highest: Precision = "double" if moments.backend.has_float64 else "single"
        if enough and count >= stream.retry_at.get(highest, 0):
            if found := one_pass.as_product(factor, request):
                return replace(stream, summary=found[0], gauge=found[1])
            stream = stream._failed(highest, count)
        return replace(stream, summary=factor, gauge=None)

    def _precisions(self, rows: Rows, request: Request, count: int) -> list[Precision]:
        """Those in which to try a batch. Only one that came in half precision is exact in it."""
        problem = Problem.of(rows, request)._replace(
            k=request.k or self.width,
            source="memory",
            tensor_cores=rows.backend.has_tensor_cores() and rows.came_in_half,
        )
        *lower, highest = precisions(problem, self.width)
        return [*(p for p in lower if count >= self.retry_at.get(p, 0)), highest]

    def _failed(self, precision: Precision, count: int) -> Self:
        return replace(
            self, retry_at=self.retry_at | {precision: (2 if precision == "double" else 8) * count}
        )

    @property
    def _gathered_rows(self) -> float:
        return max(GATHERED_ROWS, GATHERED_SHARE * self.width)

    def _has_gathered_enough(self, rows: Rows) -> bool:
        if self.moments.backend.gpu:
            return sum(batch.bytes for batch in self.waiting) >= _gathered_bytes(rows)
        return sum(batch.values.shape[0] for batch in self.waiting) >= self._gathered_rows

    def _rows_of(self, batches: tuple[_Batch, ...]) -> Rows:
        backend, xp, weights = self.moments.backend, self.moments.backend.xp, None
        with backend.exact():
            values = xp.concat([batch.values for batch in batches], axis=0)
            if any(batch.weights is not None for batch in batches):
                weights = xp.concat([_weights(batch, backend) for batch in batches])
        return _data.read(values, weights, natively=True)

    def _copy_if_small(self, rows: Rows) -> _Batch | None:
        """None also for values that need the full checks."""
        (n, d), source, xp = rows.shape, rows.backend, rows.backend.xp
        backend, itemsize = self.moments.backend, 4 if rows.single else 8
        # Half precision stays as it is, for the tensor cores.
        half = backend == source and backend.has_tensor_cores() and rows.came_in_half
        dtype, size = rows.stored_type if half else rows.dtype, n * d * (2 if half else itemsize)
        small = n < GATHERED_ROWS and n <= rows.block_height(GATHERED_ROWS // 2)
        if backend.gpu and self.rows:  # a first batch is often the only one
            small = 4 * size <= _gathered_bytes(rows)
        if not small or rows.sparse or self.max_rank:
            return None
        with source.exact():
            # Copies, since the caller may fill the same buffers with the next batch.
            values = source.join(rows.reduce_blocks(lambda _, x: [x.dense() + 0], dtype, least=n))
            weights = None if rows.weights is None else rows.weights + 0
            sizes = [] if weights is None else [xp.max(weights), xp.count_nonzero(weights)]
            largest, *weighed = floats(source, xp.linalg.vector_norm(values, ord=math.inf), *sizes)
        heaviest, count = weighed or (1, n)
        limit = GATHERED_RANGE if np.all(rows.input_eps) else largest_exact(source.eps(rows.dtype))
        if not (largest < limit and heaviest < GATHERED_RANGE):
            return None
        weights = None if weights is None else move(weights, backend, backend.double)
        values = values if half else move(values, backend, backend.float_type(rows.single))
        return _Batch(values, weights, int(count), size)


def _no_rows(d: int, backend: Backend, dtype: DType, max_rank: int | None) -> Moments | Factor:
    zeros = backend.asarray(np.zeros(d), backend.double)
    with backend.exact():
        moments = Moments(0, 0.0, zeros, zeros, zeros, zeros)
    return moments if max_rank is None else Factor(moments, (), dtype, max_rank)


def _gathered_bytes(rows: Rows) -> int:
    """How many bytes of batches may wait on a GPU."""
    # A block has one element for each 128 free bytes, so this is at most an eighth of the memory.
    return min(GATHERED_GPU_BYTES, 16 * rows.block_size) if rows.backend.gpu else GATHERED_GPU_BYTES


def _weights(batch: _Batch, backend: Backend) -> Array:
    if batch.weights is not None:
        return batch.weights
    return backend.xp.ones(batch.rows, dtype=backend.double, device=backend.device)


def require_float32_range(moments: Moments) -> None:
    with moments.backend.exact():
        variance = moments.norms @ moments.norms / (moments.weight or 1)
        size = float(moments.shift @ moments.shift + variance) ** 0.5
    if not size < FLOAT32_RANGE:
        raise ValueError(
            "These rows are too large in magnitude for float32, the type of this model's first "
            "batch. Scale the data down, or start again in float64."
        )
