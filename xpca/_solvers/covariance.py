"""Eigenvectors of the d x d scatter matrix: the fastest route for tall data."""

from contextlib import nullcontext
from functools import partial

from .._backends import DType
from .._backends.numpy import BLAS_RUN
from .._data.moments import Moments
from .._data.rows import Rows
from .._data.scaling import Scaling
from .._data.scan import THREAD_ROWS, scan
from . import symmetric
from .contract import Contract
from .costs import MANY, Problem, measure_seconds, pass_seconds
from .eigenpairs import Eigenpairs
from .request import Request

SQUARES = True


def run(rows: Rows, request: Request, problem: Problem, dtype: DType, _: float) -> Eigenpairs:
    moments = scan(rows, dtype, products=True, every_column=request.options.rescales)
    # Solving for a few pairs is light work, if the rows were so many as to be worth threads.
    few = MANY * (problem.k or problem.d) <= problem.d
    with rows.between_passes(THREAD_ROWS * problem.d) if few else nullcontext():
        return from_moments(moments, request, problem, Contract.of(rows.backend, rows.dtype))


def from_moments(
    moments: Moments, request: Request, problem: Problem, contract: Contract
) -> Eigenpairs:
    backend, scaling = moments.backend, Scaling.of(moments, request.options)
    count = partial(request.count_from, scaling=scaling, contract=contract)
    matrix, rounding = scaling.scatter(), scaling.error
    values, vectors, convergence = symmetric.leading_pairs(
        matrix, backend, problem, request, count, contract
    )
    # The classical bound: one rounding for each term of the longest sum, and for each row of eigh.
    bound = (min(moments.rows, BLAS_RUN) + problem.d) * scaling.total_error
    return Eigenpairs(scaling, values, vectors, False, matrix, rounding, bound, convergence)


def precisions(problem: Problem) -> list[int]:
    return problem.precisions(tensor_cores=True)


def seconds(problem: Problem, bits: int) -> float:
    passes = pass_seconds(problem, 0, bits) + measure_seconds(problem, bits)
    return passes + symmetric.seconds(problem, problem.d, bits)


def memory(problem: Problem, bits: int) -> float:
    return symmetric.memory(problem, problem.d)


def side(problem: Problem) -> int:
    return problem.d
