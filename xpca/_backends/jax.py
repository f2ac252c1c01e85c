"""JAX: CPU arrays borrow NumPy's path, which spares a compilation for every block shape."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .base import Array, Backend, DType


class JaxBackend(Backend):
    @property
    def name(self) -> str:
        return str(self.device) if self.gpu else "cpu"

    def asarray(self, x: Any, dtype: DType = None) -> Array:
        return jax.device_put(jnp.asarray(x, dtype), self.device)

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def view(self, x: Array) -> Array:
        return x if self.gpu else np.asarray(x)

    @contextmanager
    def exact(self) -> Iterator[None]:
        with super().exact(), jax.default_matmul_precision("highest"):
            yield

    def memory(self) -> float:
        usage = (self.device or jax.devices()[0]).memory_stats()  # None on a CPU
        return usage["bytes_limit"] - usage["bytes_in_use"] if usage else super().memory()

    def capability(self) -> tuple[int, ...]:
        major, point, minor = getattr(self.device, "compute_capability", "").partition(".")
        return (int(major), int(minor)) if point else (0, 0)  # AMD's are like "gfx942"


def backend_for(x: Array) -> JaxBackend:
    first, *others = x.devices()
    # Small arrays stay uncommitted beside a sharded one, so that JAX may place them.
    return JaxBackend.on(jnp, None if others else first, gpu=first.platform != "cpu")


def backend_on(device: Any) -> JaxBackend:
    device = jax.devices(device)[0] if isinstance(device, str) else device
    return backend_for(jax.device_put(np.zeros(1, np.float32), device))
