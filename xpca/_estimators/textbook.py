"""A small, ordinary fit: the steps on the whole array, and a check that they were enough.

Setting up blocks and solvers would take longer than this does.
"""

import math

from .. import steps
from .._backends import Array, backend_of, floats, to_host
from .._data.dense import DenseRows
from .._data.moments import Options, split_sum
from .._data.rows import Rows
from .._solvers.contract import FLOAT64, Contract
from .._solvers.measure import room_for
from .._solvers.request import Request
from .._solvers.spectrum import NOISE_RTOL
from .fitted import Fitted, finished_axes, in_c_order, rounding_floor

# The most elements and columns. Past them, the float64 copies or the whole eigh take too long.
LIMITS = {"cpu": (2**16, 128), "gpu": (2**22, 512)}
TALL_ASPECT = 2  # `Fitted.of`'s aspect is less than this, for more rows than columns
VARIANCES = (1e-30, 1e30)  # a total within these needs no rescaling, even in float32


def fit(rows: Rows, request: Request) -> Fitted | None:
    """None if the input is not of that kind, or if the check fails."""
    if not _is_small_and_plain(rows, request):
        return None
    backend, xp, (n, d) = rows.backend, rows.backend.xp, rows.shape
    k = request.k or rows.shape[1]
    if rows.progress is not None:
        rows.progress.reset(total=n)
        rows.progress.update(n)

    # The steps, in float64. Taking the first row away makes a constant column exactly zero.
    X = rows.array if rows.input_eps else backend.cast(rows.array, backend.double)  # if integers
    first = backend.cast(X[0, :], backend.double)
    centered, offset = steps.center(X - first)
    covariance = steps.covariance(centered)
    columns = xp.linalg.diagonal(covariance)
    total, least, mean_square = floats(backend, xp.sum(columns), xp.min(columns), first @ first)
    if not VARIANCES[0] < total < VARIANCES[1]:  # NaN fails too
        return None
    rounding = (n + d) * FLOAT64.eps * total  # the classical bound
    graded = rounding > request.contract.rtol * least
    variances, axes = _eigh_in_order(covariance) if graded else steps.eigh(covariance)

    # The check. Whatever may be only rounding is left for the driver to judge.
    values, contract = to_host(variances), request.contract
    smallest, discarded = float(values[k - 1]), float(values[k:].sum())
    input_eps = max(rows.input_eps, contract.eps)
    null = TALL_ASPECT**2 * rounding_floor(total, mean_square, input_eps, contract.eps)
    if smallest <= null or (k < d and discarded <= max(null, rounding / NOISE_RTOL)):
        return None
    proved = rounding <= contract.rtol * smallest
    if not (proved or _is_diagonal(centered, variances, axes, k, contract)):
        return None

    # The model, in the precision of the results.
    kept, components = variances[:k], axes[:k, :]
    if graded or rows.dtype != backend.double:  # else they are finished already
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
        solver="covariance_eigh",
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
        and (request.k is not None or request.n_components is None)
        and request.options == Options()
        and isinstance(rows.input_eps, float)
        and backend.has_float64
    )


def _eigh_in_order(covariance: Array) -> tuple[Array, Array]:
    """For columns of very unequal variance: eigh loses least when the largest come first."""
    xp = backend_of(covariance).xp
    order = xp.argsort(-xp.linalg.diagonal(covariance))
    variances, axes = steps.eigh(xp.take(xp.take(covariance, order, axis=0), order, axis=1))
    return variances, xp.take(axes, xp.argsort(order), axis=1)


def _is_diagonal(
    centered: Array, variances: Array, axes: Array, k: int, contract: Contract
) -> bool:
    """Whether the scores have the covariance that eigh claims, within the contract."""
    backend, xp = backend_of(axes), backend_of(axes).xp
    room = xp.sqrt(room_for(variances, contract._replace(eps=FLOAT64.eps).allowed(variances[:k])))
    miss = steps.covariance(steps.project(centered, axes))
    miss -= xp.eye(axes.shape[0], dtype=miss.dtype, device=backend.device) * variances
    return bool(xp.sum((miss / room / room[:, None]) ** 2) < 1)
