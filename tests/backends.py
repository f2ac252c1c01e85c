"""The array libraries and devices that the tests run on."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec

import array_api_compat as compat
import numpy as np


@dataclass(frozen=True)
class Place:
    """A library and a device. Call it to put a NumPy array there."""

    name: str
    module: str
    put: Callable
    works: Callable = lambda library: True
    has_float64: bool = True
    is_view: bool = False  # whether the estimators lend it to a library that has its own place
    context: Callable = nullcontext  # inside which a stand-in's arrays live

    @property
    def is_gpu(self):
        return "cuda" in self.name or "cupy" in self.name

    @property
    def is_pretend(self):
        return self.context is not nullcontext

    @property
    def is_real_gpu(self):
        return self.name in ("cuda", "cupy", "mps")

    def __call__(self, x):
        x = np.array(x)
        if x.dtype == np.float64 and not self.has_float64:
            x = x.astype(np.float32)
        return self.put(import_module(self.module), x)

    @cached_property  # asked first at collection, before a stand-in can answer
    def available(self):
        return find_spec(self.module) is not None and self.works(import_module(self.module))


def on_torch(device):
    return lambda torch, x: torch.from_numpy(x).to(device)


def has_a_card(torch):
    return torch.cuda.is_available()


def has_no_card(torch):
    return not has_a_card(torch)


def on_pretend_card():
    return import_module("tests.pretend_cuda").card()


def on_cupy(cupy, x):
    return cupy.asarray(x)


def pretend_cupy(name, with_torch):
    def context():
        return import_module("tests.pretend_cupy").pretend(with_torch)

    def works(_):
        needs = find_spec("ml_dtypes") and (not with_torch or PLACES["pretend-cuda"].available)
        return bool(needs) and not PLACES["cupy"].available

    return Place(name, "cupy", on_cupy, works, is_view=with_torch, context=context)


def on_strict(device):
    return lambda xp, x: xp.asarray(x, device=xp.Device(device))


PLACES = {
    place.name: place
    for place in [
        Place("numpy", "numpy", lambda np, x: x),
        Place("torch", "torch", on_torch("cpu"), is_view=True),
        Place("pretend-cuda", "torch", on_torch("cuda"), has_no_card, context=on_pretend_card),
        Place("cuda", "torch", on_torch("cuda"), has_a_card),
        Place("mps", "torch", on_torch("mps"), lambda torch: torch.mps.is_available(), False),
        Place("cupy", "cupy", on_cupy, lambda cupy: cupy.is_available()),
        pretend_cupy("pretend-cupy", with_torch=True),
        pretend_cupy("pretend-cupy-alone", with_torch=False),
        Place("jax", "jax", lambda jax, x: jax.numpy.asarray(x), has_float64=False, is_view=True),
        Place("strict", "array_api_strict", on_strict("device1")),
        Place("strict-float32", "array_api_strict", on_strict("no_float64"), has_float64=False),
    ]
}


def listed(variable):
    names = os.environ.get(variable, "").replace(",", " ").split()
    if unknown := set(names) - set(PLACES):
        raise RuntimeError(f"{variable} names unknown back ends: {sorted(unknown)}")
    return names


def selected():
    """The places to test. Those in XPCA_REQUIRE must be there; XPCA_ONLY narrows the choice."""
    if missing := [name for name in listed("XPCA_REQUIRE") if not PLACES[name].available]:
        raise RuntimeError(f"XPCA_REQUIRE lists back ends that are not available: {missing}")
    return [PLACES[name] for name in listed("XPCA_ONLY") or PLACES if PLACES[name].available]


def to_numpy(x):
    if compat.is_torch_array(x):
        return x.numpy(force=True)
    if compat.is_cupy_array(x):
        return x.get()
    if type(x).__module__.startswith("array_api_strict"):
        return np.from_dlpack(x.to_device(x.__array_namespace__().Device("CPU_DEVICE")))
    return np.asarray(x)


def assert_beside(result, source):
    """`result` has the library and device of `source`."""
    assert compat.array_namespace(result) is compat.array_namespace(source)
    assert compat.device(result) == compat.device(source)
