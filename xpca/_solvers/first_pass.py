"""The first pass over a loader. Its rows have not been counted, so no route can be ranked yet.

Every solver begins with the moments, so this pass finds them. It forms the whole scatter matrix
too if that is affordable, and then there is usually no second pass.
"""

from dataclasses import replace
from functools import partial

from .._data import within_memory
from .._data.loader import LoaderRows
from .._data.rows import PassCounter, Rows
from .._data.scan import scan
from . import symmetric
from .problem import Problem
from .request import Request
from .routes import Route, routes

COVARIANCE = "covariance_eigh"


def first_pass(loader: LoaderRows, request: Request, solver: str) -> tuple[Rows, Route | None]:
    """The rows with their moments, and the route that can finish from those alone, if any."""
    if solver == "gram_eigh":
        raise ValueError(
            "svd_solver='gram_eigh' indexes the rows, but these batches may come in another order. "
            "Use 'auto', or put the batches in a list."
        )
    backend, d = loader.backend, loader.shape[1]
    request.check_width(d)
    loader, route = replace(loader, passes=PassCounter()), None
    square = Problem.of(loader, request)._replace(n=d, k=request.k_of(d))
    small = d <= square.machine.affordable_side
    affordable = small and symmetric.memory(d, d, square.k) <= backend.memory()
    if solver == "auto" and affordable and (wide := loader.if_fewer_than(d)):
        return wide, None  # which takes less memory than the matrix would
    if solver == COVARIANCE or (solver == "auto" and affordable):
        route = routes(square, COVARIANCE, backend)[0]

    iterates = not (route or request.needs_all or solver == "full")  # in the results' own type
    dtype = loader.dtype if iterates else backend.double
    find = partial(scan, dtype=dtype, products=bool(route), every_column=request.options.rescales)
    return replace(loader, scanned=(dtype, within_memory(find, loader))), route
