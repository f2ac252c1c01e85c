"""What both estimators do once they are fitted: project, reconstruct, diagnose and save."""

import copy
import html
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from .._backends import Array, Backend, backend_of, to_host, tracing
from .._backends.devices import destination
from .._data import frames, in_one_order, with_one_upload
from .._data.labels import Names, check_columns, check_scores
from .._data.pairs import refuse_mask
from .._errors import NotFittedError, import_extra, warn
from .._gaps import filling
from .._model import density, mapping, projection, traced
from .._model.archive import File
from .._model.edits import Editable
from .._model.fitted import Fitted
from .._model.projection import Prepare
from .._model.summary import summarize
from .._solvers.request import Request
from .._streams.history import History
from . import saving
from .attributes import Attributes
from .parameters import is_fraction, is_integer, read_device, read_eps, read_feature_weight, require
from .saving import Contents
from .sklearn import Transformer, defaults_of

if TYPE_CHECKING:
    from .._torch.module import PCAModule


class BasePCA(Attributes, Transformer, ABC):
    """The base of both estimators. In shapes, d is features and k is components."""

    n_components: Any
    whiten: bool
    whiten_eps: float
    progress: bool
    device: Any
    feature_weight: Array

    @abstractmethod
    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> Self: ...

    def fit_transform(self, X: Array, y: object = None, sample_weight: Array = None) -> Array:
        """`fit(X).transform(X)`, except that NaN in a row of weight zero scores NaN."""
        refuse_mask(X, y, sample_weight)
        few = mapping.is_few_rows(X, self.device)
        if few and sample_weight is None and not self._fills_gaps():
            # The fit checks these very rows, and after it nothing is left that could fail.
            model = self.fit(X)._unedited
            return self._as_output(projection.scores_of(model, X, self._whitening()), X)
        X = in_one_order(X, partial(_report_reordering, y is not None), self._fills_gaps())
        before = dict(vars(self))

        def scores_of(data: Any) -> Array:
            return self.fit(data, sample_weight=sample_weight)._scores(data, sample_weight)

        try:
            if self.device is None:
                return self._framed(scores_of(X), X)
            self._request()  # so that bad parameters are refused before the upload
            reading = self.device, self._fills_gaps(), self.progress
            return self._framed(with_one_upload(scores_of, X, sample_weight, *reading), X)
        except BaseException:  # a second pass can fail where the first did not
            self.__dict__ = before
            raise

    def transform(self, X: Array) -> Array:
        """Project (..., d) data to (..., k) scores, in the library and on the device of `X`."""
        return self._framed(self._scores(X), X)

    def inverse_transform(self, X: Array) -> Array:
        """Map (..., k) scores back to (..., d) data."""
        prepare = partial(projection.from_scores, whiten_eps=self._whitening())
        return self._map(self._model_for(X), X, prepare, "d", takes="k")

    def reconstruct(self, X: Array) -> Array:
        """`inverse_transform(transform(X))`: the part of `X` that the components describe."""
        prepare = partial(projection.to_reconstruction, whiten_eps=self._whitening())
        return self._map(self._model_for(X), X, prepare, "d")

    @tracing.uncompiled
    def impute(self, X: Array) -> Array:
        """`X` with its NaN and masked entries filled by the model, and the others untouched."""
        _require_readable(X)
        model = self._model
        check = self._column_check(self.n_features_in_)
        prepare = partial(filling.to_imputed, missing=self._missing())
        fill = partial(mapping.map_rows, model, prepare=prepare, gives="d", check=check)
        fill = partial(fill, gaps=True, progress=self.progress, device=read_device(self.device))
        return frames.keeping_labels(fill, X)

    def reconstruction_error(self, X: Array) -> Array:
        """Each row's squared distance from its reconstruction."""
        return self._map(self._model_for(X), X, projection.to_reconstruction_error)

    def hotelling_t2(self, X: Array) -> Array:
        """Each row's squared Mahalanobis distance from the mean, within the kept components."""
        return self._map(self._model_for(X), X, projection.to_hotelling_t2)

    def score_samples(self, X: Array) -> Array:
        """Each row's log-likelihood under probabilistic PCA."""
        return self._map(self._model_for(X), X, density.to_log_likelihood)

    def score(self, X: Array, y: object = None) -> Any:
        """The mean of `score_samples`: a float, or an array if it is traced or differentiated."""
        refuse_mask(X, y)
        samples = self.score_samples(X)
        samples = samples.compute() if hasattr(samples, "compute") else samples
        if not math.prod(samples.shape):
            raise ValueError("Cannot score 0 samples.")
        if tracing.is_traced(samples):
            return tracing.namespace(samples).mean(samples)
        backend = backend_of(samples)
        with backend.exact():
            return float(backend.xp.mean(samples))

    def get_covariance(self) -> Array:
        """The (d, d) covariance of the probabilistic PCA model, in the data's own units."""
        return self._model.publish(density.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        return self._model.publish(density.precision)

    @tracing.uncompiled
    def truncate(self, n_components: int | float) -> Self:
        """A new model with fewer components, or a fraction of the variance, equal to a refit."""
        model, found = self._model, self.n_components_
        k = model.count_for(n_components) if is_fraction(n_components) else n_components
        expected = f"at most {found}, or a fraction of the variance that so many components hold"
        valid = k is not None and is_integer(k) and 0 <= k <= found
        require(valid, "n_components", n_components, expected)
        smaller = copy.copy(self)
        smaller.n_components = n_components
        smaller.feature_weight = read_feature_weight(self.feature_weight)
        smaller._start_from(model.truncated(int(k or 0)))
        return smaller

    @tracing.uncompiled
    def to(self, like: Any) -> Self:
        """A copy whose attributes have the library and device of the array `like`.

        Given a device's name, they are PyTorch's tensors there. "cpu" keeps their library, except
        that CuPy becomes NumPy. The copy has the same parameters, `device` among them.
        """
        moved = copy.copy(self)
        moved.feature_weight = read_feature_weight(self.feature_weight)
        moved._move(destination(like, backend_of(self._like)))
        return moved

    def affine(self) -> tuple[Array, Array]:
        """The (k, d) `weight` and (k,) `bias` for which `transform(X)` is `X @ weight.T + bias`."""
        model = self._model.with_zero_means()
        weight = model.publish(partial(projection.projection, whiten_eps=self._whitening()))
        return weight, model.publish(partial(projection.bias, whiten_eps=self._whitening()))

    def summary(self) -> str:
        """A table of each component's standard deviation, share and cumulative share."""
        model = self._model
        model.require_variances()
        return summarize(to_host(model.deviations).tolist(), to_host(model.shares).tolist())

    def save(self, path: File) -> None:
        """Write the model to a path or an open binary file, which `xpca.load` opens anywhere."""
        self._request()  # invalid parameters would make a file that cannot be loaded
        # A subclass is saved as the estimator that it extends, since `load` knows no other.
        kind = next(x for x in type(self).__mro__ if BasePCA in x.__bases__)
        params = {name: getattr(self, name) for name in defaults_of(kind.__init__)}  # type: ignore[misc]
        del params["device"]  # A device belongs to this machine, and not to the model.
        params["feature_weight"] = read_feature_weight(self.feature_weight)
        fitted, history = self._saved_state()
        contents = Contents(kind.__name__, params, self._names, self._output, fitted, history)
        saving.write(path, contents)

    @tracing.uncompiled
    def to_torch(self) -> "PCAModule":
        """A `torch.nn.Module` whose forward is `transform`, with copies of the model as buffers.

        A model that is not fitted gives an empty module, for `load_state_dict` to fill.
        """
        import_extra("torch", "torch")
        from .._torch.module import PCAModule, to_module

        with tracing.outside_inference():
            if not self.__sklearn_is_fitted__():
                return PCAModule()
            return to_module(self._model.with_zero_means().in_users_library(), self._whitening())

    def __sklearn_is_fitted__(self) -> bool:
        return self._editable is not None

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if editable := state.get("_editable"):
            state["_editable"] = Editable(editable.current().detached())
        return state

    def _repr_html_(self) -> str:
        title = f"<p><code>{html.escape(repr(self))}</code></p>"
        try:
            model = self._model
        except NotFittedError:
            return f"{title}<p>Not fitted yet.</p>"
        (k, d), shares = model.components.shape, to_host(model.shares).tolist()
        table = summarize(to_host(model.deviations).tolist()[:10], shares[:10])  # the first ten
        facts = f"{model.rows:,} rows of {d:,} features; {k:,} components hold {sum(shares):.1%}"
        return f"{title}<p>{facts} of the variance.</p>{table._repr_html_()}"

    @abstractmethod
    def _request(self) -> Request:
        """The parameters, checked."""

    def _saved_state(self) -> tuple[Fitted | None, History]:
        return self._model, History()

    def _start_from(self, model: Fitted) -> None:
        """Take a new model. The arrays that the user has of the old one no longer reach it."""
        self._editable = Editable(model)

    @property
    def _like(self) -> Array:
        """An empty array of the attributes' library and device."""
        return self._unedited.like

    def _move(self, origin: Backend) -> None:
        self._start_from(self._model.placed_like(origin.empty))

    def _whitening(self) -> projection.Whitening:
        return read_eps("whiten_eps", self.whiten_eps) if self.whiten else None

    def _missing(self) -> str:
        """The `missing` parameter, checked."""
        return "error"

    def _fills_gaps(self) -> bool:
        return self._missing() != "error"

    def _model_for(self, X: Array) -> Fitted:
        """The model, in a form that can meet `X`."""
        if tracing.is_readable(X):
            return self._model
        if self._expects_gaps():  # Such a model cannot meet a tracer, so this raises.
            _require_readable(X)
        return traced.beside(self._solved(), X)

    def _scores(self, X: Array, sample_weight: Array = None) -> Array:
        checked = sample_weight is None  # rows of weight zero may hold anything
        to_scores = projection.to_scores if checked else projection.to_scores_around_padding
        prepare = partial(to_scores, whiten_eps=self._whitening())
        return self._map(self._model_for(X), X, prepare, "k", checked=checked)

    def _framed(self, scores: Array, X: Any) -> Any:
        """The scores as a frame, if `set_output` has asked for one and no tracer holds them."""
        return self._as_output(scores, X) if tracing.is_readable(X) else scores

    def _map(
        self,
        model: Fitted,
        X: Array,
        prepare: Prepare,
        gives: str = "",
        takes: str = "d",
        checked: bool = True,
    ) -> Array:
        """Map each row of `X`, which `takes` "d" or "k" values, to as many as it `gives`."""
        k, d = model.components.shape
        check = self._column_check(d) if takes == "d" else partial(check_scores, k, self._prefix)
        if isinstance(model, traced.TracedModel):
            check(X.shape[-1] if X.ndim else 0, None)
            return traced.map_rows(model, prepare, X)
        gaps = self._expects_gaps()
        if gaps and takes == "d":
            fill = partial(filling.after_filling, gives=gives, missing=self._missing())
            prepare = partial(fill, prepare, checked=checked)
        elif gaps:
            prepare = partial(filling.of_scores, prepare, checked=checked)
        return mapping.map_rows(
            model,
            X,
            prepare,
            gives,
            check,
            finite=checked and not gaps,  # With gaps, the filling itself refuses infinity.
            gaps=gaps,
            progress=self.progress,
            device=read_device(self.device),
        )

    def _expects_gaps(self) -> bool:
        return self._fills_gaps() or bool(self._unedited.empty)

    def _column_check(self, d: int) -> Callable[[int, Names], None]:
        """A check of new rows' columns. It does not hold the model, which may be dropped first."""
        return partial(check_columns, d, self._names, type(self).__name__)


def _require_readable(X: Array) -> None:
    if not tracing.is_readable(X):
        raise TypeError(
            "Filling gaps reads the values, which a tracer hides. Call impute outside it, and "
            "use affine() or to_torch() inside."
        )


def _report_reordering(has_labels: bool) -> None:
    """The scores of a loader that shuffles are right, but they cannot be matched to anything."""
    message = (
        "The batches came in another order when they were read again, and the scores are in the "
        "order of the last pass. To match them to rows or to y, fit first, and then transform a "
        "loader with no shuffling."
    )
    if has_labels:
        raise ValueError(message)
    warn(message)
