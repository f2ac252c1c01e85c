"""Applying a fitted model to the user's rows: read them, check them, and map each block."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import _data
from .._backends import HOST, Array, backend_of, tracing, worker_for
from .._backends.devices import is_auto
from .._data import dask, frames
from .._data.dense import Dense, DenseRows
from .._data.device import for_one_pass, require_present
from .._data.labels import Names
from .fitted import Fitted
from .projection import Prepare

LEAST_HEIGHT = 256  # rows in a block, so that its product outweighs reading the components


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
            result = prepare(model, DenseRows(X, HOST))(Dense(HOST, X))
            if not finite or math.isfinite(HOST.xp.sum(result)):
                return result

    trailing = {"k": (k,), "d": (d,), "": ()}[gives]
    recorded = () if model.backend is HOST else vars(model).values()  # NumPy's hold no graph

    table = frames.unwrap(X)
    values, labels = table.values, table._replace(values=None)  # a lazy result holds the second

    def run(values: Any, first_row: int = 0) -> Array:
        flows = tracing.flows(values, *recorded)
        read = partial(_data.read, natively=True) if flows else _data.read_detached
        rows = read(labels._replace(values=values), gaps=gaps, allow_empty=not k)
        check(rows.shape[1], rows.names)
        shows_bar, home = progress and rows.in_batches, None
        if device is not None and flows:
            require_present(device)
        elif device is not None:
            rows, home = for_one_pass(rows, device, multiply_adds=k), worker_for(rows.origin)
        with _data.working_on(rows, shows_bar) as rows:
            function = prepare(model.to(rows.backend, rows.dtype), rows)
            # A graph keeps every block anyway. Anything but scores takes d dense values a row.
            least = max(1, rows.shape[0]) if flows else LEAST_HEIGHT
            width = d if flows or gives != "k" else None
            result = rows.map(function, trailing, home, least=least, width=width)
            # A NaN or infinity in a row spreads to its results, which are quicker to search.
            if finite and not _is_finite(result):
                replace(rows, start=first_row).require_finite()
            return rows.publish(result)

    return dask.map_rows(run, values, trailing) if dask.is_dask(values) else run(values)


def _is_finite(x: Array) -> bool:
    backend = backend_of(x)
    with backend.exact():
        return bool(backend.xp.isfinite(backend.xp.sum(x)))


def is_few_rows(X: Any, device: Any) -> bool:
    """Whether `X` is a short NumPy table, of the type of its results, that stays on the host."""
    if device is not None and not is_auto(device):
        return False
    plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in (np.float64, np.float32)
    return plain and X.size > 0 and len(X) <= LEAST_HEIGHT
