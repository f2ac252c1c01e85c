"""Eigenvectors of the n x n Gram matrix: the direct route for wide data."""

from functools import partial

from .._backends import Array, DType
from .._data.centered import Centered
from .._data.rows import Rows, total
from .._data.scan import MOST_PRODUCT_ROWS, scan_columns
from . import symmetric
from .contract import Contract
from .costs import TYPICAL_K, Problem, pass_seconds
from .eigenpairs import Eigenpairs
from .request import SPARE, Request

SQUARES = True
BLOCK_COLUMNS = 8  # times n: the columns in a block that outweigh adding its n x n product


def run(rows: Rows, request: Request, problem: Problem, dtype: DType, _: float) -> Eigenpairs:
    backend, n = rows.backend, problem.n
    contract, scaling = Contract.of(backend, rows.dtype), scan_columns(rows, request.options)

    def product(block: Array) -> Array:
        return backend.scatter(backend.cast(block, dtype))

    centering_type = dtype if dtype == backend.double else rows.dtype
    columns = Centered.of(rows, scaling, centering_type).transpose()
    height = min(BLOCK_COLUMNS * n, MOST_PRODUCT_ROWS)
    gram = columns.reduce(product, total, height, least=2 * BLOCK_COLUMNS * n)
    count = partial(request.count_from, scaling=scaling, contract=contract)
    values, vectors, _ = symmetric.leading_pairs(gram, backend, problem, request, count, contract)
    return Eigenpairs(scaling, values, vectors, transposed=True, matrix=gram)


def precisions(problem: Problem) -> list[int]:
    return problem.precisions(tensor_cores=True)


def seconds(problem: Problem, bits: int) -> float:
    dense = problem._replace(costs=problem.costs._replace(scatter=1))  # blocks are centred first
    polish = pass_seconds(problem, (problem.k or TYPICAL_K) + SPARE, problem.bits)
    # The column statistics, the centred copies, their product and the polish.
    passes = 3 * (problem.machine.step + pass_seconds(problem, 0, problem.bits)) + polish
    passes += pass_seconds(problem, 0, bits) - pass_seconds(problem, 0, problem.bits)
    return passes + symmetric.seconds(dense, problem.n, bits)


def memory(problem: Problem, bits: int) -> float:
    return symmetric.memory(problem, problem.n) + 8 * 2 * (problem.k or 1) * problem.d


def side(problem: Problem) -> int:
    return problem.n
