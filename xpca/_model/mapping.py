"""Applying a fitted model to the user's rows: read them, check them, and map each block."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import _data
from .._backends import HOST, Array, Backend, backend_of, floats, tracing, worker_for
from .._backends.devices import is_auto
from .._data import dask, frames
from .._data.arrays import is_dask
from .._data.dense import Dense, DenseRows
from .._data.device import map_on, require_present
from .._data.labels import Names
from .._data.lost_digits import SMALLEST_SAFE
from .._data.rows import Rows
from .fitted import Fitted
from .projection import Prepare

# With this many rows in a block, its product outweighs reading the components.
LEAST_HEIGHT = 256


@tracing.uncompiled
def map_rows(
    model: Fitted,
    X: Array,
    prepare: Prepare,
    gives: str,
    check: Callable[[int, Names], None],
    *,
    finite: bool = False,
    gaps: bool = False,
    progress: bool = False,
    device: Any = None,
) -> Array:
    """Map each row of `X` to the "d" or "k" values that `prepare` gives, or to one for "".

    `check` sees the count and names of the columns. With `finite`, NaN and infinity are refused.
    With `gaps`, masked entries become NaN. `progress` shows a bar if `X` is in batches.
    `device` is the estimator's. Gradients flow only where `X` lives, so with those it is not used.
    """
    k, d = model.components.shape
    # Reading a few rows as `Rows` would take longer than the work.
    if is_few_rows(X, device) and model.backend is HOST and X.dtype == model.components.dtype:
        check(X.shape[1], None)
        with HOST.exact():
            result = map_block(model, prepare, X)
            if not finite or math.isfinite(HOST.xp.sum(result)):
                return result

    trailing = {"k": (k,), "d": (d,), "": ()}[gives]
    recorded = () if model.backend is HOST else vars(model).values()  # NumPy's hold no graph

    table = frames.unwrap(X)
    # A lazy result keeps `run` alive, so that must hold the labels without the values.
    values, labels = table.values, table._replace(values=None)

    def run(values: Any, first_row: int = 0) -> Array:
        flows = tracing.flows(values, *recorded)
        read = partial(_data.read, natively=True) if flows else _data.read_detached
        rows = read(labels._replace(values=values), gaps=gaps, allow_empty=not k)
        check(rows.shape[1], rows.names)
        shows_bar = progress and rows.in_batches

        def apply(rows: Rows, into: Backend | None = None) -> Array:
            with _data.working_on(rows, shows_bar) as rows:
                widened = rows.backend.flushes and rows.single and _has_huge_units(model)
                if widened:
                    rows = replace(rows, dtype=rows.backend.double)
                function = prepare(model.to(rows.backend, rows.dtype), rows)
                if flows:  # A graph keeps every block anyway, so there is just one.
                    least, width = max(1, rows.shape[0]), d
                else:
                    least = 1 if rows.source == "sent" else LEAST_HEIGHT
                    width = None if gives == "k" else d  # Only scores leave sparse rows sparse.
                result = rows.map(function, trailing, into, least=least, width=width)
                with (place := backend_of(result)).exact():
                    # A NaN or infinity in a row spreads to its results, which are fewer.
                    suspect = finite and not place.xp.isfinite(place.xp.sum(result))
                    result = place.cast(result, place.xp.float32) if widened else result
                if suspect:
                    replace(rows, start=first_row).require_finite()
                return rows.publish(result)

        if device is None:
            return apply(rows)
        if flows:
            require_present(device)
            return apply(rows)
        return map_on(device, partial(apply, into=worker_for(rows.origin)), rows, multiply_adds=k)

    return dask.map_rows(run, values, trailing) if is_dask(values) else run(values)


def map_block(model: Fitted, prepare: Prepare, X: Array, integers: Array = None) -> Array:
    """Map `X` as one block, with no check. It must have the model's library, device and type.

    `integers` are those that `X` was cast from, if the cast may have rounded them.
    """
    backend = model.backend
    return prepare(model, DenseRows(X, backend, origin=backend))(Dense(backend, X, integers))


def _has_huge_units(model: Fitted) -> bool:
    """Whether dividing an axis by a scale or a deviation may leave float32 subnormal numbers."""
    backend, xp = model.backend, model.backend.xp
    with backend.exact():
        deviations = xp.concat([model.deviations, model.noise[None]])
        scale, deviation = floats(backend, xp.max(model.scale), xp.max(deviations))
    return scale * max(1.0, deviation) > 1 / SMALLEST_SAFE


def is_few_rows(X: Any, device: Any) -> bool:
    """Whether `X` is a short NumPy table, of the type of its results, that stays on the host."""
    if device is not None and not is_auto(device):
        return False
    plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in (np.float64, np.float32)
    return plain and X.size > 0 and len(X) <= LEAST_HEIGHT
