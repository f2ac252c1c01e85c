"""Checking an estimator's parameters, which happens when it is fitted."""

import math
from numbers import Integral, Real
from typing import Any

from ._request import Request
from ._solvers import SOLVERS

SOLVER_ALIASES = {"randomized": "krylov", "arpack": "krylov"}


def read_request(model: Any, tol: Any = None, random_state: Any = None) -> Request:
    for name in ("whiten", "standardize", "center", "copy", "progress"):
        _require(getattr(model, name) in (True, False), name, getattr(model, name), "True or False")
    valid_tol = tol is None or (isinstance(tol, Real) and 0 <= float(tol) < math.inf)
    _require(valid_tol, "tol", tol, "None or a number that is not negative")
    _require(
        random_state is None
        or hasattr(random_state, "standard_normal")
        or (_is_integer(random_state) and random_state >= 0),
        "random_state",
        random_state,
        "None, an integer that is not negative, or a NumPy Generator or RandomState",
    )
    n_components = _read_n_components(model.n_components)
    return Request(n_components, bool(model.center), bool(model.standardize), tol, random_state)


def read_solver(name: Any) -> str:
    known = ["auto", *SOLVERS, *SOLVER_ALIASES]
    _require(name in known, "svd_solver", name, f"one of {', '.join(map(repr, known))}")
    return SOLVER_ALIASES.get(name, name)


def check_batch_size(size: Any) -> None:
    valid = size is None or (_is_integer(size) and size > 0)
    _require(valid, "batch_size", size, "None or a positive integer")


def _read_n_components(value: Any) -> int | float | str | None:
    if _is_integer(value) and value > 0:
        return int(value)
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    expected = "a positive integer, a fraction strictly between 0 and 1, 'mle' or None"
    _require(
        value is None or (isinstance(value, str) and value == "mle"),
        "n_components",
        value,
        expected,
    )
    return value


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _require(valid: bool, name: str, value: Any, expected: str) -> None:
    if not valid:
        raise ValueError(f"{name} must be {expected}, but is {value!r}.")
