"""The errors and warnings that xpca raises."""

import inspect
import warnings
from importlib import import_module
from typing import Any


class NotFittedError(ValueError, AttributeError):
    """A result was asked of a model that has seen no data."""


class AccuracyWarning(UserWarning):
    """A result could not be shown to meet the accuracy contract."""


class TooLargeError(MemoryError, ValueError):
    """The work was refused before it began, because it cannot fit in memory."""


class TooFewRowsError(ValueError):
    """The rows are too few for the result that was asked for. A stream may yet get more."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the user's own line."""
    level, frame = 1, inspect.currentframe()
    # `torch.compile` wraps the functions that it must leave alone, so its frames are skipped too.
    while frame and frame.f_globals.get("__name__", "").startswith(("xpca.", "torch._dynamo.")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def warn_unresolved(culprit: str, cause: str) -> None:
    what = "the smallest components, or the noise,"
    warn(f"{culprit} could not resolve {what} to the accuracy contract. {cause}", AccuracyWarning)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}. "
            f'In the xpca checkout, run: pip install ".[{extra}]"'
        ) from error
