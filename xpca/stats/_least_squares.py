"""The scores that fit the observed entries of each row best, by the normal equations.

With V for the components in a row's observed columns, its scores solve `(V @ V.T) s = V @ row`.
"""

import numpy as np

from .._backends import Array, tracing
from .._gaps.lost_noise import gap_products
from .._model.projection import whitening
from ._labelled import by_row
from ._model import Estimator
from ._scaled import ScaledBlock, ScaledRows


def least_squares_scores(pca: Estimator, X: Array) -> Array:
    """The (..., k) scores whose reconstruction is nearest to each row's observed entries.

    Unlike those of `transform`, they do not shrink towards the origin as values go missing. A row
    whose values are too few to determine them gives NaN. Any model takes gaps here.

    >>> from xpca import PCA
    >>> pca, nan = PCA(1).fit([[0, 0], [3, 4], [6, 8]]), float("nan")
    >>> least_squares_scores(pca, [[9, 12], [9, nan], [nan, nan]]).round(6)
    array([[10.],
           [10.],
           [nan]])
    """
    data = ScaledRows(pca, X, fill=False)
    backend, xp, model = data.backend, data.xp, data.model
    with backend.exact():
        axes = backend.cast(model.components, backend.double)
        # A null component scores 0, which a 1 on its diagonal brings about.
        whole = axes @ axes.T + backend.asarray(np.diag(data.spreads == 0), axes.dtype)
        eps, unit = pca._whitening(), data.unit
        factor = unit if eps is None else whitening(model, eps / unit / unit)
    # The scores are determined only if every eigenvalue of `V @ V.T` exceeds 100 roundings.
    least = 100 * max(backend.eps(axes.dtype), backend.eps(data.rows.dtype) ** 2)

    def scores_of(block: ScaledBlock) -> tuple[list[Array]]:
        products, found = backend.cast(block.rows, axes.dtype) @ axes.T, []
        for at, lacking in gap_products(axes, block.gaps, products.shape[0]):
            values, vectors = tracing.eigh(whole - lacking)
            values = xp.where(values[:, :1] > least, values, xp.nan)[:, None, :]
            scores = (products[at, None, :] @ vectors / values) @ vectors.mT
            found.append(backend.cast(scores[:, 0, :], block.rows.dtype) * factor)
        return (found,)

    (pieces,) = data.add_up(scores_of)
    with backend.exact():
        return by_row(data.rows.publish(xp.concat(pieces)), X)
