"""Stream: what an IncrementalPCA remembers of the batches that it has seen."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _data
from .._backends import Array, Backend, backend_of, floats, move, worker_for
from .._data.labels import Names
from .._data.lost_digits import check_integers, count_subnormals, require_normal
from .._data.moments import Moments
from .._data.rows import Rows, coarser
from .._data.weights import decayed
from .._solvers import checksums, one_pass, probes
from .._solvers.checksums import RoughSums
from .._solvers.eigenpairs import Eigenpairs, Spectrum
from .._solvers.problem import dtype_for
from .._solvers.request import Request
from .._solvers.tolerances import log_attempt
from .._solvers.warm import WarmStart
from .fitted import Fitted

GATHERED_ROWS = 1024  # smaller batches wait for each other, as each merge costs d x d whatever n is
GATHERED_SHARE = 1 / 2  # of d, if that is more: so many rows take less memory than a merge does
GATHERED_RANGE = 2.0**60  # larger values might be refused later, when it would be too late
FLOAT32_RANGE = 2.0**126  # a quarter of the largest, which leaves room for two means' distance


class _Batch(NamedTuple):
    values: Array
    weights: Array
    rows: int  # those of positive weight


@dataclass(frozen=True)
class Stream:
    """A batch is in `waiting`, in `rough` or in `moments`. Once `settled`, all are in the last."""

    moments: Moments
    single: bool  # whether results are float32
    input_eps: Array  # as in `Rows`: the coarsest of any batch
    like: Array  # an empty array of the user's library and device
    waiting: tuple[_Batch, ...] = ()
    rough: RoughSums | None = None
    failed: int = 0  # the highest precision that has proved too rough
    mixtures: Array = None  # for probes, kept on the device so that no batch waits for them
    subnormals: Array = 0  # in each column, where the user's library flushes them
    max_rank: int | None = None  # which only a `SketchedStream` has
    halflife: float | None = None  # by which the rows that wait will age the others
    warm: WarmStart | None = None  # from when it was last solved

    @classmethod
    def before(cls, rows: Rows, **fields: Any) -> Self:
        """An empty stream, in the place and type of its first batch."""
        zeros = rows.backend.asarray(np.zeros(rows.shape[1]), rows.backend.double)
        moments = Moments(0, 0.0, zeros, zeros, zeros, zeros)
        return cls(moments, rows.single, rows.input_eps, rows.origin.empty, **fields)

    @property
    def rows(self) -> int:
        parts = self.moments, self.rough and self.rough.sums, *self.waiting
        return sum(part.rows for part in parts if part)

    @property
    def width(self) -> int:
        return self.moments.shift.shape[0]

    def add(self, rows: Rows, request: Request, halflife: float | None) -> Self:
        stream = self if halflife == self.halflife else self.settled(request)
        eps = coarser(self.input_eps, rows.input_eps)
        stream = replace(stream, input_eps=eps, halflife=halflife)
        if rows.backend.flushes and rows.backend == backend_of(self.like):
            with rows.backend.exact():
                stream = replace(stream, subnormals=self.subnormals + count_subnormals(rows))
        if (batch := self._copy_if_small(rows)) is None:
            return (stream._without_waiting(request) if halflife else stream)._taking(rows, request)
        stream = replace(stream, waiting=(*stream.waiting, batch))
        count = sum(batch.values.shape[0] for batch in stream.waiting)
        full = count >= max(GATHERED_ROWS, GATHERED_SHARE * self.width)
        return stream._without_waiting(request) if full else stream

    def settled(self, request: Request) -> Self:
        return self._without_waiting(request)._without_rough()

    def merge(self, other: Self, request: Request) -> Self:
        """Both streams, in the place and type of this one. `other` must be settled."""
        if self.single and not other.single:
            _require_float32_range(other.moments)
        stream = self._without_waiting(request) if self.halflife else self  # or they would age it
        eps = coarser(self.input_eps, other.input_eps)
        return replace(stream._with_stream(other, request), input_eps=eps)

    def to(self, origin: Backend) -> Self:
        """For a user of that library and device. This stream must be settled."""
        moments, single = self.moments.to(worker_for(origin)), self.single or not origin.has_float64
        return type(self)(moments, single, self.input_eps, origin.empty, max_rank=self.max_rank)

    def solve(self, request: Request, names: Names) -> tuple[Fitted, bool, Self]:
        """The model so far, whether it meets the contract, and this stream for the next time."""
        request, backend = self._checked(request), self.moments.backend
        with backend.exact():
            stream = self._without_rough()
            pairs, warm = stream._solve_warm(request) or (None, None)
            if not (pairs and one_pass.are_enough(pairs, request)):
                stream, warm = stream.settled(request), None
                pairs = one_pass.leading_pairs(stream.moments, request)
            spectrum, check = one_pass.spectrum(pairs, request)
            log_attempt(
                "stream", backend.double, 1, "accepted" if check.passed else "warned", check
            )
            warm = warm or WarmStart.after(pairs, check.k, request)
        fitted = self._fitted(spectrum, "covariance_eigh", request, names)
        return fitted, check.passed, replace(stream, warm=warm)

    def _checked(self, request: Request) -> Request:
        if self.rows:
            request.check_shape(self.rows, self.width)
        return request.for_results(self.single)

    def _solve_warm(self, request: Request) -> tuple[Eigenpairs, WarmStart] | None:
        if not (self.warm and self.warm.suits(request)):
            return None
        warm = self.warm.upon(self.moments)
        if batches := self.waiting[warm.batches :]:
            warm = warm.add(*decayed(self._rows_of(batches), self.halflife), len(batches))
        return warm.solve(self.moments, request)

    def _fitted(self, spectrum: Spectrum, solver: str, request: Request, names: Names) -> Fitted:
        moments, (rtol, eps) = spectrum.scaling.moments, request.contract
        with moments.backend.exact():
            check_integers(moments, self.input_eps, rtol, eps, names)
            if backend_of(self.like).flushes and self.single:
                require_normal(
                    moments.deviations, request.options.rescales, lambda: self.subnormals
                )
            fitted = Fitted.of(spectrum, solver, self.single, self.input_eps, self.like)
        return fitted.finished(request.n_components)

    def _taking(self, rows: Rows, request: Request) -> Self:
        """With those rows as the latest."""
        (rows, decay), stream = decayed(rows, self.halflife), self
        if decay != 1:
            with self.moments.backend.exact():
                stream = self._aged(decay)
        if self.single and not rows.single:  # its range must be checked
            alone = self.before(rows, max_rank=self.max_rank)._taking(rows, request)
            return stream.merge(alone.settled(request), request)
        rows = replace(rows, dtype=rows.backend.float_type(self.single))
        with rows.backend.exact():
            add = partial(stream._with_rows, request.for_results(self.single))
            return _data.within_memory(add, rows)

    def _aged(self, factor: float) -> Self:
        stream = self._without_rough()
        return replace(stream, moments=stream.moments.aged(factor))

    def _with_stream(self, other: Self, request: Request) -> Self:
        return self._with(other.moments)

    def _with_rows(self, request: Request, rows: Rows) -> Self:
        """They are multiplied in the lowest precision that proves good enough."""
        stream, backend = self, rows.backend
        for precision in checksums.rough_precisions(rows, request):
            if precision <= stream.failed:
                continue
            dtype = dtype_for(precision, rows)
            if rough := stream.rough and stream.rough.with_batch(rows, request, dtype):
                return replace(stream, rough=rough)
            stream = stream._without_rough()  # the probes are missing, or may just be out of date
            if not (pilot := checksums.pilot_moments(rows, stream.moments, request)):
                break
            fresh = RoughSums.like(pilot, rows, request, dtype)
            if rough := fresh and fresh.with_batch(rows, request, dtype):
                return replace(stream, rough=rough)
            stream = replace(stream, rough=None, failed=precision)

        if stream.mixtures is None or backend_of(stream.mixtures) != backend:
            mixtures = backend.asarray(probes.mixtures(self.width), backend.double)
            stream = replace(stream, mixtures=mixtures)
        return stream._with(checksums.exact_moments(rows, request, stream.mixtures))

    def _with(self, moments: Moments) -> Self:
        with self.moments.backend.exact():
            merged = self.moments.merge(moments.to(self.moments.backend))
        return replace(self._cooled(), moments=merged)

    def _cooled(self) -> Self:
        return replace(self, warm=self.warm and WarmStart(self.warm.vectors))

    def _without_rough(self) -> Self:
        if not (self.rough and (moments := self.rough.moments())):
            return self
        return replace(self._with(moments), rough=self.rough._replace(sums=None, miss=0.0))

    def _without_waiting(self, request: Request) -> Self:
        if not self.waiting:
            return self
        return replace(self._cooled(), waiting=())._taking(self._rows_of(self.waiting), request)

    def _rows_of(self, batches: tuple[_Batch, ...]) -> Rows:
        backend, xp, weights = self.moments.backend, self.moments.backend.xp, None
        with backend.exact():
            values = xp.concat([batch.values for batch in batches], axis=0)
            if any(batch.weights is not None for batch in batches):
                weights = xp.concat([_weights(batch, backend) for batch in batches])
        return replace(_data.read(values, weights, natively=True), input_eps=self.input_eps)

    def _copy_if_small(self, rows: Rows) -> _Batch | None:
        """None also for values that need the full checks."""
        (n, d), source, xp = rows.shape, rows.backend, rows.backend.xp
        if n >= GATHERED_ROWS or n > rows.block_height(GATHERED_ROWS // 2) or rows.sparse:
            return None
        with source.exact():
            # Copies, since the caller may fill the same buffers with the next batch.
            values = rows.map(lambda block: block.dense() + 0, (d,), least=n)
            weights = None if rows.weights is None else rows.weights + 0
            sizes = [] if weights is None else [xp.max(weights), xp.count_nonzero(weights)]
            largest, *weighed = floats(source, xp.max(abs(values)), *sizes)
        heaviest, count = weighed or (1, n)
        if not (largest < GATHERED_RANGE and heaviest < GATHERED_RANGE):
            return None
        backend = self.moments.backend
        weights = None if weights is None else move(weights, backend, backend.double)
        return _Batch(move(values, backend, backend.float_type(rows.single)), weights, int(count))


def check_mergeable(memories: list[dict[str, Any]]) -> None:
    """Of the parameters that say what each of some streams remembers."""
    for name in memories[0]:
        if len(values := dict.fromkeys(memory[name] for memory in memories)) > 1:
            listed = " and ".join(map(str, values))
            raise ValueError(f"Only streams of equal {name} can be merged, not {listed}.")


def _weights(batch: _Batch, backend: Backend) -> Array:
    if batch.weights is not None:
        return batch.weights
    return backend.xp.ones(batch.rows, dtype=backend.double, device=backend.device)


def _require_float32_range(moments: Moments) -> None:
    with moments.backend.exact():
        variance = moments.norms @ moments.norms / (moments.weight or 1)
        size = float(moments.shift @ moments.shift + variance) ** 0.5
    if not size < FLOAT32_RANGE:
        raise ValueError(
            "These rows are too large in magnitude for float32, the type of this model's first "
            "batch. Scale the data down, or start again in float64."
        )
