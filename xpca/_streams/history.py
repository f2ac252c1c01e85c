"""Counting each row once when the streams of several processes are pooled again and again.

After `all_reduce` every rank holds the rows of all the ranks, so adding up their streams a second
time would count those rows again. Subtracting them is no way out, since a factor cannot be
subtracted from. So a model keeps two streams: the rows that other ranks may hold too, and the rows
that it has read since. They are merged when a result is needed.

Each stream also names its batches, as a version vector does: it has a range of batch numbers for
each reader, which is one estimator in one process. The names are copied and saved with the stream.
So the ranks can see which of their streams hold the same rows, even after loading one file.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple, Self

from .._backends import tracing
from .._data.rows import Rows
from .._model.fitted import Fitted
from .._solvers.request import Request
from .adding import Retention, with_rows
from .stream import Stream

Batches = dict[str, range]  # by the name of their reader


class Part(NamedTuple):
    stream: Stream
    batches: Batches

    def merge(self, other: "Part", request: Request) -> "Part":
        stream = self.stream.merge(other.stream.flushed(request), request)
        return Part(stream, union(self.batches, other.batches))


@dataclass(frozen=True)
class History:
    shared: Part | None = None  # the rows that other ranks may hold too
    own: Part | None = None  # the rows that have been read since
    age: float = 0.0  # how many halflives `own` has put between `shared` and the present

    def __bool__(self) -> bool:
        return bool(self.shared or self.own)

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.shared, self.own) if part]

    @property
    def latest(self) -> Stream:
        """The newest stream, which has the width, the type and the device of the whole."""
        return self.parts[-1].stream

    @property
    def rows(self) -> int:
        return sum(part.stream.rows for part in self.parts)

    def map(self, change: Callable[[Stream], Stream]) -> Self:
        """This history with each stream changed, for example flushed or moved to another device."""

        def changed(part: Part | None) -> Part | None:
            return None if part is None else Part(change(part.stream), part.batches)

        return replace(self, shared=changed(self.shared), own=changed(self.own))

    def flushed(self, request: Request) -> Self:
        return self.map(lambda stream: stream.flushed(request))

    def whole(self, request: Request) -> Stream:
        """All the rows in one flushed stream."""
        *earlier, latest = (part.stream for part in self.flushed(request)._up_to_date().parts)
        return latest.merge(earlier[0], request) if earlier else latest

    def solve(self, request: Request) -> tuple[Fitted, bool, Self]:
        """As `Stream.solve`."""
        if self.shared and self.own:
            flushed = self.flushed(request)
            fitted, resolved, _ = flushed.whole(request).solve(request)
            return fitted, resolved, flushed
        fitted, resolved, stream = self.latest.solve(request)
        return fitted, resolved, self.map(lambda _: stream)

    def with_batch(
        self, rows: Rows, reader: str, request: Request, retention: Retention, device: Any
    ) -> Self:
        """With `rows` as that reader's next batch. `device` is the estimator's."""
        shared, own = self.shared, self.own
        # A stream that has no batch of this reader's was loaded, copied or forked. In a distributed
        # job, the other ranks may then hold it too.
        if own and not shared and reader not in own.batches and tracing.is_distributed():
            shared, own = own, None
        if shared and not own:
            own = Part(shared.stream.emptied(), {})
        number = max((x.batches[reader].stop for x in self.parts if reader in x.batches), default=0)
        batches = union(own.batches if own else {}, {reader: range(number, number + 1)})
        stream = with_rows(own.stream if own else None, rows, request, retention, device)
        own = Part(stream, batches)
        age = self.age
        if shared and retention.halflife:
            age += rows.counts()[1] / retention.halflife
        return type(self)(shared, own, age)

    def merge(self, other: Self, request: Request) -> Self:
        """The rows of both, in the place and type of this one.

        Plain streams are added up, whatever they hold. If either has been through `all_reduce`, a
        row that both hold counts once, as it does there.
        """
        if not (self and other):
            return self or other
        ours, theirs = self, other
        if self.shared or other.shared:
            ours, theirs = (x.contribution([self, other], i) for i, x in enumerate([self, other]))
        ours, theirs = ours._up_to_date(), theirs._up_to_date()

        def joined(a: Part | None, b: Part | None) -> Part | None:
            return a if b is None else (a or Part(self.latest.emptied(), {})).merge(b, request)

        return type(self)(joined(ours.shared, theirs.shared), joined(ours.own, theirs.own))

    def contribution(self, everyones: Sequence[Self], rank: int) -> Self:
        """What this rank must add to the others' so that each row of `everyones` counts once."""
        counted = _distinct(everyones)
        shared = self.shared if (rank, "shared") in counted else None
        own = self.own if (rank, "own") in counted else None
        if not shared:
            return type(self)(own=own)
        # Each rank has aged those rows by its own later ones. With the mean, ranks that read in
        # step get the same weights however often they have met.
        ages = [x.age for x in everyones if x.shared and x.shared.batches == shared.batches]
        return type(self)(shared, own, fmean(ages))

    def _up_to_date(self) -> Self:
        """With `age` applied to the weights of the shared rows."""
        if not (self.shared and self.age):
            return self
        aged = Part(self.shared.stream.aged(2.0**-self.age), self.shared.batches)
        return replace(self, shared=aged, age=0.0)


def union(a: Batches, b: Batches) -> Batches:
    """A history holds each reader's batches from the first on, so its runs leave no gap."""
    both = {x: range(min(a[x].start, b[x].start), max(a[x].stop, b[x].stop)) for x in a.keys() & b}
    return a | b | both


def _distinct(histories: Sequence[History]) -> set[tuple[int, str]]:
    """The rank and the name of some parts, which together hold each batch exactly once.

    The longest parts are taken first. A part whose batches have all been taken is a copy of one of
    them, or an earlier state of it.
    """
    parts = [
        (part.batches, rank, name)
        for rank, history in enumerate(histories)
        for name, part in (("shared", history.shared), ("own", history.own))
        if part
    ]
    taken: dict[str, list[range]] = defaultdict(list)
    chosen = set()
    for batches, rank, name in sorted(parts, key=lambda x: -_count(x[0])):
        repeated = sum(_overlap(run, x) for reader, run in batches.items() for x in taken[reader])
        if not repeated:
            chosen.add((rank, name))
            for reader, run in batches.items():
                taken[reader].append(run)
        elif repeated < _count(batches):
            raise ValueError(
                "Two of the models hold some of the same rows, each mixed with rows of its own, so "
                "they cannot be counted once. Call all_reduce over one group throughout, and let "
                "several ranks load one file only if it was saved right after all_reduce."
            )
    return chosen


def _count(batches: Batches) -> int:
    return sum(map(len, batches.values()))


def _overlap(a: range, b: range) -> int:
    return len(range(max(a.start, b.start), min(a.stop, b.stop)))
