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
from .fitted import Fitted, finished_axes, rounding_floor

# The most elements and columns. Past them, the float64 copies or the whole eigh take too long.
LIMITS = {"cpu": (2**16, 128), "gpu": (2**22, 512)}
TALL_ASPECT = 2  # `Fitted.of`'s aspect is less than this, for more rows than columns
VARIANCES = (1e-30, 1e30)  # a total within these needs no rescaling, even in float32


def fit(rows: Rows, request: Request) -> Fitted | None:
    """None if the input is not of that kind, or if the check fails."""
    if not _is_small_and_plain(rows, request):
        return None
    backend, xp, (n, d), k = rows.backend, rows.backend.xp, rows.shape, request.k or rows.shape[1]
    if rows.progress is not None:
        rows.progress.reset(total=n)
        rows.progress.update(n)

    X = rows.array if rows.input_eps else backend.cast(rows.array, backend.double)  # if integers
    first = backend.cast(X[0, :], backend.double)  # from it, a constant column is exactly zero
    centered, offset = steps.center(X - first)
    covariance = steps.covariance(centered)
    columns = xp.linalg.diagonal(covariance)
    total, shortest, mean_square = floats(backend, xp.sum(columns), xp.min(columns), first @ first)
    if not VARIANCES[0] < total < VARIANCES[1]:  # NaN fails too
        return None
    variances, axes = steps.eigh(covariance)

    values = to_host(variances)
    smallest, discarded = float(values[k - 1]), float(values[k:].sum())
    rounding = (n + d) * FLOAT64.eps * total  # the classical bound
    contract, stored = request.contract, max(rows.input_eps, request.contract.eps)
    null = TALL_ASPECT**2 * rounding_floor(total, mean_square, stored, contract.eps)
    if smallest <= null or (k < d and discarded <= max(null, rounding / NOISE_RTOL)):
        return None
    if rounding > contract.rtol * smallest and not _is_diagonal(
        centered, variances, axes, k, contract
    ):
        return None

    kept, components = variances[:k], axes[:k, :]
    if rows.dtype != backend.double or not shortest:  # else they are finished already
        components = finished_axes(components, columns > 0, rows.dtype, backend)
    ones = xp.ones(d, dtype=rows.dtype, device=backend.device)
    return Fitted(
        xp.reshape(xp.reshape(components, (-1,)), (k, d)),
        backend.cast(xp.sqrt(kept), rows.dtype),
        backend.cast(kept / total, rows.dtype),
        kept < 0,
        ones[0] * math.sqrt(discarded / max(1, d - k)),
        *split_sum(first, offset, backend, rows.dtype),
        ones,
        n,
        float(n),
        "covariance_eigh",
        rows.origin.empty,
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


def _is_diagonal(
    centered: Array, variances: Array, axes: Array, k: int, contract: Contract
) -> bool:
    """Whether the scores have the covariance that eigh claims, within the contract."""
    backend, xp = backend_of(axes), backend_of(axes).xp
    room = xp.sqrt(room_for(variances, contract._replace(eps=FLOAT64.eps).allowed(variances[:k])))
    miss = steps.covariance(steps.project(centered, axes))
    miss -= xp.eye(axes.shape[0], dtype=miss.dtype, device=backend.device) * variances
    return bool(xp.sum((miss / room / room[:, None]) ** 2) < 1)
