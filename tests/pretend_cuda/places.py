"""Letting CPU tensors claim to be on the card, and moving them there and back."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from . import transfers

CUDA = torch.device("cuda", 0)
CLAIMS = {"device": CUDA, "is_cuda": True, "is_cpu": False}
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh"}
SPARSE_PARTS = {
    torch.sparse_coo: ("_values", "_indices"),
    torch.sparse_csr: ("values", "crow_indices", "col_indices"),
    torch.sparse_csc: ("values", "ccol_indices", "row_indices"),
}


class Places(TorchFunctionMode):
    def __init__(self, bill, card):
        super().__init__()
        self.bill, self.card = bill, card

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
        self.card.driver = kwargs.pop("driver", None)  # which only cuSOLVER has
        if kwargs.pop("pin_memory", False):
            return transfers.pinned(function(*args, **kwargs))
        if name == "copy_" and here and self._copies_beside(args[1], kwargs):
            transfers.side_stream().copy(*args)
            return args[0]
        return self._placed(function, name, args, kwargs)

    def _copies_beside(self, source, kwargs):
        """Any other copy holds the host up until it has ended."""
        return (
            kwargs.get("non_blocking") and transfers.side_stream() and transfers.is_pinned(source)
        )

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
        if wanted and torch.device(place).index:
            raise RuntimeError("CUDA error: invalid device ordinal")
        if wanted and not self.card.has_kernels and name not in FREE:
            raise RuntimeError(
                "CUDA error: no kernel image is available for execution on the device"
            )
        if not isinstance(result, torch.Tensor) or on_card(result) == wanted:
            return result
        if name in ("to", "tensor", "as_tensor", "asarray"):
            return self._moved(result, wanted)
        self.bill.launch(name, 0 if name in FREE else size(result))
        return self.card.allocated(result) if wanted else marked(result, False)

    def _moved(self, tensor, to_card):
        self.bill.wait(size(tensor))
        self.bill.uploaded += size(tensor) * to_card
        with _disable_current_modes():
            return self.card.allocated(tensor.clone()) if to_card else marked(tensor.clone(), False)


def tensors(*nested):
    """Those among some values, lists and tuples."""
    found = []
    for x in nested:
        if isinstance(x, list | tuple):
            found += tensors(*x)
        elif isinstance(x, torch.Tensor):
            found.append(x)
    return found


def storages(tensor):
    """A sparse tensor has several, and one under `vmap` has those of the whole batch."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return [x.untyped_storage() for x in _dense_parts(tensor)]


def on_card(tensor):
    return getattr(storages(tensor)[0], "on_card", False)


def marked(result, value=True):
    for tensor in tensors(result):
        for storage in storages(tensor):
            storage.on_card = value
    return result


def size(tensor):
    """In bytes, counting a broadcast axis once."""
    if tensor.layout != torch.strided:
        return sum(map(size, _dense_parts(tensor)))
    count = tensor.element_size()
    for length, stride in zip(tensor.shape, tensor.stride(), strict=True):
        count *= length if stride or not length else 1
    return count


def _dense_parts(tensor):
    if tensor.layout == torch.strided:
        return [tensor]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return [getattr(tensor, part)() for part in SPARSE_PARTS[tensor.layout]]
