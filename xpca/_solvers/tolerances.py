"""The error that each value may have, the check against it, and the line that logs the check.

A tolerance is the contract's, or less for a component of small columns.
"""

import logging
from typing import NamedTuple

import numpy as np

from .._backends import Array, DType
from .contract import NOISE_RTOL, Contract
from .eigenpairs import Eigenpairs
from .request import Request

# The contract lets a component be lost beside the largest one. A fit aims higher, at resolving it
# beside this many times its own columns, so that it can still be whitened.
OWN_COLUMNS = 50

LOGGER = logging.getLogger("xpca")


class Check(NamedTuple):
    """Errors beside what is allowed: for the k wanted values, and then any for the noise."""

    how: str  # "proved" or "measured"
    errors: Array
    allowed: Array
    k: int
    polished: int = 0

    @classmethod
    def of(cls, how: str, pairs: Eigenpairs, allowed: Array) -> "Check":
        k = len(allowed) - 1
        return cls(how, pairs.error_bounds(k), allowed, k, pairs.polished)

    @property
    def passed(self) -> bool:
        return bool((self.errors <= self.allowed).all())

    @property
    def ratios(self) -> Array:
        """Each error over what is allowed."""
        return np.where(self.errors == 0, 0.0, self.errors / self.allowed)


def tolerances(pairs: Eigenpairs, request: Request) -> Array:
    """(k + 1,) For each of the k wanted values, and then for the sum of the others."""
    scaling, contract = pairs.scaling, request.contract
    k, finest = request.wanted(pairs.values, scaling), scaling.backend.eps(scaling.backend.double)
    own, largest = pairs.column_sizes[0][:k], abs(pairs.values[0]) ** 0.5
    beside = np.minimum(largest, finest / contract.eps * largest + OWN_COLUMNS * own**0.5)

    # The noise must be right, or else surely within the rounding of the columns that are left.
    discarded = pairs.discarded(k).squares
    rounding = contract.floor(max(0.0, scaling.total - own.sum()) ** 0.5) ** 2
    noise = max(_noise_allowed(discarded, scaling.total, finest), rounding - discarded)
    return np.append(request.allowed(pairs.values[:k], beside), noise)


def promised_tolerances(pairs: Eigenpairs, request: Request) -> Array:
    """As `tolerances`, but only what the contract promises."""
    k = request.wanted(pairs.values, pairs.scaling)
    noise = _noise_allowed(pairs.discarded(k).squares, pairs.scaling.total, request.contract.eps)
    return np.append(request.allowed(pairs.values[:k]), noise)


def slack_for(values: Array, allowed: Array) -> Array:
    """What each value may be off by. An unwanted one may move all the way to the last wanted."""
    k = len(allowed)
    return np.concat([allowed, allowed[-1] + values[k - 1] - values[k:]])


def closeness(values: Array, others: Array, slack: Array) -> Array:
    """For each of some `values`, the share of an error at each of the `others` that can reach it.

    It is 1 for a tie, and falls as the gap outgrows the value's `slack`.
    """
    weights = abs(values[:, None] - others)
    weights += slack[:, None]
    return np.divide(slack[:, None], weights, out=weights, where=weights > 0)


def _noise_allowed(discarded: float, total: float, eps: float) -> float:
    return Contract(NOISE_RTOL / 2, eps).allowed(discarded, total**0.5)  # halved, for a root


def log_attempt(
    solver: str, dtype: DType, passes: int, outcome: str, check: Check | None = None
) -> None:
    """One DEBUG line for an attempt at a fit. The record's `args` hold each field by name."""
    if not LOGGER.isEnabledFor(logging.DEBUG):
        return
    precision = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    fields = {"solver": solver, "precision": precision, "passes": passes, "outcome": outcome}
    message = "%(solver)s in %(precision)s; passes: %(passes)d; "
    if check:
        worst = int(check.ratios.argmax())
        where = "the noise" if worst == check.k else f"component {worst + 1}"
        fields |= {"how": check.how, "error": check.ratios[worst], "where": where}
        fields |= {"polished": check.polished}
        message += "polished: %(polished)d; " * bool(check.polished)
        message += "%(how)s error: %(error).2g of what is allowed, in %(where)s; "
    LOGGER.debug(message + "%(outcome)s", fields)
