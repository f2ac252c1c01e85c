"""Gradients through `fit`, by first-order perturbation of the eigenproblem.

The forward pass is the ordinary fast fit. Only gaps that involve a kept eigenvalue appear in the
backward pass, so ties among the discarded ones do no harm.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..._backends import Array, backend_of, move
from ..._data.sparse_formats import is_sparse
from ..._errors import AccuracyWarning
from ..._solvers.request import Request
from ..fitted import Fitted

OUTPUTS = ("components", "deviations", "shares", "noise", "mean", "scale")


@dataclass(frozen=True)
class _Fit:
    model: Fitted
    request: Request
    fit_all: Callable[[Array, Array], Fitted]  # the same fit, keeping every component


def attach(
    model: Fitted,
    X: Array,
    weights: Any,
    request: Request,
    fit_all: Callable[[Array, Array], Fitted],
) -> Fitted:
    """`model`, with its arrays recorded as functions of `X` and `weights`."""
    if is_sparse(X):  # it refuses a tensor that itself requires gradients
        raise ValueError("Gradients do not flow through a sparse fit. Detach sample_weight.")
    backend = backend_of(X)
    weights = move(1.0 if weights is None else weights, backend, backend.widest)
    outputs = _Attach.apply(X, weights, _Fit(model, request, fit_all))
    return replace(model, **dict(zip(OUTPUTS, outputs, strict=True)))


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, X: Array, weights: Array, fit: _Fit) -> tuple[Array, ...]:
        ctx.save_for_backward(X, weights)
        ctx.fit = fit
        return tuple(getattr(fit.model, name).clone() for name in OUTPUTS)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        return (*_Backward.apply(*ctx.saved_tensors, ctx.fit, *gradients), None)


class _Backward(torch.autograd.Function):
    """The backward pass as a node of its own, so that differentiating it fails aloud."""

    @staticmethod
    def forward(ctx: Any, X: Array, weights: Array, fit: _Fit, *gradients: Array) -> Any:
        backend = backend_of(X)
        with backend.exact():
            rows, counts = X.detach().to(backend.widest), weights.detach()
            kept = fit.model.to(backend, backend.widest)
            to_axes, *to_others = (gradient.to(backend.widest) for gradient in gradients)
            pull = torch.zeros_like(to_axes)
            if to_axes.any():
                eps = backend.eps(fit.model.components.dtype)
                pull = _through_gaps(to_axes, kept, fit.fit_all(rows, counts), eps)
            with torch.enable_grad():
                inputs = rows.requires_grad_(), counts.requires_grad_()
                turn, *others = _first_order(*inputs, kept, fit.request, pull)
                pairs = zip(others, to_others, strict=True)
                loss = turn + sum((output * gradient).sum() for output, gradient in pairs)
                to_rows, to_weights = torch.autograd.grad(loss, inputs)
        return to_rows.to(X.dtype if X.is_floating_point() else None), to_weights

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> None:
        raise NotImplementedError("Only first derivatives flow through PCA.fit.")


def _through_gaps(gradient: Array, kept: Fitted, everything: Fitted, eps: float) -> Array:
    """(k, d) Solve `(variance_i - C) u_i = gradient_i`, orthogonally to component i.

    The loss then changes by `sum(u_i @ dC @ v_i)`. Variances are in units of the largest.
    """
    k, d = gradient.shape
    axes = torch.cat([kept.components, everything.components[k:]])
    variances = (everything.deviations / _largest(kept)) ** 2
    along = gradient @ axes.T
    gaps = variances[:k, None] - variances
    tied = gaps.abs() <= 8 * eps * torch.maximum(variances[:k, None], variances).sqrt() + eps**2

    # Turning within a tie is free only if the loss does not care.
    twist = torch.cat([along[:, :k] - along[:, :k].T, along[:, k:]], dim=1)
    if (tied & (twist.abs() > eps**0.5 * gradient.abs().max())).any():
        warnings.warn(
            "A component that the loss depends on has a repeated eigenvalue, so its direction "
            "has no derivative. That part of the gradient is left out.",
            AccuracyWarning,
            stacklevel=2,
        )
    pull = torch.where(tied, 0.0, along / gaps) @ axes
    if axes.shape[0] < d:  # wide data has zero variance along all the remaining axes
        beyond = (gradient - along @ axes) / variances[:k, None]
        pull += torch.where(kept.null[:, None], 0.0, beyond)
    return pull


def _first_order(
    X: Array, weights: Array, kept: Fitted, request: Request, pull: Array
) -> tuple[Array, ...]:
    """Functions of the data that have the derivatives of OUTPUTS, the first summed against `pull`.

    An eigenvalue is stationary in its eigenvector, so the components can be held fixed.
    """
    k, d = kept.components.shape
    X = X.reshape(-1, d)
    weights = weights.reshape(-1, 1).expand(X.shape[0], 1)
    shares = weights / (weights.sum() - 1)
    shifted = X - kept.mean
    offset = (weights * shifted).sum(dim=0) / weights.sum()
    centered = shifted - offset
    scale = kept.scale + 0 * offset
    if request.options.standardize:
        spread = _root((shares * (centered / kept.scale) ** 2).sum(dim=0), at_zero=1.0)
        scale = kept.scale * spread / spread.detach()  # which leaves the feature weights in

    unit = _largest(kept)
    Z = (centered if request.options.center else X) / scale / unit
    scores = Z @ kept.components.T
    variances = (shares * scores**2).sum(dim=0)
    leftover = (shares * (Z - scores @ kept.components) ** 2).sum()
    total = variances.sum() + leftover
    axes_left = max(min(max(kept.weight, kept.rows), d) - k, 0)
    return (
        (shares * scores * (Z @ pull.T)).sum(),
        _root(variances) * ~kept.null * unit,
        variances / torch.where(total > 0, total, 1.0),
        _root(leftover / (axes_left or 1)) * (kept.noise > 0) * unit,
        offset * request.options.center,
        scale,
    )


def _largest(model: Fitted) -> Array:
    return torch.where(model.deviations[0] > 0, model.deviations[0], 1.0)


def _root(squares: Array, at_zero: float = 0.0) -> Array:
    """A square root whose derivative at zero is zero."""
    return torch.where(squares > 0, torch.where(squares > 0, squares, 1.0).sqrt(), at_zero)
