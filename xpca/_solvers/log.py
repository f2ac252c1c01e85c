"""One DEBUG line on the `xpca` logger for each attempt at a fit."""

import logging

from .._backends import DType
from .tolerances import Check

LOGGER = logging.getLogger("xpca")


def log_attempt(
    solver: str, dtype: DType, passes: int, outcome: str, check: Check | None = None
) -> None:
    """The record's `args` hold each field by name, for the tests to read."""
    if not LOGGER.isEnabledFor(logging.DEBUG):
        return
    precision = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    fields = {"solver": solver, "precision": precision, "passes": passes, "outcome": outcome}
    message = "%(solver)s in %(precision)s; passes: %(passes)d; "
    if check:
        worst = int(check.shares.argmax())
        where = "the noise" if worst == check.k else f"component {worst + 1}"
        fields |= {"how": check.how, "error": check.shares[worst], "where": where}
        fields |= {"polished": check.polished}
        message += "polished: %(polished)d; " * bool(check.polished)
        message += "%(how)s error: %(error).2g of what is allowed, in %(where)s; "
    LOGGER.debug(message + "%(outcome)s", fields)
