"""Asking whether gradients are wanted, without importing PyTorch."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from ..._backends import is_instance, tracing
from ..fitted import Fitted


def flows(x: Any, *others: Any) -> bool:
    """Whether `x` is a tensor, and it or one of the `others` is differentiated, in either mode."""
    return is_instance(x, "torch", "Tensor") and any(map(tracing.is_differentiated, (x, *others)))


def paused(x: Any) -> AbstractContextManager[None]:
    """Record nothing about a tensor `x`, and on a GPU make tensors that a later graph may use."""
    if not is_instance(x, "torch", "Tensor") or (x.is_cpu and not x.requires_grad):
        return nullcontext()
    return _without_graph(sys.modules["torch"])


@contextmanager
def _without_graph(torch: Any) -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield


def detach(model: Fitted) -> Fitted:
    tracked = {k: v for k, v in vars(model).items() if getattr(v, "requires_grad", False)}
    detached = {name: value.detach() for name, value in tracked.items()}
    return replace(model.with_edits(), **detached)
