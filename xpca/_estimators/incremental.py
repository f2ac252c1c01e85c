"""IncrementalPCA: merge the moments of each batch, and solve when a result is needed."""

import copy
from collections.abc import Iterable
from threading import RLock
from typing import Any, Self

from .. import _data
from .._backends import Array, backend_of, move, tracing
from .._data.batches import batch_data, is_batches
from .._data.rows import Names, Rows
from .._errors import TooLargeError, gigabytes, warn_unresolved
from .._solvers import symmetric
from .._solvers.costs import machine_for
from .._solvers.request import Request
from .fitted import Fitted
from .model import Model
from .parameters import is_integer, read_request, require
from .pca import fit_rows
from .progress import progress_bar
from .sklearn import not_fitted, with_request
from .stream import Stream
from .torch import autograd
from .traced import require_eager


class IncrementalPCA(Model):
    """PCA of data that comes in batches, with the result of fitting it all at once.

    It keeps a d x d matrix, however many rows go by. The parameters are those of `PCA`, and:

    Args:
        batch_size: Accepted for scikit-learn's sake. The result does not depend on it.

    >>> pca = IncrementalPCA(n_components=1)
    >>> for batch in [[0, 0]], [[3, 4], [6, 8]]:
    ...     _ = pca.partial_fit(batch)
    >>> pca.components_
    array([[0.6, 0.8]])
    """

    _kind = "IncrementalPCA"
    _weighted_methods = ("fit", "partial_fit")
    _stream: Stream | None = None
    _solved_for: Request | None = None  # the parameters that `_fitted` answers

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        standardize: bool = False,
        center: bool = True,
        feature_weight: Array = None,
        batch_size: int | None = None,
        copy: bool = True,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.standardize = standardize
        self.center = center
        self.feature_weight = feature_weight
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
        """Start afresh from an array, or from an iterable of batches such as a DataLoader."""
        fresh = self._with(None, None)
        request = self._request()
        stream = is_batches(X)
        with progress_bar(self.progress) as bar:
            if stream:
                fresh._add_each(X, sample_weight, bar)
            else:
                fresh._add(X, sample_weight, bar)
            fitted, resolved = fresh._solve(request)
            if not resolved and not stream:  # an array can be read again
                with autograd.paused(X):
                    rows = _data.read(X, sample_weight, progress=bar)
                    with rows.backend.exact():
                        fitted, resolved = fit_rows(rows, request, "auto"), True
        _warn_unless(resolved)
        with self._lock:
            self._stream, self._names = fresh._stream, fresh._names
            self._assign(fitted)
        return self

    def fit_transform(self, X: Array, y: object = None, sample_weight: Array = None) -> Array:
        """`fit(X).transform(X)`, for an array."""
        if is_batches(X):
            raise TypeError(
                "fit_transform needs an array. Fit a stream, then transform each batch."
            )
        return self.fit(X, sample_weight=sample_weight)._transform(X, sample_weight)

    def merge(self, other: "IncrementalPCA") -> Self:
        """A new model of both models' rows, with this one's parameters."""
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"Only an IncrementalPCA can be merged, not a {type(other).__name__}.")
        ours, theirs = self._stream, other._stream
        if theirs is None:
            return self._with(ours, self._names)
        if ours:
            self._column_check(ours.width)(theirs.width, other._names)
        theirs = theirs.settled(other._request())
        return self._with(ours.merge(theirs) if ours else theirs, self._names or other._names)

    def all_reduce(self, group: Any = None) -> Self:
        """Merge the rows of every rank of a `torch.distributed` group. Every rank must call it."""
        from .torch.distributed import merge_ranks

        with self._lock:
            own = self._stream and self._stream.settled(self._request())
            self._stream, self._names = merge_ranks(own, self._names, group, type(self).__name__)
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
        stream = self._seen.settled(self._request())
        moments, origin = stream.moments, backend_of(stream.like)
        with moments.backend.exact():
            variances = (moments.norms / moments.weight**0.5) ** 2
            return move(variances, origin, origin.float_type(stream.single))

    def __sklearn_is_fitted__(self) -> bool:
        return self._stream is not None

    def __getstate__(self) -> dict[str, Any]:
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
            return self._model if self._is_solved() else None, self._seen.settled(self._request())

    def _with(self, stream: Stream | None, names: Names) -> Self:
        other = copy.copy(self)
        other._stream, other._names, other._fitted = stream, names, None
        return other

    def _request(self) -> Request:
        size = self.batch_size
        valid = size is None or (is_integer(size) and size > 0)
        require(valid, "batch_size", size, "None or a positive integer")
        return read_request(self)

    def _add_each(self, batches: Iterable[Array], sample_weight: Array, bar: Any) -> None:
        if sample_weight is not None:
            raise ValueError("To weight a stream, give each batch's weights to partial_fit.")
        for number, batch in enumerate(batches):
            try:
                added = self._add(batch_data(batch), None)
            except ValueError as error:
                error.add_note(f"This was batch {number}, counting from 0.")
                raise
            if bar is not None:
                bar.update(added)

    def _add(self, X: Array, sample_weight: Array, bar: Any = None) -> int:
        require_eager(X, sample_weight, self.feature_weight)
        request = self._request()
        with autograd.paused(X), self._lock:
            rows, stream = _data.read(X, sample_weight, progress=bar), self._stream
            if stream:
                self._column_check(stream.width)(rows.shape[1], rows.names)
            request.check_width(rows.shape[1])
            if stream is None:
                _require_room(rows, request)
            if rows.shape[0]:
                stream = (stream or Stream.before(rows)).add(rows, request)
                self._stream, self._names, self._fitted = stream, self._names or rows.names, None
        return rows.shape[0]

    def _solve(self, request: Request) -> tuple[Fitted, bool]:
        if self._stream is None:
            request.check_shape(0, 0)
        with autograd.paused(self._seen.like):
            return self._seen.solve(request, self._names)


def _require_room(rows: Rows, request: Request) -> None:
    d, memory = rows.shape[1], rows.backend.memory()
    needed = symmetric.memory(d, d, request.k or d)  # a fraction may need them all
    limit = machine_for(rows.backend).largest_eigh
    if needed > memory:
        cause = f"needs about {gigabytes(needed)}, but the device has {gigabytes(memory)}"
    elif d > limit:
        cause = f"a GPU's eigendecomposition fails past a side of {limit:,}"
    else:
        return
    raise TooLargeError(
        f"IncrementalPCA keeps a {d:,} x {d:,} matrix and {cause}. Use PCA, which builds no such "
        "matrix for wide data and can read from a memmap, HDF5, Zarr or Dask array."
    )


def _warn_unless(resolved: bool) -> None:
    if not resolved:
        warn_unresolved("A single pass", "Ask for fewer components, or use PCA, which can reread.")
