"""Replacing a file whole or not at all, by writing a draft beside it and renaming that."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty, hidden draft to write, which takes the place of `path` if the block succeeds.

    The draft has the suffix and the permissions of `path`. A failure to write names `path`.
    """
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix.lower()}")
    try:
        with open(draft, "xb") as file:
            if target.exists():  # before any content, which the old permissions may protect
                shutil.copymode(target, draft)
            yield draft
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
