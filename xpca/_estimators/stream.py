"""Stream: what an IncrementalPCA remembers of the batches that it has seen."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from .. import _data
from .._backends import HOST, Array, Backend, backend_of, floats, move, worker_for
from .._data.moments import Moments
from .._data.rows import Names, Rows
from .._data.subnormals import count_subnormals, require_normal
from .._solvers import checksums, one_pass, probes
from .._solvers.checksums import RoughSums
from .._solvers.costs import dtype_for
from .._solvers.request import Request
from .fitted import Fitted, check_integers

GATHERED_ROWS = 1024  # smaller batches wait for each other, as each merge costs d x d whatever n is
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

    @classmethod
    def before(cls, rows: Rows) -> "Stream":
        """An empty stream, in the place and type of its first batch."""
        zeros = rows.backend.asarray(HOST.xp.zeros(rows.shape[1]), rows.backend.double)
        moments = Moments(0, 0.0, zeros, zeros, zeros, zeros)
        return cls(moments, rows.single, rows.input_eps, rows.origin.empty)

    @property
    def rows(self) -> int:
        parts = self.moments, self.rough and self.rough.sums, *self.waiting
        return sum(part.rows for part in parts if part)

    @property
    def width(self) -> int:
        return self.moments.shift.shape[0]

    def add(self, rows: Rows, request: Request) -> "Stream":
        stream = replace(self, input_eps=_coarser(self.input_eps, rows.input_eps))
        if rows.backend.flushes and rows.backend == backend_of(self.like):
            with rows.backend.exact():
                stream = replace(stream, subnormals=self.subnormals + count_subnormals(rows))
        if (batch := self._copy_if_small(rows)) is None:
            return stream._multiplied(rows, request)
        stream = replace(stream, waiting=(*self.waiting, batch))
        full = sum(batch.values.shape[0] for batch in stream.waiting) >= GATHERED_ROWS
        return stream._without_waiting(request) if full else stream

    def settled(self, request: Request) -> "Stream":
        return (self._without_waiting(request) if self.waiting else self)._without_rough()

    def merge(self, other: "Stream") -> "Stream":
        """Both streams, in the place and type of this one. `other` must be settled."""
        if self.single and not other.single:
            _require_float32_range(other.moments)
        eps = _coarser(self.input_eps, other.input_eps)
        return replace(self._with(other.moments), input_eps=eps)

    def to(self, origin: Backend) -> "Stream":
        """For a user of that library and device. This stream must be settled."""
        single = self.single or not origin.has_float64
        return Stream(self.moments.to(worker_for(origin)), single, self.input_eps, origin.empty)

    def solve(self, request: Request, names: Names) -> tuple[Fitted, bool]:
        """The model of the rows so far, and whether it meets the accuracy contract."""
        moments = self.settled(request).moments
        if moments.rows:
            request.check_shape(moments.rows, self.width)
        with moments.backend.exact():
            request = request.for_results(self.single)
            spectrum, resolved = one_pass.solve(moments, request)
            moments = spectrum.scaling.moments
            check_integers(moments, self.input_eps, request.contract, names)
            if backend_of(self.like).flushes and self.single:
                require_normal(
                    moments.deviations, request.options.rescales, lambda: self.subnormals
                )
            fitted = Fitted.of(spectrum, "covariance_eigh", self.single, self.input_eps, self.like)
        return fitted.finished(request.n_components), resolved

    def _multiplied(self, rows: Rows, request: Request) -> "Stream":
        if self.single and not rows.single:  # its range must be checked
            return self.merge(Stream.before(rows)._multiplied(rows, request).settled(request))
        rows = replace(rows, dtype=rows.backend.float_type(self.single))
        with rows.backend.exact():
            add = partial(self._in_lowest_precision, request.for_results(self.single))
            return _data.within_memory(add, rows)

    def _in_lowest_precision(self, request: Request, rows: Rows) -> "Stream":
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

    def _with(self, moments: Moments) -> "Stream":
        with self.moments.backend.exact():
            return replace(self, moments=self.moments.merge(moments.to(self.moments.backend)))

    def _without_rough(self) -> "Stream":
        if not (self.rough and (moments := self.rough.moments())):
            return self
        return replace(self._with(moments), rough=self.rough._replace(sums=None, miss=0.0))

    def _without_waiting(self, request: Request) -> "Stream":
        backend, xp, weights = self.moments.backend, self.moments.backend.xp, None
        with backend.exact():
            values = xp.concat([batch.values for batch in self.waiting], axis=0)
            if any(batch.weights is not None for batch in self.waiting):
                weights = xp.concat([_weights(batch, backend) for batch in self.waiting])
        rows = replace(_data.read(values, weights, natively=True), input_eps=self.input_eps)
        return replace(self, waiting=())._multiplied(rows, request)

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


def _weights(batch: _Batch, backend: Backend) -> Array:
    if batch.weights is not None:
        return batch.weights
    return backend.xp.ones(batch.rows, dtype=backend.double, device=backend.device)


def _coarser(eps: Array, other: Array) -> Array:
    coarser = HOST.xp.maximum(eps, other)
    return coarser if coarser.ndim else float(coarser)


def _require_float32_range(moments: Moments) -> None:
    with moments.backend.exact():
        variance = moments.norms @ moments.norms / (moments.weight or 1)
        size = float(moments.shift @ moments.shift + variance) ** 0.5
    if not size < FLOAT32_RANGE:
        raise ValueError(
            "These rows are too large in magnitude for float32, the type of this model's first "
            "batch. Scale the data down, or start again in float64."
        )
