"""The five steps of PCA, for any array library and device. Start reading here.

>>> import numpy as np
>>> X = np.array([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
>>> centered, mean = center(X)
>>> variances, axes = eigh(covariance(centered))
>>> scores = project(centered, axes[:1, :])
>>> scores.round(6)
array([[-5.],
       [ 0.],
       [ 5.]])
>>> reconstruct(scores, axes[:1, :], mean).round(6) + 0
array([[0., 0.],
       [3., 4.],
       [6., 8.]])

The steps are the plain mathematics, in the precision of their real or complex input, and the
leading axes of an (..., n, d) array index independent problems. They check nothing: neither the
input nor the accuracy of the result. `xpca.PCA` and `xpca.pca` call them and add the checks.
"""

from typing import Any

from ._backends.tracing import eigh as library_eigh
from ._backends.tracing import is_complex
from ._backends.tracing import namespace as array_namespace

__all__ = ["center", "covariance", "eigh", "project", "reconstruct"]

_Array = Any  # no static type spans the array libraries; docstrings give the shapes


def center(X: _Array) -> tuple[_Array, _Array]:
    """The (..., n, d) rows less their mean, and that (..., d) mean."""
    mean = array_namespace(X).mean(X, axis=-2)
    return X - mean[..., None, :], mean


def covariance(centered: _Array, *, divisor: float | None = None) -> _Array:
    """The (..., d, d) covariance of centred rows. The divisor is n - 1 unless it is given."""
    products = _adjoint(centered) @ centered
    divisor = centered.shape[-2] - 1 if divisor is None else divisor
    return products if divisor == 1 else products / divisor


def eigh(C: _Array, *, standard_signs: bool = True) -> tuple[_Array, _Array]:
    """The (..., d) variances of a covariance, largest first, and its (..., d, d) axes as rows.

    With `standard_signs`, the largest loading of each axis is real and positive.
    """
    xp = array_namespace(C)
    variances, columns = library_eigh(C)
    variances, axes = xp.flip(variances, axis=-1), xp.flip(_adjoint(columns), axis=-2)
    return variances, _with_standard_signs(axes) if standard_signs else axes


def project(centered: _Array, axes: _Array) -> _Array:
    """The (..., n, k) scores of centred rows along (..., k, d) axes."""
    return centered @ _adjoint(axes)


def reconstruct(scores: _Array, axes: _Array, mean: _Array) -> _Array:
    """The (..., n, d) rows that the scores stand for."""
    return scores @ axes + mean[..., None, :]


def _adjoint(matrix: _Array) -> _Array:
    """The transpose, conjugated if it is complex."""
    return array_namespace(matrix).conj(matrix.mT) if is_complex(matrix) else matrix.mT


def _with_standard_signs(axes: _Array) -> _Array:
    """Make each row's largest loading positive.

    Among nearly equal loadings the first is used, so that rounding cannot flip the sign.
    """
    xp = array_namespace(axes)
    sizes = xp.abs(axes)
    tie = 1 - float(xp.finfo(axes.dtype).eps) ** 0.5
    capped = xp.minimum(sizes, tie * xp.max(sizes, axis=-1, keepdims=True))
    leading = xp.take_along_axis(axes, xp.argmax(capped, axis=-1, keepdims=True), axis=-1)
    return axes * (xp.abs(leading) / leading) + 0.0  # adding zero turns -0.0 into 0.0
