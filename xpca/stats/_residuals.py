"""The covariance of the residuals, by the sums of the first three powers of its eigenvalues.

These are traces of its powers, so they need no eigendecomposition.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._backends import Array
from .._data import joining, working_on
from .._data.centered import Centering
from .._data.rows import Block
from .._gaps.filling import gap_means, shrinkage
from ._scaled import ScaledBlock, ScaledRows, gap_products

SLABS_IN_A_MATRIX = 8  # a slab of columns is copied several times, so it is this much smaller


class Residuals(NamedTuple):
    rows: int  # that have values
    theta1: float  # the sum of the eigenvalues
    theta2: float  # of their squares, over the square of that
    theta3: float  # of their cubes, likewise
    lost: float  # the share of their noise that the rows lack, as their gaps were imputed


def residual_moments(data: ScaledRows) -> Residuals:
    xp, (n, d) = data.xp, data.rows.counted().shape
    if n < d and not data.rows.ordered:
        with data.rows.exact():
            rows = joining.in_memory(data.rows)
        return residual_moments(ScaledRows(data.pca, rows))
    with data.backend.exact():
        imputes = data.filling and data.filling != "mean"
        factors = shrinkage(data.fitted) if imputes else None

    def summary(block: ScaledBlock) -> tuple[Any, ...]:
        scores, residuals = block.parts()
        q, gaps = xp.vecdot(residuals, residuals), block.gaps is not None and xp.any(block.gaps)
        lost = _lost(block, factors) if imputes and gaps else 0.0
        needed = residuals.T @ residuals if n >= d else [(scores, q > 0)]
        return needed, lost, int(gaps), xp.sum(data.backend.cast(q, data.backend.double) ** 2)

    # So many rows repay a d x d sum.
    product, lost, gaps, q_squares = data.add_up(summary, least=d if n >= d else 1)
    if (count := data.count) < 2:
        raise ValueError(f"Limits need at least 2 rows with values, but X has {count}.")
    if n < d:  # the Gram matrix is smaller, and has the same eigenvalues but for zeros
        product = _gram(data, factors, *zip(*product, strict=True))
    with data.backend.exact():
        trace = float(xp.sum(xp.linalg.diagonal(product)))
        product /= trace or 1.0
        theta2 = float(xp.sum(xp.vecdot(product, product)))
        theta3 = float(xp.sum(xp.vecdot(product @ product, product)))
    if gaps and trace and not imputes:
        # A mean in a gap adds far more to some rows' Q than to others', so residuals are not
        # normal. Box's scaled chi-square takes the variance of Q as it is observed.
        observed = (float(q_squares) / trace / trace * count - 1) / 2
        theta2, theta3 = max((theta2, theta3), (observed, observed**2))
    dimensions = max(1, data.model.width - data.rank)
    return Residuals(count, trace / (count - 1), theta2, theta3, float(lost) / count / dimensions)


def _lost(block: ScaledBlock, factors: Array) -> Array:
    """The trace of each row's conditional covariance of its gaps, outside the components.

    It is in units of the noise. With B for a row's `gap_products` and S for the shrinkage, it is
    `gaps - trace(B) + trace((I - S B)^-1 S (B - B B))`.
    """
    backend, xp = block.model.backend, block.model.backend.xp
    axes, gaps = backend.cast(block.model.components, backend.double), block.gaps & block.present
    # With no noise, a row of few values would have a singular system.
    S = backend.cast(factors[:, None], axes.dtype) * (1 - backend.eps(block.rows.dtype) ** 0.5)
    identity = xp.eye(axes.shape[0], dtype=axes.dtype, device=backend.device)
    lost = xp.sum(backend.cast(gaps, axes.dtype))
    for _, B in gap_products(axes, gaps, gaps.shape[0]):
        lost += xp.sum(xp.linalg.trace(xp.linalg.solve(identity - S * B, S * (B - B @ B)) - B))
    return lost


def _gram(
    data: ScaledRows, factors: Array, pieces: Sequence[Array], nonzero: Sequence[Array]
) -> Array:
    """(n, n) A pass over the columns, given the rows' scores and which of them leave a residual."""
    xp, model, unit, fills = data.xp, data.model, data.unit, data.takes_gaps
    with working_on(data.rows, data.pca.progress and data.rows.in_batches) as rows:
        scores, leaves, used = xp.concat(pieces).T, xp.concat(nonzero), model.used[:, None]
        centering = Centering.of(model.mean, model.mean_low).transpose()
        scale = model.scale[:, None]

        def one_slab(at: slice, block: Block) -> Array:
            axes = model.components[:, at].T
            if fills and factors is None:
                block = block.map(model.backend.filled, gap_means(model)[at, None])
            slab = centering.at(at).dense(block) / scale[at, :] / unit
            if factors is not None:
                slab = model.backend.filled(slab, (axes * factors) @ scores)
            residuals = xp.where(used[at, :] & leaves, slab - axes @ scores, 0.0)
            return residuals.T @ residuals

        n, d = rows.shape
        return rows.transpose().reduce_blocks(
            one_slab, rows.dtype, least=n // SLABS_IN_A_MATRIX + 1, width=n, thread_rows=d
        )
