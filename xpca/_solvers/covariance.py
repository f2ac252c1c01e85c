"""Eigenvectors of the d x d scatter matrix: the fastest route for tall data."""

import math
from collections.abc import Iterator
from dataclasses import replace

from .._backends import DType
from .._data.moments import Moments, Scaling
from .._data.rows import Rows
from .._data.scan import adding_type, product_height, scan
from . import symmetric
from .eigenpairs import Eigenpairs
from .problem import Estimate, Problem
from .proof import roundings_in_sum
from .request import Request


def run(rows: Rows, request: Request, dtype: DType, budget: float) -> Eigenpairs:
    moments = scan(rows, dtype, products=True, every_column=request.options.rescales)
    as_it_lies = rows.array.dtype == dtype
    return replace(
        from_moments(moments, request),
        terms=roundings_in_sum(rows.shape, product_height(rows, as_it_lies)),
        from_half=as_it_lies and dtype != adding_type(rows, dtype),
    )


def from_moments(moments: Moments, request: Request) -> Eigenpairs:
    scaling = Scaling.of(moments, request.options)
    pairs = symmetric.leading_pairs(scaling.scatter(), scaling, request)
    return replace(pairs, rounding=scaling.error)


def estimates(problem: Problem) -> Iterator[Estimate]:
    # Where its transpose is dear, wide data might come here, and get a matrix larger than itself.
    last_resort = problem.n < problem.d and problem.costs.by_columns > 1
    for seconds, precision, memory in symmetric.estimates(problem, problem.d):
        if problem.ordered or precision == problem.highest:  # which spares a loader a second pass
            seconds += problem.pass_seconds(0, precision) + problem.measure_seconds(precision)
            yield Estimate(math.inf if last_resort else seconds, precision, memory)
