"""The solvers, and the order in which to try them: a pure function of the problem's shape."""

from functools import lru_cache
from typing import NamedTuple, Protocol

from .._backends import Backend, DType
from .._data.rows import Rows
from .._errors import TooLargeError
from . import covariance, gram, krylov, svd
from .costs import Problem
from .eigenpairs import Eigenpairs
from .request import Request

TRIFLING_BYTES = 2**24  # for which asking about the free memory would take longer than the work


class Solver(Protocol):
    """What a solver's module holds. `bits` is the precision: 16 for tensor cores, 32 or 64."""

    SQUARES: bool  # whether it multiplies the data by itself, which blurs the small components

    def run(
        self, rows: Rows, request: Request, problem: Problem, dtype: DType, rival: float, /
    ) -> Eigenpairs | None:
        """Rough eigenpairs; or None, on finding that `rival` seconds of another would be less."""

    def precisions(self, problem: Problem) -> list[int]: ...

    def seconds(self, problem: Problem, bits: int) -> float: ...

    def memory(self, problem: Problem, bits: int) -> float:
        """Its peak, in bytes."""

    def side(self, problem: Problem) -> int:
        """Of the largest matrix that it may give to eigh."""


SOLVERS: dict[str, Solver] = {
    "covariance_eigh": covariance,
    "gram_eigh": gram,
    "krylov": krylov,
    "full": svd,
}


class Route(NamedTuple):
    seconds: float
    solver: str
    bits: int
    memory: float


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
        f"svd_solver={leanest.solver!r} needs about {leanest.memory / 1e9:,.1f} GB for {shape}, "
        f"and the device has {memory / 1e9:,.1f} GB. {remedy} a small n_components."
    )


@lru_cache
def _ranked(problem: Problem, names: tuple[str, ...]) -> list[Route]:
    return sorted(
        Route(solver.seconds(problem, bits), name, bits, solver.memory(problem, bits))
        for name, solver in ((name, SOLVERS[name]) for name in names)
        if solver.side(problem) <= problem.machine.largest_eigh
        for bits in solver.precisions(problem)
    )
