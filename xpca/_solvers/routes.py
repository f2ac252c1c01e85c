"""The solvers, and the order in which to try them: a pure function of the problem's shape."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, Protocol

from .._backends import Backend, DType
from .._data.rows import Rows
from .._errors import TooLargeError, gigabytes
from . import covariance, gram, krylov, svd
from .eigenpairs import Eigenpairs
from .problem import Estimate, Problem
from .request import Request

TRIFLING_BYTES = 2**24  # for which asking about the free memory would take longer than the work


class Solver(Protocol):
    """What a solver's module holds."""

    def run(
        self, rows: Rows, request: Request, dtype: DType, budget: float, /
    ) -> Eigenpairs | None:
        """Rough eigenpairs; or None, on finding that they would take over `budget` seconds more."""

    def estimates(self, problem: Problem) -> Iterable[Estimate]:
        """One for each precision that it can run in."""


SOLVERS: dict[str, Solver] = {
    "covariance_eigh": covariance,
    "gram_eigh": gram,
    "krylov": krylov,
    "full": svd,
}


class Route(NamedTuple):
    """An `Estimate`, and whose it is."""

    seconds: float
    precision: int
    memory: float
    solver: str
    run: Callable[[Rows, Request, DType, float], Eigenpairs | None]


def routes(problem: Problem, solver: str, backend: Backend) -> list[Route]:
    """The ways to run `solver`, or any for "auto", that the device has room for; quickest first."""
    ranked = _ranked(problem, tuple(SOLVERS) if solver == "auto" else (solver,))
    remedy = "Ask for" if solver == "auto" else "Use svd_solver='auto' or 'krylov', with"
    shape = f"{problem.n:,} x {problem.d:,} input"
    if not ranked:
        raise TooLargeError(
            f"svd_solver={solver!r} on {shape} needs an eigendecomposition of side over "
            f"{problem.machine.largest_eigh:,}, where a GPU's fails. {remedy} a small n_components."
        )
    if ranked[0].memory <= TRIFLING_BYTES:
        return ranked
    memory = backend.memory()
    if possible := [route for route in ranked if route.memory <= memory]:
        return possible
    leanest = min(ranked, key=lambda route: route.memory)
    raise TooLargeError(
        f"svd_solver={leanest.solver!r} needs about {gigabytes(leanest.memory)} for {shape}, "
        f"and the device has {gigabytes(memory)}. {remedy} a small n_components."
    )


@lru_cache
def _ranked(problem: Problem, names: tuple[str, ...]) -> list[Route]:
    ways = ((way, name) for name in names for way in SOLVERS[name].estimates(problem))
    return [Route(*way, name, SOLVERS[name].run) for way, name in sorted(ways)]
