"""Eigenvectors of the n x n Gram matrix: the direct route for wide data."""

from collections.abc import Iterator
from dataclasses import replace

from .._backends import DType
from .._costs import DOUBLE
from .._data.centered import Centered
from .._data.moments import diagonal
from .._data.rows import Rows, total
from .._data.scan import MOST_PRODUCT_ROWS, adding_type, scan_columns
from . import symmetric
from .eigenpairs import Eigenpairs
from .problem import Estimate, Problem
from .proof import roundings_in_sum
from .request import OVERSAMPLING, Request

BLOCK_COLUMNS = 8  # times n: the columns in a block that outweigh adding its n x n product


def run(rows: Rows, request: Request, dtype: DType, budget: float) -> Eigenpairs:
    backend, n = rows.backend, rows.shape[0]
    adding = adding_type(rows, dtype)
    scaling = scan_columns(rows, request.options, adding)
    columns = Centered.of(rows, scaling, adding).transpose()
    least = min(BLOCK_COLUMNS * n, MOST_PRODUCT_ROWS)
    gram = columns.reduce(
        lambda block: backend.scatter(backend.cast(block, dtype)),
        total,
        least=least,
        thread_rows=2 * BLOCK_COLUMNS * n,
    )
    return replace(
        symmetric.leading_pairs(gram, scaling, request),
        transposed=True,
        rounding=backend.eps(dtype) * abs(diagonal(gram)),
        terms=roundings_in_sum(columns.rows.shape, columns.rows.block_height(least, n)),
    )


def estimates(problem: Problem) -> Iterator[Estimate]:
    if not problem.ordered:
        return
    costs = problem.costs
    problem = problem._replace(costs=costs._replace(read=costs.read * costs.by_columns))
    dense = problem._replace(costs=problem.costs._replace(scatter=1))  # blocks are centred first
    statistics_and_copies = 2 * problem.pass_seconds()
    components = problem.pass_seconds((problem.k or 0) + OVERSAMPLING)  # that pass measures too
    images = 2 * DOUBLE * (problem.k or 1) * problem.d
    for seconds, precision, memory in symmetric.estimates(dense, problem.n):
        passes = statistics_and_copies + problem.pass_seconds(0, precision) + components
        polishing = problem.measure_seconds(precision) if problem.wants_many else 0
        yield Estimate(seconds + passes + polishing, precision, memory + images)
