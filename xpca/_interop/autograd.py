"""Asking whether gradients are wanted, without importing PyTorch."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from .._backends import is_instance
from .._fitted import Fitted


def flows(x: Any, *others: Any) -> bool:
    """Whether `x` is a tensor, and autograd is recording it or one of the `others`."""
    return (
        is_instance(x, "torch", "Tensor")
        and sys.modules["torch"].is_grad_enabled()
        and any(getattr(value, "requires_grad", False) for value in (x, *others))
    )


def paused() -> AbstractContextManager[Any]:
    torch = sys.modules.get("torch")
    return torch.no_grad() if torch else nullcontext()


def detach(model: Fitted) -> Fitted:
    tracked = {k: v for k, v in vars(model).items() if getattr(v, "requires_grad", False)}
    return replace(model, **{name: value.detach() for name, value in tracked.items()})
