"""Sample weights: checking those that a user gives, and the decay of a stream's older rows.

A weight counts its row so many times. A row of weight zero is left out, whatever it holds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._backends import HOST, Backend, backend_of, floats, move, to_host
from .arrays import spelled_out, unmasked
from .rows import Rows


def with_weights(rows: Rows, given: Any) -> Rows:
    """The rows with the `given` weights, which are flat or broadcast to the samples' shape."""
    if not rows.ordered:
        raise ValueError(
            "sample_weight cannot be matched to batches that may come in another order. Put them "
            "in a list; or, for a padding mask, leave the padded rows out, as in x[mask.bool()]."
        )
    backend, xp, n = rows.backend, rows.backend.xp, rows.shape[0]
    if isinstance(given, list | tuple) and _are_pieces(given, rows):
        raise ValueError(
            "sample_weight must be one array, but it is a list of several, such as a mask for each "
            "batch. Join them into a weight for each row, as in torch.cat([m.flatten() for m in "
            "masks]) or np.concatenate([np.ravel(m) for m in masks]). If the data is padded, "
            "pad the masks alike."
        )
    source = backend_of(given)
    if source is HOST:
        given = unmasked(spelled_out(given, "sample_weight"))
    if math.isnan(source.eps(given.dtype)) and given.dtype != object:
        raise ValueError(f"sample_weight must hold real numbers, not {given.dtype}.")
    samples = (n,) if tuple(given.shape) == (n,) else rows.samples
    require_broadcast(tuple(given.shape), samples)
    with backend.exact():
        weights = xp.reshape(xp.broadcast_to(move(given, backend, backend.double), samples), (n,))
        valid, present = (weights >= 0) & xp.isfinite(weights), weights > 0
        all_valid, all_present = floats(backend, xp.all(valid), xp.all(present))
        if not all_valid:
            row = int(to_host(valid).argmin())
            raise ValueError(
                f"sample_weight must be finite and not negative, but is {float(weights[row])} "
                f"at row {row}."
            )
        return replace(rows, weights=weights, present=None if all_present else present[:, None])


def _are_pieces(given: Sequence[Any], rows: Rows) -> bool:
    """Whether the list holds weights of different shapes, or more axes than the samples have."""
    if not given or not np.shape(given[0]):
        return False
    shapes = {tuple(np.shape(piece)) for piece in given}
    return len(shapes) > 1 or (rows.in_batches and len(shapes.pop()) >= len(rows.samples))


def require_broadcast(shape: tuple[int, ...], samples: tuple[int, ...]) -> None:
    fits = [size in (1, full) for size, full in zip(shape[::-1], samples[::-1], strict=False)]
    if len(shape) > len(samples) or not all(fits):
        raise ValueError(
            f"sample_weight has shape {shape}, which does not broadcast to the shape of X's "
            f"samples, {samples}."
        )


def decayed(rows: Rows, halflife: float | None) -> tuple[Rows, float]:
    """The rows with each weight halved for every `halflife` of weight that comes after it.

    It also returns the factor by which these rows age all earlier ones. No weight reaches zero, so
    every row still counts.
    """
    if halflife is None:
        return rows, 1.0
    backend, xp, weights = rows.backend, rows.backend.xp, rows.weights
    with backend.exact():
        if weights is None:
            weights = xp.ones(rows.shape[0], dtype=backend.double, device=backend.device)
        later = xp.flip(xp.cumulative_sum(xp.flip(weights), include_initial=True))
        factors = xp.clip(2.0 ** (later / -halflife), least_decay(backend), None)
        return replace(rows, weights=weights * factors[1:]), float(factors[0])


def least_decay(backend: Backend) -> float:
    """The smallest factor by which rows may age, so that their weight never underflows to zero."""
    return float(backend.xp.finfo(backend.double).smallest_normal) / backend.eps(backend.double)
