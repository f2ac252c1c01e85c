"""The Gaussian of probabilistic PCA (Tipping and Bishop, 1999).

Its covariance has each component's variance along that component, and the noise variance along
every other axis. No variance is taken to be less than the noise. For the rows divided by `scale`,

    covariance = components.T @ diag(variances - noise) @ components + noise * I

So its determinant and its inverse follow from those variances, with no d x d factorization.
"""

import math

from .._backends import Array, tracing
from .._data.rows import Block, Rows
from .._errors import TooLargeError, gigabytes
from .fitted import Fitted
from .projection import BlockMap, decompose, standardized


def to_log_likelihood(model: Fitted, rows: Rows) -> BlockMap:
    xp, k, d = model.backend.xp, model.components.shape[0], model.width
    deviations = _deviations(model)
    log_volume = xp.sum(xp.log(deviations)) + xp.sum(xp.log(model.scale))
    if k < d:
        log_volume = log_volume + (d - k) * xp.log(model.noise)
    if tracing.is_readable(model.noise):
        _require_density(model)
    else:  # a tracer cannot raise for a value
        log_volume = xp.where(_is_singular(model), math.nan, log_volume)

    def log_likelihood(block: Block) -> Array:
        scores, residual = decompose(model, standardized(model, block))
        distance = xp.sum((scores / deviations) ** 2, axis=-1)
        if k < d:
            distance = distance + xp.sum((model.masked(residual) / model.noise) ** 2, axis=-1)
        return -(distance + d * math.log(2 * math.pi)) / 2 - log_volume

    return log_likelihood


def covariance(model: Fitted) -> Array:
    matrix = _with_eigenvalues(model, _deviations(model) ** 2, model.noise**2)
    return matrix * model.scale * model.scale[:, None]


def precision(model: Fitted) -> Array:
    _require_density(model)
    elsewhere = model.noise**-2 if model.components.shape[0] < model.width else model.noise * 0
    matrix = _with_eigenvalues(model, _deviations(model) ** -2, elsewhere)
    return matrix / model.scale / model.scale[:, None]


def _deviations(model: Fitted) -> Array:
    model.require_variances()
    return model.backend.xp.maximum(model.deviations, model.noise)


def _with_eigenvalues(model: Fitted, along: Array, elsewhere: Array) -> Array:
    """The d x d matrix with eigenvalues `along` the components, and one for every other axis."""
    backend, components = model.backend, model.components
    d = components.shape[1]
    needed = 3 * d * d * (4 if model.single else 8)  # Both terms and their sum are in memory.
    if needed > backend.memory():
        raise TooLargeError(
            f"A {d:,} x {d:,} matrix needs about {gigabytes(needed)} to build. "
            "Work with components_ and noise_variance_ instead; score does."
        )
    low_rank = (components.T * (along - elsewhere)) @ components
    identity = model.masked(backend.xp.eye(d, dtype=components.dtype, device=backend.device))
    return model.blanked(model.blanked(low_rank + identity * elsewhere).T).T


def _is_singular(model: Fitted) -> Array:
    """Whether the variance along some axis is zero."""
    singular = model.backend.xp.any(model.null | (_deviations(model) == 0))
    if model.components.shape[0] < model.width:
        return singular | (model.noise == 0)
    return singular


def _require_density(model: Fitted) -> None:
    xp, k, d = model.backend.xp, model.components.shape[0], model.width
    if _is_singular(model):
        rank = k - int(xp.count_nonzero(model.null))
        raise ValueError(
            f"The model has no density, because its data spans only {rank} of {d} dimensions "
            "and leaves no noise. Fit with fewer components than the data's rank."
        )
