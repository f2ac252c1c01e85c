"""A small, ordinary fit: the steps on the whole array, and a proof that they were enough.

Setting up blocks and solvers would take longer than this does.
"""

import math
from dataclasses import replace
from typing import Any

from .. import steps
from .._backends import Array, to_host
from .._costs import DOUBLE
from .._data.dense import DenseRows
from .._data.lost_digits import largest_exact
from .._data.moments import Moments, Options, split_sum
from .._data.rows import Rows
from .._solvers.contract import FLOAT64, NOISE_RTOL, rounding_floor
from .._solvers.covariance import from_moments
from .._solvers.eigenpairs import Eigenpairs
from .._solvers.request import Request
from .._solvers.routes import Route
from .._solvers.tolerances import Check, log_attempt
from .fitted import Fitted, finished_axes, in_c_order

# The most elements and columns. Past them, the float64 copies or the whole eigh take too long.
LIMITS = {"cpu": (2**16, 128), "gpu": (2**22, 512)}
TALL_ASPECT = 2  # `Fitted.of`'s aspect is less than this, for more rows than columns
VARIANCES = (1e-30, 1e30)  # a total within these needs no rescaling, even in float32
SOLVER = "covariance_eigh"


def fit(rows: Rows, request: Request) -> Fitted | Route | None:
    """None if the input is not of that kind.

    Where the plain proof falls short, the answer is a route for the driver to go on from.
    """
    if not _is_small_and_plain(rows, request):
        return None
    backend, xp, (n, d) = rows.backend, rows.backend.xp, rows.shape
    k, contract = request.k_of(d), request.contract
    if rows.progress is not None:
        rows.progress.reset(total=n)
        rows.progress.update(n)

    # The steps, in float64. Taking the first row away makes a constant column exactly zero.
    X = rows.array if rows.array.dtype == rows.dtype else backend.cast(rows.array, backend.double)
    first = backend.cast(X[0, :], backend.double)
    centered, offset = steps.center(X - first)
    covariance = steps.covariance(centered)
    columns = xp.linalg.diagonal(covariance)
    read = to_host(xp.concat([columns, first * first])).tolist()  # one wait for a GPU
    sizes, mean_square = sorted(read[:d], reverse=True), sum(read[d:])
    total = sum(sizes)
    if not VARIANCES[0] < total < VARIANCES[1]:  # NaN fails too
        return None

    # The proof, by the classical bound. Whatever may be only rounding is left for the driver too.
    error = (n + d) * FLOAT64.eps * total
    input_eps = max(rows.input_eps, contract.eps)
    null = TALL_ASPECT**2 * rounding_floor(total, mean_square, input_eps, contract.eps)
    smallest = max(null, error / contract.rtol)
    rounded = not rows.input_eps and mean_square > largest_exact(contract.eps) ** 2
    # The k-th variance is at most the sum of the columns' from the k-th down.
    if rounded or request.n_components == "mle" or sum(sizes[(k or 1) - 1 :]) <= smallest:
        return _route_from(X, first + offset, covariance)
    variances, axes = steps.eigh(covariance)
    values = to_host(variances)
    k = k or min(request.count_for_fraction(values, total), d)
    last, discarded = float(values[k - 1]), sum(values[k:].tolist())
    if last <= smallest or (k < d and discarded <= max(null, d * error / NOISE_RTOL)):
        return _route_from(X, first + offset, covariance)
    check = Check("proved", error, contract.rtol * values[:k], k)
    log_attempt(SOLVER, backend.double, 1, "accepted", check)

    # The model, in the precision of the results.
    kept, components = variances[:k], axes[:k, :]
    if not sizes[-1] or rows.dtype != backend.double:  # else they are finished already
        components = finished_axes(components, columns > 0, rows.dtype, backend)
    ones = xp.ones(d, dtype=rows.dtype, device=backend.device)
    mean, mean_low = split_sum(first, offset, backend, rows.dtype)
    return Fitted(
        components=in_c_order(components, backend),
        deviations=backend.cast(xp.sqrt(kept), rows.dtype),
        shares=backend.cast(kept / total, rows.dtype),
        null=xp.zeros(k, dtype=xp.bool, device=backend.device),
        noise=ones[0] * math.sqrt(discarded / max(1, d - k)),  # an upload would wait for a GPU
        mean=mean,
        mean_low=mean_low,
        scale=ones,
        rows=n,
        weight=float(n),
        solver=SOLVER,
        like=rows.origin.empty,
    )


def _is_small_and_plain(rows: Rows, request: Request) -> bool:
    backend, (n, d) = rows.backend, rows.shape
    elements, columns = LIMITS["gpu" if backend.gpu else "cpu"]
    return (
        isinstance(rows, DenseRows)
        and d < n
        and d <= columns
        and n * d <= min(elements, rows.block_size)
        and rows.weights is None
        and request.options == Options()
        and isinstance(rows.input_eps, float)
        and backend.has_float64
    )


def _route_from(X: Array, mean: Array, covariance: Array) -> Route:
    """One that starts from the product that has been formed."""

    def run(rows: Rows, request: Request, *_: Any) -> Eigenpairs:
        replace(rows, progress=None).begin_pass()  # so that the log counts the one just made
        backend, (n, d), scatter = rows.backend, X.shape, covariance * (X.shape[0] - 1)
        # Null components need the digits that the mean lost if the first row was an outlier.
        offset = backend.column_sums(X - mean) / n
        rounding = FLOAT64.eps * backend.xp.linalg.diagonal(scatter)
        moments = Moments(n, float(n), mean, offset, scatter, rounding)
        return replace(from_moments(moments, request), terms=n + d)

    return Route(0, DOUBLE, math.inf, SOLVER, run)  # if memory runs out, any other may be tried
