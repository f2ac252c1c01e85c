"""A pretend CuPy, so that the real CuPy branches run without a card.

Inside `pretend()`, `import cupy` gives a module that NumPy runs. It has only the names, and takes
only the arguments, of the installed CuPy. Like CuPy, it refuses NumPy operands and conversion to
NumPy, gives 0-d arrays for scalars, wraps indices round, and flushes float32 subnormals to zero.

It knows nothing of a second device, of compilation or of time.
"""

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import array_api_compat
import cupy as real
import ml_dtypes
import numpy as np

from xpca import _backends

from . import sparse
from .arrays import POOL, Device, Stream, function_of, ndarray

# Modules that hold on to whichever CuPy they first imported.
DEPENDENTS = ("array_api_compat.cupy", "xpca._backends.cupy")
NOT_KERNELS = ("can_cast", "finfo", "iinfo", "issubdtype", "promote_types")
LENT_FROM = (
    2**10
)  # elements, so that the tests' small arrays go to PyTorch and their tiny ones stay


@contextmanager
def pretend(with_torch, **card):
    """`with_torch` puts the pretend CUDA `card` under the same memory, and yields its bill."""
    with ExitStack() as stack:
        stack.enter_context(_installed(_modules()))
        stack.callback(vars(POOL).clear)
        yield stack.enter_context(_beside_torch(card)) if with_torch else None


@contextmanager
def _beside_torch(options):
    import torch

    from ..pretend_cuda import card
    from ..pretend_cuda.places import marked

    def from_dlpack(x, theirs=torch.from_dlpack):
        if not isinstance(x, ndarray):
            return theirs(x)
        if POOL.managed:
            raise RuntimeError("Unsupported device_type: 13")
        if x.dtype != ml_dtypes.bfloat16:
            return marked(theirs(x.host))
        return marked(theirs(x.host.view(np.uint16)).view(torch.bfloat16))

    lending = patch.object(_backends.cupy, "WORTH_IMPORTING_TORCH", LENT_FROM)
    with card(**options) as bill, lending, patch.object(torch, "from_dlpack", from_dlpack):

        def mem_info(device=None, driver=torch.cuda.mem_get_info):
            return driver()[0] - POOL.cached, driver()[1]

        with (
            patch.object(torch.cuda, "mem_get_info", mem_info),
            patch.object(Device, "mem_info", property(mem_info)),
        ):
            yield bill


def _from_dlpack(tensor):
    import torch

    assert tensor.is_cuda, "CuPy takes no memory of the host's"
    bfloat16 = tensor.dtype == torch.bfloat16
    with torch._C.DisableTorchFunction():
        host = (tensor.view(torch.uint16) if bfloat16 else tensor).numpy()
    return ndarray(host.view(ml_dtypes.bfloat16) if bfloat16 else host)


@cache
def _modules():
    """The pretend modules, and their dependents, imported over them."""
    cupy, linalg = _mirror("cupy", real, np, ""), _mirror("cupy.linalg", real.linalg, np.linalg)
    cuda = _module("cupy.cuda", Device=Device, Stream=Stream, get_current_stream=Stream)
    vars(cuda).update(get_allocator=lambda: POOL.malloc, runtime=SimpleNamespace(is_hip=False))
    vars(cupy).update(
        ndarray=ndarray,
        linalg=linalg,
        cuda=cuda,
        is_available=lambda: True,
        asnumpy=lambda x: x.get(),
        from_dlpack=_from_dlpack,
        get_default_memory_pool=lambda: POOL,
        result_type=lambda *args: np.result_type(*(getattr(x, "host", x) for x in args)),
        _core=_compute_types(),
        __version__=real.__version__,
    )
    cupyx = _module("cupyx", errstate=lambda linalg: nullcontext(), empty_pinned=np.empty)
    cupyx.scipy = _module("cupyx.scipy", sparse=sparse)
    modules = {"cupy.fft": _mirror("cupy.fft", real.fft, np.fft), "cupyx.scipy.sparse": sparse}
    modules |= {module.__name__: module for module in (cupy, linalg, cuda, cupyx, cupyx.scipy)}
    with _installed(modules):
        for name in DEPENDENTS:
            import_module(name)
        return modules | {name: sys.modules[name] for name in _imported_dependents()}


def _mirror(name, theirs, ours, prefix=None):
    """A module of the names that CuPy and NumPy both have."""
    prefix = f"{name.removeprefix('cupy.')}." if prefix is None else prefix
    members = {}
    for key in {*dir(theirs)} & {*dir(ours)}:
        member = getattr(ours, key)
        if not key.startswith("_") and not isinstance(member, ModuleType):
            runs = callable(member) and not isinstance(member, type) and key not in NOT_KERNELS
            members[key] = function_of(prefix, key) if runs else member
    return _module(name, **members)


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members, __path__=[], __spec__=real.__spec__)
    return module


def _compute_types():
    chosen = {}
    return SimpleNamespace(get_compute_type=chosen.get, set_compute_type=chosen.__setitem__)


def _imported_dependents():
    return [name for name in sys.modules if name.startswith(DEPENDENTS)]


@contextmanager
def _installed(modules):
    """In place of the real ones, and with none of their dependents. Other imports stay."""
    names = {*modules, *_imported_dependents()}
    before = {name: sys.modules[name] for name in names if name in sys.modules}
    _install(modules, names)
    try:
        yield
    finally:
        _install(before, {*names, *_imported_dependents()})


def _install(modules, replaced):
    for name in replaced:
        sys.modules.pop(name, None)
    sys.modules.update(modules)
    for package, name in zip((array_api_compat, _backends), DEPENDENTS, strict=True):
        vars(package).pop("cupy", None)
        vars(package).update({"cupy": modules[name]} if name in modules else {})
    _backends.module_for.cache_clear()
