"""Gradients through `fit`. The forward pass is the ordinary fit; pullback.py is the backward."""

from dataclasses import replace
from typing import Any

import torch

from ... import _data
from ..._backends import Array, backend_of, move
from ..._data.moments import Options
from ..._data.sparse_formats import is_sparse
from ..fitted import Fitted
from .pullback import Gradients, pull_back


def attach(model: Fitted, X: Array, weights: Any, options: Options) -> Fitted:
    """`model` as tensors, which are recorded as functions of `X` and `weights`."""
    if is_sparse(X):  # it refuses a tensor that itself requires gradients
        raise ValueError("Gradients do not flow through a sparse fit. Detach sample_weight.")
    backend, model = backend_of(X), model.in_users_library()
    weights = None if weights is None else move(weights, backend, backend.double)
    outputs = _Attach.apply(X, weights, model, options)
    return replace(model, **dict(zip(Gradients._fields, outputs, strict=True)))


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, X: Array, weights: Array, model: Fitted, options: Options) -> Any:
        ctx.save_for_backward(X, weights)
        ctx.fit = model, options
        return tuple(getattr(model, name).clone() for name in Gradients._fields)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        return (*_Backward.apply(*ctx.saved_tensors, *ctx.fit, *gradients), None, None)


class _Backward(torch.autograd.Function):
    """The backward pass as a node of its own, so that differentiating it fails aloud."""

    @staticmethod
    def forward(
        ctx: Any, X: Array, weights: Array, model: Fitted, options: Options, *gradients: Array
    ) -> tuple[Array, Array]:
        rows = _data.read(X, weights)
        with rows.backend.exact():
            found = pull_back(rows, options, model, Gradients(*gradients))
        to_rows, to_weights = (move(x, rows.origin) for x in found)
        if weights is not None:
            to_weights = to_weights.reshape(weights.shape) if weights.ndim else to_weights.sum()
        return to_rows.reshape(X.shape), None if weights is None else to_weights

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> None:
        raise NotImplementedError("Only first derivatives flow through PCA.fit. Use xpca.pca.")
