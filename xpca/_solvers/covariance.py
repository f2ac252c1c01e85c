"""Eigenvectors of the d x d scatter matrix: the fastest route for tall data."""

from collections.abc import Iterator
from dataclasses import replace

from .._backends import DType
from .._backends.numpy import BLAS_RUN
from .._data.moments import Moments, Scaling
from .._data.rows import Rows
from .._data.scan import scan
from . import symmetric
from .costs import Estimate, Problem
from .eigenpairs import Eigenpairs
from .request import Request


def run(rows: Rows, request: Request, dtype: DType, budget: float) -> Eigenpairs:
    moments = scan(rows, dtype, products=True, every_column=request.options.rescales)
    return from_moments(moments, request)


def from_moments(moments: Moments, request: Request) -> Eigenpairs:
    scaling = Scaling.of(moments, request.options)
    pairs = symmetric.leading_pairs(scaling.scatter(), scaling, request)
    # The classical bound: one rounding for each term of the longest sum, and for each row of eigh.
    bound = (min(moments.rows, BLAS_RUN) + scaling.norms.shape[0]) * scaling.total_error
    return replace(pairs, rounding=scaling.error, bound=bound)


def estimates(problem: Problem) -> Iterator[Estimate]:
    for seconds, precision, memory in symmetric.estimates(problem, problem.d):
        passes = problem.pass_seconds(0, precision) + problem.measure_seconds(precision)
        yield Estimate(seconds + passes, precision, memory)
