"""Checking sample weights."""

import math
from dataclasses import replace
from typing import Any

from .._backends import HOST, backend_of, floats, move, to_host
from .batches import spelled_out
from .rows import Rows


def with_weights(rows: Rows, given: Any) -> Rows:
    backend, xp, n = rows.backend, rows.backend.xp, rows.shape[0]
    source = backend_of(given)
    if source is HOST:
        given = HOST.xp.ma.filled(given, math.nan) if hasattr(given, "filled") else given
        given = spelled_out(given, "sample_weight")
    if math.isnan(source.eps(given.dtype)) and given.dtype != object:
        raise ValueError(f"sample_weight must hold real numbers, not {given.dtype}.")
    if tuple(given.shape) not in (rows.samples, (n,), ()):
        raise ValueError(
            f"sample_weight has shape {tuple(given.shape)}, but X's samples have shape "
            f"{rows.samples}."
        )
    with backend.exact():
        weights = xp.broadcast_to(xp.reshape(move(given, backend, backend.double), (-1,)), (n,))
        valid, present = (weights >= 0) & xp.isfinite(weights), weights > 0
        all_valid, all_present = floats(backend, xp.all(valid), xp.all(present))
        if not all_valid:
            row = int(to_host(valid).argmin())
            raise ValueError(
                f"sample_weight must be finite and not negative, but is {float(weights[row])} "
                f"at row {row}."
            )
        return replace(rows, weights=weights, present=None if all_present else present[:, None])
