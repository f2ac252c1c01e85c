"""Merging the streams of all the ranks of a `torch.distributed` group."""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ..._backends import HOST, backend_of
from ..._data.labels import Names, check_columns, more_telling
from ..._data.moments import Moments, diagonal
from ..._solvers.request import Request
from ..stream import Stream, check_mergeable


class Rank(NamedTuple):
    stream: Stream | None  # settled
    names: Names
    memory: dict[str, Any]  # as for `check_mergeable`


def merge_ranks(
    mine: Rank, request: Request, group: Any, owner: str
) -> tuple[Stream | None, Names]:
    """The stream of every rank's rows, which is the same to the bit on all of them."""
    if not dist.is_available() or not dist.is_initialized():
        raise RuntimeError("all_reduce needs torch.distributed.init_process_group() first.")
    # First all but the d x d matrices. That is small, and gives the mean to meet at.
    own, ranks = mine.stream, [mine] * dist.get_world_size(group)
    dist.all_gather_object(ranks, mine._replace(stream=own and _outline(own)), group=group)
    check_mergeable([rank.memory for rank in ranks])
    if not (streams := [rank.stream for rank in ranks if rank.stream]):
        return None, None
    names = reduce(more_telling, (rank.names for rank in ranks))
    for stream, theirs, _ in ranks:
        if stream:
            check_columns(streams[0].width, names, owner, stream.width, theirs)
    whole = reduce(lambda a, b: a.merge(b, request), streams)

    on_gpu = "nccl" in dist.get_backend(group)
    wire = backend_of(torch.empty(0, device="cuda" if on_gpu else "cpu"))
    if own and on_gpu and own.moments.backend.xp is wire.xp and own.moments.backend.gpu:
        wire = own.moments.backend
    if whole.max_rank is None:
        with wire.exact():
            outline = whole.moments.to(wire)
            scatter = torch.zeros(whole.width, whole.width, dtype=wire.double, device=wire.device)
            if own and own.moments.weight:
                scatter += _contribution(own.moments.to(wire), outline)
            dist.all_reduce(scatter, group=group)
        whole = replace(whole, moments=replace(outline, scatter=scatter))
    return whole.to(backend_of(own.like) if own else wire), names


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
