"""The estimators under a tracer. A fitted model maps rows there.

A tracer's arrays have no values to check and no memory to view. So the model is brought to them,
and the functions of projection.py take all the rows as one block.
"""

from dataclasses import dataclass

import numpy as np

from .._backends import HOST, Array, Backend, to_host, tracing
from .._data.dense import Dense, DenseRows
from .fitted import ARRAYS, Fitted
from .ignored import used
from .projection import Prepare


@dataclass(frozen=True)
class TracedModel(Fitted):
    """A model whose arrays a tracer holds, so that `backend_of` cannot be asked about them."""

    @property
    def backend(self) -> Backend:
        return Backend(tracing.namespace(self.components), None, self.components.dtype)

    @property
    def used(self) -> Array:
        return tracing.asarray(used(self.components.shape[1], self.unweighted), like=self.mean)


def beside(model: Fitted, X: Array) -> TracedModel:
    """`model.with_edits().to(...)` for the library, device and precision of a traced `X`."""
    xp = tracing.namespace(X)
    if tracing.is_complex(X):
        raise ValueError("Complex data not supported by the estimators. Use xpca.pca(X).")
    if not tracing.has_float64(X):
        model = model.with_edits().to(HOST, np.float32)
    dtype = xp.float32 if tracing.gives_single(X) else xp.float64

    def bring(x: Array) -> Array:
        native = isinstance(x, np.ndarray) or tracing.same_library(x, X)
        return tracing.asarray(x if native else to_host(x), like=X)

    found = {name: bring(getattr(model, name)) for name in ARRAYS}
    if "variances" in vars(model):
        variances, deviations = bring(model.variances), found["deviations"]
        found["deviations"] = xp.where(variances == deviations**2, deviations, variances**0.5)
    arrays = {name: x if name == "null" else xp.astype(x, dtype) for name, x in found.items()}
    arrays["mean_low"] = xp.astype(found["mean"] - arrays["mean"] + found["mean_low"], dtype)
    facts = ("rows", "weight", "solver", "rotated", "unweighted")
    return TracedModel(**arrays, **{name: getattr(model, name) for name in facts}, like=X)


def map_rows(model: TracedModel, prepare: Prepare, X: Array) -> Array:
    """Map (..., d) rows, or the single (d,) row that `vmap` makes of a table."""
    if X.ndim == 1:
        return map_rows(model, prepare, X[None, :])[0, ...]
    backend = model.backend
    with tracing.exact(X):
        X = backend.cast(X, model.components.dtype)
        rows = DenseRows(X, backend, origin=backend)
        return prepare(model, rows)(Dense(backend, X))
