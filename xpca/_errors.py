"""The errors and warnings that xpca raises."""

from importlib import import_module
from typing import Any


class NotFittedError(ValueError, AttributeError):
    """A result was asked of a model that has seen no data."""


class AccuracyWarning(UserWarning):
    """A result could not be shown to meet the accuracy contract."""


class TooLargeError(MemoryError, ValueError):
    """The work was refused before it began, because it cannot fit in memory."""


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}. "
            f'In the xpca checkout, run: pip install ".[{extra}]"'
        ) from error
