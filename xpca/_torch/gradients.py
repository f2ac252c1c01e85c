"""Gradients through `fit`. The forward pass is the ordinary fit; pullback.py is the backward."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .. import _data
from .._backends import Array, backend_of, move, tracing
from .._data.sparse_formats import is_sparse
from .._model.fitted import Fitted
from .pullback import Gradients, pull_back


def attach(model: Fitted, X: Array, weights: Any) -> Fitted:
    """`model` as tensors, which are recorded as functions of `X` and `weights`."""
    if is_sparse(X):
        raise ValueError("Gradients do not flow through a sparse fit. Detach X and any weights.")
    backend, model = backend_of(X), model.in_users_library()
    weights = None if weights is None else move(weights, backend, backend.double)
    outputs = _Attach.apply(X, weights, model)
    tracked = replace(model, **dict(zip(Gradients._fields, outputs, strict=True)))
    if model.missing == "mean" and not model.options.center:
        tracked = replace(tracked, column_means=_tracked_means(model.column_means, X, weights))
    if not tracing.requires_grad(weights):
        return tracked

    # The total weight also enters by itself: in singular values, and in the count of noise axes.
    each = _for_each_row(weights, X)
    total = each.sum() if each.all() else each[X.isfinite().all(-1).flatten()].sum()
    total = (total - total.detach()).to(model.noise.dtype) + model.weight
    tracked = replace(tracked, tracked_weight=total)
    if not model.noise:
        return tracked
    left = tracked.axes_left + total * 0  # a tensor, even where the weight does not enter
    return replace(tracked, noise=tracked.noise * (left.detach() / left) ** 0.5)


def _for_each_row(weights: Array, X: Array) -> Array:
    samples = X.shape[:-1]
    return (weights if weights.numel() == samples.numel() else weights.expand(samples)).flatten()


def _tracked_means(means: Array, X: Array, weights: Array) -> Array:
    """`means`, with the derivative of the columns' weighted means."""
    rows = X.reshape(-1, X.shape[-1]).to(means.dtype)
    if weights is None:
        again = rows.mean(0)
    else:
        valid = rows.isfinite().all(-1)  # the others have weight 0
        each = _for_each_row(weights, X)[valid].to(means.dtype)
        again = each @ rows[valid] / each.sum()
    return means + (again - again.detach())


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, X: Array, weights: Array, model: Fitted) -> Any:
        ctx.save_for_backward(X, weights)
        ctx.model = model
        return tuple(getattr(model, name).clone() for name in Gradients._fields)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        return (*_Backward.apply(*ctx.saved_tensors, ctx.model, *gradients), None)


class _Backward(torch.autograd.Function):
    """The backward pass as a node of its own, so that differentiating it fails aloud."""

    @staticmethod
    def forward(
        ctx: Any, X: Array, weights: Array, model: Fitted, *gradients: Array
    ) -> tuple[Array, Array]:
        token = _AT_HAND.set(partial(_pull_back, X, weights, model))
        try:
            to_rows, to_weights = torch.ops.xpca.pull_back(*gradients)
        finally:
            _AT_HAND.reset(token)
        return to_rows, None if weights is None else to_weights

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> None:
        raise NotImplementedError("Only first derivatives flow through PCA.fit. Use xpca.pca.")


def _pull_back(X: Array, weights: Array, model: Fitted, *gradients: Array) -> tuple[Array, Array]:
    rows = _data.read(X, weights)
    with rows.backend.exact():
        found = pull_back(rows, model, Gradients(*gradients))
    to_rows, to_weights = (move(x, rows.origin) for x in found)
    if weights is not None and weights.shape != to_weights.shape:  # they were broadcast
        to_weights = to_weights.reshape(rows.samples).sum_to_size(weights.shape)
    return to_rows.reshape(X.shape), to_weights


# The backward pass reads values, which `vmap` hides, as in a vectorized Jacobian. But under `vmap`
# a custom operator is called once for each item, with plain tensors. An operator takes nothing but
# tensors, so the rest of its arguments are kept here.
_AT_HAND: ContextVar[Callable[..., tuple[Array, Array]]] = ContextVar("pull_back")
_SCHEMA = f"({', '.join(f'Tensor {name}' for name in Gradients._fields)}) -> (Tensor, Tensor)"
torch.library.define("xpca::pull_back", _SCHEMA)
torch.library.impl("xpca::pull_back", "default", lambda *gradients: _AT_HAND.get()(*gradients))
