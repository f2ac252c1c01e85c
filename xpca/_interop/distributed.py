"""Merging the streams of all the ranks of a `torch.distributed` group."""

from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from .._backends import HOST, backend_of

if TYPE_CHECKING:
    from .._incremental import IncrementalPCA


def merge_ranks(model: "IncrementalPCA", group: Any) -> "IncrementalPCA":
    """A model of every rank's rows. All ranks merge in one order, and so agree to the bit."""
    if not dist.is_available() or not dist.is_initialized():
        raise RuntimeError("all_reduce needs torch.distributed.init_process_group() first.")
    own = model._stream
    merged = model._emptied()
    # One rank speaks at a time, so memory does not grow with the size of the group.
    for rank in dist.get_process_group_ranks(group or dist.group.WORLD):
        message = [None]
        if rank == dist.get_rank() and own:
            message = [(own.to(HOST), model._names)]  # type: ignore[list-item]
        dist.broadcast_object_list(message, src=rank, group=group)
        if message[0]:
            stream, names = message[0]
            merged._check_columns(stream.moments.shift.shape[0], names)
            merged._absorb(stream, names)

    if merged._stream:
        device = "cuda" if dist.get_backend(group) == "nccl" else "cpu"
        like = own.like if own else torch.empty(0, device=device)
        merged._stream = merged._stream.to(backend_of(like))
    return merged
