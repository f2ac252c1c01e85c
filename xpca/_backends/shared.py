"""Process-wide settings that several threads may need at once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import Lock
from typing import Any


class SharedSetting:
    """Enters a context for the first user and leaves it after the last.

    Without this, two overlapping fits would each restore what the other had set.
    """

    def __init__(self, context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._context = context
        self._stack = ExitStack()
        self._lock = Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._context())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Leave the context for a while, for all its users."""
        self._stack.close()
        try:
            yield
        finally:
            if self._users:
                self._stack.enter_context(self._context())

    def reset(self) -> None:
        """Forget the users, which in a forked child no longer exist."""
        self._lock, self._users = Lock(), 0
        self._stack.close()
