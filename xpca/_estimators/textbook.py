"""A small, ordinary fit: the steps on the whole array, and a check that they were enough.

Setting up blocks and solvers would take longer than this does.
"""

import math

from .. import steps
from .._backends import Array, floats, to_host
from .._data.dense import DenseRows
from .._data.moments import split_sum
from .._data.rows import Rows
from .._data.scaling import Options
from .._solvers.contract import FLOOR, Contract
from .._solvers.request import Request
from .._solvers.spectrum import NOISE_RTOL
from .fitted import STORAGE_ROUNDING, Fitted, finished_axes

# The most elements and columns. Past them, a rougher product or a partial eigh is quicker.
LIMITS = {"cpu": (2**18, 128), "gpu": (2**22, 512)}
VARIANCES = (1e-30, 1e30)  # a total within these needs no rescaling, even in float32


def fit_at_once(rows: Rows, request: Request) -> Fitted | None:
    """None if the input is not of that kind, or if the check fails."""
    backend, xp, (n, d) = rows.backend, rows.backend.xp, rows.shape
    k = d if request.n_components is None else request.k
    if not k or not isinstance(rows, DenseRows) or not _is_small_and_plain(rows, request):
        return None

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
    rounding = (n + d) * backend.eps(backend.double) * total  # the classical bound
    contract = Contract.of(backend, rows.dtype)
    stored = STORAGE_ROUNDING * max(rows.input_eps, contract.eps)
    # At least `Fitted.of`'s floor for null components, whose aspect is under 2 here.
    null = 4 * (stored**2 * (total + mean_square) + (FLOOR * contract.eps) ** 2 * total)
    if smallest <= null or (k < d and discarded <= max(null, rounding / NOISE_RTOL)):
        return None
    if rounding > contract.rtol * smallest and not _is_diagonal(centered, variances, axes, k, rows):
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
        d < n
        and d <= columns
        and n * d <= min(elements, rows.block_size)
        and rows.weights is None
        and request.options == Options()
        and isinstance(rows.input_eps, float)
        and backend.double != backend.xp.float32
    )


def _is_diagonal(centered: Array, variances: Array, axes: Array, k: int, rows: Rows) -> bool:
    """Whether the scores have the covariance that eigh claims, within the contract."""
    xp, d = rows.backend.xp, axes.shape[0]
    # A later variance may be off by its distance from the last kept one; see probes.py.
    finest = Contract.of(rows.backend, rows.dtype)._replace(eps=rows.backend.eps(variances.dtype))
    allowed = finest.allowed(variances[:k])
    room = xp.sqrt(xp.concat([allowed, allowed[-1] + variances[k - 1] - variances[k:]]))
    miss = steps.covariance(steps.project(centered, axes))
    miss -= xp.eye(d, dtype=miss.dtype, device=rows.backend.device) * variances
    return bool(xp.sum((miss / room / room[:, None]) ** 2) < 1)
