"""Copying parts of a table to a device, so that the copies overlap the work on them.

A device can read by itself only from pinned memory. So each part goes in three steps, and
successive parts take them at the same time:

1. One of a few threads copies the part into a pinned buffer.
2. The device fetches that buffer, on a stream of its own.
3. The caller works on the part.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend, DType, to_host
from .._backends.numpy import BFLOAT16, TWO_FLOATS
from .._threads import map_ahead
from . import sparse_formats
from .dense import DenseRows
from .rows import Rows


class _Staged(NamedTuple):
    """One array on its way."""

    values: Array  # on the host
    buffer: Array  # pinned, and of the same shape
    transposed: bool  # whether both hold the transpose of the array

    @classmethod
    def of(cls, x: Array, backend: Backend) -> "_Staged":
        x = to_host(x)
        x = x.view(BFLOAT16) if x.dtype.name == "bfloat16" else x
        # An array that lies by columns travels that way, since a device transposes far quicker.
        transposed = x.ndim == 2 and abs(x.strides[0]) < abs(x.strides[1])
        x = x.T if transposed else x
        allocate = backend.pinned if x.size else np.empty
        return cls(x, allocate(x.shape, _travelling_type(x.dtype, backend)), transposed)

    def fill(self) -> None:
        values = self.values
        if values.dtype == BFLOAT16:
            values = values.view(np.int16)
        elif may_hold_huge_integers(values.dtype):
            values = _in_a_common_type(values)
        np.copyto(self.buffer, values, casting="unsafe")

    def restored(self, arrived: Array, backend: Backend) -> Array:
        arrived = backend.from_bfloat16(arrived) if self.values.dtype == BFLOAT16 else arrived
        return arrived.T if self.transposed else arrived


def upload_parts(parts: Iterable[Rows], backend: Backend, threads: int) -> Iterator[Rows]:
    """The parts on the device. With no `threads`, each is copied before the next is asked for."""

    def stage(part: Rows) -> tuple[Rows, list[_Staged]]:
        x = part.array
        arrays = (x.values, x.columns, x.starts) if part.sparse else (x,)
        return part, [_Staged.of(array, backend) for array in arrays]

    def fill(item: tuple[Rows, list[_Staged]]) -> tuple[Rows, list[_Staged]]:
        for array in item[1]:
            array.fill()
        return item

    items, previous = map(stage, parts), None
    for part, staged in map_ahead(fill, items, threads) if threads else map(fill, items):
        with ExitStack() as copies:
            arrived = [copies.enter_context(backend.uploading(x.buffer)) for x in staged]
            if previous is not None:
                yield previous  # the caller works on it while those copies run
        arrays = [x.restored(y, backend) for x, y in zip(staged, arrived, strict=True)]
        if part.sparse:
            matrix = sparse_formats.assembled(backend, arrays, part.shape)
            previous = part.held_as(type(part), array=matrix, backend=backend)
        else:
            previous = part.held_as(DenseRows, array=arrays[0], backend=backend)
    if previous is not None:
        yield previous


def upload_array(x: Array, backend: Backend) -> Array:
    """One dense array, in the type that a part would have."""
    staged = _Staged.of(x, backend)
    staged.fill()
    return staged.restored(backend.asarray(staged.buffer), backend)


def arriving_type(dtype: DType, home: Backend, backend: Backend) -> DType:
    """The type that an array of `dtype` at `home` has once it is on the device."""
    with home.exact():
        nothing = home.xp.empty(0, dtype=dtype, device=home.device)
    return upload_array(nothing, backend).dtype


def may_hold_huge_integers(dtype: DType) -> bool:
    """Whether its values can be integers that neither int64 nor float64 holds exactly."""
    return isinstance(dtype, np.dtype) and (dtype == TWO_FLOATS or dtype.name == "uint64")


def _travelling_type(dtype: DType, backend: Backend) -> DType:
    """The values' own type if the device computes with it, or else a wider one."""
    if dtype == BFLOAT16:
        return np.dtype(np.int16)
    if dtype.kind == "u" and dtype.itemsize > 1:  # PyTorch has few kernels for these
        return np.dtype(np.int32 if dtype.itemsize == 2 else np.int64)
    common = dtype.kind in "biu" or dtype.name in ("float16", "float32", "float64")
    if common and hasattr(backend.xp, dtype.name):
        return dtype.newbyteorder("=")
    return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)


def _in_a_common_type(values: Array) -> Array:
    """Values whose type may hold huge integers, as ordinary ones. Huge ones are refused."""
    if values.dtype == TWO_FLOATS and not values["low"].any():
        return HOST.cast(values, np.float64)
    if values.dtype != TWO_FLOATS and values.max(initial=0) < 2**63:
        return values
    raise ValueError(
        "These rows have integers that the device cannot hold exactly. Subtract an offset from "
        "them first, or use device=None."
    )
