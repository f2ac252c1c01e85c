"""From a loss's gradients in a fitted model to its gradients in the rows and their weights.

Let z be a row as the fit decomposed it, in units that make the trace of the covariance C one, and
let V hold the components as rows. To first order, the model's spectrum changes the loss by

    trace(G dC), where G = (A.T @ V + V.T @ A) / 2 + b (I - V.T @ V).

A is (k, d) and b is a number, so G is never formed, and the rows are read a block at a time. Only
gaps that involve a kept eigenvalue enter A, so ties among the discarded ones do no harm.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._backends import Array, DType, move, to_host
from .._data.centered import Centered, Centering
from .._data.moments import Moments
from .._data.rows import Block, Rows
from .._data.scan import scan
from .._errors import AccuracyWarning, warn
from .._model.fitted import Fitted
from .._solvers.contract import TIE
from . import resolvent


class Gradients(NamedTuple):
    """The gradients of the loss in the arrays of `Fitted` that have these names."""

    components: Array
    deviations: Array
    shares: Array
    noise: Array
    mean: Array
    scale: Array


def pull_back(rows: Rows, model: Fitted, given: Gradients) -> tuple[Array, Array]:
    """The (n, d) gradient in the rows, and the (n,) gradient in their weights."""
    backend, xp, options = rows.backend, rows.backend.xp, model.options
    model = model.to(backend, backend.double)
    given = Gradients(*(move(x, backend, backend.double) for x in given))
    moments = scan(rows, rows.dtype, products=False, every_column=options.rescales)
    Z = Centered.of(moments, options, rows)
    unit = Z.unit * math.sqrt(Z.total / (model.weight - 1)) or 1.0
    dtype = _working_type(rows, model, Z)

    # An eigenvalue is stationary in its eigenvector, so these terms hold the components fixed.
    # A name such as `to_total` is the gradient of the loss with respect to that quantity.
    to_total = -float(given.shares @ model.shares)
    flat = model.null | (model.deviations == 0)
    to_variances = xp.where(flat, 0.0, given.deviations * (unit / model.deviations) * unit / 2)
    A = (to_variances + given.shares + to_total)[:, None] * model.components
    b = to_total
    if noise := float(model.noise):
        b += float(given.noise) * (unit / noise) * unit / (2 * model.axes_left)
    if xp.any(to_axes := model.masked(given.components)):
        A += _through_gaps(rows, Z, dtype, model, to_axes)
    return _to_rows(rows, moments, model, given, A, b, unit, dtype)


def _working_type(rows: Rows, model: Fitted, Z: Centered) -> DType:
    """The input's own type, unless its range or its precision would not do."""
    deviations = to_host(model.deviations)[~to_host(model.null)]
    # float32 products resolve a deviation under a thousandth of the first to less than 4 digits.
    steep = len(deviations) > 0 and deviations[-1] < 1e-3 * deviations[0]
    return rows.backend.double if steep or Z.unit != 1 else rows.dtype


def _through_gaps(rows: Rows, Z: Centered, dtype: DType, model: Fitted, gradient: Array) -> Array:
    """Solve `(variance_i - C) u_i = gradient_i` for the (k, d) u, orthogonally to component i.

    The loss then changes by `sum(u_i @ dC @ v_i)`.
    """
    backend, xp, V = Z.backend, Z.backend.xp, model.components
    k = V.shape[0]
    trace = Z.total or 1.0
    eps = backend.eps(rows.dtype)
    # The fit's variances may be off by its tolerance, which would hide a tie.
    variances = to_host(Z.project(V.T, dtype)[0]).diagonal() / trace
    null, largest = to_host(model.null), variances.max()
    margins = TIE * eps * np.sqrt(variances * largest) + eps**2 * largest
    size = float(xp.max(abs(gradient))) or 1.0

    # Among the kept components, C is diagonal. Turning axis i towards axis j changes the loss by
    # twists[i, j], and a change in C turns it in proportion to 1 / gaps[i, j].
    along = gradient @ V.T
    twists, gaps = to_host(along - along.T), variances[:, None] - variances
    tied = (abs(gaps) <= np.maximum(margins[:, None], margins)) | (null[:, None] & null)
    left_out = abs(twists * tied).max()  # It is zero if the loss depends only on a tie's span.
    u = move(np.where(tied, 0.0, twists / gaps / 2), backend, V.dtype) @ V

    if k < model.width:  # Outside them, the systems are solved by iteration.
        outside = (gradient - along @ V) / size
        part, whole = to_host(xp.linalg.vector_norm(xp.stack([outside, gradient / size]), axis=-1))
        rtol = 1e-5 if rows.single else 1e-11  # This is well within the contract of the fit itself.
        allowed = rtol * part + eps * whole

        def times(block: Array) -> Array:
            return Z.times(block) / trace

        def ties_with(discarded: Array) -> Array:
            return (discarded[:, None] >= variances - margins) | null

        with rows.between_passes():
            found = resolvent.solve(times, dtype, V.T, variances, outside.T, allowed, ties_with)
        u = u + found.vectors.T * size
        left_out = max(left_out, found.left_out * size)
        if not found.converged:
            warn(
                "The gradient of the components did not converge, as the last of them nearly ties "
                "with many others. Ask for fewer components.",
                AccuracyWarning,
            )
    if left_out > eps**0.5 * size:
        warn(
            "A component that the loss depends on has a repeated eigenvalue, so its direction "
            "has no derivative. That part of the gradient is left out.",
            AccuracyWarning,
        )
    return u


def _to_rows(
    rows: Rows,
    moments: Moments,
    model: Fitted,
    given: Gradients,
    A: Array,
    b: float,
    unit: float,
    dtype: DType,
) -> tuple[Array, Array]:
    """The chain rule through C, the mean and the scale, each of which is a sum over the rows.

    C is `sum(w * outer(z, z)) / divisor`. So the gradient in a row z is `2 G z * w / divisor`, and
    in its weight it is `z G z / divisor`, less what the weight adds to the divisor.
    """
    backend, xp, (n, d), k = rows.backend, rows.backend.xp, rows.shape, A.shape[0]
    options, divisor = model.options, model.weight - 1
    V = model.components
    centering = Centering.of(*moments.mean_in(dtype))
    every_row = replace(rows, present=None)  # a row of weight 0 still has a derivative in it
    to_rows = xp.empty((n, d), dtype=rows.dtype, device=backend.device)
    to_weights = xp.empty(n, dtype=backend.double, device=backend.device)
    weights = xp.ones_like(to_weights) if rows.weights is None else rows.weights
    factor = backend.cast(model.masked(1 / (model.scale * unit)), dtype)
    # With these two, `z @ there @ back` is `z @ (V.T @ A + A.T @ V)`.
    there = backend.cast(xp.concat([V, A]).T, dtype)
    back = backend.cast(xp.concat([A, V]), dtype)
    to_mean = backend.cast(given.mean * (options.center * divisor / model.weight), dtype)
    row_shares = backend.cast(weights[:, None] / divisor, dtype)

    def through_covariance(at: slice, block: Block) -> Array:
        """Fill in the gradients, and sum what the loss gains from stretching each column of z."""
        centered = centering.dense(block)
        z = (centered if options.center else block.dense()) * factor
        products = z @ there
        to_z = products @ back  # 2 G z
        forms = xp.sum(products[:, :k] * products[:, k:], axis=1)  # z G z
        if b:
            residual = z - products[:, :k] @ back[k:, :]
            to_z += 2 * b * residual
            forms += b * xp.vecdot(residual, residual)
        to_weights[at] = forms + centered @ to_mean
        to_z *= row_shares[at]
        gains = 0
        if options.standardize:
            gains = backend.column_sums(xp.where(row_shares[at] > 0, to_z * z, 0.0))
        to_z *= factor
        to_z += row_shares[at] * to_mean
        to_rows[at] = to_z
        return gains

    gains = every_row.reduce_blocks(through_covariance, dtype)
    if options.standardize:
        spread = moments.norms / math.sqrt(divisor)
        inverse = backend.cast(xp.where(spread > 0, 1 / spread, 0.0), dtype)
        to_log_scale = backend.cast(model.masked(given.scale * model.scale - gains), dtype)

        def through_scale(at: slice, block: Block) -> int:
            standard = centering.dense(block) * inverse
            to_rows[at] += standard * (to_log_scale * inverse) * row_shares[at]
            to_weights[at] += (standard * standard) @ to_log_scale / 2
            return 0

        every_row.reduce_blocks(through_scale, dtype)
    # A weight also raises the divisor. Rows that are not finite have weight 0, and no derivative.
    to_weights -= xp.sum(xp.where(weights > 0, weights * to_weights, 0.0)) / divisor
    if rows.present is not None:
        to_rows[~rows.present[:, 0]] = 0
    return to_rows, xp.where(xp.isfinite(to_weights) | (weights > 0), to_weights, 0.0) / divisor
