"""A back end by the names of its library and device, as a command line gives them."""

from collections.abc import Callable

from .._errors import import_extra
from .base import Array


def mover(library: str, device: str | None) -> Callable[[Array], Array]:
    """A function that copies a NumPy array to a device of "torch" or "cupy"."""
    module = import_extra(library, "torch" if library == "torch" else "cuda12")
    try:
        if library == "torch":
            device = device or ("cuda" if module.cuda.is_available() else "cpu")
            dtype = module.float32 if device.startswith("mps") else module.float64
            module.zeros(1, device=device).tolist()
            return lambda array: module.tensor(array, dtype=dtype, device=device)
        module.cuda.Device(int((device or "").removeprefix("cuda").removeprefix(":") or 0)).use()
    except Exception as error:  # each library and driver has its own way to refuse
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"{library} cannot use device {device or 0}: {cause}") from error
    return module.asarray
