"""Arrays under a compiler, `vmap` or automatic differentiation.

`backend_of` needs a real device, and caches what it finds, so it cannot be traced. Everything here
can. No library is imported unless the user has imported it.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import array_api_compat as compat
import numpy as np

from . import lean_numpy
from .memory import EIGH_GROUP

Array = Any
P = ParamSpec("P")
T = TypeVar("T")
# Up to this dimension, cuSOLVER factors a whole batch of matrices in one kernel.
BATCHED_DIMENSION = 32


def namespace(x: Array) -> Any:
    """The array API namespace of `x`."""
    if isinstance(x, np.ndarray):  # which needs no wrapper
        return lean_numpy if type(x) is np.ndarray else compat.array_namespace(x)
    if _torch_of(x):
        import array_api_compat.torch as xp  # the compiler warns of `array_namespace`'s cache

        return xp
    return compat.array_namespace(x)


def is_readable(x: Any) -> bool:
    """Whether Python may branch on the values of `x`, and of what is computed from it.

    A tracer that is active captures even the work on arrays that were made outside it.
    """
    if isinstance(x, np.ndarray):
        return True
    if torch := _torch_of(x):
        return not (
            torch.compiler.is_compiling()  # first, since the compiler cannot trace the others
            or torch.jit.is_tracing()
            or torch._C._are_functorch_transforms_active()
            or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
            or isinstance(x, torch._subclasses.FakeTensor)
            or x.is_meta
        )
    if jax := _jax_of(x):
        return not any(isinstance(y, jax.core.Tracer) for y in (x, jax.numpy.negative(1)))
    return True


def is_traced(x: Any) -> bool:
    """Whether operations on `x` are recorded, by a tracer or for a derivative in either mode.

    If they are, a result must come from operations of its own library, and not by way of NumPy.
    """
    return not is_readable(x) or is_differentiated(x)


def is_differentiated(x: Any) -> bool:
    """Whether PyTorch's autograd follows `x`, in reverse or forward mode."""
    torch = _torch_of(x)
    return bool(torch) and ((x.requires_grad and torch.is_grad_enabled()) or has_tangent(x))


def requires_grad(x: Any) -> bool:
    """Whether `x` is a tensor in a graph, even if gradients are switched off."""
    return bool(_torch_of(x)) and x.requires_grad


def paused(x: Any) -> AbstractContextManager[None]:
    """Record nothing about a tensor `x`, and on a GPU make tensors that a later graph may use."""
    torch = _torch_of(x)
    if not torch or (x.is_cpu and not x.requires_grad):
        return nullcontext()
    return _without_graph(torch)


def outside_inference() -> AbstractContextManager[None]:
    """A context for making arrays that a model keeps, whatever mode the caller is in.

    A tensor that is made under `torch.inference_mode` can never take part in a graph, and one that
    is made under `no_grad` forgets the graph that it came from. This sets both aside.
    """
    torch = _torch()
    if torch is None or (torch.is_grad_enabled() and not torch.is_inference_mode_enabled()):
        return nullcontext()
    return torch.inference_mode(False)  # which also turns gradients on


def flows(x: Any, *others: Any) -> bool:
    """Whether `x` is a tensor, and it or one of the `others` is differentiated, in either mode."""
    return bool(_torch_of(x)) and any(map(is_differentiated, (x, *others)))


def has_tangent(x: Any) -> bool:
    """Whether `x` is a dual tensor of PyTorch's forward mode."""
    torch = _torch_of(x)
    return bool(torch) and torch.autograd.forward_ad.unpack_dual(x).tangent is not None


def require_eager(*inputs: Any) -> None:
    """Refuse the inputs of a fit if it cannot read them, or would drop their tangents."""
    for x in inputs:
        if x is None or isinstance(x, np.ndarray):
            continue
        if not is_readable(x):
            raise TypeError(
                "An estimator's fit reads the values of its data, and jit, vmap, jax.grad, "
                "torch.func, torch.export and the meta device hide them. Use xpca.pca(X, k) "
                "there, or fit outside and call transform inside."
            )
        if has_tangent(x):
            raise NotImplementedError(
                "An estimator's fit has no forward-mode derivative. Use xpca.pca(X, k), which has "
                "one, or detach the input."
            )


def is_compiling() -> bool:
    """Whether `torch.compile` or `torch.export` is tracing this call."""
    torch = _torch()
    return torch is not None and torch.compiler.is_compiling()


def is_distributed() -> bool:
    """Whether this process is a rank of a `torch.distributed` job."""
    torch = _torch()
    return bool(torch) and torch.distributed.is_available() and torch.distributed.is_initialized()


def uncompiled(function: Callable[P, T]) -> Callable[P, T]:
    """Have `torch.compile` break its graph around `function`, and leave all that it calls alone."""

    disabled = cache(lambda: _torch().compiler.disable(function))

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if not _is_imported("torch._dynamo"):  # so nothing has been compiled
            return function(*args, **kwargs)
        if is_compiling():  # the compiler warns of a cache
            return _torch().compiler.disable(function)(*args, **kwargs)
        # It also runs some frames as they are, and still watches for those that they call.
        return disabled()(*args, **kwargs)

    return call


def same_library(x: Any, y: Any) -> bool:
    """Whether both are PyTorch's arrays, or both JAX's."""
    return any(library_of(x) and library_of(y) for library_of in (_torch_of, _jax_of))


def asarray(x: Any, like: Array) -> Array:
    """Host data or an array of its library, where a traced array `like` can be combined with it."""
    if torch := _torch_of(like):
        return torch.as_tensor(x, device=like.device)
    return namespace(like).asarray(x)  # JAX moves an uncommitted array to where it is used


def stop_gradient(x: Array) -> Array:
    """`x` as a constant, to derivatives of every order and in either mode."""
    if _torch_of(x):
        return x.detach()
    if jax := _jax_of(x):
        return jax.lax.stop_gradient(x)
    return x


def safe_sqrt(x: Array) -> Array:
    """A square root whose derivative at zero is zero."""
    xp = namespace(x)
    return xp.where(x > 0, xp.sqrt(xp.where(x > 0, x, 1.0)), 0.0)


def has_float64(x: Array) -> bool:
    """Whether the device of `x` computes in float64."""
    if _torch_of(x):
        return x.device.type != "mps"
    if jax := _jax_of(x):
        return jax.config.jax_enable_x64
    info = namespace(x).__array_namespace_info__()
    return "float64" in info.dtypes(device=compat.device(x))


def is_complex(x: Array) -> bool:
    if isinstance(x, np.ndarray):  # printing its type takes longer than a small product
        return x.dtype.kind == "c"
    return "complex" in str(x.dtype)


def is_wide_integer(x: Array) -> bool:
    """Whether `x` has 32-bit or 64-bit integers, which a float of the same size may round."""
    return "int32" in str(x.dtype) or "int64" in str(x.dtype)


def eps(x: Array) -> float:
    """The machine epsilon of the type of `x`, if that is below single precision; otherwise 0."""
    name = str(x.dtype)
    # The first match counts, since one name may contain another.
    types = {"e5m2": 2.0**-2, "float8": 2.0**-3, "bfloat16": 2.0**-7, "float16": 2.0**-10}
    return next((eps for kind, eps in types.items() if kind in name), 0.0)


def gives_single(x: Array) -> bool:
    """Whether results for `x` are in single precision."""
    name = str(getattr(x.dtype, "name", x.dtype))  # NumPy prints a foreign byte order as a code
    kinds = ("float8", "float16", "float32", "complex32", "complex64")  # One matches bfloat16.
    return not has_float64(x) or any(kind in name for kind in kinds)


def exact(x: Array) -> AbstractContextManager[Any]:
    """A context in which products beside `x` keep their precision.

    Unlike a back end's `exact`, it leaves PyTorch's TF32 switch alone. A compiled graph would read
    that only when it runs, and float64 does not obey it.
    """
    torch = _torch_of(x)
    if torch and not x.is_meta and torch.is_autocast_enabled(x.device.type):
        return torch.autocast(x.device.type, enabled=False)
    if jax := _jax_of(x):
        return jax.default_matmul_precision("highest")
    return nullcontext()


def is_on_cuda(x: Array) -> bool:
    """Whether `x` is PyTorch's or CuPy's, and on a card."""
    if _torch_of(x):
        return x.is_cuda
    return _is_imported("cupy") and compat.is_cupy_array(x)


def count_items(x: Array) -> float:
    """How many matrices `x` holds. `vmap` hides any number; an exported program counts as one."""
    if torch := _torch_of(x):
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            return 1  # its batch may have another size when it runs
        if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
            return math.inf
    return math.prod(x.shape[:-2])


def eigh(x: Array) -> tuple[Array, Array]:
    """The library's `eigh`, for a batch of any size. cusolver.py says why a card needs groups."""
    xp = namespace(x)
    if isinstance(x, np.ndarray) or not is_on_cuda(x):
        return xp.linalg.eigh(x)
    if _torch_of(x):
        from . import cusolver

        return cusolver.eigh(x)
    if count_items(x) <= EIGH_GROUP:
        return xp.linalg.eigh(x)
    flat = x.reshape(-1, *x.shape[-2:])
    groups = (flat[i : i + EIGH_GROUP] for i in range(0, len(flat), EIGH_GROUP))
    values, vectors = map(xp.concat, zip(*map(xp.linalg.eigh, groups), strict=True))
    return values.reshape(x.shape[:-1]), vectors.reshape(x.shape)


def svd(x: Array) -> tuple[Array, Array, Array]:
    """The thin SVD, by a precise method."""
    # Jacobi's is the default on a card. It is batched for small matrices, but unstable for large.
    if (torch := _torch_of(x)) and x.is_cuda and max(x.shape[-2:]) > BATCHED_DIMENSION:
        return torch.linalg.svd(x, full_matrices=False, driver="gesvd")
    return namespace(x).linalg.svd(x, full_matrices=False)


@contextmanager
def _without_graph(torch: Any) -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield


def _torch_of(x: Any) -> Any:
    """PyTorch, if `x` is one of its arrays."""
    torch = not isinstance(x, np.ndarray) and _torch()
    return torch if torch and isinstance(x, torch.Tensor) else None


def _jax_of(x: Any) -> Any:
    if not _is_imported("jax"):
        return None
    import jax

    return jax if isinstance(x, jax.Array) else None


def _torch() -> Any:
    if not _is_imported("torch"):
        return None
    import torch

    return torch


def _is_imported(library: str) -> bool:
    return sys.modules.get(library) is not None


# This is `torch.compiler.assume_constant_result`. Without it the compiler takes in every entry of
# `sys.modules`, which can take seconds for each function that it compiles.
_is_imported._dynamo_marked_constant = True  # type: ignore[attr-defined]
