"""One pass over the rows, to their moments."""

import math
from dataclasses import replace
from functools import partial, reduce
from itertools import starmap
from operator import mul
from typing import NamedTuple

from .. import steps
from .._backends import Array, DType, backend_of, floats, to_host
from .centered import Centering, large_means
from .moments import Moments, Options, Scaling, diagonal, outer, unit_for
from .rows import Block, Rows, totals

SAMPLE_ROWS = 64  # enough to place a mean to an eighth of a deviation
FEWEST_SAMPLE_ROWS = 32  # where rows are very long; fewer would not tell a small mean from a large
WORTH_WAITING = 0.25  # of a block: with less, centring it is quicker than asking whether to
MEAN_DEVIATION = 0.8  # of a standard deviation, for a Gaussian. It cannot overflow, as that can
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
    known_in, known = rows.scanned or (None, None)
    if known and known_in in (dtype, backend.double) and (known.scatter.ndim == 2 or not products):
        return known if products else replace(known, scatter=diagonal(known.scatter))
    moments = unchecked_scan(rows, dtype, products)
    # The squares of float32 values cannot underflow in float64, so a zero there is a constant.
    every_column = every_column and not (rows.single and dtype == backend.double != rows.dtype)
    if in_range(moments, adding_type(rows, dtype), every_column):
        return moments

    sizes = _mean_magnitudes(rows)
    if xp.all(xp.isfinite(sizes)):
        unit = backend.cast(unit_for(backend.cast(sizes, rows.dtype), backend), backend.double)
        if xp.any(unit != 1):
            moments = unchecked_scan(rows, dtype, products, unit)
    if not xp.all(xp.isfinite(moments.norms)):  # a NaN anywhere in a column ends up here
        rows.require_finite()
        raise ValueError("Input is too large in magnitude for its type. Scale it down first.")
    return moments


def scan_columns(rows: Rows, options: Options, dtype: DType) -> Scaling:
    """The means and scales that solvers need before they can multiply."""
    return Scaling.of(scan(rows, dtype, products=False, every_column=options.rescales), options)


def unchecked_scan(
    rows: Rows, dtype: DType, products: bool, unit: Array = None, *, may_wait: bool = True
) -> Moments:
    """Unweighted dense rows need not wait for the device here."""

    def one_part(part: Rows) -> Moments:
        sums = _sums(part, dtype, _provisional_mean(part, dtype, may_wait), unit, products)
        eps = part.backend.eps(adding_type(part, dtype))
        return sums.moments(eps * diagonal(sums.products) + abs(sums.lost), unit)

    thread_rows = THREAD_ROWS * rows.shape[1] if products else 1
    return rows.reduce(one_part, partial(reduce, Moments.merge), thread_rows)


class Sums(NamedTuple):
    """Sums over some rows less a `shift`. Those with one shift simply add, unlike `Moments`."""

    rows: int
    weight: float
    shift: Array  # (d,), or None for zeros
    sums: Array  # (d,)
    products: Array  # (d, d), or (d,) for the diagonal alone
    lost: Array = 0.0  # (d,), how far half precision moved that diagonal, before it was put right

    @classmethod
    def of(cls, rows: Rows, dtype: DType, shift: Array) -> "Sums":
        one_part = partial(_sums, dtype=dtype, shift=shift, unit=None, products=True)
        return rows.reduce(one_part, partial(reduce, Sums.plus), THREAD_ROWS * rows.shape[1])

    def plus(self, other: "Sums") -> "Sums":
        arrays = self.sums + other.sums, self.products + other.products, self.lost + other.lost
        return Sums(self.rows + other.rows, self.weight + other.weight, self.shift, *arrays)

    def moments(self, error: Array, unit: Array = None) -> Moments:
        backend = backend_of(self.sums)
        offset = self.sums / (self.weight or 1.0)
        root = offset * math.sqrt(self.weight)
        scatter = outer(-root, root, like=self.products)
        scatter += self.products
        offset = offset if unit is None else offset * unit
        shift = offset * 0 if self.shift is None else backend.cast(self.shift, backend.double)
        return Moments(self.rows, self.weight, shift, offset, scatter, error, unit)


def product_height(rows: Rows, as_it_lies: bool) -> int:
    """Rows in a block that is multiplied by itself."""
    d = rows.shape[1]
    if as_it_lies and d >= VIEW_WIDTH and not rows.backend.gpu:
        return rows.block_height(VIEW_ROWS)
    return rows.block_height(min(PRODUCT_ROWS * d, MOST_PRODUCT_ROWS))


def shift_for(mean: Array, deviations: Array, rows: Rows, dtype: DType) -> Array:
    """The large means alone. Rows in half precision lose nothing to a shift of their own type."""
    backend, adding = rows.backend, adding_type(rows, dtype)
    in_half = dtype != adding and backend.eps(rows.array.dtype) > backend.eps(adding)
    large = backend.xp.where(large_means(mean, deviations, each=True), mean, 0.0)
    return backend.cast(backend.cast(large, rows.array.dtype if in_half else adding), adding)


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


def _provisional_mean(part: Rows, dtype: DType, may_wait: bool) -> Array:
    """What to subtract before multiplying, so that the true mean cancels no digits later.

    It is exact for a constant column. None means that the mean is too small to matter.
    """
    xp, sample = part.backend.xp, sample_rows(part, adding_type(part, dtype))
    centered, offset = steps.center(sample - sample[0, :])
    mean = sample[0, :] + offset
    # Any other shift would round values in half precision, or fill in a sparse block.
    harmless = dtype == sample.dtype and not part.sparse
    large = math.prod(part.shape) >= WORTH_WAITING * part.block_size
    ask = may_wait and large and sample.shape[0] >= FEWEST_SAMPLE_ROWS
    if harmless and not ask:
        return mean
    deviations = xp.mean(abs(centered), axis=0) / MEAN_DEVIATION
    if ask and not xp.any(large_means(mean, deviations, each=part.sparse)):
        return None
    return mean if harmless else shift_for(mean, deviations, part, dtype)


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


def _sums(part: Rows, dtype: DType, shift: Array, unit: Array, products: bool) -> Sums:
    """The weighted sums of `(rows - shift) / unit` and of its products."""
    backend, xp, n = part.backend, part.backend.xp, part.shape[0]
    adding = adding_type(part, dtype)
    roots, on_tensor_cores = part.root_weights(adding), dtype != adding
    centering = Centering(
        before=None if shift is None else shift[None, :],
        factor=None if unit is None else backend.cast(1 / unit, adding)[None, :],
    )

    def one_block(where: slice, block: Block) -> tuple[Array, Array, Array]:
        block = _weighted(centering.shifted(block), roots, where)
        scatter = block.map(partial(backend.cast, dtype=dtype)).scatter() if products else 0
        sums, squares = block.column_moments() if on_tensor_cores or not products else (None, 0)
        if sums is None or roots is not None:
            sums = _weighted(block, roots, where).column_sums()
        return sums, squares, scatter

    as_it_lies = part.array.dtype == dtype and shift is unit is roots is None
    height = product_height(part, as_it_lies) if products else part.block_height(SAMPLE_ROWS)
    # Subtracting the shift widens float32 too, which saves a copy.
    widened = shift is not None and part.array.dtype == xp.float32 and not part.sparse
    blocks = part.blocks(height, part.array.dtype if as_it_lies or widened else adding)
    sums, squares, scatter = totals(starmap(one_block, blocks))
    lost = 0.0
    if products and on_tensor_cores:
        # They lose most on the diagonal. Subtracting lets an overflow there show as NaN.
        rough = diagonal(scatter)
        lost = squares - rough
        rough += lost

    count = weight = float(n)
    if part.weights is not None:
        count, weight = floats(backend, xp.count_nonzero(part.weights), xp.sum(part.weights))
    return Sums(int(count), weight, shift, sums, scatter if products else squares, lost)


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


def adding_type(rows: Rows, dtype: DType) -> DType:
    """Tensor cores multiply in half precision, but add in float32."""
    return rows.backend.float_type(single=dtype != rows.backend.double)
