"""Merging the streams of all the ranks of a `torch.distributed` group.

The ranks first exchange their means, which are small. Each then moves its scatter matrix to the
common mean, so that one all-reduce of d x d numbers adds them up. Factors cannot be added, so they
are gathered and stacked instead.
"""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .._backends import HOST, Backend, backend_of, tracing
from .._data.labels import Names, check_columns, more_telling
from .._data.moments import Moments
from .._data.rows import coarser
from .._solvers.one_pass import survives_merge
from .._solvers.request import Request
from .._streams.adding import Retention, require_mergeable
from .._streams.history import History, Part, union
from .._streams.stream import Stream, require_float32_range


class Rank(NamedTuple):
    history: History
    names: Names
    retention: Retention


def merge_ranks(mine: Rank, request: Request, group: Any, owner: str) -> tuple[History, Names]:
    """The history of every rank's rows, which is the same to the bit on all of them."""
    if not tracing.is_distributed():
        raise RuntimeError("all_reduce needs torch.distributed.init_process_group() first.")
    # Every rank checks the same outlines, so that all of them raise, or none does.
    history = mine.history.flushed(request)
    ranks = _gathered(mine._replace(history=history.map(_outline)), group)
    require_mergeable([rank.retention for rank in ranks])
    holders = [rank for rank in ranks if rank.history]
    if not holders:
        return History(), None
    names, width = reduce(more_telling, (x.names for x in ranks)), holders[0].history.latest.width
    for rank in holders:
        check_columns(width, names, owner, rank.history.latest.width, rank.names)

    share = history.contribution([rank.history for rank in ranks], dist.get_rank(group))
    own = share.whole(request) if share else None
    origin = backend_of(history.latest.like) if history else None
    stream = _merged(own, request, group, origin)
    batches = reduce(union, (part.batches for rank in ranks for part in rank.history.parts))
    return History(shared=Part(stream, batches)), names


def _merged(own: Stream | None, request: Request, group: Any, origin: Backend | None) -> Stream:
    """The sum of the ranks' streams, for a user of `origin`."""
    # The outlines go first. They are small, and give the common mean.
    streams = list(filter(None, _gathered(_outline(own) if own else None, group)))

    # A group that was made with no backend named is called "undefined", and may still be NCCL's.
    on_gpu = "cuda:nccl" in dist.get_backend_config(group)
    # `wire` is the back end of the tensors that the group can send.
    wire = backend_of(torch.empty(0, device="cuda" if on_gpu else "cpu"))
    if own and on_gpu and own.moments.backend.xp is wire.xp and own.moments.backend.gpu:
        wire = own.moments.backend
    origin = origin or wire
    if all(isinstance(stream.summary, Moments) for stream in streams):
        whole = _summed(own, streams, wire, group)
        errors = wire.asarray(sum(stream.moments.error for stream in streams))
        with wire.exact():
            survives = survives_merge(whole.moments, errors, request.for_results(whole.single))
        if all(_gathered(survives, group)):  # Other cards might not round alike.
            return whole.to(origin)

    # Factors cannot be summed, so each rank stacks them all.
    streams = _gathered(own and replace(own, summary=own.factor()).to(HOST), group)
    return reduce(lambda a, b: a.merge(b, request), filter(None, streams)).to(origin)


def _gathered(mine: Any, group: Any) -> list[Any]:
    everyones = [mine] * dist.get_world_size(group)
    dist.all_gather_object(everyones, mine, group=group)
    return everyones


def _outline(stream: Stream) -> Stream:
    """The stream without its matrix or the rows of its factor, which is small enough to gather."""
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
