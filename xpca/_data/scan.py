"""One pass over the rows, to their moments."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from .. import steps
from .._backends import Array, DType, backend_of, floats, to_host
from .centering import LARGE_MEAN, are_small
from .moments import Moments, diagonal, merge_all, unit_for
from .rows import Block, Rows, total
from .scaling import Options, Scaling

SAMPLE_ROWS = 64  # enough to place a mean to an eighth of a deviation
FEWEST_SAMPLE_ROWS = 32  # where rows are very long; fewer would not tell a small mean from a large
MEAN_DEVIATION = 0.8  # of a standard deviation, for a Gaussian. It cannot overflow, as that can
HALF_ROUNDINGS = 6  # times 1 / sqrt(n): what is left, once values rounded at random are added up
THREAD_ROWS = 32  # times d: the rows that repay a thread its own d x d sums
PRODUCT_ROWS = 4  # times d: the rows in a block that outweigh adding its d x d product
MOST_PRODUCT_ROWS = 8192  # past which a copied block would take more memory than it saves time
VIEW_ROWS = 2**16  # in a block that is multiplied where it lies, so that no cache sets a limit
VIEW_WIDTH = 256  # columns below which the sums would gain more from a block in cache
HEADROOM = 0.75  # of a type's range of exponents, which leaves room to merge and to multiply


def scan(rows: Rows, dtype: DType, *, products: bool, every_column: bool) -> Moments:
    """The moments of `rows`, multiplying in `dtype`. Half precision means tensor cores.

    Without `products`, only the diagonal of the scatter is formed. `every_column` asks for
    care even over columns that are negligible beside the others, as standardizing needs.
    """
    backend, xp = rows.backend, rows.backend.xp
    moments = summarize(rows, dtype, products)
    if in_range(moments, _adding_type(rows, dtype), every_column):
        return moments

    sizes = rows.reduce(partial(_mean_sizes, n=rows.shape[0]), total)
    if xp.all(xp.isfinite(sizes)):
        unit = backend.cast(unit_for(backend.cast(sizes, rows.dtype), backend), backend.double)
        if xp.any(unit != 1):
            moments = summarize(rows, dtype, products, unit)
    if not xp.all(xp.isfinite(moments.norms)):  # a NaN anywhere in a column ends up here
        rows.require_finite()
        raise ValueError("Input is too large in magnitude for its type. Scale it down first.")
    return moments


def scan_columns(rows: Rows, options: Options, dtype: DType = None) -> Scaling:
    """The means and scales that solvers need before they can multiply."""
    dtype = rows.dtype if dtype is None else dtype
    return Scaling.of(scan(rows, dtype, products=False, every_column=options.rescales), options)


def summarize(
    rows: Rows, dtype: DType, products: bool, unit: Array = None, *, may_wait: bool = True
) -> Moments:
    """`scan` without its checks. Unweighted dense rows then need no wait for the device."""
    one_part = partial(
        _summarize_part, dtype=dtype, products=products, unit=unit, may_wait=may_wait
    )
    return rows.reduce(one_part, merge_all, least=THREAD_ROWS * rows.shape[1] if products else 1)


class Sums(NamedTuple):
    """Sums over some rows less a `shift`. Those with one shift simply add, unlike `Moments`."""

    rows: int
    weight: float
    shift: Array  # (d,), or None for zeros
    sums: Array  # (d,)
    products: Array  # (d, d), or (d,) for the diagonal alone

    def plus(self, other: "Sums") -> "Sums":
        totals = self.sums + other.sums, self.products + other.products
        return Sums(self.rows + other.rows, self.weight + other.weight, self.shift, *totals)

    def moments(self, error: Array, unit: Array = None) -> Moments:
        backend, offset = backend_of(self.sums), self.sums / (self.weight or 1.0)
        root = offset * math.sqrt(self.weight)
        scatter = -root * (root[:, None] if self.products.ndim == 2 else root)
        scatter += self.products
        offset = offset if unit is None else offset * unit
        shift = offset * 0 if self.shift is None else backend.cast(self.shift, backend.double)
        return Moments(self.rows, self.weight, shift, offset, scatter, error, unit)


def sums_about(rows: Rows, dtype: DType, shift: Array) -> Sums:
    """As `summarize` with products, for a `shift` that is known already."""
    one_part = partial(_accumulate, dtype=dtype, shift=shift, unit=None, products=True)
    return rows.reduce(one_part, partial(reduce, Sums.plus), least=THREAD_ROWS * rows.shape[1])


def shift_for(mean: Array, sizes: Array, dtype: DType) -> Array:
    """The large means alone, rounded to `dtype`: its values lose nothing to such a shift."""
    backend = backend_of(mean)
    large = backend.cast(backend.xp.where(sizes > LARGE_MEAN, mean, 0.0), dtype)
    return backend.cast(large, dtype if dtype == backend.double else backend.xp.float32)


def in_range(moments: Moments, dtype: DType, columns: Array | bool) -> Array:
    """Whether sums in `dtype` were clear of overflow, and of underflow in the marked `columns`."""
    xp, info = moments.backend.xp, moments.backend.xp.finfo(dtype)
    squares = diagonal(moments.scatter)
    floor = float(info.smallest_normal) / float(info.eps) ** 2 * moments.rows
    largest = xp.max(squares)
    sound = largest > floor
    if columns is not False:
        sound &= ~xp.any((squares <= floor) & columns)
    # The means count too: a merge, or `center=False`, squares them.
    largest = largest + moments.weight * (moments.shift @ moments.shift)
    return sound & (largest < float(xp.finfo(squares.dtype).max) ** HEADROOM)


def _summarize_part(
    part: Rows, dtype: DType, products: bool, unit: Array, may_wait: bool
) -> Moments:
    sums = _accumulate(part, dtype, _provisional_mean(part, dtype, may_wait), unit, products)
    return sums.moments(_rounding(part, dtype) * diagonal(sums.products), unit)


def _provisional_mean(part: Rows, dtype: DType, may_wait: bool) -> Array:
    """What to subtract before multiplying, so that the true mean cancels no digits later.

    It is exact for a constant column. None means that the mean is too small to matter.
    """
    backend, xp, (n, d) = part.backend, part.backend.xp, part.shape
    sample = _sample(part, _adding_type(part, dtype))
    first = sample[0, :]
    centered, offset = steps.center(sample - first)
    mean = first + offset
    # Asking waits for the device, which only the copy of a large part is worth.
    ask = may_wait and n * d >= part.block_size // 4 and sample.shape[0] >= FEWEST_SAMPLE_ROWS
    if not ask and not part.sparse and dtype == sample.dtype:
        return mean
    sizes = xp.where(mean == 0, 0.0, MEAN_DEVIATION * abs(mean) / xp.mean(abs(centered), axis=0))
    if ask and not part.sparse and are_small(sizes, backend):
        return None
    return mean if dtype == sample.dtype and not part.sparse else shift_for(mean, sizes, dtype)


def _sample(part: Rows, dtype: DType) -> Array:
    """A few rows, spread evenly over the weight."""
    backend, xp, (n, d) = part.backend, part.backend.xp, part.shape
    count = min(n, SAMPLE_ROWS, max(FEWEST_SAMPLE_ROWS, 2 * part.block_size // d))
    if part.weights is None and not part.sparse:
        return backend.cast(part.array[:: n // count, :], dtype)

    picks = [i * n // count for i in range(count)]
    if part.weights is not None:
        running = xp.cumulative_sum(part.weights)
        levels = (xp.arange(count, dtype=running.dtype, device=backend.device) + 0.5) / count
        picks = to_host(xp.searchsorted(running, levels * running[-1])).tolist()
    rows = xp.concat([part.block(slice(i, i + 1), dtype).dense() for i in picks], axis=0)
    return xp.where(xp.isfinite(rows), rows, 0.0)  # every weight may be zero, over NaN


def _accumulate(part: Rows, dtype: DType, shift: Array, unit: Array, products: bool) -> Sums:
    """The weighted sums of `(rows - shift) / unit` and of its products."""
    backend, d, adding = part.backend, part.shape[1], _adding_type(part, dtype)
    as_it_lies = part.array.dtype == dtype and shift is None and unit is part.weights is None
    least = min(PRODUCT_ROWS * d, MOST_PRODUCT_ROWS) if products else SAMPLE_ROWS
    if products and as_it_lies and d >= VIEW_WIDTH and not backend.gpu:
        least = VIEW_ROWS

    sums = squares = scatter = None
    for where, block in part.blocks(part.height(least), dtype if as_it_lies else adding):
        block = block if shift is None else block.minus(shift[None, :])
        block = _weighted(block, part, where)
        block = block if unit is None else block.scaled(backend.cast(1 / unit, adding)[None, :])
        if products:
            scatter = _add(scatter, block.map(partial(backend.cast, dtype=dtype)).scatter())
        plain_sums = None
        if not products or dtype != adding:
            plain_sums, block_squares = block.column_moments()
            squares = _add(squares, block_squares)
        if plain_sums is None or part.weights is not None:
            plain_sums = _weighted(block, part, where).column_sums()
        sums = _add(sums, plain_sums)
        del block  # so that the next one can take its place in memory
    if scatter is not None and squares is not None:
        # Tensor cores lose most on the diagonal. Subtracting lets an overflow there show as NaN.
        rough = diagonal(scatter)
        rough += squares - rough

    count = weight = float(part.shape[0])
    if part.weights is not None:
        xp = backend.xp
        count, weight = floats(backend, xp.count_nonzero(part.weights), xp.sum(part.weights))
    return Sums(int(count), weight, shift, sums, squares if scatter is None else scatter)


def _mean_sizes(part: Rows, n: int) -> Array:
    part = replace(part, progress=None)
    blocks = part.blocks(part.height(), part.backend.double)
    return total(_weighted(b, part, where).map(abs).column_sums() / n for where, b in blocks)


def _weighted(block: Block, part: Rows, where: slice) -> Block:
    """`block` times the square roots of its weights."""
    if part.weights is None:
        return block
    roots = part.backend.xp.sqrt(part.weights[where])
    return block.scaled(part.backend.cast(roots, block.values.dtype)[:, None])


def _adding_type(rows: Rows, dtype: DType) -> DType:
    """Tensor cores multiply in half precision, but add in float32."""
    return dtype if dtype == rows.backend.double else rows.backend.xp.float32


def _rounding(part: Rows, dtype: DType) -> float:
    """Of a product, relative to its diagonal. Input in half precision multiplies exactly."""
    eps, adding = part.backend.eps, _adding_type(part, dtype)
    if dtype in (adding, part.array.dtype):
        return eps(adding)
    return eps(adding) + eps(dtype) * min(1, HALF_ROUNDINGS / part.shape[0] ** 0.5)


def _add(total: Array, term: Array) -> Array:
    if total is None:
        return term
    total += term
    return total
