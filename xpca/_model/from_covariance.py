"""The model of a covariance matrix that the user gives in place of rows.

The matrix is checked to be symmetric and positive semidefinite, turned into `Moments`, and solved
as a stream's matrix is.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._backends import Array, move, to_host
from .._data.arrays import spelled_out, unmasked
from .._data.centered import Centered
from .._data.moments import Moments, unit_for
from .._data.rows import Rows
from .._solvers.choose import COVARIANCE
from .._solvers.contract import FLOAT64, WORST_ROUNDINGS
from .._solvers.one_pass import solve_matrix
from .._solvers.request import Request
from .._solvers.solve import Solution
from .fitted import Fitted


def fit_matrix(rows: Rows, n: float, mean: Any, request: Request) -> Fitted:
    """`rows` are those of the covariance of `n` samples. Call it inside `rows.exact()`."""
    backend, xp, d = rows.backend, rows.backend.xp, rows.shape[1]
    if rows.samples != (d,):
        raise ValueError(f"C must be square, but has shape {(*rows.samples, d)}.")
    request = request.for_results(rows.single)
    request.check_shape(round(n) if request.n_components == "mle" else d, d)
    mean = _read_mean(mean, rows)

    C = backend.cast(rows.dense(), backend.double)
    on_host, input_eps = to_host(C).astype(float), float(np.max(rows.input_eps))
    _require_covariance(on_host, request.contract.eps, input_eps)
    variances = xp.linalg.diagonal(C)
    if request.options.standardize:  # That would blow a constant's rounding up to a variance of 1.
        constant = _constant_columns(on_host, to_host(mean), n, request.contract.eps)
        variances = xp.where(backend.asarray(constant), 0.0, variances)
    unit = unit_for(xp.sqrt(abs(variances)), backend)  # keeps the scatter in range
    factor = xp.where(variances > 0, 1 / unit, 0.0)
    scatter = C * factor * factor[:, None]
    scatter = (scatter + scatter.T) * ((n - 1) / 2)
    # It has d axes, as if it came from at least so many rows.
    moments = Moments(max(d, round(n)), n, mean, mean * 0, scatter, mean * 0, unit)
    Z = Centered.of(moments, request.options)
    _, spectrum, discarded, _ = Solution.of(Z, request, solve_matrix(Z, request), COVARIANCE)

    # Each entry is taken to have four roundings from being worked out. They add up to about sqrt(d)
    # times that in an eigenvalue. What lies within that is null, and is no noise.
    eps = max(4 * request.contract.eps, input_eps / 2)
    floors = math.sqrt(d) * eps * to_host(Z.in_own_units(moments.squares))
    rounding = floors @ to_host(spectrum.vectors) ** 2
    null = spectrum.values <= rounding
    if null[-1] or discarded <= floors.sum() - rounding.sum():
        discarded = 0.0
    spectrum = spectrum._replace(values=np.where(null, 0.0, spectrum.values))
    solution = Solution(Z, spectrum, discarded, COVARIANCE)
    fitted = Fitted.of(solution, rows.single, request.contract.eps, rows.origin.empty)
    return replace(fitted, rows=round(n), every_axis=True).finished(request.n_components)


def _read_mean(given: Any, rows: Rows) -> Array:
    d, largest = rows.shape[1], np.finfo(np.float32 if rows.single else float).max
    mean = np.zeros(d) if given is None else given
    mean = to_host(unmasked(mean if hasattr(mean, "shape") else spelled_out(mean, "mean")))
    valid = mean.shape == (d,) and mean.dtype.kind in "iuf" and (abs(mean) <= largest).all()
    if not valid:
        expected = f"None or {d} finite numbers that the type of C can hold"
        raise ValueError(f"mean must be {expected}, but is {given!r}.")
    return move(mean.astype(float), rows.backend, rows.backend.double)


def _constant_columns(C: Array, mean: Array, n: float, eps: float) -> Array:
    """(d,) True where a variance is only what the rounding of the mean left in a constant column.

    Adding up n equal values can miss their mean by n roundings. Every centred value is then that
    same small number, and its square passes for a variance. Real data may vary as little beside its
    mean, but it is told apart by its correlations with the other columns: chance alone makes those
    about 1 / sqrt(n), while a constant's are only rounding.
    """
    deviations = np.sqrt(C.diagonal().clip(0))
    # In float32, n roundings would take in ordinary data. Its sums are seldom that bad, since
    # libraries add them pairwise or in float64, so they are allowed the last 8 of their 24 bits.
    rounding = max(n * FLOAT64.eps, min(n, 2**8) * eps)
    constant = (deviations > 0) & (deviations <= rounding * abs(mean))
    varying = (deviations > 0) & ~constant
    correlations = C[constant][:, varying] / deviations[constant, None] / deviations[varying]
    constant[constant] = varying.any() & (abs(correlations) < 0.01 / math.sqrt(n)).all(axis=1)
    return constant


def _require_covariance(C: Array, eps: float, input_eps: float) -> None:
    """Refuse a matrix that is not symmetric and positive semidefinite, to rounding.

    The test is of the correlations, so that a large column hides no fault in a small one.
    """
    if not np.isfinite(C).all():
        raise ValueError("C contains NaN or infinity.")
    # A variance that is not positive must be only rounding beside a typical one.
    variances, d = C.diagonal(), len(C)
    if variances.max() > 0:
        typical = np.quantile(variances[variances > 0], 0.5, method="lower")
    else:
        typical = abs(C).max() or 1.0
    deviations = np.sqrt(np.where(variances > 0, variances, typical))
    R = C / deviations / deviations[:, None]
    skew = abs(R - R.T)
    if skew.max() > max(eps, input_eps) ** 0.5:
        i, j = divmod(int(skew.argmax()), d)
        raise ValueError(
            f"C is not symmetric: C[{i}, {j}] is {C[i, j]:.9g}, but C[{j}, {i}] is {C[j, i]:.9g}."
        )
    rounding = (WORST_ROUNDINGS * eps + input_eps) * max(1.0, float(np.linalg.norm(R)))
    try:
        np.linalg.cholesky((R + R.T) / 2 + rounding * np.eye(d))
    except np.linalg.LinAlgError:
        raise ValueError(
            "C has a negative eigenvalue, so it is the covariance of no data. That happens when "
            "entries were rounded, or come from different rows. Shrink it, or clip its eigenvalues."
        ) from None
