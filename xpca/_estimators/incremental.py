"""`IncrementalPCA`, which adds up the moments of each batch and solves when a result is needed.

This class has the parameters, the attributes and the locking. `_streams/` does the arithmetic.
"""

import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from threading import RLock
from typing import Any, Self

from .. import _data
from .._backends import Array, Backend, backend_of, move, tracing
from .._data import progress_bar
from .._data.batches import BatchRows, blaming_batch, is_batches, one_batch, one_pass_over
from .._data.frames import check_by_column
from .._data.labels import Names, more_telling
from .._data.pairs import refuse_mask
from .._errors import TooFewRowsError, warn_unresolved
from .._model.edits import Editable
from .._model.fitted import Fitted
from .._solvers.request import Request
from .._streams.adding import Retention, require_mergeable
from .._streams.history import History
from .._streams.stream import Stream
from .base import BasePCA
from .parameters import is_integer, is_number, read_request, require
from .sklearn import not_fitted, with_request


@dataclass
class _Reader:
    """What belongs to one estimator in one process, and so passes to no copy and no fork."""

    lock: RLock = field(default_factory=RLock)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)  # Its batches are known by this.


class IncrementalPCA(BasePCA):
    """PCA of data that comes in batches, with the result of fitting it all at once.

    It keeps a d x d matrix, however many rows go by.

    The parameters are those of `PCA`, and:

    Args:
        max_rank: Keep only so many directions, in place of that matrix. The result is then
            approximate: means and the total variance are exact, and each variance is a lower bound.
        halflife: A row's weight halves each time that so many more rows have arrived. This
            follows data that drifts.
        batch_size: Accepted for scikit-learn's sake. The result does not depend on it.

    >>> pca = IncrementalPCA(n_components=1)
    >>> for batch in [[0, 0]], [[3, 4], [6, 8]]:
    ...     _ = pca.partial_fit(batch)
    >>> pca.components_
    array([[0.6, 0.8]])
    """

    _weighted_methods = ("fit", "partial_fit")
    _history = History()
    _solved_for: Request | None = None  # the parameters that the present model answers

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
        X = one_batch(X, sample_weight)
        refuse_mask(X, y, sample_weight)
        self._add(X, sample_weight)
        return self

    @tracing.uncompiled
    def fit(
        self, X: Array | Iterable[Array], y: object = None, sample_weight: Array = None
    ) -> Self:
        """Start afresh from an array, or from one pass over batches such as a DataLoader's."""
        refuse_mask(X, y, sample_weight)
        fresh = self._with(History(), None)
        request = fresh._request()
        with progress_bar(self.progress) as bar:
            if is_batches(X) or isinstance(X, BatchRows):
                fresh._add_each(X, sample_weight, bar)
            else:
                fresh._add(X, sample_weight, bar)
            fitted = fresh._solve(request)
        with self._reader.lock:
            self._history, self._names = fresh._history, fresh._names
            self._reader.name = fresh._reader.name
            self._start_from(fitted)
        return self

    def merge(self, other: "IncrementalPCA") -> Self:
        """A new model of both models' rows, with this one's parameters."""
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"Only an IncrementalPCA can be merged, not a {type(other).__name__}.")
        request, ours, theirs = self._request(), self._history, other._history
        require_mergeable([self._retention(), other._retention()])
        if ours and theirs:
            self._column_check(ours.latest.width)(theirs.latest.width, other._names)
        merged = ours.merge(theirs.flushed(other._request()), request)
        return self._with(merged, more_telling(self._names, other._names))

    def all_reduce(self, group: Any = None) -> Self:
        """Merge the rows of every rank of a `torch.distributed` group. Every rank must call it.

        Each row counts once, however often this is called.
        """
        from .._torch.distributed import Rank, merge_ranks

        with self._reader.lock:
            mine, owner = Rank(self._history, self._names, self._retention()), type(self).__name__
            self._history, self._names = merge_ranks(mine, self._request(), group, owner)
            self._editable = None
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
        return self._seen.latest.width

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
        return bool(self._history)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self._state())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = self._state()
        if history := state.get("_history"):  # a model of NumPy arrays must unpickle with no GPU
            state["_history"] = history.map(Stream.at_home)
        return state

    def _state(self) -> dict[str, Any]:
        with self._reader.lock:
            return {k: v for k, v in super().__getstate__().items() if k != "_readers"}

    @property
    def _reader(self) -> _Reader:
        # It is made here since scikit-learn allows only parameters in `__init__`. A forked child
        # needs a new one, as it inherits a lock but not the thread that would release it.
        readers, process = vars(self).setdefault("_readers", {}), os.getpid()
        return readers.get(process) or readers.setdefault(process, _Reader())

    @property
    def _seen(self) -> History:
        if not self._history:
            raise not_fitted(self)
        return self._history

    @property
    def _like(self) -> Array:
        return self._seen.latest.like

    def _move(self, origin: Backend) -> None:
        if self._is_solved():
            super()._move(origin)
        else:
            self._editable = None
        self._history = self._seen.flushed(self._request()).map(lambda stream: stream.to(origin))

    def _solved(self) -> Editable:
        # The compiler can neither take a lock nor read the values of feature weights.
        if tracing.is_compiling() and self.feature_weight is None and self._is_solved():
            return super()._solved()
        return self._solve_if_stale()

    @tracing.uncompiled
    def _solve_if_stale(self) -> Editable:
        with self._reader.lock:
            if self._history and not self._is_solved():
                try:
                    self._start_from(self._solve(self._request()))
                except TooFewRowsError as error:
                    raise not_fitted(self, str(error)) from None
            return super()._solved()

    def _is_solved(self) -> bool:
        return self._editable is not None and self._solved_for == self._request()

    def _start_from(self, model: Fitted) -> None:
        self._editable, self._solved_for = Editable(model), self._request()

    def _saved_state(self) -> tuple[Fitted | None, History]:
        with self._reader.lock:
            return self._model if self._is_solved() else None, self._seen.flushed(self._request())

    def _with(self, history: History, names: Names) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _history=history, _names=names, _editable=None, _readers={})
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
        if self._history and (earlier := self._history.latest.max_rank) != self.max_rank:
            raise ValueError(
                f"max_rank was {earlier} when this stream began, and cannot change. "
                "Set it back, or start afresh with fit."
            )
        return request

    def _retention(self) -> Retention:
        return Retention(self.max_rank, self.halflife)

    def _derived(self, derive: Callable[[Stream], Array]) -> Array:
        stream = self._seen.whole(self._request())
        origin = backend_of(stream.like)
        try:
            with stream.moments.backend.exact():
                return move(derive(stream), origin, origin.float_type(stream.single))
        except TooFewRowsError as error:
            raise not_fitted(self, str(error)) from None

    def _add_each(self, batches: Iterable[Array], sample_weight: Array, bar: Any) -> None:
        if sample_weight is not None:
            raise ValueError("To weight a stream, give each batch's weights to partial_fit.")
        for number, batch in enumerate(one_pass_over(batches)):
            with blaming_batch(number):
                added = self._add(one_batch(batch), None)
            if bar is not None:
                bar.update(added)

    def _add(self, X: Array, sample_weight: Array, bar: Any = None) -> int:
        tracing.require_eager(X, sample_weight, self.feature_weight)
        request, reader = self._request(), self._reader
        with tracing.paused(X), reader.lock:
            rows, history = _data.read(X, sample_weight), self._history
            if not rows.shape[0]:
                return 0
            rows = rows if bar is None else replace(rows, progress=bar)
            if history:
                self._column_check(history.latest.width)(rows.shape[1], rows.names)
            request.check_width(rows.shape[1])
            names = more_telling(self._names, rows.names)
            if not history or names != self._names:
                check_by_column("feature_weight", self.feature_weight, names)
            history = history.with_batch(rows, reader.name, request, self._retention(), self.device)
            self._history, self._names, self._editable = history, names, None
        return rows.shape[0]

    def _solve(self, request: Request) -> Fitted:
        if not self._history:
            request.check_shape(0, 0)
        check_by_column("feature_weight", self.feature_weight, self._names)  # it may be a new one
        with tracing.paused(self._like):
            fitted, resolved, self._history = self._history.solve(request)
        if not resolved:
            cause = (
                "Its batches were multiplied for other parameters, or by an earlier release. Ask "
                "for fewer components, or start afresh."
            )
            warn_unresolved("The stream", cause)
        return fitted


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
