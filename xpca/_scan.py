"""One pass over the rows, to their moments."""

import math
from functools import partial

from ._backends import Array, DType, to_host
from ._blocks import Block, total
from ._moments import Moments, diagonal, merge_all, outer, unit_for
from ._request import Request
from ._rows import Rows
from ._scaling import Scaling

SAMPLE_ROWS = 64
VIEW_HEIGHT = 2**16  # rows in a block that is multiplied where it lies


def scan(rows: Rows, dtype: DType, *, products: bool, every_column: bool) -> Moments:
    """The moments of `rows`, multiplying in `dtype`.

    Without `products`, only the diagonal of the scatter is formed. `every_column` asks for
    care even over columns that are negligible beside the others, as standardizing needs.
    """
    measure = partial(_measure, dtype=dtype, products=products, every_column=every_column)
    # A thread keeps its own d x d sums, which only many rows repay. BLAS threads do the rest.
    moments = rows.reduce(measure, merge_all, least=32 * rows.shape[1] if products else 1)

    xp = rows.backend.xp
    if not xp.all(xp.isfinite(moments.norms)):  # a NaN anywhere in a column ends up here
        rows.require_finite()
        raise ValueError("Input is too large in magnitude for its type. Scale it down first.")
    return moments


def scan_columns(rows: Rows, request: Request, dtype: DType = None) -> Scaling:
    """The means and scales that solvers need before they can multiply."""
    dtype = rows.dtype if dtype is None else dtype
    moments = scan(rows, dtype, products=False, every_column=request.standardize)
    return Scaling.of(moments, request.center, request.standardize)


def _measure(part: Rows, dtype: DType, products: bool, every_column: bool) -> Moments:
    backend, xp = part.backend, part.backend.xp
    n, d = part.shape
    count, weight = n, float(n)
    if part.weights is not None:
        count, weight = int(xp.count_nonzero(part.weights)), float(xp.sum(part.weights))

    shift = _provisional_mean(
        part, dtype, may_skip=n * d > 2**16 and (products or not every_column)
    )
    sums, scatter = _accumulate(part, dtype, shift, None, products)
    unit = xp.ones(d, dtype=backend.wide, device=backend.device)
    if not in_range(part, dtype, diagonal(scatter), every_column):
        blocks = part.blocks(_height(part, False), dtype)
        sizes = total(_shifted(part, *b, shift, None).map(xp.abs).column_sums() for b in blocks)
        unit = backend.cast(unit_for(backend.cast(sizes / n, dtype), backend), backend.wide)
        if xp.all(xp.isfinite(sizes)) and xp.any(unit != 1):
            sums, scatter = _accumulate(part, dtype, shift, backend.cast(unit, dtype), products)

    error = backend.scatter_error(dtype, part.shape[1], _source(part, shift)) * diagonal(scatter)
    offset = sums / (weight or 1.0)
    scatter -= outer(offset * math.sqrt(weight), like=scatter)
    shift = xp.zeros_like(unit) if shift is None else backend.cast(shift, backend.wide)
    return Moments(count, weight, shift, offset * unit, unit, scatter, error)


def _source(part: Rows, shift: Array) -> DType:
    """The input's own type, if its values reach the product untouched."""
    return part.array.dtype if shift is None and part.weights is None else None


def _provisional_mean(part: Rows, dtype: DType, may_skip: bool) -> Array:
    """What to subtract before multiplying, so that the true mean cancels no digits later.

    It is exact for a constant column. None means that the mean is too small to matter.
    """
    backend, xp = part.backend, part.backend.xp
    sample = _sample(part, dtype)
    first = sample[0, :]
    mean = first + xp.sum(sample - first, axis=0) / sample.shape[0]
    if not part.sparse and (not may_skip or sample.shape[0] < SAMPLE_ROWS):
        return mean

    spread = xp.sum(xp.abs(sample - mean), axis=0) / sample.shape[0]
    ratio = xp.where(mean == 0, 0.0, xp.abs(mean) / spread)
    if part.sparse:  # only columns that are nearly full can have a large mean
        return xp.where(ratio > 4, mean, 0.0)
    error = backend.scatter_error(dtype, part.shape[1], _source(part, None))
    precise = error <= 64 * backend.eps(dtype)
    return None if precise and (xp.max(ratio) < 8) & (xp.mean(ratio) < 1.5) else mean


def _sample(part: Rows, dtype: DType) -> Array:
    """A few rows, spread evenly over the weight."""
    backend, xp = part.backend, part.backend.xp
    n, d = part.shape
    count = min(n, SAMPLE_ROWS, max(8, 2**19 // d))
    if part.weights is None and not part.sparse:
        return backend.cast(part.array[:: n // count, :], dtype)

    picks = [i * n // count for i in range(count)]
    if part.weights is not None:
        running = xp.cumulative_sum(part.weights)
        levels = backend.asarray([(i + 0.5) / count for i in range(count)], backend.wide)
        picks = to_host(xp.searchsorted(running, levels * running[-1])).tolist()
    rows = (part.array[i : i + 1, :] for i in picks)
    if part.sparse:
        rows = (row.map(lambda values: backend.cast(values, dtype)).dense() for row in rows)
    return backend.cast(xp.concat(list(rows), axis=0), dtype)


def _accumulate(
    part: Rows, dtype: DType, shift: Array, unit: Array, products: bool
) -> tuple[Array, Array]:
    """The weighted sums of `(rows - shift) / unit` and of its products."""
    height = _height(part, products)
    if products and part.shape[1] >= 256 and _source(part, shift) == dtype and unit is None:
        height = max(height, VIEW_HEIGHT)  # nothing is copied, so the cache sets no limit

    sums = scatter = 0.0
    for where, raw in part.blocks(height, dtype):
        block = _shifted(part, where, raw, shift, unit)
        scatter += block.scatter() if products else block.map(lambda x: x * x).column_sums()
        sums += _weighted(part, where, block).column_sums()
        del block  # so that the next one can take its place in memory
    return sums, scatter


def _height(part: Rows, products: bool) -> int:
    if part.sparse:
        return max(part.sparse_height(), 16 * part.shape[1] if products else 0)
    return part.height(min(4 * part.shape[1], 8192) if products else 32)


def _shifted(part: Rows, where: slice, block: Block, shift: Array, unit: Array) -> Block:
    if shift is not None:
        block = block.minus(shift)
    block = _weighted(part, where, block)
    return block if unit is None else block.scale_columns(1 / unit)


def _weighted(part: Rows, where: slice, block: Block) -> Block:
    """`block` times the square roots of its weights."""
    if part.weights is None:
        return block
    backend = part.backend
    roots = backend.xp.sqrt(part.weights[where])
    return block.scale_rows(backend.cast(roots, backend.working_dtype(block.values.dtype)))


def in_range(part: Rows, dtype: DType, squares: Array, every_column: bool) -> bool:
    """Whether the sums of squares are clear of overflow, and of underflow that matters."""
    xp = part.backend.xp
    info = xp.finfo(dtype)
    floor = float(info.smallest_normal) / float(info.eps) ** 2 * part.shape[0]
    largest = float(xp.max(squares))
    smallest = float(xp.min(squares)) if every_column else largest
    return smallest > floor and largest < (1e28 if squares.dtype == xp.float32 else 1e230)
