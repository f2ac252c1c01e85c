"""Applying a fitted model to the user's rows: read them, check them, and map each block."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .. import _data
from .._backends import HOST, Array, backend_of, move, tracing
from .._data.dense import Dense, DenseRows
from .._data.rows import Names
from .fitted import Fitted
from .projection import Prepare
from .torch import autograd

LEAST_HEIGHT = 256  # rows in a block, so that its product outweighs reading the components


@tracing.uncompiled
def map_rows(
    model: Fitted,
    X: Array,
    prepare: Prepare,
    gives: str,
    check: Callable[[int, Names], None],
    finite: bool = False,
) -> Array:
    """Map each row of `X` to the "d" or "k" values that `prepare` gives, or to one for "".

    `check` sees the count and names of the columns. With `finite`, NaN and infinity are refused.
    """
    k, d = model.components.shape
    if _is_one_plain_block(X, model):  # reading it as `Rows` would take longer than the work
        check(X.shape[1], None)
        with HOST.exact():
            result = prepare(model, DenseRows(X, HOST))(Dense(HOST, X))
            if not finite or math.isfinite(result.sum()):
                return result

    trailing = {"k": (k,), "d": (d,), "": ()}[gives]
    recorded = () if model.backend is HOST else vars(model).values()  # NumPy's hold no graph

    def run(table: Any, first_row: int = 0) -> Array:
        flows = autograd.flows(table.values, *recorded)
        natively = flows or backend_of(table.values).gpu
        rows = _data.read(table, natively=natively, allow_empty=not k)
        check(rows.shape[1], rows.names)
        backend, xp = rows.backend, rows.backend.xp
        with backend.exact():
            function = prepare(model.to(backend, rows.dtype), rows)
            # A graph keeps every block anyway. Anything but scores takes d dense values a row.
            least = max(1, rows.shape[0]) if flows else LEAST_HEIGHT
            width = d if flows or gives != "k" else None
            result = rows.map(function, trailing, least=least, width=width)
            # A NaN or infinity in a row spreads to its results, which are quicker to search.
            if finite and not xp.isfinite(xp.sum(result)):
                replace(rows, start=first_row).require_finite()
            if len(rows.samples) > 1:
                result = xp.reshape(result, (*rows.samples, *trailing))
        return result if rows.origin is backend else move(result, rows.origin)

    return _data.map_rows(run, X, trailing)


def _is_one_plain_block(X: Any, model: Fitted) -> bool:
    """Whether `X` is a few NumPy rows, in the place and type of the model."""
    kept = model.components
    if not (type(X) is type(kept) is HOST.xp.ndarray and X.dtype == kept.dtype):
        return False
    return X.ndim == 2 and X.size > 0 and len(X) <= LEAST_HEIGHT
