"""A pretend CUDA card for PyTorch's CPU build, with an estimate of what an H100 would take.

Inside `card()`, tensors can claim to be on `cuda:0` while their numbers stay on the CPU, so the
code under test takes its real CUDA branches. Mixing devices raises, half-precision and TF32
products round as tensor cores do, and every launch, wait, byte and operation goes on a bill. Tasks
that are given to a pool of threads, as Dask's are, see the card too.

It is a model. It knows nothing of cuBLAS's choice of kernel, of a second card or of Python's own
time, and its time for eigh is a guess. A pickle forgets the card, except inside `pickling()`.
"""

import copyreg
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import torch._dynamo  # dispatch modes import it late, and it asks about the card

from . import transfers
from .bill import Bill
from .kernels import Kernels
from .places import Places, marked, on_card, storages, tensors

NAME = "pretend H100"
POOLS = "concurrent.futures", "distributed.threadpoolexecutor"
STATISTICS = "memory_reserved", "memory_allocated", "get_per_process_memory_fraction"


@dataclass
class Card:
    bill: Bill
    memory: float = 80e9  # the bytes that it reports as free
    fills: bool = False  # whether tensors use that memory up, and fail when none is left
    largest_tensor: float = np.inf  # it runs out of memory on any result of more bytes
    capability: tuple = (9, 0)
    truncation: float = 1  # its tensor cores lose so many times as much as real ones
    widens: bool = True  # whether a half-precision product can give float32
    has_kernels: bool = True  # whether this build of PyTorch was compiled for it
    pluggable: bool = False  # whether its allocator is a pluggable one, which has no statistics
    driver: str | None = None  # that the call in progress has named

    @property
    def free(self):
        return int(self.memory - self.fills * self.bill.held)

    def allocated(self, result):
        """Put the tensors of `result` on the card."""
        for storage in (x for tensor in tensors(result) for x in storages(tensor)):
            if not getattr(storage, "on_card", False):
                if self.fills and storage.nbytes() > self.free:
                    raise torch.OutOfMemoryError("CUDA out of memory.")
                storage.on_card = True
                self.bill.hold(storage)
        return result


@contextmanager
def card(**options):
    """Pretend that there is a `Card` with those options, and yield its running bill."""
    bill = Bill()
    card = Card(bill, **options)
    run_backward = torch.autograd._engine_run_backward
    pools = [sys.modules[name].ThreadPoolExecutor for name in POOLS if name in sys.modules]

    def backward(*args, **kwargs):
        with Places(bill, card):  # calling `backward` has stepped out of the mode
            return run_backward(*args, **kwargs)

    def on_this_card(task, /, *args, **kwargs):
        with Places(bill, card), Kernels(bill, card):  # a mode holds for one thread
            return task(*args, **kwargs)

    def submitting(submit):
        return lambda pool, /, *args, **kwargs: submit(pool, on_this_card, *args, **kwargs)

    def billed(factor):
        return lambda a, *args, **kwargs: bill.factor_on_host(a.shape) or factor(a, *args, **kwargs)

    replacements = [
        *((np.linalg, x, billed(getattr(np.linalg, x))) for x in ("eigh", "eigvalsh", "svd")),
        (torch.autograd, "_engine_run_backward", backward),
        *((pool, "submit", submitting(pool.submit)) for pool in pools),
        *((torch.cuda, name, function) for name, function in _functions(card).items()),
    ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        stack.enter_context(Places(bill, card))
        stack.enter_context(Kernels(bill, card))
        yield bill


def pickling():
    """A context in which a tensor that is unpickled is on the card if it was before."""

    def reduce(tensor):
        return _unpickled, (tensor.numpy(force=True).copy(), on_card(tensor))

    return patch.dict(copyreg.dispatch_table, {torch.Tensor: reduce})


def _unpickled(values, was_on_card):
    return marked(torch.from_numpy(values.copy()), was_on_card)


def _functions(card):
    """Those of `torch.cuda`."""
    (major, minor), total = card.capability, int(card.memory)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "current_stream": None,
        "synchronize": None,
        "is_bf16_supported": major >= 8,
        "get_device_capability": card.capability,
        "get_device_name": NAME,
        "get_device_properties": SimpleNamespace(
            major=major, minor=minor, total_memory=total, name=NAME
        ),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "max_memory_allocated": 0,
        "reset_peak_memory_stats": None,
        "get_per_process_memory_fraction": 1.0,
    }

    def answering(name):
        def answer(*args, **kwargs):
            if card.pluggable and name in STATISTICS:
                raise RuntimeError(f"CUDAPluggableAllocator does not yet support {name}.")
            return answers[name]

        return answer

    return {name: answering(name) for name in answers} | {
        "mem_get_info": lambda device=None: (card.free, total),
        "Stream": type("Stream", (), {"__new__": lambda *_: transfers.Stream(card.bill)}),
        "stream": transfers.using,
        "set_per_process_memory_fraction": lambda fraction, device=None: answers.update(
            get_per_process_memory_fraction=fraction
        ),
    }
