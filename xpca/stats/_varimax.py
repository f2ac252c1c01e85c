"""Kaiser's varimax rotation, which maximizes the variance of each column's squared loadings."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, backend_of
from .._errors import AccuracyWarning, warn
from ._labelled import by_feature
from ._model import Estimator, deviations, fitted

# Loadings with a simple structure take about ten sweeps, and noise takes a few hundred.
_MAX_SWEEPS = 2_000


class Varimax(NamedTuple):
    """The result of `varimax`."""

    loadings: Array
    rotation: Array


def varimax(pca: Estimator) -> Varimax:
    """Rotate the loadings so that each variable loads on as few components as it can.

    Returns:
        loadings: (d, k) `pca.loadings_ @ rotation`. The columns are in order of falling variance,
            and each has its largest loading positive. A model that has names for its
            variables gives a frame with those.
        rotation: (k, k) An orthogonal matrix. It mixes no null component with the others.
    """
    model = fitted(pca)
    spreads, loadings = deviations(model), model.publish(lambda m: m.loadings)
    backend = backend_of(loadings)
    xp = backend.xp
    with backend.exact():
        relative = loadings / (float(spreads[0]) or 1.0)  # keeps squares in range
        lengths = xp.linalg.vector_norm(relative, axis=1)
        # Kaiser's normalization gives each variable an equal say, unless it is only rounding.
        varying = lengths > xp.finfo(loadings.dtype).eps
        rotation = _maximize(backend, relative[varying] / lengths[varying][:, None], spreads > 0)
        # One Newton step removes what rounding in thousands of turns took from its orthogonality.
        rotation = (3 * rotation - rotation @ (rotation.T @ rotation)) / 2

        rotated = relative @ rotation
        largest = xp.take_along_axis(rotated, xp.argmax(abs(rotated), axis=0)[None, :], axis=0)
        order = xp.argsort(-xp.sum(rotated**2, axis=0), stable=True)
        rotation = xp.take(xp.where(largest < 0, -rotation, rotation), order, axis=1)
        return Varimax(by_feature(loadings @ rotation, pca._names), rotation)


def _maximize(backend: Any, loadings: Array, live: Array) -> Array:
    """The rotation of the `live` columns that maximizes the variance of the squared loadings.

    Each pair of columns is turned by its best angle, as in Jacobi's method. Unlike the common
    iteration by SVD, this does not stall at a minimum, where symmetric loadings begin.
    """
    xp, k = backend.xp, len(live)
    rotation, own = backend.asarray(np.eye(k), loadings.dtype), np.arange(k)
    # In round r, column i meets column r - i. So pairs are disjoint, and k rounds meet them all.
    rounds = []
    for partner in (own[:, None] - own) % k:
        leads = (own < partner) & live & live[partner]  # One column of each pair finds the angle.
        if leads.any():
            rounds.append((backend.asarray(partner), backend.asarray(leads)))
    for _ in range(_MAX_SWEEPS):
        before = rotation
        for partner, leads in rounds:
            partners = xp.take(loadings, partner, axis=1)
            angles = xp.where(leads, _best_angles(xp, loadings, partners), 0.0)
            angles = angles - xp.take(angles, partner)
            cos, sin = xp.cos(angles), xp.sin(angles)
            loadings = cos * loadings + sin * partners
            rotation = cos * rotation + sin * xp.take(rotation, partner, axis=1)
        if xp.all(rotation == before):
            return rotation
    warn(
        f"varimax did not converge in {_MAX_SWEEPS} sweeps. Rotate fewer components.",
        AccuracyWarning,
    )
    return rotation


def _best_angles(xp: Any, x: Array, y: Array) -> Array:
    """Kaiser's angle for each column of `x` with that of `y`, or 0 if it would gain nothing."""
    u, v = x**2 - y**2, 2 * x * y
    # The tolerance is eps**(2/3). Nearer to eps, rounding would keep the angles from converging.
    negligible = float(xp.finfo(x.dtype).eps) ** (2 / 3) * xp.sum(u**2 + v**2, axis=0)
    u, v = u - xp.mean(u, axis=0), v - xp.mean(v, axis=0)
    sine, cosine = xp.sum(2 * u * v, axis=0), xp.sum(u**2 - v**2, axis=0)
    at_maximum = (abs(sine) <= negligible) & (cosine >= -negligible)
    return xp.where(at_maximum, 0.0, xp.atan2(sine, cosine) / 4)
