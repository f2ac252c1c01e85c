"""IncrementalPCA: merge the moments of each batch, and solve when a result is needed."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

from . import _archive
from ._backends import Array
from ._errors import TooLargeError, warn_unresolved
from ._fitted import Fitted
from ._input import Input, batch_data, check_columns, is_batches, read
from ._interop import autograd
from ._interop.sklearn import not_fitted, with_request
from ._model import Model
from ._parameters import check_batch_size, read_request
from ._pca import fit_rows
from ._progress import progress_bar
from ._request import Request
from ._rows import Names
from ._scan import scan
from ._solvers import select
from ._solvers.covariance import from_moments
from ._stream import Stream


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

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        standardize: bool = False,
        center: bool = True,
        batch_size: int | None = None,
        copy: bool = True,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.standardize = standardize
        self.center = center
        self.batch_size = batch_size
        self.copy = copy
        self.progress = progress

    def partial_fit(self, X: Array, y: object = None, sample_weight: Array = None) -> Self:
        """Add a batch of any size. If it is refused, the earlier ones are all still there."""
        self._add(batch_data(X), sample_weight)
        return self

    def fit(
        self, X: Array | Iterable[Array], y: object = None, sample_weight: Array = None
    ) -> Self:
        """Start afresh from an array, or from an iterable of batches such as a DataLoader."""
        fresh = self._emptied()
        with progress_bar(self.progress) as bar:
            if is_batches(X):
                fresh._add_each(X, sample_weight, bar)
                fitted, resolved = fresh._solve()
            else:
                fresh._add(X, sample_weight, bar)
                fitted, resolved = fresh._solve()
                if not resolved:  # unlike a stream, an array can be read again
                    with autograd.paused(X):
                        data = read(X, sample_weight)
                        fitted, resolved = fit_rows(data, self._request(), "auto", bar), True
        _warn_unless(resolved)
        self._stream, self._names, self._fitted = fresh._stream, fresh._names, fitted
        return self

    def fit_transform(self, X: Array, y: object = None, sample_weight: Array = None) -> Array:
        """`fit(X).transform(X)`, for an array."""
        if is_batches(X):
            raise TypeError(
                "fit_transform needs an array. Fit a stream, then transform each batch."
            )
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def merge(self, other: "IncrementalPCA") -> Self:
        """A new model of both models' rows, with this one's parameters."""
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"Only an IncrementalPCA can be merged, not a {type(other).__name__}.")
        merged = copy.copy(self)
        if other._stream:
            merged._check_columns(other.n_features_in_, other._names)
            merged._absorb(other._stream, other._names)
        merged._fitted = None
        return merged

    def all_reduce(self, group: Any = None) -> Self:
        """Merge the rows of every rank of a `torch.distributed` group. Every rank must call it."""
        from ._interop.distributed import merge_ranks

        merged = merge_ranks(self, group)
        self._stream, self._names, self._fitted = merged._stream, merged._names, None
        return self

    def set_partial_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether scikit-learn's metadata routing passes weights to `partial_fit`."""
        return with_request(self, "partial_fit", sample_weight)

    @property
    def n_samples_seen_(self) -> int:
        """The rows seen, not counting those of weight zero."""
        return self._seen.moments.rows

    @property
    def n_features_in_(self) -> int:
        return self._seen.moments.shift.shape[0]

    def __sklearn_is_fitted__(self) -> bool:
        return self._stream is not None

    @property
    def _seen(self) -> Stream:
        if self._stream is None:
            raise not_fitted(self)
        return self._stream

    @property
    def _model(self) -> Fitted:
        if self._fitted is None and self._stream is not None:
            fitted, resolved = self._solve()
            _warn_unless(resolved)
            self._fitted = fitted
        return super()._model

    def _contents(self) -> _archive.Contents:
        state = self._names, self._output, self._fitted, self._seen
        return _archive.Contents(self._kind, self.get_params(), *state)

    def _emptied(self) -> Self:
        fresh = copy.copy(self)
        fresh._stream = fresh._names = fresh._fitted = None
        return fresh

    def _request(self) -> Request:
        check_batch_size(self.batch_size)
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
        request = self._request()
        with autograd.paused(X):
            data = read(X, sample_weight)
            n, d = data.rows.shape
            self._check_columns(d, data.rows.names)
            if self._stream is None:
                _require_room(data, request)
            if n:
                self._absorb(_summarize(data, request, bar), data.rows.names)
        return n

    def _check_columns(self, count: int, names: Names) -> None:
        if self._stream:
            check_columns(count, names, self.n_features_in_, self._names, type(self).__name__)

    def _absorb(self, stream: Stream, names: Names) -> None:
        merged = self._stream.merge(stream) if self._stream else stream
        self._stream, self._names, self._fitted = merged, self._names or names, None

    def _solve(self) -> tuple[Fitted, bool]:
        """The model of the rows so far, and whether it meets the accuracy contract."""
        request = self._request()
        if self._stream is None:
            request.check_shape(0, 0)
        moments, like = self._seen.moments, self._seen.like
        backend = moments.backend
        if moments.rows:
            request.check_shape(moments.rows, self.n_features_in_)
        with backend.exact(), autograd.paused(like):
            dtype = backend.precision(self._seen.single)
            spectrum = from_moments(moments, request, dtype)
            fitted = Fitted.of(spectrum, "covariance_eigh", dtype, like)
        return fitted, not spectrum.blur


def _summarize(data: Input, request: Request, bar: Any) -> Stream:
    rows = replace(data.rows, progress=bar)
    wide = select.stream_needs_precision(*rows.shape, request.k)
    with rows.backend.exact():
        moments = scan(
            rows, rows.backend.wide if wide else rows.dtype, products=True, every_column=True
        )
    return Stream(moments, rows.dtype == rows.backend.xp.float32, data.home.empty)


def _require_room(data: Input, request: Request) -> None:
    d, memory = data.rows.shape[1], data.rows.backend.memory()
    if request.k and request.k > d:
        raise ValueError(f"n_components={request.k} is more than n_features={d}.")
    needed = select.bytes_needed("covariance_eigh", select.Problem(d, d, request.k))
    if needed > memory:
        raise TooLargeError(
            f"IncrementalPCA keeps a {d:,} x {d:,} matrix and needs about {needed / 1e9:,.1f} GB, "
            f"but the device has {memory / 1e9:,.1f} GB. Use PCA, which builds no such matrix for "
            "wide data and can read from a memmap, HDF5, Zarr or Dask array."
        )


def _warn_unless(resolved: bool) -> None:
    if not resolved:
        warn_unresolved("A single pass", "Ask for fewer components, or use PCA, which can reread.")
