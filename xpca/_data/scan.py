"""One pass over the rows, to their moments: the steps `center` and `covariance`, a block at a time.

The mean is not known until the pass ends, and `X.T @ X - n * outer(mean, mean)` cancels where the
mean is large. So a provisional mean, the shift, is subtracted from each block, and only the small
offset that is left is corrected after the product.
"""

import math
from dataclasses import replace
from functools import partial, reduce
from itertools import starmap
from operator import mul

from .. import steps
from .._backends import Array, Backend, DType, floats, to_host
from .centered import Centering, float16_holds, large_means
from .integers import MODULUS, is_integral, largest_exact
from .lost_digits import count_subnormals
from .moments import Moments, diagonal, product_rounding, unit_for
from .rows import Block, Rows, totals

SAMPLE_ROWS = 64  # place a mean to an eighth of a deviation
FEWEST_SAMPLE_ROWS = 32  # where rows are very long; fewer would not tell a small mean from a large
THREAD_ROWS = 32  # times d: the rows that repay a thread its own d x d sums
MOST_PRODUCT_ROWS = 8192  # past which a copied block would take more memory than it saves time


def scan(rows: Rows, dtype: DType, *, products: bool, every_column: bool) -> Moments:
    """The moments of `rows`, multiplied in `dtype`. Half precision means tensor cores.

    Without `products`, only the diagonal of the scatter is formed. If the squares overflow or
    underflow, the pass is repeated with the columns scaled by powers of two. `every_column` asks
    for that even if the column is negligible beside the others, as standardizing needs.
    """
    moments = _scan_in_range(rows, dtype, products, every_column)
    if rows.backend.flushes:
        moments.subnormals = count_subnormals(rows, moments.deviations)
    return moments


def _scan_in_range(rows: Rows, dtype: DType, products: bool, every_column: bool) -> Moments:
    backend, xp = rows.backend, rows.backend.xp
    moments = _unchecked_scan(rows, dtype, products)
    if dtype != backend.adding_type(dtype) and dtype == xp.float16:
        entries = (moments.weight or 1.0) * rows.shape[1]
        if not float16_holds(moments.total / entries):
            return _scan_in_range(rows, xp.bfloat16, products, every_column)
    # The squares of float32 values cannot underflow in float64, so a zero there is a constant.
    widened = rows.single and backend.has_float64 and dtype == backend.double
    every_column = every_column and not widened
    if _in_range(moments, backend.adding_type(dtype), every_column):
        return moments

    sizes = _mean_magnitudes(rows)
    if xp.all(xp.isfinite(sizes)):
        unit = backend.cast(unit_for(backend.cast(sizes, rows.dtype), backend), backend.double)
        if xp.any(unit != 1):
            moments = _unchecked_scan(rows, dtype, products, unit)
    # A NaN anywhere in a column ends up here.
    if not (xp.all(xp.isfinite(moments.norms)) and math.isfinite(moments.weight)):
        rows.require_finite()
        raise ValueError("Input is too large in magnitude for its type. Scale it down first.")
    return moments


def sample_rows(part: Rows, dtype: DType) -> Array:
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


def _unchecked_scan(rows: Rows, dtype: DType, products: bool, unit: Array = None) -> Moments:
    one_part = partial(_moments_of, dtype=dtype, products=products, unit=unit)
    thread_rows = THREAD_ROWS * rows.shape[1] if products else 1
    return rows.reduce(one_part, partial(reduce, Moments.merge), thread_rows)


def _moments_of(part: Rows, dtype: DType, products: bool, unit: Array) -> Moments:
    """From the weighted sums of `(rows - shift) / unit`, and of its products."""
    backend, (n, d) = part.backend, part.shape
    as_given = part.weights is None and unit is None and not (part.sparse or part.may_hold_integers)
    if products and as_given and dtype == backend.double and n <= 256 and n * d <= part.block_size:
        # So few rows are their own sample. Centring them twice leaves nothing to correct.
        [(_, block)] = part.blocks(n, dtype)
        centered, shift = steps.center(block.values)
        centered, offset = steps.center(centered)
        scatter = steps.covariance(centered, divisor=1)
        return Moments(
            n, float(n), shift, offset, scatter, product_rounding(n, n) * diagonal(scatter)
        )

    adding, shift = backend.adding_type(dtype), _shift(part, dtype)
    roots, on_tensor_cores = part.root_weights(adding), dtype != adding
    centering = Centering(
        before=None if shift is None else shift[None, :],
        factor=None if unit is None else backend.cast(1 / unit, adding)[None, :],
    )

    rest = _rest_of_shift(part, centering, adding) if part.may_hold_integers else None

    floats_only = not (part.sparse or is_integral(part.array.dtype, backend))
    fused = backend.gpu and products and floats_only and roots is None and unit is None

    def one_block(where: slice, block: Block) -> tuple[Array, Array, Array]:
        if fused:
            return backend.shifted_sums(block.values, shift, dtype)
        block = centering.shifted(block)
        block = _weighted(block if rest is None else block.minus(rest), roots, where)
        sums, squares, scatter = None, 0, 0
        if on_tensor_cores:
            scatter = block.map(partial(backend.cast, dtype=dtype)).scatter()
        elif products:
            scatter = block.scatter()
        if on_tensor_cores or not products:
            sums, squares = block.column_moments()
        if sums is None or roots is not None:
            sums = _weighted(block, roots, where).column_sums()
        return sums, squares, scatter

    needs_copy = part.array.dtype != dtype or not (shift is None and unit is None and roots is None)
    height = _product_height(part, needs_copy) if products else part.block_height(SAMPLE_ROWS)
    # Subtracting a float64 shift widens a float32 block too, which saves a copy.
    widened = shift is not None and part.array.dtype == backend.xp.float32 and not part.sparse
    blocks = part.blocks(
        height, adding if needs_copy and not (widened or fused) else part.array.dtype
    )
    sums, squares, scatter = totals(starmap(one_block, blocks))
    scatter, scale = scatter if products else squares, 1.0
    if products and on_tensor_cores:
        scale = _make_up_for_cuts(scatter, squares, backend)

    count, weight = part.counts()
    error, offset = product_rounding(n, height) * diagonal(scatter), sums / (weight or 1.0)
    scatter = backend.add_outer(scatter, -sums, offset, scale)
    offset = offset if rest is None else offset + backend.cast(rest[0, :], backend.double)
    offset = offset if unit is None else offset * unit
    shift = offset * 0 if shift is None else backend.cast(shift, backend.double)
    return Moments(count, weight, shift, offset, scatter, error, unit)


def _make_up_for_cuts(scatter: Array, squares: Array, backend: Backend) -> float:
    """The factor for a product from tensor cores. Its diagonal is set so as to become `squares`.

    They cut their sums towards zero, which takes about the same share of every entry, and the
    diagonal shows that share. Subtracting lets an overflow there show as NaN.
    """
    entries = diagonal(scatter)
    exact, cut = floats(backend, backend.xp.sum(squares), backend.xp.sum(entries))
    scale = exact / cut if cut else 1.0
    entries += squares / (scale or math.nan) - entries
    return scale


def _shift(part: Rows, dtype: DType) -> Array:
    """A sample's mean, which is exact for a constant column; None if it is too small to matter."""
    backend, xp = part.backend, part.backend.xp
    adding = backend.adding_type(dtype)
    sample = sample_rows(part, adding)
    first = sample[0, :]
    centered, offset = steps.center(sample - first)
    mean = first + offset

    # Subtracting would round a block in half precision, or fill in a sparse one.
    harmless = dtype == adding and not part.sparse
    # Under a quarter of a block, subtracting is quicker than asking whether it is needed.
    large = 4 * part.shape[0] * part.shape[1] >= part.block_size
    ask = large and sample.shape[0] >= FEWEST_SAMPLE_ROWS
    if harmless and not ask:
        return mean
    # A Gaussian's mean deviation is 0.8 of its standard one, and needs no squares that overflow.
    deviations = xp.mean(abs(centered), axis=0) / 0.8
    if ask and not xp.any(large_means(mean, deviations, each=part.sparse)):
        return None
    if harmless:
        return mean
    shift = xp.where(large_means(mean, deviations, each=True), mean, 0.0)
    if dtype != adding and backend.eps(part.array.dtype) > backend.eps(adding):
        # Rows in half precision lose nothing to a shift of their own type.
        return backend.cast(backend.cast(shift, part.array.dtype), adding)
    return shift


def _rest_of_shift(part: Rows, centering: Centering, dtype: DType) -> Array:
    """(1, d) What the shift cannot hold of huge integers. Left in, it makes a constant vary."""
    if centering.before is None or part.sparse or not is_integral(part.array.dtype, part.backend):
        return None
    xp, first = part.backend.xp, part.block(slice(0, 1), dtype)
    huge = abs(centering.before) > largest_exact(part.backend.eps(dtype))
    near = huge & (abs(first.values - centering.before) < MODULUS)
    return xp.where(near, centering.shifted(first).dense(), 0.0) if xp.any(near) else None


def _product_height(rows: Rows, needs_copy: bool) -> int:
    """Rows in a block that is multiplied by itself. With 4 d, that outweighs adding its product."""
    d = rows.shape[1]
    # From 256 columns, a long product gains more than the column sums do from a block in cache.
    if not needs_copy and d >= 256 and not rows.backend.gpu:
        return rows.block_height(2**16)
    return rows.block_height(min(4 * d, MOST_PRODUCT_ROWS))


def _in_range(moments: Moments, dtype: DType, every_column: bool) -> bool:
    """Whether sums in `dtype` were clear of overflow and underflow."""
    backend, d = moments.backend, moments.shift.shape[0]
    least, greatest = _safe_squares(backend, dtype)
    # The means count too: a merge, or `center=False`, squares them.
    total, least = moments.total, least * moments.rows
    if not (
        total > least * d and total + moments.weight * moments.size < greatest
    ):  # NaN fails too
        return False
    return not every_column or bool(backend.xp.all(moments.squares > least))


def _safe_squares(backend: Backend, dtype: DType) -> tuple[float, float]:
    """The least square that keeps its digits, and a sum that leaves room to merge and multiply."""
    info, double = backend.xp.finfo(dtype), backend.xp.finfo(backend.double)
    return float(info.smallest_normal) / float(info.eps) ** 2, float(double.max) ** 0.75


def _mean_magnitudes(rows: Rows) -> Array:
    backend, n = rows.backend, rows.shape[0]
    roots = rows.root_weights(rows.backend.double)

    def one_block(where: slice, block: Block) -> Array:
        shape = where.stop - where.start, 1
        shares = backend.xp.full(shape, 1 / n, dtype=backend.double, device=backend.device)
        return _weighted(block, roots, where).map(abs).transpose_times(shares)[:, 0]

    return replace(rows, progress=None).reduce_blocks(one_block, backend.double)


def _weighted(block: Block, roots: Array, where: slice) -> Block:
    return block if roots is None else block.map(mul, roots[where, :])
