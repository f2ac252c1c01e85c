"""Merging the streams of all the ranks of a `torch.distributed` group."""

from dataclasses import replace
from functools import reduce
from typing import Any

import torch
import torch.distributed as dist

from ..._backends import HOST, backend_of
from ..._data.moments import Moments, diagonal
from ..._data.rows import Names
from ..names import check_columns
from ..stream import Stream


def merge_ranks(
    own: Stream | None, names: Names, group: Any, owner: str
) -> tuple[Stream | None, Names]:
    """The stream of every rank's rows, which is the same to the bit on all of them."""
    if not dist.is_available() or not dist.is_initialized():
        raise RuntimeError("all_reduce needs torch.distributed.init_process_group() first.")
    # First the means and variances alone, which are small, and give the mean to meet at.
    outlines: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(outlines, own and (_outline(own), names), group=group)
    if not any(outlines):
        return None, None
    streams, all_names = zip(*filter(None, outlines), strict=True)
    names = next(filter(None, all_names), None)
    for stream, theirs in zip(streams, all_names, strict=True):
        check_columns(streams[0].width, names, owner, stream.width, theirs)
    whole = reduce(Stream.merge, streams)

    on_gpu = "nccl" in dist.get_backend(group)
    wire = backend_of(torch.empty(0, device="cuda" if on_gpu else "cpu"))
    if own and on_gpu and own.moments.backend.xp is wire.xp and own.moments.backend.gpu:
        wire = own.moments.backend
    with wire.exact():
        outline = whole.moments.to(wire)
        scatter = torch.zeros(whole.width, whole.width, dtype=wire.double, device=wire.device)
        if own and own.moments.weight:
            scatter += _contribution(own.moments.to(wire), outline)
        dist.all_reduce(scatter, group=group)
    merged = replace(whole, moments=replace(outline, scatter=scatter))
    return merged.to(backend_of(own.like) if own else wire), names


def _outline(stream: Stream) -> Stream:
    moments = stream.moments
    with moments.backend.exact():
        outline = replace(moments, scatter=diagonal(moments.scatter))
    return replace(stream, moments=outline).to(HOST)


def _contribution(own: Moments, whole: Moments) -> Any:
    """One rank's scatter about the common mean, in the common units."""
    if whole.unit is not None:
        own = own.in_units(whole.unit)
    about = own.about(whole.shift, whole.offset)
    return (about if whole.unit is None else about.in_units(whole.unit)).scatter
