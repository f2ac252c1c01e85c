"""Progress bars."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._errors import import_extra


def progress_bar(wanted: bool) -> AbstractContextManager[Any]:
    """Gives a tqdm bar on standard error that counts rows, or None."""
    if not wanted:
        return nullcontext()
    return import_extra("tqdm.auto", "progress").tqdm(desc="xpca", unit=" rows", unit_scale=True)
