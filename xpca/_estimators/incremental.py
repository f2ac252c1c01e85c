"""IncrementalPCA: merge the moments of each batch, and solve when a result is needed."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from threading import RLock
from typing import Any, Self

from .. import _data
from .._backends import Array, Backend, backend_of, move, tracing
from .._data import progress_bar
from .._data.batches import BatchRows, batch_data, blaming_batch, is_batches, one_pass_over
from .._data.device import fit_on
from .._data.labels import Names, more_telling
from .._data.rows import Rows
from .._data.sent import SentRows
from .._errors import TooLargeError, gigabytes, warn_unresolved
from .._solvers.choose import LARGEST_GPU_EIGH, can_factor, matrix_memory
from .._solvers.request import Request
from .fitted import Fitted
from .model import Model
from .parameters import is_integer, is_number, read_request, require
from .sklearn import not_fitted, with_request
from .stream import Stream, check_mergeable


class IncrementalPCA(Model):
    """PCA of data that comes in batches, with the result of fitting it all at once.

    It keeps a d x d matrix, however many rows go by.

    The parameters are those of `PCA`, and:

    Args:
        max_rank: Keep only so many directions, in place of that matrix. The result is then
            approximate: means and the total variance are exact, and each variance is a lower bound.
        halflife: Halve a row's weight with every so many later rows, to follow drifting data.
        batch_size: Accepted for scikit-learn's sake. The result does not depend on it.

    >>> pca = IncrementalPCA(n_components=1)
    >>> for batch in [[0, 0]], [[3, 4], [6, 8]]:
    ...     _ = pca.partial_fit(batch)
    >>> pca.components_
    array([[0.6, 0.8]])
    """

    _kind = "IncrementalPCA"
    _weighted_methods = ("fit", "partial_fit")
    max_rank: int | None = None  # for the pickles of earlier releases
    halflife: float | None = None
    _stream: Stream | None = None
    _solved_for: Request | None = None  # the parameters that `_fitted` answers

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        whiten_eps: float = 0.0,
        standardize: bool = False,
        center: bool = True,
        feature_weight: Array = None,
        max_rank: int | None = None,
        halflife: float | None = None,
        device: Any = None,
        batch_size: int | None = None,
        copy: bool = True,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.whiten_eps = whiten_eps
        self.standardize = standardize
        self.center = center
        self.feature_weight = feature_weight
        self.max_rank = max_rank
        self.halflife = halflife
        self.device = device
        self.batch_size = batch_size
        self.copy = copy
        self.progress = progress

    @tracing.uncompiled
    def partial_fit(
        self, X: Array, y: object = None, sample_weight: Array = None, *, check_input: bool = True
    ) -> Self:
        """Add a batch of any size. If it is refused, the earlier ones are all still there.

        `check_input` is accepted for scikit-learn's sake. The checks cost nothing to speak of.
        """
        self._add(batch_data(X), sample_weight)
        return self

    @tracing.uncompiled
    def fit(
        self, X: Array | Iterable[Array], y: object = None, sample_weight: Array = None
    ) -> Self:
        """Start afresh from an array, or from one pass over batches such as a DataLoader's."""
        fresh = self._with(None, None)
        request = fresh._request()
        with progress_bar(self.progress) as bar:
            if is_batches(X) or isinstance(X, BatchRows):
                fresh._add_each(X, sample_weight, bar)
            else:
                fresh._add(X, sample_weight, bar)
            fitted, resolved = fresh._solve(request)
        _warn_unless(resolved)
        with self._lock:
            self._stream, self._names = fresh._stream, fresh._names
            self._assign(fitted)
        return self

    def merge(self, other: "IncrementalPCA") -> Self:
        """A new model of both models' rows, with this one's parameters."""
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"Only an IncrementalPCA can be merged, not a {type(other).__name__}.")
        ours, theirs = self._stream, other._stream
        request, their_request = self._request(), other._request()
        check_mergeable([self._memory(), other._memory()])
        if theirs is None:
            return self._with(ours, self._names)
        if ours:
            self._column_check(ours.width)(theirs.width, other._names)
        theirs = theirs.flushed(their_request)
        return self._with(
            ours.merge(theirs, request) if ours else theirs, more_telling(self._names, other._names)
        )

    def all_reduce(self, group: Any = None) -> Self:
        """Merge the rows of every rank of a `torch.distributed` group. Every rank must call it."""
        from .torch.distributed import Rank, merge_ranks

        with self._lock:
            request, owner = self._request(), type(self).__name__
            own = Rank(self._stream and self._stream.flushed(request), self._names, self._memory())
            self._stream, self._names = merge_ranks(own, request, group, owner)
            self._fitted = None
        return self

    def set_partial_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether scikit-learn's metadata routing passes weights to `partial_fit`."""
        return with_request(self, "partial_fit", sample_weight)

    @property
    def n_samples_seen_(self) -> int:
        """The rows seen, not counting those of weight zero."""
        return self._seen.rows

    @n_samples_seen_.setter
    def n_samples_seen_(self, count: float) -> None:
        # scikit-learn code converts the count's type. Another count would belie the sums.
        seen = self._seen.rows
        require(count == seen, "n_samples_seen_", count, f"the number of rows seen, {seen}")

    @property
    def n_features_in_(self) -> int:
        return self._seen.width

    @property
    def var_(self) -> Array:
        """(d,) Each column's variance, with divisor n as in scikit-learn."""
        return self._derived(lambda stream: stream.moments.deviations**2)

    @property
    def covariance_(self) -> Array:
        """(d, d) The covariance so far, in the data's units, with divisor total weight - 1."""
        if self.max_rank is not None:
            raise AttributeError("covariance_ is not kept with max_rank. See get_covariance().")
        return self._derived(Stream.covariance)

    def __sklearn_is_fitted__(self) -> bool:
        return self._stream is not None

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self._state())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = self._state()
        if stream := state.get("_stream"):  # so that a model of NumPy arrays unpickles with no GPU
            state["_stream"] = stream.at_home()
        return state

    def _state(self) -> dict[str, Any]:
        with self._lock:
            return {k: v for k, v in super().__getstate__().items() if k != "_own_lock"}

    @property
    def _lock(self) -> RLock:
        return vars(self).setdefault("_own_lock", RLock())  # scikit-learn allows none in __init__

    @property
    def _seen(self) -> Stream:
        if self._stream is None:
            raise not_fitted(self)
        return self._stream

    @property
    def _like(self) -> Array:
        return self._seen.like

    def _move(self, origin: Backend) -> None:
        if self._is_solved():
            super()._move(origin)
        else:
            self._fitted = None
        self._stream = self._seen.flushed(self._request()).to(origin)

    def _unedited(self) -> Fitted:
        # The compiler can neither take a lock nor read the values of feature weights.
        if tracing.is_compiling() and self.feature_weight is None and self._is_solved():
            return super()._unedited()
        return self._solved()

    @tracing.uncompiled
    def _solved(self) -> Fitted:
        with self._lock:
            if self._stream is not None and not self._is_solved():
                fitted, resolved = self._solve(self._request())
                _warn_unless(resolved)
                self._assign(fitted)
            return super()._unedited()

    def _is_solved(self) -> bool:
        return self._fitted is not None and self._solved_for == self._request()

    def _assign(self, model: Fitted) -> None:
        self._fitted, self._solved_for = model, self._request()

    def _saved_state(self) -> tuple[Fitted | None, Stream]:
        with self._lock:
            return self._model if self._is_solved() else None, self._seen.flushed(self._request())

    def _with(self, stream: Stream | None, names: Names) -> Self:
        other = copy.copy(self)
        other._stream, other._names, other._fitted = stream, names, None
        return other

    def _request(self) -> Request:
        size = self.batch_size
        valid = size is None or (is_integer(size) and size > 0)
        require(valid, "batch_size", size, "None or a positive integer")
        halflife = self.halflife
        valid = halflife is None or (is_number(halflife) and halflife > 0)
        require(valid, "halflife", halflife, "None or a positive number of rows")
        request = read_request(self)
        if self.max_rank is not None:
            _check_max_rank(self.max_rank, request)
        if self._stream and self._stream.max_rank != self.max_rank:
            raise ValueError(
                f"max_rank was {self._stream.max_rank} when this stream began, and cannot change. "
                "Set it back, or start afresh with fit."
            )
        return request

    def _memory(self) -> dict[str, Any]:
        """The parameters that say what a stream remembers."""
        return {"max_rank": self.max_rank, "halflife": self.halflife}

    def _derived(self, derive: Callable[[Stream], Array]) -> Array:
        stream = self._seen.flushed(self._request())
        origin = backend_of(stream.like)
        with stream.moments.backend.exact():
            return move(derive(stream), origin, origin.float_type(stream.single))

    def _add_each(self, batches: Iterable[Array], sample_weight: Array, bar: Any) -> None:
        if sample_weight is not None:
            raise ValueError("To weight a stream, give each batch's weights to partial_fit.")
        for number, batch in enumerate(one_pass_over(batches)):
            with blaming_batch(number):
                added = self._add(batch_data(batch), None)
            if bar is not None:
                bar.update(added)

    def _add(self, X: Array, sample_weight: Array, bar: Any = None) -> int:
        tracing.require_eager(X, sample_weight, self.feature_weight)
        request = self._request()
        with tracing.paused(X), self._lock:
            rows, stream = _data.read(X, sample_weight), self._stream
            rows = rows if bar is None else replace(rows, progress=bar)
            if stream:
                self._column_check(stream.width)(rows.shape[1], rows.names)
            request.check_width(rows.shape[1])
            if stream is None:
                self._check_labels("feature_weight", self.feature_weight, rows.names)
            add = partial(self._stream_with, request)
            if self.device is None:
                stream = add(rows)
            else:
                if stream and not stream.single:  # so that it goes to no device without float64
                    rows = replace(rows, dtype=rows.backend.double)
                stream = fit_on(self.device, add, rows, stream.rows if stream else 0)
            if rows.shape[0]:
                names = more_telling(self._names, rows.names)
                self._stream, self._names, self._fitted = stream, names, None
        return rows.shape[0]

    def _stream_with(self, request: Request, rows: Rows) -> Stream:
        """The stream with those rows added. The model does not change."""
        stream = self._stream_for(rows, request)
        parts: Iterable[Rows] = [rows] if rows.shape[0] else []
        if isinstance(rows, SentRows):
            # A batch is read twice, to test its product. Taken by parts, it is uploaded only once.
            rows.begin_pass()
            parts = rows.parts()
        for part in parts:
            stream = stream.add(part, request, self.halflife and float(self.halflife))
        return stream

    def _stream_for(self, rows: Rows, request: Request) -> Stream:
        """The stream so far, where it is to take those rows.

        With a `device`, it follows its batches. With none, it lives where the first of them did.
        """
        if (stream := self._stream) is None:
            self._require_room(rows.shape[1], rows.backend, request)
            return Stream.before(rows, self.max_rank and int(self.max_rank))
        if self.device is None:
            return stream.at_home()
        if not rows.shape[0] or rows.backend.name == stream.moments.backend.name:
            return stream
        self._require_room(stream.width, rows.backend, request)
        # Batches that wait may be in float64, and must be added where that exists.
        stream = stream if rows.backend.has_float64 else stream.flushed(request)
        return stream.worked_on(rows.backend)

    def _require_room(self, d: int, backend: Backend, request: Request) -> None:
        if self.max_rank is None:
            _require_room_for_matrix(d, backend, request)

    def _solve(self, request: Request) -> tuple[Fitted, bool]:
        if self._stream is None:
            request.check_shape(0, 0)
        with tracing.paused(self._seen.like):
            fitted, resolved, self._stream = self._seen.solve(request)
        return fitted, resolved


def _check_max_rank(rank: Any, request: Request) -> None:
    require(is_integer(rank) and rank > 0, "max_rank", rank, "None or a positive integer")
    if request.options.standardize:
        raise ValueError(
            "standardize cannot go with max_rank, which drops directions before the scales are "
            "known. Give 1 / variance as feature_weight if you know it, or use PCA.fit."
        )
    if request.n_components == "mle" or (request.k or 0) > rank:
        raise ValueError(
            f"n_components={request.n_components!r} needs more directions than max_rank={rank} "
            "keeps. Ask for at most so many, or for a fraction of the variance."
        )


def _require_room_for_matrix(d: int, backend: Backend, request: Request) -> None:
    memory = backend.memory()
    needed = matrix_memory(d, d, request.k or d)  # a fraction may need them all
    if needed > memory:
        cause = f"needs about {gigabytes(needed)}, but the device has {gigabytes(memory)}"
    elif not can_factor(d, backend):
        cause = f"a GPU's eigendecomposition fails past a side of {LARGEST_GPU_EIGH:,}"
    else:
        return
    raise TooLargeError(
        f"IncrementalPCA keeps a {d:,} x {d:,} matrix and {cause}. If the batches can be read "
        "again, give them to PCA.fit, as a list, a DataLoader or a function. If not, set max_rank, "
        "which keeps only so many directions and is approximate."
    )


def _warn_unless(resolved: bool) -> None:
    if not resolved:
        cause = (
            "Its batches were multiplied for other parameters, or by an earlier release. Ask for "
            "fewer components, or start afresh."
        )
        warn_unresolved("The stream", cause)
