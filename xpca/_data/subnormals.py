"""Refusing float32 data that is too small for a library whose kernels flush subnormals to zero."""

from dataclasses import replace
from functools import partial

from .._backends import HOST, Array, Backend, to_host
from .rows import Block, Rows

SMALLEST_SAFE = 2.0**-126 / 2.0**-23  # below it, values can differ by a subnormal number
FIRST_ROWS = 64  # which nearly always settle the question, and spare a pass


def require_normal(rows: Rows, each_column: bool) -> None:
    """`each_column` is for a fit that rescales them. Otherwise only the largest counts."""
    if not (rows.origin.flushes and rows.single and rows.shape[0]):
        return

    def mean_sizes(part: Rows) -> Array:
        def sums(_: slice, block: Block) -> Array:
            return block.map(partial(_sizes, rows.backend)).column_sums()

        sizes = replace(part, progress=None).reduce_blocks(sums, rows.dtype)
        return _those_that_count(to_host(sizes) / part.shape[0], each_column)

    if mean_sizes(rows.part(slice(0, min(FIRST_ROWS, rows.shape[0])))).min() < SMALLEST_SAFE:
        _refuse_faint(mean_sizes(rows))


def require_normal_items(X: Array, backend: Backend, each_column: bool) -> None:
    """The same for each item of a real or complex (items, n, d) array."""
    xp = backend.xp
    if backend.flushes and X.dtype in (xp.float32, xp.complex64):
        parts = [X] if X.dtype == xp.float32 else [xp.real(X), xp.imag(X)]
        sizes = sum(xp.max(_sizes(backend, part), axis=-2) for part in parts)
        _refuse_faint(_those_that_count(to_host(sizes), each_column))


def _sizes(backend: Backend, values: Array) -> Array:
    return backend.xp.where(backend.xp.isnan(values), 0.0, backend.magnitudes(values))


def _those_that_count(sizes: Array, each_column: bool) -> Array:
    return sizes if each_column else sizes.max(axis=-1)


def _refuse_faint(sizes: Array) -> None:
    if HOST.xp.any((sizes > 0) & (sizes < SMALLEST_SAFE)):
        raise ValueError(
            f"Input is too small in magnitude: this library's float32 kernels lose digits below "
            f"{SMALLEST_SAFE:.0e}. Scale it up, or make it float64, before it goes to the device."
        )
