"""What any fitted model does: project, reconstruct, diagnose and save."""

import copy
import html
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

from .. import _data
from .._backends import Array, backend_of, move, to_host
from .._data.rows import Rows
from .._errors import import_extra, warn
from .._solvers.request import Request
from . import archive, density, projection
from .attributes import Attributes
from .columns import check_columns
from .fitted import Fitted
from .parameters import is_fraction, is_integer, read_feature_weight, require
from .projection import BlockMap
from .sklearn import Transformer
from .summary import summarize
from .torch import autograd

Prepare = Callable[[Fitted, Rows], BlockMap]
LEAST_HEIGHT = 256  # rows in a block, so that its product outweighs reading the components
SHOWN_IN_NOTEBOOKS = 10  # components


class Model(Attributes, Transformer, ABC):
    """The base of both estimators. In shapes, d is features and k is components."""

    _kind: str  # the class name in saved files
    n_components: Any
    whiten: bool

    def transform(self, X: Array) -> Array:
        """Project (..., d) data to (..., k) scores, in the library and on the device of `X`."""
        return self._transform(X)

    def inverse_transform(self, X: Array) -> Array:
        """Map (..., k) scores back to (..., d) data."""
        prepare = partial(projection.from_scores, whiten=self.whiten)
        return self._map(self._model, X, prepare, "d", takes="k")

    def reconstruct(self, X: Array) -> Array:
        """`inverse_transform(transform(X))`: the part of `X` that the components describe."""
        prepare = partial(projection.to_reconstruction, whiten=self.whiten)
        return self._map(self._model, X, prepare, "d")

    def reconstruction_error(self, X: Array) -> Array:
        """Each row's squared distance from its reconstruction."""
        return self._map(self._model, X, projection.to_reconstruction_error)

    def hotelling_t2(self, X: Array) -> Array:
        """Each row's squared Mahalanobis distance from the mean, within the kept components."""
        return self._map(self._for_variances(), X, projection.to_hotelling_t2)

    def score_samples(self, X: Array) -> Array:
        """Each row's log-likelihood under probabilistic PCA."""
        return self._map(self._for_variances(), X, density.to_log_likelihood)

    def score(self, X: Array, y: object = None) -> Any:
        """The mean of `score_samples`: a float, or a tensor if gradients flow through it."""
        samples = self.score_samples(X)
        samples = samples.compute() if hasattr(samples, "compute") else samples
        if not math.prod(samples.shape):
            raise ValueError("Cannot score 0 samples.")
        backend = backend_of(samples)
        with backend.exact():
            mean = backend.xp.mean(samples)
        return mean if autograd.flows(samples) else float(mean)

    def get_covariance(self) -> Array:
        """The (d, d) covariance of the probabilistic PCA model, in the data's own units."""
        return self._for_variances().publish(density.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        return self._for_variances().publish(density.precision)

    def truncate(self, n_components: int | float) -> Self:
        """A new model with fewer components, or a fraction of the variance, as a refit would give."""
        model, found = self._model, self.n_components_
        k = model.count_for(n_components) if is_fraction(n_components) else n_components
        expected = f"at most {found}, or a fraction of the variance that so many components hold"
        require(
            k is not None and is_integer(k) and 0 <= k <= found,
            "n_components",
            n_components,
            expected,
        )
        smaller = copy.copy(self)
        smaller.n_components = n_components
        kept = model.truncated(int(k or 0))
        with model.backend.exact():  # copies, since attributes can be written into
            smaller._assign(replace(kept, components=kept.components + 0, mean=kept.mean + 0))
        return smaller

    def affine(self) -> tuple[Array, Array]:
        """The (k, d) `weight` and (k,) `bias` for which `transform(X)` is `X @ weight.T + bias`."""
        model = self._for_variances() if self.whiten else self._model

        def bias(model: Fitted) -> Array:
            exact = model.to(model.backend, model.backend.widest)
            offsets = projection.projection(exact, self.whiten) @ (exact.mean + exact.mean_low)
            return model.backend.cast(-offsets, model.mean.dtype)

        return model.publish(partial(projection.projection, whiten=self.whiten)), model.publish(
            bias
        )

    def summary(self) -> str:
        """A table of each component's standard deviation, share and cumulative share."""
        model = self._model
        return summarize(to_host(model.deviations).tolist(), to_host(model.shares).tolist())

    def save(self, path: archive.File) -> None:
        """Write the model to a path or an open binary file, which `xpca.load` opens anywhere."""
        self._request()  # invalid parameters would make a file that cannot be loaded
        params = self.get_params()
        params["feature_weight"] = read_feature_weight(params["feature_weight"])
        state = self._saved_state()
        archive.write(path, archive.Contents(self._kind, params, self._names, self._output, *state))

    def to_torch(self) -> Any:
        """A `torch.nn.Module` whose forward is `transform`, with copies of the model as buffers."""
        import_extra("torch", "torch")
        from .torch.module import to_module

        return to_module(self._model.in_users_library(), self.whiten)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if self._fitted is not None:
            state["_fitted"] = autograd.detach(self._fitted)  # a graph cannot be copied
        return state

    def _repr_html_(self) -> str:
        title = f"<p><code>{html.escape(repr(self))}</code></p>"
        try:
            model = self._model
        except ValueError:  # not fitted, or a stream with too few rows so far
            return f"{title}<p>Not fitted yet.</p>"
        (k, d), shares = model.components.shape, to_host(model.shares).tolist()
        table = summarize(
            to_host(model.deviations).tolist()[:SHOWN_IN_NOTEBOOKS], shares[:SHOWN_IN_NOTEBOOKS]
        )
        facts = f"{model.rows:,} rows of {d:,} features; {k:,} components hold {sum(shares):.1%}"
        return f"{title}<p>{facts} of the variance.</p>{table._repr_html_()}"

    @abstractmethod
    def _request(self) -> Request:
        """The parameters, checked."""

    def _saved_state(self) -> tuple[Any, Any]:
        """`Contents.fitted` and `Contents.stream`."""
        return self._model, None

    def _for_variances(self) -> Fitted:
        model = self._model
        if model.rotated:
            warn(
                "components_ was assigned new axes, but explained_variance_ still belongs to the "
                "fitted ones. Assign the variances along the new axes too."
            )
        return model

    def _transform(self, X: Array, sample_weight: Array = None) -> Array:
        model = self._for_variances() if self.whiten else self._model
        prepare = partial(projection.to_scores, whiten=self.whiten)
        return self._as_output(self._map(model, X, prepare, "k", checked=sample_weight is None), X)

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
        names, owner, (k, d) = self._names, type(self).__name__, model.components.shape
        trailing = {"k": (k,), "d": (d,), "": ()}[gives]

        def run(table: Any, first_row: int = 0) -> Array:
            flows = autograd.flows(table.values, *vars(model).values())
            natively = flows or backend_of(table.values).gpu
            rows = _data.read(table, natively=natively, allow_empty=takes == "k" and not k)
            if takes == "d":
                check_columns(rows.shape[1], rows.names, d, names, owner)
            elif rows.shape[1] != k:
                raise ValueError(
                    f"X has {rows.shape[1]} columns, but the model has {k} components."
                )
            height = (rows.height if gives == "k" else rows.dense_height)(LEAST_HEIGHT)
            height = (
                max(1, rows.shape[0]) if flows else height
            )  # the graph keeps every block anyway
            return _map_rows(model, prepare, rows, height, trailing, first_row if checked else None)

        return _data.map_rows(run, X, trailing)


def _map_rows(
    model: Fitted,
    prepare: Prepare,
    rows: Rows,
    height: int,
    trailing: tuple[int, ...],
    first_row: int | None,
) -> Array:
    backend, xp = rows.backend, rows.backend.xp
    with backend.exact():
        result = rows.map(prepare(model.to(backend, rows.dtype), rows), height, trailing)
        # A NaN or infinity in a row spreads to its results, which are quicker to search.
        if first_row is not None and not xp.isfinite(xp.sum(result)):
            replace(rows, start=first_row).require_finite()
        if len(rows.samples) > 1:
            result = xp.reshape(result, (*rows.samples, *trailing))
    return result if rows.origin is backend else move(result, rows.origin)
