"""The solver: take the routes in the order that `choose` gives, until a result is accepted.

| Result                            | Accepted by                         | In        |
|-----------------------------------|-------------------------------------|-----------|
| a float64 product                 | an a priori bound, or else probes   | direct.py |
| a float32 or tensor-core product  | Freivalds's test                    | direct.py |
| any subspace, such as Lanczos's   | a Rayleigh-Ritz pass                | ritz.py   |
| anything still in doubt           | QR and SVD in float64, with no test | svd.py    |

tolerance.py has the inequality behind the tests. What they leave in doubt of a float64 product is
solved again in deflation.py.
"""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from .._backends import Backend, DType
from .._backends.memory import is_out_of_memory
from .._data import within_memory
from .._data.centered import Centered
from .._data.moments import Moments
from .._data.rows import Rows
from .._data.scan import THREAD_ROWS, scan
from .._errors import TooLargeError, gigabytes, warn_unresolved
from .choose import (
    COVARIANCE,
    FULL,
    GRAM,
    KRYLOV,
    LARGEST_GPU_EIGH,
    Problem,
    Route,
    can_factor,
    choose,
    dtype_for,
    matrix_memory,
)
from .direct import solve_in_float64, solve_in_low_precision
from .linalg import orthonormalize
from .request import Request
from .ritz import solve_by_iteration
from .spectrum import Spectrum
from .svd import solve_by_svd
from .tolerance import discarded

LOGGER = logging.getLogger("xpca")


class Solution(NamedTuple):
    """What a fit has found, from which the fitted model is built."""

    Z: Centered
    spectrum: Spectrum  # of the kept components alone, whose vectors are the (d, k) axes
    discarded: float  # the sum of the other eigenvalues
    solver: str

    @classmethod
    def of(cls, Z: Centered, request: Request, spectrum: Spectrum, solver: str) -> "Solution":
        """The solution that keeps as many of the pairs in `spectrum` as were requested."""
        values, vectors, test, error = spectrum
        k = min(request.kept(values, Z), vectors.shape[1])
        kept = Spectrum(values[:k], vectors[:, :k], test, error)
        return cls(Z, kept, discarded(Z, values, k), solver)


@dataclass
class _Scans:
    """The moments that are known so far. Every route needs them, so each passes them on."""

    every_column: bool
    known: dict[DType, Moments] = field(default_factory=dict)  # by their precision
    passes: int = 0  # since the last line of the log

    def moments(self, rows: Rows, dtype: DType, products: bool) -> Moments:
        known = self.known.get(dtype) or self.known.get(rows.backend.double)
        if known and (known.scatter.ndim == 2 or not products):
            return known if products else known.columns()
        self.known.clear()  # This frees an earlier matrix before the next is formed.
        moments = scan(rows, dtype, products=products, every_column=self.every_column)
        self.known[dtype], self.passes = moments, self.passes + 1
        return moments

    def has_product(self) -> bool:
        return any(moments.scatter.ndim == 2 for moments in self.known.values())


def solve(rows: Rows, request: Request, solver: str = "auto") -> Solution:
    """The requested components of the rows. Call it inside `rows.exact()`."""
    scans = _Scans(request.options.rescales)
    is_loader = not rows.ordered
    if is_loader:
        rows = _first_pass(rows, request, solver, scans)
    request.check_shape(*rows.shape)
    if rows.present is not None and (count := rows.counts()[0]):
        # Rows of weight zero do not count towards the number of components.
        request.check_shape(count, rows.shape[1])

    routes = _possible(choose(Problem.of(rows, request), solver), rows, solver)
    if is_loader and scans.has_product():
        # The covariance matrix is at hand already, so its routes go first.
        routes.sort(key=lambda route: route.solver != COVARIANCE)
    best = None
    while routes:
        route = routes.pop(0)
        # Lanczos is cut short only where another solver can take over.
        if route.solver == KRYLOV and (solver == KRYLOV or {r.solver for r in routes} <= {KRYLOV}):
            route = route._replace(most_steps=None)
        try:
            found = within_memory(partial(_attempt, route, request, scans), rows)
        except (MemoryError, RuntimeError) as error:
            routes = [other for other in routes if other.memory < route.memory]
            if not routes or not is_out_of_memory(error):
                raise
            LOGGER.debug("%(outcome)s", {"outcome": "out of memory; trying leaner routes"})
            continue
        if found is None:  # Lanczos gave up, and would do so in the next precision too.
            routes = [other for other in routes if other.solver != route.solver]
        elif found.spectrum.error <= 1:
            return found
        best = found or best

    if best is None:
        raise TooLargeError(
            f"n_components={request.n_components!r} is too many components for an iteration, and "
            "no direct solver fits in memory. Ask for a small n_components."
        )
    warn_unresolved(f"svd_solver={best.solver!r}", "No other solver fits in memory.")
    return best


def log_attempt(
    solver: str, backend: Backend, dtype: DType, passes: int, spectrum: Spectrum | None
) -> None:
    """Log one line at the DEBUG level. The record's `args` hold each field by name."""
    if not LOGGER.isEnabledFor(logging.DEBUG):
        return
    precision = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    fields = {"solver": solver, "precision": precision, "passes": passes, "outcome": "gave up"}
    fields |= {"library": backend.library, "device": backend.name}
    message = "%(solver)s in %(precision)s, by %(library)s on %(device)s; passes: %(passes)d; "
    if spectrum:
        outcome = "accepted" if spectrum.error <= 1 else "rejected"
        fields |= {"test": spectrum.test, "error": spectrum.error, "outcome": outcome}
        message += "%(test)s error: %(error).2g of what is allowed; "
    LOGGER.debug(message + "%(outcome)s", fields)


def _attempt(route: Route, request: Request, scans: _Scans, rows: Rows) -> Solution | None:
    """The solution by one route, accepted or not. It is None if Lanczos gave up."""
    backend, dtype = rows.backend, dtype_for(route.precision, rows)
    if request.tol and route.solver != KRYLOV:
        # Only an iteration stops at `tol`. The other routes go by the contract that it tightened.
        request = request._replace(tol=None)
    # The passes run their own threads. In an iteration, or with a few hundred columns, the work
    # between them is small, so BLAS is held to one thread for it.
    d = rows.shape[1]
    narrow = d <= 512 and rows.threads(THREAD_ROWS * d) > 1
    with rows.between_passes() if narrow or route.solver == KRYLOV else nullcontext():
        products = route.solver == COVARIANCE
        moments = scans.moments(rows, dtype if products else backend.adding_type(dtype), products)
        Z = Centered.of(moments, request.options, rows)
        Z = Z.transpose() if route.transposed else Z

        spectrum: Spectrum | None
        if route.solver == FULL:
            spectrum = solve_by_svd(Z)
        elif route.solver == KRYLOV:
            spectrum = solve_by_iteration(Z, request, dtype, route.width, route.most_steps)
        elif route.precision == "double":
            spectrum = solve_in_float64(Z, request, *Z.scatter(dtype))
        else:
            spectrum = solve_in_low_precision(Z, request, dtype)

        found = spectrum and Solution.of(Z, request, spectrum, route.solver)
        if found and Z.transposed:
            found = _with_axes(found, backend.adding_type(dtype))
    log_attempt(route.solver, backend, dtype, scans.passes + Z.passes, spectrum)
    scans.passes = 0
    return found or None


def _with_axes(found: Solution, dtype: DType) -> Solution:
    """Turn eigenvectors U of `Z @ Z.T` into principal axes, which lie along the columns of
    `Z.T @ U`.

    Those columns are made orthonormal from the first on, so that no small axis keeps a trace of a
    large one.
    """
    axes = orthonormalize(found.Z.scores(found.spectrum.vectors, dtype), found.Z.backend).vectors
    return found._replace(spectrum=found.spectrum._replace(vectors=axes))


# A loader's matrix is formed in the pass that counts its rows if it has at most so many columns, on
# a CPU and on a GPU. The float64 matrix then takes 128 MB or 2 GB.
WIDEST_UNSEEN = (4096, 16_384)


def _first_pass(loader: Rows, request: Request, solver: str, scans: _Scans) -> Rows:
    """Count a loader's rows, so that a route can be chosen, and put their moments in `scans`.

    If the scatter matrix is affordable it is formed too, and then there is usually no second pass.
    """
    if solver == GRAM:
        raise ValueError(
            "svd_solver='gram_eigh' indexes the rows, but these batches may come in another order. "
            "Use 'auto', or put the batches in a list."
        )
    backend, d = loader.backend, loader.shape[1]
    request.check_width(d)
    small = d <= WIDEST_UNSEEN[backend.gpu]
    products = (
        solver == "auto" and small and matrix_memory(d, d, request.k_of(d)) <= backend.memory()
    )
    if products and (wide := loader.if_fewer_than(d)):
        return wide  # Holding these few rows takes less memory than the matrix would.
    if solver == COVARIANCE:
        # If the matrix has no room, this raises an error before the pass begins.
        square = Problem.of(loader, request)._replace(n=d)
        _possible(choose(square, solver), loader, solver)
        products = True

    # Lanczos starts in the results' own type, and every other route needs float64 moments.
    iterates = not (products or request.needs_all or solver == FULL)
    dtype = loader.dtype if iterates else backend.double
    within_memory(partial(scans.moments, dtype=dtype, products=products), loader)
    return loader


def _possible(routes: tuple[Route, ...], rows: Rows, solver: str) -> list[Route]:
    """The routes that the device has room for.

    It is an error if none has room, or if the user named a solver and none of its routes has.
    """
    # For 16 MB, asking about the free memory would take longer than the work.
    if max(map(attrgetter("memory"), routes)) <= 2**24:
        return list(routes)
    backend, memory = rows.backend, rows.backend.memory()
    asked = [route for route in routes if route.solver == solver] or routes
    factorable = [route for route in asked if can_factor(route.dimension, backend)]
    if any(route.memory <= memory for route in factorable):
        return [r for r in routes if r.memory <= memory and can_factor(r.dimension, backend)]

    remedy = "Ask for" if solver in ("auto", KRYLOV) else "Use svd_solver='auto' or 'krylov', with"
    shape = "{:,} x {:,} input".format(*rows.shape)
    if not factorable:
        raise TooLargeError(
            f"svd_solver={solver!r} on {shape} needs an eigendecomposition of side over "
            f"{LARGEST_GPU_EIGH:,}, where a GPU's fails. {remedy} a small n_components."
        )
    leanest = min(factorable, key=lambda route: route.memory)
    raise TooLargeError(
        f"svd_solver={leanest.solver!r} needs about {gigabytes(leanest.memory)} for {shape}, "
        f"and the device has {gigabytes(memory)}. {remedy} a small n_components."
    )
