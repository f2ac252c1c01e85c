"""CuPy's array and functions, run by NumPy, and as strict as CuPy is."""

import inspect
import operator
import threading
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import cupy as real
import numpy as np

# What only moves values about, or goes to cuBLAS or cuSOLVER, keeps subnormal numbers.
KEEP_SUBNORMALS = """array asarray ascontiguousarray broadcast_to concatenate copy diagonal eigh
    expand_dims flip getitem matmul moveaxis qr ravel repeat reshape squeeze stack svd swapaxes take
    take_along_axis tile transpose view"""
TAKE_HOST_DATA = ("array", "asarray", "empty", "full", "ones", "zeros")
UNARY, COMPARISONS = "abs invert neg pos", "eq ge gt le lt ne"
BINARY = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"
SMALLEST = np.finfo(np.float32).smallest_normal


VIEWS = ("broadcast_to", "expand_dims", "reshape", "swapaxes", "transpose", "view")


class Current(threading.local):
    depth = 0  # of `with device:`
    required = False  # whether a kernel outside one fails, as it would on a second card

    def check(self, name):
        assert self.depth or not self.required or name in VIEWS, f"{name} ran on another device"


CURRENT = Current()


class Device(SimpleNamespace):
    __module__ = real.cuda.Device.__module__
    mem_info = (80e9, 80e9)
    compute_capability = "90"

    def __init__(self, device=None):
        super().__init__(id=int(device or 0))

    def __int__(self):
        return self.id

    def __reduce__(self):
        return _device, (self.id,)

    def __hash__(self):
        return self.id

    def __enter__(self):
        if self.id:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        CURRENT.depth += 1
        return self

    def __exit__(self, *error):
        CURRENT.depth -= 1


def _device(number):
    return Device(number)


class Stream(nullcontext):
    """Its copies land only when it is synchronized."""

    def __init__(self, non_blocking=False):
        super().__init__(self)
        self.copies, self.has_waited = [], False

    def record(self):
        return self

    def wait_event(self, event):
        self.has_waited = True

    def synchronize(self):
        while self.copies:
            np.copyto(*self.copies.pop(), casting="no")


class MemoryPool:
    """It does not add allocations up, but refuses any that is over its limit."""

    limit = largest = uploaded = 0
    cached = 0  # bytes in free blocks, which the driver counts as used
    managed = False  # whether its memory is managed, as that of `cudf.pandas` is

    def set_limit(self, size):
        self.limit = size

    def get_limit(self):
        return self.limit

    def malloc(self, size):
        self.largest = max(self.largest, size)
        if 0 < self.limit < size:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")

    def used_bytes(self):
        return 0

    def free_bytes(self):
        return self.cached

    def free_all_blocks(self):
        self.cached = 0

    total_bytes = free_bytes


POOL = MemoryPool()


class ndarray:
    __slots__ = ("__weakref__", "host")
    __hash__ = None
    device = Device()

    def __init__(self, host):
        if host.dtype.kind not in "biufc" and host.dtype.name != "bfloat16":
            raise TypeError(f"Unsupported dtype {host.dtype}")
        self.host = host

    def __reduce__(self):
        return ndarray, (self.host.copy(),)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return run(ufunc.__name__, getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return run(function.__name__, function, args, kwargs)

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real.ndarray, name):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        if callable(found := getattr(self.host, name)):
            method = getattr(np.ndarray, name)
            return lambda *args, **kwargs: run(name, method, (self, *args), kwargs)
        return ndarray(found) if isinstance(found, np.ndarray) else found

    def get(self):
        return self.host.copy()

    def set(self, source, stream):
        assert source.flags.c_contiguous and source.shape == self.shape
        assert stream.has_waited, "queued kernels may still be using this memory"
        self.host.reshape(-1).view(np.uint8)[:] = 255  # NaN in every float
        stream.copies.append((self.host, source))
        POOL.uploaded += source.nbytes

    def item(self):
        return self.host.item()

    def tolist(self):
        return self.host.tolist()

    def __getitem__(self, key):
        return _on_device(self.host[self._wrapped(key)])

    def __setitem__(self, key, value):
        CURRENT.check("an assignment")
        self.host[self._wrapped(key)] = _on_host(value, flush=False)

    def __iter__(self):
        return map(_on_device, self.host)

    def _wrapped(self, key):
        """An index array that is out of range wraps round, and raises nothing."""
        parts = [getattr(part, "host", part) for part in (key if type(key) is tuple else [key])]
        axes = [i for i, part in enumerate(parts) if part is not None]
        for axis, i in enumerate(axes):
            if isinstance(parts[i], np.ndarray) and parts[i].dtype.kind == "i" and self.size:
                after_ellipsis = any(part is Ellipsis for part in parts[:i])
                parts[i] = parts[i] % self.shape[axis - len(axes) * after_ellipsis]
        return tuple(parts)


def run(name, function, args, kwargs):
    """Call NumPy's `function` as CuPy would. Its kernels read and write subnormals as zero."""
    CURRENT.check(name)
    if name == "eigh":
        _require_workspace(args[0].size // max(1, args[0].shape[-1] ** 2))
    flush, lenient = name not in _KEEPERS, name in TAKE_HOST_DATA
    if name == "astype" and args[0].dtype == (args[1:] or [kwargs.get("dtype")])[0]:
        flush = False
    if not lenient and args and isinstance(args[0], list) and not any(map(_is_ours, args[0])):
        raise TypeError(f"{name}: unsupported type {type(args[0])}")
    if name == "take" and args[0].size:
        kwargs = kwargs | {"mode": "wrap"}
    out = kwargs.get("out")
    given = [_on_host(x, flush, lenient) for x in args]
    options = {key: _on_host(x, flush and key != "out", lenient) for key, x in kwargs.items()}
    with np.errstate(all="ignore"):
        result = function(*given, **options)
    if name == "count_nonzero":  # which before NumPy 2.3 gives a Python integer
        result = np.asarray(result)
    if args and _is_ours(args[0]) and result is args[0].host:
        return args[0]
    return out if _is_ours(out) else _on_device(result, flush)


def _require_workspace(items):
    """cuSOLVER's limits on a batched `eigh`."""
    if items > 31_000:
        raise RuntimeError("CUSOLVER_STATUS_INVALID_VALUE")
    POOL.malloc(270_000 * items)


def function_of(module, name):
    """NumPy's function of that name, which takes only the arguments that CuPy's does."""
    ours, theirs = (operator.attrgetter(module + name)(library) for library in (np, real))

    def call(*args, **kwargs):
        _require_signature(theirs, len(args), tuple(kwargs))
        return run(name, ours, args, kwargs)

    return call


@cache
def _require_signature(function, count, keywords):
    if inspect.isfunction(function):  # a compiled one shows none
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))


def _is_ours(x):
    return isinstance(x, ndarray)


def _on_host(x, flush, lenient=False):
    if type(x) in (list, tuple):
        return type(x)(_on_host(item, flush, lenient) for item in x)
    if _is_ours(x):
        return _flushed(x.host) if flush else x.host
    if hasattr(x, "__array__") and not isinstance(x, np.generic | type):
        if not lenient:
            raise TypeError(f"Unsupported type {type(x)}")
        return np.array(x, np.asarray(x).dtype.newbyteorder("="))
    return x


def _on_device(x, flush=False):
    """Where NumPy gives a scalar, CuPy gives a 0-d array."""
    if isinstance(x, tuple | list):
        return tuple(_on_device(item, flush) for item in x)
    if not isinstance(x, np.ndarray | np.generic):
        return x
    x = np.asarray(x)
    POOL.malloc(x.nbytes * x.flags.owndata)
    return ndarray(_flushed(x) if flush else x)


def _flushed(x):
    if x.dtype != np.float32:
        return x
    with np.errstate(all="ignore"):
        subnormal = (abs(x) < SMALLEST) & (x != 0)
    return np.where(subnormal, np.float32(0), x) if subnormal.any() else x


def _add_operators():
    def plain(name, function):
        return lambda *args: run(name, function, args, {})

    def reflected(name, function):
        return lambda self, other: run(name, function, (other, self), {})

    def in_place(name, function):
        def update(self, other):
            self.host[...] = run(name, function, (self, other), {}).host
            return self

        return update

    def of_host(name):
        return lambda self, *args: getattr(self.host, name)(*args)

    for name in f"{UNARY} {COMPARISONS} {BINARY}".split():
        setattr(ndarray, f"__{name}__", plain(name, getattr(operator, f"__{name}__")))
    for name in BINARY.split():
        setattr(ndarray, f"__r{name}__", reflected(name, getattr(operator, f"__{name}__")))
        setattr(ndarray, f"__i{name}__", in_place(name, getattr(operator, f"__i{name}__")))
    for name in "bool", "complex", "float", "format", "int", "len", "repr":
        setattr(ndarray, f"__{name}__", of_host(f"__{name}__"))


_KEEPERS = frozenset(KEEP_SUBNORMALS.split())
_add_operators()
