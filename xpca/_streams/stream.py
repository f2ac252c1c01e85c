"""What an `IncrementalPCA` remembers of the batches that it has seen.

That is their scatter matrix. Each batch is added to it in the lowest precision that passes
Freivalds's test: on tensor cores, in float32 or in float64. If none does, the matrix gives way to a
QR factor. Small batches are gathered in a buffer first, and are flushed from it together.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from .. import _data
from .._backends import Array, Backend, DType, backend_of, move, worker_for
from .._data.dense import DenseRows
from .._data.integers import largest_exact
from .._data.joining import joined
from .._data.lost_digits import require_exact_integers
from .._data.moments import Moments
from .._data.rows import Rows, coarser
from .._data.weights import decayed, least_decay
from .._model.fitted import Fitted
from .._solvers import one_pass
from .._solvers.choose import COVARIANCE, Precision, Problem, dtype_for, precisions
from .._solvers.contract import FLOAT64
from .._solvers.factor import Factor
from .._solvers.one_pass import BatchTest
from .._solvers.request import Request
from .._solvers.solve import Solution, log_attempt
from .._solvers.spectrum import SPARE

# A merge costs d x d operations however few rows it adds, so smaller batches are gathered first.
GATHERED_ROWS = 1024


@dataclass(frozen=True)
class Stream:
    """Small batches gather in the `buffer`. Once it is `flushed`, all are in the `summary`."""

    summary: Moments | Factor
    single: bool  # whether results are float32
    input_eps: Array  # as in `Rows`: the coarsest of any batch
    like: Array  # an empty array of the user's library and device
    # The values and weights of each small batch. They are bare arrays, and not `Rows`, since those
    # name their device, and a pickle may be loaded onto another.
    buffer: tuple[tuple[Array, Array], ...] = ()
    buffered_count: int = 0  # of the rows in the buffer that have positive weight
    halflife: float | None = None  # the halflife by which the buffered rows will age the others
    batch_test: BatchTest | None = None  # the test of the last batch, which may serve for the next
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
        return self.moments.rows + self.buffered_count

    @property
    def width(self) -> int:
        return self.moments.shift.shape[0]

    @property
    def buffered_height(self) -> int:
        return sum(values.shape[0] for values, _ in self.buffer)

    def add(self, rows: Rows, request: Request, halflife: float | None) -> Self:
        stream = self if halflife == self.halflife else self.flushed(request)
        eps = coarser(self.input_eps, rows.stored_eps)
        stream = replace(stream, input_eps=eps, halflife=halflife)
        copy = self._copy_to_buffer(rows) if self._is_small(rows) else None
        if copy is None:
            # With a halflife the order of the rows matters, so the buffered ones must go first.
            return (stream.flushed(request) if halflife else stream)._taking(rows, request)
        with copy.backend.exact():
            count = stream.buffered_count + copy.counts()[0]
        buffer = (*stream.buffer, (copy.array, copy.weights))
        stream = replace(stream, buffer=buffer, buffered_count=count)
        is_full = stream.buffered_height >= self._buffer_capacity(rows)
        return stream.flushed(request) if is_full else stream

    def flushed(self, request: Request) -> Self:
        """The same stream, with its buffer added to its summary."""
        if not self.buffer:
            return self
        return replace(self, buffer=(), buffered_count=0)._taking(self._buffered_rows(), request)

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
        """This stream with the weight of each row in its summary times `decay`."""
        decay = max(decay, least_decay(self.moments.backend))
        with self.moments.backend.exact():
            test = self.batch_test and self.batch_test.aged(decay)
            return replace(self, summary=self.summary.aged(decay), batch_test=test)

    def factor(self) -> Factor:
        """The summary as a `Factor`."""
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
        """This stream, which must be flushed, for a user of that library and device."""
        single = self.single or not origin.has_float64
        summary = self._summary_on(worker_for(origin), single)
        return type(self)(summary, single, self.input_eps, origin.empty)

    def at_home(self) -> Self:
        """This stream back on the user's device, if an estimator's `device` has moved it."""
        here, origin = self.moments.backend, backend_of(self.like)
        # Sparse data on Apple's GPUs is summarized on the host, and is at home there.
        if here.name == origin.name or not (here.gpu or origin.has_float64):
            return self
        return self.worked_on(worker_for(origin))

    def worked_on(self, backend: Backend) -> Self:
        """This stream on that device. Unlike `to`, it leaves the results where they were."""
        return replace(
            self,
            summary=self._summary_on(backend, self.single),
            buffer=tuple(_moved(backend, *batch) for batch in self.buffer),
            batch_test=None,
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
        start = self._start_for(request)
        if start is not None and self.buffered_height < _fewest_to_merge(self.width):
            rows, decay = None, 1.0
            if self.buffer:
                rows, decay = decayed(self._buffered_rows(), self.halflife)
            found = one_pass.solve_with_later_rows(self.summary, rows, decay, request, start)
        if found is None:
            stream = self.flushed(request)
            found = one_pass.solve_summary(stream.summary, stream.batch_test, request)

        Z, spectrum = found
        # The vectors are kept to start the next solve only if they are few. A wide block would take
        # longer than a narrow one from a random start.
        m = (request.k or self.width) + SPARE
        narrow = 16 * m <= self.width and not self.max_rank and Z.backend.has_float64
        stream = replace(stream, start=spectrum.vectors[:, :m] + 0 if narrow else None)  # a copy
        spectrum = one_pass.with_stream_error(Z, spectrum, request)
        solver = "sketch" if self.max_rank else COVARIANCE
        return Solution.of(Z, request, spectrum, solver), stream

    def _start_for(self, request: Request) -> Array:
        """The last components, if they were found for as many as are wanted now."""
        suits = self.start is not None and request.k == self.start.shape[1] - SPARE
        return self.start if suits else None

    def _taking(self, rows: Rows, request: Request) -> Self:
        """This stream with those rows added to its summary, after they have aged the others."""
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

    def _with_rows(self, request: Request, rows: Rows) -> Self:
        """Add the rows by the first rung of the ladder that is accepted."""
        stream, moments = self, self.moments
        count, weight = rows.counts()
        count, weight = count + moments.rows, weight + moments.weight
        enough = self.max_rank is None and one_pass.has_enough_rows(count, weight, moments, request)
        if enough and isinstance(self.summary, Moments):
            for precision in self._precisions(rows, request, count):
                dtype, start = dtype_for(precision, rows), self._start_for(request)
                found = one_pass.with_product(moments, self.batch_test, rows, request, dtype, start)
                if found:
                    return replace(stream, summary=found[0], batch_test=found[1])
                stream = stream._failed(precision, count)

        factor = self.factor().with_rows(rows, request)
        # A matrix is quicker to add to, so the factor becomes one again as soon as that is safe.
        highest: Precision = "double" if moments.backend.has_float64 else "single"
        if enough and count >= stream.retry_at.get(highest, 0):
            if found := one_pass.as_product(factor, request):
                return replace(stream, summary=found[0], batch_test=found[1])
            stream = stream._failed(highest, count)
        return replace(stream, summary=factor, batch_test=None)

    def _precisions(self, rows: Rows, request: Request, count: int) -> list[Precision]:
        """The precisions in which to try a batch. Half is only for one that came in half."""
        problem = Problem.of(rows, request)._replace(
            k=request.k or self.width,
            source="memory",
            tensor_cores=rows.backend.has_tensor_cores() and rows.came_in_half,
        )
        *lower, highest = precisions(problem, self.width)
        return [*(p for p in lower if count >= self.retry_at.get(p, 0)), highest]

    def _failed(self, precision: Precision, count: int) -> Self:
        """Put off that precision until the rows have grown, so that failures cost little."""
        growth = 2 if precision == "double" else 8
        return replace(self, retry_at=self.retry_at | {precision: growth * count})

    def _buffer_capacity(self, batch: Rows) -> float:
        """How many rows like these are gathered before they are added to the summary."""
        if not self.moments.backend.gpu:
            return _fewest_to_merge(self.width)
        # On a GPU, a test and a merge take some 150 launches, so 256 MB of rows are gathered. A
        # batch whose blocks were made small for lack of memory gathers only four float32 blocks.
        size = min(2**28, 16 * batch.block_size) if batch.backend.gpu else 2**28
        itemsize = 2 if self._keeps_half(batch) else 4 if batch.single else 8
        return size / (itemsize * self.width)

    def _keeps_half(self, batch: Rows) -> bool:
        """Whether the batch is in half precision, beside tensor cores that can multiply it."""
        backend = self.moments.backend
        return backend == batch.backend and backend.has_tensor_cores() and batch.came_in_half

    def _is_small(self, batch: Rows) -> bool:
        n = batch.shape[0]
        if batch.sparse or self.max_rank:
            return False
        if self.moments.backend.gpu and self.rows:  # A first batch is often the only one.
            return 4 * n <= self._buffer_capacity(batch)
        return n < GATHERED_ROWS and n <= batch.block_height(GATHERED_ROWS // 2)

    def _copy_to_buffer(self, batch: Rows) -> Rows | None:
        """A copy beside the summary, since the caller may fill the same array with its next batch.

        It is None if the values are so large that they might be refused. Such a batch skips the
        buffer, so that any error is raised by the call that gave it.
        """
        source, xp, n = batch.backend, batch.backend.xp, batch.shape[0]
        dtype = batch.stored_type if self._keeps_half(batch) else batch.dtype
        with source.exact():
            values = xp.concat(batch.reduce_blocks(lambda _, x: [x.dense()], dtype, least=n))
            weights = None if batch.weights is None else batch.weights + 0
            largest = float(xp.linalg.vector_norm(values, ord=math.inf))
            heaviest = 1.0 if weights is None else float(xp.max(weights))
        # The square of 2**60 is still within the range of float32.
        limit = 2.0**60 if np.all(batch.input_eps) else largest_exact(source.eps(batch.dtype))
        if not (largest < limit and heaviest < 2.0**60):  # NaN fails too.
            return None
        values, weights = _moved(self.moments.backend, values, weights)
        return DenseRows(values, self.moments.backend, weights=weights)

    def _buffered_rows(self) -> Rows:
        backend = self.moments.backend
        whole = joined([DenseRows(x, backend, weights=weights) for x, weights in self.buffer])
        return _data.read(whole.array, whole.weights, natively=True)


def _fewest_to_merge(d: int) -> float:
    """The rows that are worth a merge. Fewer than d / 2 take less memory than a merge does."""
    return max(GATHERED_ROWS, d / 2)


def _moved(backend: Backend, values: Array, weights: Array) -> tuple[Array, Array]:
    """A batch on that back end. Half precision is widened, as not every library has it."""
    source = backend_of(values)
    if source == backend:
        return values, weights
    dtype = backend.float_type(single=source.eps(values.dtype) > FLOAT64.eps)
    weights = None if weights is None else move(weights, backend, backend.double)
    return move(values, backend, dtype), weights


def _no_rows(d: int, backend: Backend, dtype: DType, max_rank: int | None) -> Moments | Factor:
    zeros = backend.asarray(np.zeros(d), backend.double)
    with backend.exact():
        moments = Moments(0, 0.0, zeros, zeros, zeros, zeros)
    return moments if max_rank is None else Factor(moments, (), dtype, max_rank)


def require_float32_range(moments: Moments) -> None:
    with moments.backend.exact():
        variance = moments.norms @ moments.norms / (moments.weight or 1)
        size = float(moments.shift @ moments.shift + variance) ** 0.5
    # A quarter of the largest float32 leaves room for the distance between two means.
    if not size < 2.0**126:
        raise ValueError(
            "These rows are too large in magnitude for float32, the type of this model's first "
            "batch. Scale the data down, or start again in float64."
        )
