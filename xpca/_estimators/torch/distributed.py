"""Merging the streams of all the ranks of a `torch.distributed` group."""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ..._backends import HOST, Backend, backend_of
from ..._data.labels import Names, check_columns, more_telling
from ..._data.moments import Moments
from ..._data.rows import coarser
from ..._solvers.one_pass import survives_merge
from ..._solvers.request import Request
from ..stream import Stream, check_mergeable, require_float32_range


class Rank(NamedTuple):
    stream: Stream | None  # flushed
    names: Names
    memory: dict[str, Any]  # as for `check_mergeable`


def merge_ranks(
    mine: Rank, request: Request, group: Any, owner: str
) -> tuple[Stream | None, Names]:
    """The stream of every rank's rows, which is the same to the bit on all of them."""
    if not dist.is_available() or not dist.is_initialized():
        raise RuntimeError("all_reduce needs torch.distributed.init_process_group() first.")
    own = mine.stream
    # First all but the d x d matrices. That is small, and gives the mean to meet at.
    ranks = _gathered(mine._replace(stream=own and _outline(own)), group)
    check_mergeable([rank.memory for rank in ranks])
    if not (streams := [rank.stream for rank in ranks if rank.stream]):
        return None, None
    names = reduce(more_telling, (rank.names for rank in ranks))
    for stream, theirs, _ in ranks:
        if stream:
            check_columns(streams[0].width, names, owner, stream.width, theirs)

    # A group that was made with no backend named is called "undefined", and may still be NCCL's.
    on_gpu = "cuda:nccl" in dist.get_backend_config(group)
    wire = backend_of(torch.empty(0, device="cuda" if on_gpu else "cpu"))
    if own and on_gpu and own.moments.backend.xp is wire.xp and own.moments.backend.gpu:
        wire = own.moments.backend
    origin = backend_of(own.like) if own else wire
    if all(isinstance(stream.summary, Moments) for stream in streams):
        whole = _summed(own, streams, wire, group)
        errors = wire.asarray(sum(stream.moments.error for stream in streams))
        with wire.exact():
            survives = survives_merge(whole.moments, errors, request.for_results(whole.single))
        if all(_gathered(survives, group)):  # other cards might not round alike
            return whole.to(origin), names

    # Factors cannot be summed, so each rank stacks them all.
    streams = _gathered(own and replace(own, summary=own.factor()).to(HOST), group)
    return reduce(lambda a, b: a.merge(b, request), filter(None, streams)).to(origin), names


def _gathered(mine: Any, group: Any) -> list[Any]:
    everyones = [mine] * dist.get_world_size(group)
    dist.all_gather_object(everyones, mine, group=group)
    return everyones


def _outline(stream: Stream) -> Stream:
    """Without its matrix or the rows of its factor."""
    summary = stream.summary
    with stream.moments.backend.exact():
        outline = summary.columns() if isinstance(summary, Moments) else summary._replace(pieces=())
    return replace(stream, summary=outline).to(HOST)


def _summed(own: Stream | None, outlines: list[Stream], wire: Backend, group: Any) -> Stream:
    """The stream of all the ranks' matrices."""
    first, d = outlines[0], outlines[0].width
    with HOST.exact():
        merged = reduce(Moments.merge, (outline.moments for outline in outlines))
    if first.single and not all(outline.single for outline in outlines):
        require_float32_range(merged)
    with wire.exact():
        merged = merged.to(wire)
        scatter = torch.zeros(d, d, dtype=wire.double, device=wire.device)
        if own and own.moments.weight:
            scatter += _contribution(own.moments.to(wire), merged)
        dist.all_reduce(scatter, group=group)
    eps = reduce(coarser, (outline.input_eps for outline in outlines))
    return replace(first, summary=replace(merged, scatter=scatter), input_eps=eps)


def _contribution(own: Moments, whole: Moments) -> Any:
    """One rank's scatter about the common mean, in the common units."""
    if whole.unit is not None:
        own = own.in_units(whole.unit)
    about = own.about(whole.shift, whole.offset)
    return (about if whole.unit is None else about.in_units(whole.unit)).scatter
