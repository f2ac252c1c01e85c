"""Checking an estimator's parameters, which happens when it is fitted."""

import math
from numbers import Integral, Real
from typing import Any, Literal, get_args

from .._backends import to_host
from .._backends.devices import is_device
from .._data.arrays import spelled_out
from .._data.moments import LEAST_WEIGHT, Options
from .._solvers.request import Request

Solver = Literal["auto", "covariance_eigh", "gram_eigh", "krylov", "full", "randomized", "arpack"]
Missing = Literal["error", "mean", "impute"]

SOLVER_NAMES, MISSING_NAMES = get_args(Solver), get_args(Missing)


def read_request(model: Any, tol: Any = None, random_state: Any = None) -> Request:
    for name in ("whiten", "standardize", "center", "copy", "progress"):
        flag = getattr(model, name)
        if flag not in (True, False):
            require(False, name, flag, "True or False")
    read_eps("whiten_eps", model.whiten_eps)
    read_device(model.device)
    valid_tol = tol is None or (isinstance(tol, Real) and 0 <= float(tol) < math.inf)
    require(valid_tol, "tol", tol, "None or a number that is not negative")
    require(
        random_state is None
        or hasattr(random_state, "standard_normal")
        or (is_integer(random_state) and random_state >= 0),
        "random_state",
        random_state,
        "None, an integer that is not negative, or a NumPy Generator or RandomState",
    )
    weights = read_feature_weight(model.feature_weight)
    options = Options(bool(model.center), bool(model.standardize), weights)
    return Request(_read_n_components(model.n_components), options, tol, random_state)


def read_solver(name: Any) -> str:
    if name not in SOLVER_NAMES:
        require(False, "svd_solver", name, f"one of {', '.join(map(repr, SOLVER_NAMES))}")
    return "krylov" if name in ("randomized", "arpack") else name  # These are scikit-learn's names.


def read_missing(name: Any) -> Missing:
    if not (isinstance(name, str) and name in MISSING_NAMES):
        require(False, "missing", name, "'error', 'mean' or 'impute'")
    return name


def read_n_samples(count: Any) -> float:
    count = float(count) if getattr(count, "shape", None) == () else count
    enough = is_number(count) and LEAST_WEIGHT < count < math.inf
    require(enough, "n_samples", count, "a number of rows well above 1")
    return float(count)


def read_device(device: Any) -> Any:
    """Only its form is checked here, so that a model can be saved on any machine."""
    expected = "None, 'auto', a name such as 'cuda', 'cuda:1' or 'mps', or a library's device"
    require(device is None or is_device(device), "device", device, expected)
    return device


def read_feature_weight(given: Any) -> tuple[float, ...] | None:
    if given is None:
        return None
    if isinstance(given, list | tuple):
        weights = spelled_out(given, "feature_weight")
    else:
        weights = to_host(given)
    valid = weights.ndim == 1 and weights.size and weights.dtype.kind in "biuf"
    valid = valid and ((weights >= 0) & (weights < math.inf)).all() and weights.any()
    expected = "None or a finite number for each feature, with none negative and some positive"
    require(valid, "feature_weight", given, expected)
    return tuple(weights.astype(float).tolist())


def read_eps(name: str, value: Any) -> float:
    valid = is_number(value) and 0 <= value < math.inf
    require(valid, name, value, "a finite number that is not negative")
    return float(value)


def is_number(value: Any) -> bool:
    return isinstance(value, (float, int, Real)) and not isinstance(value, bool)


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, Integral)) and not isinstance(value, bool)


def is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def require(valid: Any, name: str, value: Any, expected: str) -> None:
    if not valid:
        raise ValueError(f"{name} must be {expected}, but is {value!r}.")


def _read_n_components(value: Any) -> int | float | str | None:
    if is_integer(value) and value >= 0:
        return int(value)
    if is_fraction(value):
        return float(value)
    require(
        value is None or (isinstance(value, str) and value == "mle"),
        "n_components",
        value,
        "an integer that is not negative, a fraction strictly between 0 and 1, 'mle' or None",
    )
    return value
