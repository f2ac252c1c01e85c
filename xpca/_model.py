"""What any fitted model does: project, reconstruct, diagnose and save."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from . import _archive, _density, _projection
from ._backends import HOST, Array, backend_of, move, to_host
from ._errors import import_extra
from ._fitted import Fitted
from ._input import Input, check_columns, read
from ._interop import autograd, dask
from ._interop.sklearn import Transformer, not_fitted
from ._projection import BlockMap
from ._request import Request
from ._rows import Names
from ._summary import summarize


class Model(Transformer, ABC):
    """The base of both estimators. In shapes, d is features and k is components."""

    _kind: str  # the class name in saved files
    whiten: bool
    _fitted: Fitted | None = None
    _names: Names = None

    def transform(self, X: Array) -> Array:
        """Project (..., d) data to (..., k) scores, in the library and on the device of `X`."""
        scores = self._map(X, partial(_projection.to_scores, whiten=self.whiten), "k")
        return self._as_output(scores, X)

    def inverse_transform(self, X: Array) -> Array:
        """Map (..., k) scores back to (..., d) data."""
        return self._map(X, partial(_projection.from_scores, whiten=self.whiten), "d", takes="k")

    def reconstruct(self, X: Array) -> Array:
        """`inverse_transform(transform(X))`: the part of `X` that the components describe."""
        return self._map(X, partial(_projection.to_reconstruction, whiten=self.whiten), "d")

    def reconstruction_error(self, X: Array) -> Array:
        """Each row's squared distance from its reconstruction."""
        return self._map(X, _projection.to_reconstruction_error)

    def hotelling_t2(self, X: Array) -> Array:
        """Each row's squared Mahalanobis distance from the mean, within the kept components."""
        return self._map(X, _projection.to_hotelling_t2)

    def score_samples(self, X: Array) -> Array:
        """Each row's log-likelihood under probabilistic PCA."""
        return self._map(X, _density.to_log_likelihood)

    def score(self, X: Array, y: object = None) -> Any:
        """The mean of `score_samples`: a float, or a tensor if gradients flow through it."""
        samples = self.score_samples(X)
        if dask.is_dask(samples):
            samples = samples.compute()
        if not math.prod(samples.shape):
            raise ValueError("Cannot score 0 samples.")
        xp = backend_of(samples).xp
        return xp.mean(samples) if autograd.flows(samples) else float(xp.mean(samples))

    def get_covariance(self) -> Array:
        """The (d, d) covariance of the probabilistic PCA model, in the data's own units."""
        return self._model.publish(_density.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        return self._model.publish(_density.precision)

    def summary(self) -> str:
        """A table of each component's standard deviation, share and cumulative share."""
        model = self._model
        return summarize(to_host(model.deviations).tolist(), to_host(model.shares).tolist())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a file that `xpca.load` opens anywhere."""
        self._request()  # invalid parameters would make a file that cannot be loaded
        _archive.write(path, self._contents())

    def to_torch(self) -> Any:
        """A `torch.nn.Module` whose forward is `transform`, with copies of the model as buffers."""
        import_extra("torch", "torch")
        from ._interop.torch import to_module

        return to_module(self._model.at_home(), self.whiten)

    @property
    def components_(self) -> Array:
        """(k, d) The principal axes, by decreasing variance."""
        return self._model.publish(lambda m: m.components)

    @components_.setter
    def components_(self, value: Array) -> None:
        self._fitted = replace(self._model, components=self._like(self._model.components, value))

    @property
    def mean_(self) -> Array:
        """(d,) The column means; zeros with `center=False`."""
        return self._model.publish(lambda m: m.mean)

    @mean_.setter
    def mean_(self, value: Array) -> None:
        mean = self._like(self._model.mean, value)
        self._fitted = replace(self._model, mean=mean, mean_low=mean * 0)

    @property
    def scale_(self) -> Array:
        """(d,) What each column is divided by; ones unless `standardize`."""
        return self._model.publish(lambda m: m.scale)

    @property
    def explained_variance_(self) -> Array:
        """(k,) The variance along each component, with divisor n - 1."""
        return self._model.publish(lambda m: m.deviations**2)

    @property
    def explained_variance_ratio_(self) -> Array:
        """(k,) Each component's share of the total variance."""
        return self._model.publish(lambda m: m.shares)

    @property
    def singular_values_(self) -> Array:
        """(k,) The singular values of the centred data."""
        return self._model.publish(lambda m: m.deviations * math.sqrt(m.weight - 1))

    @property
    def loadings_(self) -> Array:
        """(d, k) The components times their standard deviations."""
        return self._model.publish(lambda m: m.components.T * m.deviations)

    @property
    def noise_variance_(self) -> Array:
        """The mean variance of the discarded components."""
        return self._model.publish(lambda m: m.noise**2)

    @property
    def n_components_(self) -> int:
        return self._model.components.shape[0]

    @property
    def n_features_in_(self) -> int:
        return self._model.components.shape[1]

    @property
    def feature_names_in_(self) -> Array:
        """The column names, from a data frame or by assignment."""
        if not self._names:
            raise AttributeError("feature_names_in_ exists only after fitting on named columns.")
        return HOST.asarray(self._names, object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: Iterable[str]) -> None:
        names = tuple(map(str, names))
        if len(names) != self.n_features_in_:
            raise ValueError(f"Expected {self.n_features_in_} names, but got {len(names)}.")
        self._names = names

    @property
    def solver_(self) -> str:
        """The solver that produced the result."""
        return self._model.solver

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if self._fitted is not None:
            state["_fitted"] = autograd.detach(self._fitted)  # a graph cannot be copied
        return state

    @property
    def _model(self) -> Fitted:
        if self._fitted is None:
            raise not_fitted(self)
        return self._fitted

    @abstractmethod
    def _request(self) -> Request:
        """The parameters, checked."""

    def _contents(self) -> _archive.Contents:
        kind, output = type(self)._kind, self._output
        return _archive.Contents(kind, self.get_params(), self._names, output, self._model, None)

    def _like(self, old: Array, new: Array) -> Array:
        new = move(new, self._model.backend, old.dtype)
        if new.shape != old.shape:
            raise ValueError(f"Expected shape {tuple(old.shape)}, but got {tuple(new.shape)}.")
        return new

    def _map(
        self, X: Array, prepare: Callable[[Fitted], BlockMap], gives: str = "", takes: str = "d"
    ) -> Array:
        """Map each row of `X`, which `takes` "d" or "k" values, to as many as it `gives`."""
        model, names, owner = self._model, self._names, type(self).__name__
        k, d = model.components.shape

        def run(X: Array, first_row: int = 0) -> Array:
            data = read(X, natively=autograd.flows(X, *vars(model).values()))
            width = data.rows.shape[1]
            if takes == "d":
                check_columns(width, data.rows.names, d, names, owner)
            elif width != k:
                raise ValueError(f"X has {width} columns, but the model has {k} components.")
            return _map_rows(model, prepare, data, first_row, stays_sparse=gives == "k")

        trailing = {"k": (k,), "d": (d,), "": ()}[gives]
        return dask.map_rows(run, X, trailing) if dask.is_dask(X) else run(X)


def _map_rows(
    model: Fitted,
    prepare: Callable[[Fitted], BlockMap],
    data: Input,
    first_row: int,
    stays_sparse: bool,
) -> Array:
    rows, backend, xp = data.rows, data.rows.backend, data.rows.backend.xp
    height = rows.sparse_height() if rows.sparse and stays_sparse else rows.height(256)
    with backend.exact():
        result = rows.map(prepare(model.to(backend, rows.dtype)), height)
        # A NaN or infinity in a row spreads to its results, which are quicker to search.
        if not xp.all(xp.isfinite(result)):
            replace(rows, start=first_row).require_finite()
        result = xp.reshape(result, (*data.samples, *result.shape[1:]))
    return result if data.home is backend else move(result, data.home)
