"""A fitted model as a `torch.nn.Module`."""

from typing import Any

import torch
from torch.nn.functional import linear

from .._backends import Array, Backend, move, tracing
from .._backends.devices import backend_on
from .._errors import NotFittedError
from .._model import projection
from .._model.fitted import Fitted

SHAPES = {
    "mean": (0,),  # (d,)
    "mean_low": (0,),  # (d,), what rounding took from `mean`
    "projection": (0, 0),  # (d, k)
    "reconstruction": (0, 0),  # (k, d)
    "bias": (0,),  # (k,), the scores of the origin
    "bias_low": (0,),  # (k,), the scores of `mean`
    "small_mean": (),  # whether adding `bias` is as accurate as centring first
}


class PCAModule(torch.nn.Module):
    """Maps (..., d) data to (..., k) scores. It has buffers and no parameters.

    A new one is empty, and takes its shapes and type from the first state that it loads.
    """

    # This copy of `small_mean` can be read without synchronizing a GPU or breaking a graph.
    _is_linear = False

    def __init__(self) -> None:
        super().__init__()
        for name, shape in SHAPES.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only this very test)
            if isinstance(x, torch.Tensor) and x.dtype == self._buffers["mean"].dtype:
                return self._in_one_product(x)
        self._require_state()
        centered = x - self.mean
        # Under `torch.fx`, x is no tensor and has no type to ask about.
        if isinstance(x, torch.Tensor):  # noqa: SIM102 (TorchScript needs this test by itself)
            if x.element_size() >= 4 and not (x.is_floating_point() or x.is_complex()):
                # Put back what the cast of large integers lost, as `lost_in_cast` does.
                dtype, last_bits = centered.dtype, x & 2047
                lost = ((x ^ last_bits).to(dtype) - x.to(dtype)) + last_bits.to(dtype)
                centered = centered + lost
        centered = centered - self.mean_low
        return centered @ self.projection.to(centered.dtype)

    def inverse_transform(self, scores: torch.Tensor) -> torch.Tensor:
        self._require_state()
        dtype = torch.promote_types(scores.dtype, self.mean.dtype)
        rows = scores.to(dtype).unsqueeze(-2)  # so that it may be a single row
        axes = self.reconstruction.to(dtype)
        return projection.restored(rows, axes, self.mean, self.mean_low).squeeze(-2)

    def extra_repr(self) -> str:
        d, k = self.projection.shape
        return f"n_features={d}, n_components={k}"

    def _in_one_product(self, x: Array) -> Array:
        buffers = self._buffers  # looking them up as attributes would show in a small call
        mean, weight = buffers["mean"], buffers["projection"].t()
        if self._is_linear:
            return linear(x, weight, buffers["bias"])
        if not mean.numel():
            self._require_state()
        return linear(x - mean, weight, buffers["bias_low"])

    def _require_state(self) -> None:
        if self.mean.numel() == 0:
            raise NotFittedError(
                "This module is empty, as its model was not fitted. Call load_state_dict on it, "
                "or fit before calling to_torch."
            )

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        given = {name: state[prefix + name] for name in SHAPES if prefix + name in state}
        if list(given) == list(SHAPES)[:4]:  # The first release saved only these four buffers.
            given["bias_low"] = -given["mean_low"] @ given["projection"]
            given["bias"] = given["bias_low"] - given["mean"] @ given["projection"]
            given["small_mean"] = torch.zeros(())
        if not self.mean.numel():
            for name, value in given.items():
                with tracing.outside_inference():
                    empty = torch.empty(value.shape, dtype=value.dtype, device=self.mean.device)
                setattr(self, name, empty)
        state = state | {prefix + name: value for name, value in given.items()}
        super()._load_from_state_dict(state, prefix, *others)
        self._is_linear = not self.small_mean.is_meta and bool(self.small_mean)


def to_module(model: Fitted, whiten_eps: projection.Whitening) -> PCAModule:
    with model.backend.exact():
        axes = projection.projection(model, whiten_eps)
        arrays = {
            "mean": model.mean,
            "mean_low": model.mean_low,
            "projection": axes.T,
            "reconstruction": projection.reconstruction(model, whiten_eps),
            "bias": projection.bias(model, whiten_eps),
            "bias_low": -(axes @ model.mean_low),
            "small_mean": model.backend.cast(projection.has_small_mean(model), model.mean.dtype),
        }
    backend = _torch_beside(model.backend)
    module = PCAModule().to(backend.device)
    module.load_state_dict({name: move(x, backend).contiguous() for name, x in arrays.items()})
    return module


def _torch_beside(backend: Backend) -> Backend:
    """PyTorch on that device, or on the CPU if this build cannot use it."""
    try:
        return backend_on(backend.name, ("torch",))
    except ValueError:
        return backend_on("cpu", ("torch",))
