"""A pretend CUDA card for PyTorch's CPU build, with an estimate of what an H100 would take.

Inside `card()`, tensors can claim to be on `cuda:0` while their numbers stay on the CPU, so the
code under test takes its real CUDA branches. Mixing devices raises, half-precision and TF32
products round as tensor cores do, and every launch, wait, byte and operation goes on a bill.

It is a model. It knows nothing of cuBLAS's choice of kernel, of cuSOLVER's limits or of Python's
own time, and its time for eigh is a guess. It does not cover sparse tensors, pickles or
other threads.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import torch._dynamo  # dispatch modes import it late, and it asks about the card

from .bill import Bill
from .kernels import Kernels
from .places import Places

NAME = "pretend H100"


@contextmanager
def card(memory=80e9, capability=(9, 0), truncation=1, largest_tensor=np.inf):
    """Pretend that there is a card with `memory` bytes free, and yield its running bill.

    Its tensor cores lose `truncation` times as much as real ones. It runs out of memory on any
    result of more than `largest_tensor` bytes.
    """
    major, minor = capability
    properties = SimpleNamespace(major=major, minor=minor, total_memory=int(memory), name=NAME)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "synchronize": None,
        "is_bf16_supported": major >= 8,
        "get_device_capability": capability,
        "get_device_name": NAME,
        "get_device_properties": properties,
        "mem_get_info": (int(memory), int(memory)),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "max_memory_allocated": 0,
        "reset_peak_memory_stats": None,
        "get_per_process_memory_fraction": 1.0,
    }
    bill, run_backward = Bill(), torch.autograd._engine_run_backward

    def backward(*args, **kwargs):
        with Places(bill):  # calling `backward` has stepped out of the mode
            return run_backward(*args, **kwargs)

    def billed(factor):
        return lambda a, *args, **kwargs: bill.factor_on_host(a.shape) or factor(a, *args, **kwargs)

    def answering(answer):
        return lambda *args, **kwargs: answer

    with ExitStack() as stack:
        for name in "eigh", "eigvalsh", "svd":
            stack.enter_context(patch.object(np.linalg, name, billed(getattr(np.linalg, name))))
        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", backward))
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, answering(answer)))
        stack.enter_context(Places(bill))
        stack.enter_context(Kernels(bill, truncation, largest_tensor))
        yield bill
