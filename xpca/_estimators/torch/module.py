"""A fitted model as a `torch.nn.Module`."""

import torch

from ..._backends import Array, backend_of, move
from ..fitted import Fitted
from ..projection import projection, reconstruction


class PCAModule(torch.nn.Module):
    """Maps (..., d) data to (..., k) scores. It has buffers and no parameters."""

    def __init__(self, **buffers: Array) -> None:
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x: Array) -> Array:
        centered = x - self.mean - self.mean_low
        return centered @ self.projection.to(centered.dtype)

    def inverse_transform(self, scores: Array) -> Array:
        dtype = torch.promote_types(scores.dtype, self.mean.dtype)
        return scores.to(dtype) @ self.reconstruction.to(dtype) + self.mean_low + self.mean

    def extra_repr(self) -> str:
        d, k = self.projection.shape
        return f"n_features={d}, n_components={k}"


def to_module(model: Fitted, whiten: bool) -> PCAModule:
    with model.backend.exact():
        arrays = {
            "mean": model.mean,
            "mean_low": model.mean_low,
            "projection": projection(model, whiten).T,
            "reconstruction": reconstruction(model, whiten),
        }
    backend = backend_of(_as_tensor(model.mean))
    layout = torch.contiguous_format
    return PCAModule(
        **{k: move(v, backend).detach().clone(memory_format=layout) for k, v in arrays.items()}
    )


def _as_tensor(x: Array) -> Array:
    """A tensor on the device of `x`."""
    if isinstance(x, torch.Tensor):
        return x
    with backend_of(x).exact():  # CuPy exports only from the array's own device
        return torch.from_dlpack(x) if backend_of(x).gpu else torch.empty(0, device="cpu")
