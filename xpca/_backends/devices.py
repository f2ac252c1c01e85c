"""Finding the back end for a device's name, such as "cuda:1", or for a library's device object."""

import textwrap
from contextlib import suppress
from importlib import import_module
from typing import Any

from . import LIBRARIES, Backend, backend_of, module_for, tracing
from .numpy import HOST


def backend_on(device: Any, libraries: tuple[str, ...] = ("torch", "cupy")) -> Backend:
    """A name goes to the first of the `libraries` that can run a kernel on that device."""
    if not isinstance(device, str):
        libraries = (_library_of(device),)
    causes = []
    for library in libraries:
        try:
            return _backend_in(library, device)
        except Exception as error:  # each library and driver has its own way to refuse
            cause = textwrap.shorten(str(error).partition("\n")[0], 90, placeholder=" ...")
            causes.append(f"{library}: {cause}")
    raise ValueError(
        f"This machine cannot use device {device!r} ({'; '.join(causes)}). Devices have names such "
        "as cpu, cuda, cuda:1 and mps. With the device auto, a GPU is used only if there is one."
    )


def any_gpu() -> Backend | None:
    for name in "cuda", "mps":
        with suppress(ValueError):
            return backend_on(name)
    return None


def is_auto(device: Any) -> bool:
    return isinstance(device, str) and device == "auto"


def is_device(device: Any) -> bool:
    """Whether it has the form of a device. That device need not be on this machine."""
    return isinstance(device, str) or type(device).__name__.lower().endswith("device")


def is_named(backend: Backend, device: Any) -> bool:
    """Whether `device` is its name. A name with no number, such as "cuda", fits any such card."""
    return isinstance(device, str) and device in (backend.name, backend.name.partition(":")[0])


def destination(like: Any, origin: Backend) -> Backend:
    """Where `model.to(like)` puts a model that is now in `origin`."""
    if hasattr(like, "dtype") and not isinstance(like, type) and tracing.is_readable(like):
        return backend_of(like)
    if not is_device(like) or is_auto(like):
        raise TypeError(f"Expected an array or a device such as 'cuda', but got {like!r}.")
    if not is_named(HOST, like):
        return backend_on(like)
    if not origin.gpu:
        return origin
    return HOST if origin.library == "cupy" else backend_on("cpu", (origin.library,))


def _library_of(device: Any) -> str:
    return type(device).__module__.partition(".")[0].replace("jaxlib", "jax")


def _backend_in(library: str, device: Any) -> Backend:
    xp = import_module(library)
    if library in LIBRARIES:
        return module_for(library).backend_on(device)
    return backend_of(xp.empty(0, device=device))
