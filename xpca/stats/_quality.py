"""How well the components describe each column and each row, and how much each shapes them."""

from typing import Any, NamedTuple

from .._backends import Array, move
from .._model.projection import whitening
from ._labelled import by_column, by_row, like
from ._model import Estimator
from ._scaled import ScaledBlock, ScaledRows


class Variables(NamedTuple):
    """The result of `variables`."""

    loadings: Array
    correlations: Array
    cos2: Array
    contributions: Array


class Samples(NamedTuple):
    """The result of `samples`."""

    t2: Array
    q: Array
    cos2: Array
    contributions: Array


class OutlierContributions(NamedTuple):
    """The result of `outlier_contributions`."""

    t2: Array
    q: Array


def variables(pca: Estimator, X: Array) -> Variables:
    """Relate the columns of `X` to the components. Each field is (d, k).

    Returns:
        loadings: The model's `loadings_`.
        correlations: Of each column with each component's scores. They are taken about zero if
            the model does not centre.
        cos2: Their squares: the share of the column's variance that the component describes.
        contributions: The column's part in the component's axis, in percent.
    """
    data = ScaledRows(pca, X)
    correlations, axes = _correlations(data), data.model.components
    with data.backend.exact():
        fields = data.fitted.loadings, correlations, correlations**2, 100 * axes.T**2
        return Variables(*(by_column(move(field, data.rows.origin), X) for field in fields))


def samples(pca: Estimator, X: Array) -> Samples:
    """Relate the rows of (..., d) `X` to the components. A row with no values gives NaN.

    Returns:
        t2: (...,) Hotelling's T², the squared Mahalanobis distance within the components.
        q: (...,) The squared distance from the components' subspace. That of a row with imputed
            values is raised to make up for the noise that they lack.
        cos2: (..., k) The share of the row's squared length that lies along each component.
        contributions: (..., k) The row's part in each component's variance over `X`, in percent.

    >>> from xpca import PCA
    >>> pca = PCA(1).fit([[-2, 0], [0, 0], [2, 0]])
    >>> found = samples(pca, [[4, 0], [3, 4]])
    >>> found.t2, found.q
    (array([4.  , 2.25]), array([ 0., 16.]))
    """
    data = ScaledRows(pca, X)
    backend, xp = data.backend, data.xp

    def parts_of(block: ScaledBlock) -> tuple[list[Array], ...]:
        scores, residuals = block.parts()
        return (
            [scores],
            [xp.sum(block.parts_of_q(residuals), axis=1, keepdims=True)],
            [block.present],
        )

    pieces = data.add_up(parts_of)
    with backend.exact():
        scores, q, present = map(xp.concat, pieces)
        del pieces
        score_squares = backend.cast(backend.column_sums(scores**2), scores.dtype)
        scores, q = xp.where(present, scores, xp.nan), xp.where(present, q, xp.nan)
        t2, squares = xp.sum((scores * whitening(data.model, 0.0)) ** 2, axis=1), scores**2
        fields = {
            "t2": t2,
            "q": q[:, 0] * data.unit * data.unit,
            "cos2": _ratio(xp, squares, xp.sum(squares, axis=1, keepdims=True) + q),
            "contributions": _ratio(xp, squares, score_squares / 100),
        }
        return Samples(*(by_row(data.rows.publish(x), X, name) for name, x in fields.items()))


def outlier_contributions(pca: Estimator, X: Array) -> OutlierContributions:
    """Each variable's part in each row's T² and Q. No part is negative, and a row's add up to them.

    Returns:
        t2: (..., d) The squares of the whitened scores, once turned back to the variables' axes.
        q: (..., d) The squares of the residuals.

    >>> from xpca import PCA
    >>> pca = PCA(1).fit([[-2, 0], [0, 0], [2, 0]])
    >>> outlier_contributions(pca, [[3, 4]])
    OutlierContributions(t2=array([[2.25, 0.  ]]), q=array([[ 0., 16.]]))
    """
    data = ScaledRows(pca, X)
    xp, model, unit = data.xp, data.model, data.unit

    def parts_of(block: ScaledBlock) -> tuple[list[Array], ...]:
        scores, residuals = block.parts()
        t2 = ((scores * whitening(model, 0.0)) @ model.components) ** 2
        q = block.parts_of_q(residuals) * unit * unit
        return tuple([xp.where(block.present, parts, xp.nan)] for parts in (t2, q))

    pieces = data.add_up(parts_of)
    with data.backend.exact():
        return OutlierContributions(*(like(data.rows.publish(xp.concat(x)), X) for x in pieces))


def _correlations(data: ScaledRows) -> Array:
    """The (d, k) correlations, summed in float64 where there is one, as float32 loses digits."""
    backend, xp, origin = data.backend, data.xp, 0.0
    if data.model.options.center:  # X need not be what was fitted, so it has a mean of its own
        (sums,) = data.add_up(lambda block: (backend.column_sums(block.rows),))
        with backend.exact():
            origin = sums / max(1, data.count)

    def products_of(block: ScaledBlock) -> tuple[Array, ...]:
        rows = xp.where(block.present, backend.cast(block.rows, backend.double) - origin, 0.0)
        scores = rows @ backend.cast(block.model.components, backend.double).T
        return rows.T @ scores, xp.sum(rows**2, axis=0), xp.sum(scores**2, axis=0)

    products, column_squares, score_squares = data.add_up(products_of)
    if data.count < 2:
        raise ValueError(f"Correlations need at least 2 rows with values, but X has {data.count}.")
    lost_squares = _lost_squares(data) if data.imputes else 0.0
    with backend.exact():
        column_squares = column_squares + lost_squares
        lengths = xp.sqrt(column_squares)[:, None] * xp.sqrt(score_squares)
        return backend.cast(xp.clip(_ratio(xp, products, lengths), -1.0, 1.0), data.rows.dtype)


def _lost_squares(data: ScaledRows) -> Array:
    """Imputed values lack noise. This is each column's gaps times its mean squared residual."""
    backend, xp = data.backend, data.xp

    def sums_of(block: ScaledBlock) -> tuple[Array, ...]:
        residuals = block.parts()[1]
        gaps = xp.zeros_like(residuals) if block.gaps is None else block.gaps & block.present
        return tuple(
            backend.column_sums(backend.cast(x, residuals.dtype) ** 2) for x in (residuals, gaps)
        )

    residual_squares, imputed = data.add_up(sums_of)
    with backend.exact():
        return imputed * _ratio(xp, residual_squares, data.count - imputed)


def _ratio(xp: Any, part: Array, whole: Array) -> Array:
    """`part / whole`, where a part of nothing is 0."""
    return part / xp.where(whole == 0, 1.0, whole)
