"""From rows to their spectrum: choose a route, follow it, and vouch for the result."""

from collections.abc import Callable
from dataclasses import replace

from .._backends import Array
from .._blocks import total
from .._centered import Centered
from .._errors import TooLargeError, warn_unresolved
from .._request import Request
from .._rows import Rows
from .._spectrum import Spectrum
from . import select
from .covariance import covariance_eigh
from .gram import gram_eigh
from .krylov import krylov
from .svd import full_svd

SOLVERS: dict[str, Callable[[Rows, Request], Spectrum | None]] = {
    "covariance_eigh": covariance_eigh,
    "gram_eigh": gram_eigh,
    "krylov": krylov,
    "full": full_svd,
}


def solve(rows: Rows, request: Request, solver: str) -> tuple[Spectrum, str]:
    """The spectrum, and the name of the solver that found it."""
    problem, memory = select.Problem.of(rows, request), rows.backend.memory()
    route = select.route(problem, memory) if solver == "auto" else [solver]
    _require_room(route[0], problem, memory, forced=solver != "auto")
    for name in route:
        if name == "krylov" and name != route[-1]:
            spectrum = krylov(rows, request, may_give_up=True)
        else:
            spectrum = SOLVERS[name](rows, request)
        if spectrum and not spectrum.blur:
            break
    assert spectrum is not None  # only a solver with a successor gives up
    if spectrum.blur:
        remedy = "Ask for fewer components" + ("." if solver == "auto" else ", or use 'auto'.")
        warn_unresolved(f"svd_solver={name!r}", remedy)
    return _with_sound_remainder(rows, spectrum), name


def _require_room(solver: str, problem: select.Problem, memory: float, forced: bool) -> None:
    needed = select.bytes_needed(solver, problem)
    if needed > memory:
        remedy = "Use svd_solver='auto' or 'krylov', with" if forced else "Ask for"
        raise TooLargeError(
            f"svd_solver={solver!r} needs about {needed / 1e9:,.1f} GB for {problem.n:,} x "
            f"{problem.d:,} input, and the device has {memory / 1e9:,.1f} GB. "
            f"{remedy} a small n_components."
        )


def _with_sound_remainder(rows: Rows, spectrum: Spectrum) -> Spectrum:
    """Measure the discarded variance, if it is too small to get by subtraction."""
    k, scaling = spectrum.values.shape[0], spectrum.scaling
    if k >= min(scaling.moments.rows, rows.shape[1]):
        return replace(spectrum, discarded=0.0)
    if spectrum.discarded >= 100 * spectrum.slack:
        return spectrum
    backend = rows.backend
    vectors = backend.cast(spectrum.vectors, rows.dtype)

    def leftover(block: Array) -> Array:
        block -= (block @ vectors) @ vectors.T
        block *= block
        return backend.xp.sum(backend.column_sums(block))

    data = Centered.of(rows, scaling, rows.dtype)
    return replace(spectrum, discarded=float(data.reduce(leftover, total, rows.height(128))))
