"""The SVD of the data itself. Nothing is squared, so it resolves every component."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce

from .._backends import Array, Backend, DType, backend_of, move
from .._costs import DOUBLE, QR_SLOWDOWN
from .._data.centered import Centered
from .._data.rows import Rows
from .._data.scan import scan_columns
from .contract import EIGH_ROUNDINGS
from .eigenpairs import Eigenpairs
from .linalg import svd, where_to_factor
from .problem import Estimate, Problem
from .request import Request

BLOCK_ROWS = 8  # times the side: the rows in a block that outweigh merging its triangle
THREAD_BLOCKS = 4  # that repay a thread its own triangles
TRIANGLES = 4  # in memory beside a block


def run(rows: Rows, request: Request, dtype: DType, budget: float) -> Eigenpairs:
    backend, (n, d) = rows.backend, rows.shape
    height, transposed = BLOCK_ROWS * min(n, d), n < d and rows.ordered
    scaling = scan_columns(rows, request.options, dtype)
    data = Centered.of(rows, scaling, dtype, exactly=True)
    data = data.transpose() if transposed else data

    # A blocked QR leaves a small triangle with the same singular values and right vectors.
    factor = partial(_triangle, backend)
    stack = partial(_pairwise, partial(_stacked_triangle, backend))
    triangle = data.reduce(factor, stack, least=height, thread_rows=THREAD_BLOCKS * height)
    values, vectors = svd(triangle, backend)

    # Each reflection sums over a block's rows, and its rounding adds up where they repeat.
    longest = min(max(n, d), data.rows.block_height(height, min(n, d)))
    rounding = backend.eps(dtype) * values[0]
    blurs = EIGH_ROUNDINGS * rounding, (EIGH_ROUNDINGS + longest) * rounding
    likely, worst = (blur * (2 * values + blur) for blur in blurs)
    return Eigenpairs(scaling, values**2, move(vectors, backend, dtype), likely, worst, transposed)


def estimates(problem: Problem) -> Iterator[Estimate]:
    machine, short, precision = problem.machine, problem.short, problem.highest
    product = problem.n * problem.d * short / machine.rate(precision)
    seconds = QR_SLOWDOWN * (product + problem.pass_seconds()) + machine.eigh_seconds(short)
    memory = DOUBLE * ((BLOCK_ROWS + TRIANGLES) * short**2 + (problem.k or 1) * problem.d)
    if problem.n < problem.d and not problem.ordered:  # its "triangle" is as large as the data
        memory += DOUBLE * TRIANGLES * problem.n * problem.d
        seconds = seconds if problem.wants_many else math.inf
    yield Estimate(seconds, 2 * precision, memory)  # a product would need twice the digits


def _triangle(backend: Backend, block: Array) -> Array:
    # MPS goes to the host here, and must: its QR would allocate rows x rows.
    block = where_to_factor(block, backend)
    return backend_of(block).qr_factor(block)


def _stacked_triangle(backend: Backend, *triangles: Array) -> Array:
    place = backend_of(triangles[0])
    return _triangle(backend, place.xp.concat([move(x, place) for x in triangles], axis=0))


def _pairwise(merge: Callable[[Array, Array], Array], items: Iterable[Array]) -> Array:
    """Fold as a balanced tree, so that rounding grows with the logarithm of the count."""
    pending: list[Array] = []
    for count, item in enumerate(items, start=1):
        while count % 2 == 0:
            item, count = merge(pending.pop(), item), count // 2
        pending.append(item)
    return reduce(merge, reversed(pending))
