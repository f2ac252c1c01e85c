"""Pinned memory, and copies that run on a stream of their own."""

import weakref
from contextlib import contextmanager
from threading import local

import torch
from torch.utils._python_dispatch import _disable_current_modes

_PINNED = weakref.WeakSet()  # storages
_THREAD = local()


class Stream:
    """Its copies land only when it is synchronized, so reading one too early gives wrong values."""

    def __init__(self, bill):
        self.bill, self.copies, self.done_at = bill, [], None

    def wait_stream(self, other):
        self.done_at = self.bill.device

    def copy(self, target, source):
        assert self.done_at is not None, "queued kernels may still be using the target's memory"
        with _disable_current_modes():
            target.view(-1).view(torch.uint8).fill_(255)  # NaN in every float
        self.copies.append((target, source))
        self.done_at = self.bill.upload_beside(source.nbytes, after=self.done_at)

    def synchronize(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            for target, source in self.copies:
                target.copy_(source)
        self.copies.clear()
        self.bill.host = max(self.bill.host, self.done_at or 0)


@contextmanager
def using(stream):
    before, _THREAD.stream = side_stream(), stream
    try:
        yield
    finally:
        _THREAD.stream = before


def side_stream():
    return getattr(_THREAD, "stream", None)


def pinned(tensor):
    _PINNED.add(tensor.untyped_storage())
    return tensor


def is_pinned(tensor):
    """By its address, as the driver tells."""
    return any(0 <= tensor.data_ptr() - x.data_ptr() < x.nbytes() for x in list(_PINNED))
