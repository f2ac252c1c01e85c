"""The SVD of the data itself. Nothing is squared, so it resolves every component."""

from collections.abc import Callable, Iterable
from functools import partial, reduce

from .._backends import Array, Backend, DType, backend_of, move
from .._data.centered import Centered
from .._data.rows import Rows
from .._data.scan import scan_columns
from .contract import Contract
from .costs import Problem, eigh_seconds, pass_seconds
from .eigenpairs import Eigenpairs
from .linalg import svd, where_to_factor
from .request import Request

SQUARES = False
BLOCK_ROWS = 8  # times the side: the rows in a block that outweigh merging its triangle
ROUNDINGS = 8  # of the largest singular value, that a QR and an SVD leave in each
QR_SLOWDOWN = 10  # against a symmetric product, on the same rows
SVD_SLOWDOWN = 3  # against eigh


def run(rows: Rows, request: Request, problem: Problem, dtype: DType, _: float) -> Eigenpairs:
    backend, short, transposed = rows.backend, problem.short, problem.n < problem.d
    scaling = scan_columns(rows, request.options, dtype)
    data = Centered.of(rows, scaling, dtype, exactly=True)
    data = data.transpose() if transposed else data

    # A blocked QR leaves a small triangle with the same singular values and right vectors.
    factor = partial(_triangle, backend)
    stack = partial(_pairwise, partial(_stacked_triangle, backend))
    triangle = data.reduce(factor, stack, BLOCK_ROWS * short, least=4 * BLOCK_ROWS * short)
    values, vectors = svd(triangle, backend)

    k = request.count_from(values**2, scaling, Contract.of(backend, rows.dtype))
    k = request.with_spare(k, len(values))
    error = ROUNDINGS * backend.eps(dtype) * values[0]
    vectors, bound = move(vectors[:, :k], backend, dtype), error * (2 * values[:k] + error)
    return Eigenpairs(scaling, values[:k] ** 2, vectors, transposed, bound=bound)


def precisions(problem: Problem) -> list[int]:
    return [problem.double]


def seconds(problem: Problem, bits: int) -> float:
    machine = problem.machine
    factoring = QR_SLOWDOWN * problem.n * problem.d * problem.short / machine.rate(bits)
    passes = 5 * (machine.step + pass_seconds(problem, 0, bits))
    return passes + factoring + SVD_SLOWDOWN * eigh_seconds(machine, problem.short)


def memory(problem: Problem, bits: int) -> float:
    return 8 * ((BLOCK_ROWS + 4) * problem.short**2 + (problem.k or 1) * problem.d)


def side(problem: Problem) -> int:
    return 0  # no eigh, and so no limit on it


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
