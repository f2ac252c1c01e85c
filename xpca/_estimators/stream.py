"""Stream: what an IncrementalPCA remembers of the batches that it has seen."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from .._backends import HOST, Array, Backend, backend_of, floats, move, worker_for
from .._data import dense
from .._data.moments import Moments
from .._data.rows import Rows, within_memory
from .._data.weights import with_weights
from .._solvers import one_pass
from .._solvers.batches import Tally
from .._solvers.request import Request
from .fitted import Fitted

GATHERED_ROWS = 1024  # smaller batches wait for each other, as each merge costs d x d whatever n is
GATHERED_RANGE = 2.0**60  # larger values might be refused later, when it would be too late
FLOAT32_RANGE = 2.0**126  # a quarter of the largest, which leaves room for two means' distance


class _Batch(NamedTuple):
    values: Array
    weights: Array
    rows: int  # those of positive weight


@dataclass(frozen=True)
class Stream:
    tally: Tally  # of all but the `waiting` batches
    single: bool  # whether results are float32
    input_eps: Array  # as in `Rows`: the coarsest of any batch
    like: Array  # an empty array of the user's library and device
    waiting: tuple[_Batch, ...] = ()

    @classmethod
    def of(cls, rows: Rows, request: Request) -> "Stream":
        single = rows.dtype == rows.backend.xp.float32
        stream = cls(Tally(), single, rows.input_eps, rows.origin.empty)._multiplied(rows, request)
        return replace(stream, tally=stream.tally.closed())  # so that it has a place and a width

    @property
    def merged(self) -> Moments:
        """The moments of all the rows, if the stream is settled."""
        assert self.tally.moments is not None
        return self.tally.moments

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.tally.parts) + sum(b.rows for b in self.waiting)

    @property
    def width(self) -> int:
        return self.merged.shift.shape[0]

    def add(self, rows: Rows, request: Request) -> "Stream":
        stream = replace(self, input_eps=_coarser(self.input_eps, rows.input_eps))
        if (batch := self._copy_if_small(rows)) is None:
            return stream._multiplied(rows, request)
        stream = replace(stream, waiting=(*self.waiting, batch))
        full = sum(batch.values.shape[0] for batch in stream.waiting) >= GATHERED_ROWS
        return stream._without_waiting(request) if full else stream

    def settled(self, request: Request) -> "Stream":
        """With every batch in `merged`."""
        stream = self._without_waiting(request) if self.waiting else self
        return replace(stream, tally=stream.tally.closed())

    def merge(self, other: "Stream") -> "Stream":
        """Both streams, in the place and type of this one. `other` must be settled."""
        if self.single and not other.single:
            _require_float32_range(other.merged)
        eps = _coarser(self.input_eps, other.input_eps)
        return replace(self, tally=self.tally.merge(other.merged), input_eps=eps)

    def to(self, origin: Backend) -> "Stream":
        """For a user of that library and device. This stream must be settled."""
        single = self.single or origin.double == origin.xp.float32
        moments = self.merged.to(worker_for(origin))
        return Stream(Tally(moments), single, self.input_eps, origin.empty)

    def solve(self, request: Request) -> tuple[Fitted, bool]:
        """The model of the rows so far, and whether it meets the accuracy contract."""
        moments = self.settled(request).merged
        backend = moments.backend
        if moments.rows:
            request.check_shape(moments.rows, self.width)
        with backend.exact():
            dtype = backend.xp.float32 if self.single else backend.double
            spectrum, resolved = one_pass.solve(moments, request, dtype)
            fitted = Fitted.of(spectrum, "covariance_eigh", dtype, self.input_eps, self.like)
        return fitted.truncated(0) if request.n_components == 0 else fitted, resolved

    def _multiplied(self, rows: Rows, request: Request) -> "Stream":
        if self.single and rows.dtype != rows.backend.xp.float32:  # its range must be checked
            return self.merge(Stream.of(rows, request))
        with rows.backend.exact():
            return replace(
                self, tally=within_memory(partial(self.tally.add, request=request), rows)
            )

    def _without_waiting(self, request: Request) -> "Stream":
        backend, xp = self.merged.backend, self.merged.backend.xp
        with backend.exact():
            values = xp.concat([batch.values for batch in self.waiting], axis=0)
            rows: Rows = dense.open_rows(values)
            rows = replace(rows, dtype=values.dtype, input_eps=self.input_eps)
            if any(batch.weights is not None for batch in self.waiting):
                rows = with_weights(rows, xp.concat([_weights(b) for b in self.waiting]))
        return replace(self, waiting=())._multiplied(rows, request)

    def _copy_if_small(self, rows: Rows) -> _Batch | None:
        """None also for values that need the full checks."""
        n, source, xp = rows.shape[0], rows.backend, rows.backend.xp
        if n >= min(GATHERED_ROWS, rows.dense_height(GATHERED_ROWS // 2) + 1) or rows.sparse:
            return None
        with source.exact():
            # Copies, since the caller may fill the same buffers with the next batch.
            values = rows.map(lambda block: block.dense() + 0, n, rows.shape[1:])
            weights = None if rows.weights is None else rows.weights + 0
            sizes = [] if weights is None else [xp.max(weights), xp.count_nonzero(weights)]
            largest, *weighed = floats(source, xp.max(abs(values)), *sizes)
        heaviest, count = weighed or (1, n)
        if not (largest < GATHERED_RANGE and heaviest < GATHERED_RANGE):
            return None
        backend = self.merged.backend
        dtype = backend.xp.float32 if rows.dtype == xp.float32 else backend.double
        weights = None if weights is None else move(weights, backend, backend.double)
        return _Batch(move(values, backend, dtype), weights, int(count))


def _weights(batch: _Batch) -> Array:
    backend = backend_of(batch.values)
    ones = backend.xp.ones(batch.values.shape[0], dtype=backend.double, device=backend.device)
    return ones if batch.weights is None else batch.weights


def _coarser(eps: Array, other: Array) -> Array:
    coarser = HOST.xp.maximum(eps, other)
    return coarser if coarser.ndim else float(coarser)


def _require_float32_range(moments: Moments) -> None:
    with moments.backend.exact():
        squares = moments.shift @ moments.shift + moments.norms @ moments.norms / (
            moments.weight or 1
        )
    if not float(squares) ** 0.5 < FLOAT32_RANGE:
        raise ValueError(
            "These rows are too large in magnitude for float32, the type of this model's first "
            "batch. Scale the data down, or start again in float64."
        )
