"""Applying a model under a tracer, such as a compiler or `vmap`.

A tracer's arrays have no values to check and no memory to view. So the model is brought to them,
and the functions of projection.py take all the rows as one block.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._backends import HOST, Array, Backend, move, to_host, tracing
from .edits import Editable, with_value
from .fitted import ARRAYS, Fitted
from .ignored import used
from .mapping import map_block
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


def beside(editable: Editable, X: Array) -> Fitted:
    """The current model, in the library, device and precision of a traced `X`."""
    xp = tracing.namespace(X)
    if tracing.is_complex(X):
        raise ValueError("Complex data not supported by the estimators. Use xpca.pca(X).")
    # The user may have written into the `copies` of the model's arrays, as edits.py describes. If
    # the tracer hides their values, they enter the trace unchecked, so a compiled call follows
    # them.
    if tracing.is_compiling() or not tracing.is_readable(editable.fitted.components):
        model, copies = editable.fitted, editable.copies
    else:
        model, copies = editable.current(), {}
    if not tracing.has_float64(X):
        model = model.to(HOST, np.float32)
        copies = {name: move(copy, HOST, np.float32) for name, copy in copies.items()}

    def bring(x: Array) -> Array:
        native = isinstance(x, np.ndarray) or tracing.same_library(x, X)
        return tracing.asarray(x if native else to_host(x), like=X)

    facts = ("rows", "weight", "solver", "options", "rotated", "unweighted")
    arrays = {name: bring(getattr(model, name)) for name in ARRAYS}
    model = TracedModel(**arrays, **{name: getattr(model, name) for name in facts}, like=X)
    for name, copy in copies.items():
        model = with_value(model, name, bring(copy))

    dtype = xp.float32 if tracing.gives_single(X) else xp.float64
    arrays = {name: xp.astype(getattr(model, name), dtype) for name in ARRAYS if name != "null"}
    arrays["mean_low"] = xp.astype(model.mean - arrays["mean"] + model.mean_low, dtype)
    return replace(model, **arrays)


def map_rows(model: TracedModel, prepare: Prepare, X: Array) -> Array:
    """Map (..., d) rows, or the single (d,) row that `vmap` makes of a table."""
    if X.ndim == 1:
        return map_rows(model, prepare, X[None, :])[0, ...]
    integers = X if tracing.is_wide_integer(X) else None
    with tracing.exact(X):
        return map_block(model, prepare, model.backend.cast(X, model.components.dtype), integers)
