"""Eigenvectors of the n x n Gram matrix: the direct route for wide data."""

from collections.abc import Iterator
from dataclasses import replace

from .._backends import DType
from .._data.centered import Centered
from .._data.rows import Rows, total
from .._data.scan import MOST_PRODUCT_ROWS, scan_columns
from . import symmetric
from .costs import DOUBLE, Estimate, Problem
from .eigenpairs import Eigenpairs
from .request import SPARE, Request

BLOCK_COLUMNS = 8  # times n: the columns in a block that outweigh adding its n x n product


def run(rows: Rows, request: Request, dtype: DType, budget: float) -> Eigenpairs:
    backend, n = rows.backend, rows.shape[0]
    scaling = scan_columns(rows, request.options)
    columns = Centered.of(rows, scaling, dtype if dtype == backend.double else rows.dtype)
    gram = columns.transpose().reduce(
        lambda block: backend.scatter(backend.cast(block, dtype)),
        total,
        least=min(BLOCK_COLUMNS * n, MOST_PRODUCT_ROWS),
        thread_rows=2 * BLOCK_COLUMNS * n,
    )
    return replace(symmetric.leading_pairs(gram, scaling, request), transposed=True)


def estimates(problem: Problem) -> Iterator[Estimate]:
    dense = problem._replace(costs=problem.costs._replace(scatter=1))  # blocks are centred first
    step, reading = problem.machine.step, problem.pass_seconds()
    statistics_and_copies = 2 * (step + reading)
    polish = step + problem.pass_seconds(problem.likely_k + SPARE)
    images = 2 * DOUBLE * (problem.k or 1) * problem.d
    for seconds, precision, memory in symmetric.estimates(dense, problem.n):
        passes = statistics_and_copies + problem.pass_seconds(0, precision) + polish
        yield Estimate(seconds + passes, precision, memory + images)
