"""How well the components describe each column and each row, and how much each shapes them."""

from typing import Any, NamedTuple

from .._backends import Array
from ._frames import by_column, by_row
from ._model import Model
from ._scaled import Scaled


class Variables(NamedTuple):
    loadings: Array
    correlations: Array
    cos2: Array
    contributions: Array


class Samples(NamedTuple):
    t2: Array
    q: Array
    cos2: Array
    contributions: Array


def variables(pca: Model, X: Array) -> Variables:
    """Relate the columns of `X` to the components. Each field is (d, k).

    Returns:
        loadings: The model's `loadings_`.
        correlations: Of each column with each component's scores. They are taken about zero if
            the model does not centre.
        cos2: Their squares: the share of the column's variance that the component describes.
        contributions: The column's part in the component's axis, in percent.
    """
    data = Scaled(pca, X)
    with data.backend.exact():
        correlations = _correlations(data)
        fields = data.put(data.pca.loadings_), correlations, correlations**2, 100 * data.axes.T**2
    return Variables(*(by_column(field, X) for field in fields))


def samples(pca: Model, X: Array) -> Samples:
    """Relate the rows of (..., d) `X` to the components. A row with no values gives NaN.

    Returns:
        t2: (...,) Hotelling's T², the squared Mahalanobis distance within the components.
        q: (...,) The squared distance from the components' subspace.
        cos2: (..., k) The share of the row's squared length that lies along each component.
        contributions: (..., k) The row's part in each component's variance over `X`, in percent.

    >>> from xpca import PCA
    >>> pca = PCA(1).fit([[-2, 0], [0, 0], [2, 0]])
    >>> found = samples(pca, [[4, 0], [3, 4]])
    >>> found.t2, found.q
    (array([4.  , 2.25]), array([ 0., 16.]))
    """
    data = Scaled(pca, X)
    xp, shape = data.xp, tuple(data.t2.shape)
    with data.backend.exact():
        pieces = [(scores**2, xp.vecdot(rest, rest)[:, None]) for scores, rest in data.parts()]
        squares, q = (xp.concat(list(piece)) for piece in zip(*pieces, strict=True))
        del pieces
        totals = data.put(xp.sum(data.double(squares), axis=0))
        squares = xp.where(data.present, squares, xp.nan)
        q = xp.where(data.present, q, xp.nan)
        cos2 = _ratio(xp, squares, xp.sum(squares, axis=1, keepdims=True) + q)
        contributions = _ratio(xp, squares, totals / 100)
        return Samples(
            by_row(data.t2, X, "t2"),
            by_row(xp.reshape(q * data.unit * data.unit, shape), X, "q"),
            by_row(xp.reshape(cos2, (*shape, -1)), X),
            by_row(xp.reshape(contributions, (*shape, -1)), X),
        )


def _correlations(data: Scaled) -> Array:
    if data.count < 2:
        raise ValueError(f"Correlations need at least 2 rows with values, but X has {data.count}.")
    xp, axes, origin = data.xp, data.double(data.axes), 0.0
    if data.pca.center:  # X need not be what was fitted, so it has a mean of its own
        origin = sum(xp.sum(data.double(rows), axis=0) for rows in data.blocks()) / data.count
    products = column_squares = score_squares = 0.0
    for rows in map(data.double, data.blocks(origin)):
        scores = rows @ axes.T
        products = products + rows.T @ scores
        column_squares = column_squares + xp.sum(rows**2, axis=0)
        score_squares = score_squares + xp.sum(scores**2, axis=0)
    lengths = xp.sqrt(column_squares)[:, None] * xp.sqrt(score_squares)
    return data.put(xp.clip(_ratio(xp, products, lengths), -1.0, 1.0))


def _ratio(xp: Any, part: Array, whole: Array) -> Array:
    """`part / whole`, where a part of nothing is 0."""
    return part / xp.where(whole == 0, 1.0, whole)
