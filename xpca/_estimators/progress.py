"""Progress bars."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import import_extra


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Any]:
    """A tqdm bar on standard error that counts rows, or None."""
    if not wanted:
        yield None
        return
    tqdm = import_extra("tqdm.auto", "progress").tqdm
    with tqdm(desc="xpca", unit=" rows", unit_scale=True) as bar:
        yield bar
