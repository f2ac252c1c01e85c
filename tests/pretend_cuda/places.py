"""Letting CPU tensors claim to be on the card, and moving them there and back."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

CUDA = torch.device("cuda", 0)
CLAIMS = {"device": CUDA, "is_cuda": True, "is_cpu": False}
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh"}


class Places(TorchFunctionMode):
    def __init__(self, bill):
        super().__init__()
        self.bill = bill

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        here = bool(args) and isinstance(args[0], torch.Tensor) and on_card(args[0])
        if here and name == "__get__" and function.__self__.__name__ in CLAIMS:
            return CLAIMS[function.__self__.__name__]
        if here and name in ("numpy", "__array__", "tolist"):
            if name != "tolist" and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return function(self._moved(args[0].detach(), False), *args[1:], **kwargs)
        if name in ("cuda", "cpu"):
            return args[0] if here == (name == "cuda") else self._moved(args[0], not here)
        kwargs.pop("driver", None)  # which only cuSOLVER has
        return self._placed(function, name, args, kwargs)

    def _placed(self, function, name, args, kwargs):
        """Run on the CPU whatever names a device, and put the result where it was wanted."""
        place = kwargs.get("device") if function is not torch.device else None
        if name == "to" and len(args) > 1 and isinstance(args[1], torch.Tensor):
            place = CUDA if on_card(args[1]) else "cpu"
        elif name == "to" and len(args) > 1 and not isinstance(args[1], torch.dtype):
            place, args = args[1], (args[0], "cpu", *args[2:])
        if place is None or torch.device(place).type == "meta":
            return function(*args, **kwargs)
        result = function(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))
        wanted = torch.device(place).type == "cuda"
        if not isinstance(result, torch.Tensor) or on_card(result) == wanted:
            return result
        if name in ("to", "tensor", "as_tensor", "asarray"):
            return self._moved(result, wanted)
        self.bill.launch(name, 0 if name in FREE else size(result))
        return marked(result, wanted)

    def _moved(self, tensor, to_card):
        self.bill.wait(size(tensor))
        with _disable_current_modes():
            return marked(tensor.clone(), to_card)


def tensors(*nested):
    """Those among some values, lists and tuples."""
    found = []
    for x in nested:
        if isinstance(x, list | tuple):
            found += tensors(*x)
        elif isinstance(x, torch.Tensor):
            found.append(x)
    return found


def on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def marked(result, value=True):
    for tensor in tensors(result):
        tensor.untyped_storage().on_card = value
    return result


def size(tensor):
    """In bytes, counting a broadcast axis once."""
    count = tensor.element_size()
    for length, stride in zip(tensor.shape, tensor.stride(), strict=True):
        count *= length if stride or not length else 1
    return count
