"""Batches that are made afresh for each pass, by a function or by something like a DataLoader.

A pass may run a neural network, so none is wasted: the one that shows the first batch is kept for
the first that is needed. The rows are counted as it goes, and may come in another order next time.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain, count
from typing import Any

import numpy as np

from .._backends import Backend, to_host, tracing
from .._threads import SharedSetting
from .batches import (
    NO_ROWS,
    BatchRows,
    ReadBatch,
    blaming_batch,
    check_alike,
    joined_samples,
    one_batch,
    one_pass_over,
)
from .fingerprint import Fingerprint, RandomProjection
from .joining import copies, gathered, joined
from .labels import more_telling
from .rows import Rows, total

END = object()


def open_loader(source: Any, read: ReadBatch) -> Rows:
    if isinstance(source, Iterator):
        raise TypeError(
            f"X is a {type(source).__name__}, which can be read only once. Pass a function that "
            "makes it afresh, as in lambda: (f(x) for x in loader), or fit an IncrementalPCA."
        )
    loader = _Loader(source, read)
    return loader.first.held_as(LoaderRows, array=loader, source="loader")


class LoaderRows(BatchRows):
    """Until a pass has ended, `shape` counts only the rows of the first batch."""

    def exact(self, backend: Backend | None = None) -> AbstractContextManager[Any]:
        """Passes leave this context while the user's code makes a batch."""
        self.array.worker = backend or self.backend
        return self.array.settings

    def begin_pass(self) -> None:
        super().begin_pass()
        if self.progress is not None and self.array.fingerprint is None:
            self.progress.total = None

    def counted(self) -> Rows:
        if self.array.fingerprint is None:
            self.reduce(lambda part: 0, total)
        return replace(self, samples=joined_samples(self.shape[0], self.array.inner_shapes))

    def if_reordered(self, report: Callable[[], None]) -> None:
        """Have `report` called at the end of the first pass whose order is new."""
        self.array.report_reordering = report

    def if_fewer_than(self, most: int) -> Rows | None:
        """All the rows in memory, if there are so few. Either way, looking costs no pass."""
        if self.array.look_ahead(most):
            return None
        self.begin_pass()
        return joined(list(self.parts()))


class _Loader:
    """The `array` of `LoaderRows`. It makes the passes, and remembers what they have shown."""

    def __init__(self, source: Any, read: ReadBatch) -> None:
        self.source, self.read = source, read
        self.settings = SharedSetting(self._settings)
        self.inner_shapes: set[tuple[int, ...]] = set()
        self.projection: RandomProjection | None = None
        self.fingerprint: Fingerprint | None = None  # of the first pass
        self.report_reordering: Callable[[], None] | None = None
        self.failure: BaseException | None = None

        batches = self._read_each()
        if (first := next(batches, None)) is None:
            raise ValueError(NO_ROWS)
        self.first, self.shape, self.dtype = first, first.shape, first.array.dtype
        self.worker = first.backend  # Its settings hold during a pass.
        self.begun: Iterator[Rows] | None = chain([first], batches)  # a pass that is under way

    def batches(self, least: int) -> Iterator[Rows]:
        """One pass, which is compared with the first."""
        seen, sums, batches = 0, 0, self._pass()
        for batch in gathered(batches, least, copy=True):
            with batch.backend.exact():
                self.projection = self.projection or RandomProjection.like(next(batch.parts()))
                sums = sums + self.projection.sums(batch, seen)
            seen += batch.shape[0]
            yield batch
        self._compare(Fingerprint(seen, *(to_host(sums) if seen else (0, 0, 0))))

    def look_ahead(self, rows: int) -> bool:
        """Whether there are at least so many. Those that were read are kept for the next pass."""
        held: list[Rows] = []
        batches = self._pass()
        for batch in batches:
            rows -= batch.shape[0]
            if rows <= 0:
                self.begun = chain(held, [batch], batches)
                return True
            held += copies(batch)
        self.begun = iter(held)
        return False

    def _pass(self) -> Iterator[Rows]:
        batches, self.begun = self.begun or self._read_each(self.first), None
        return batches

    def _read_each(self, first: Rows | None = None) -> Iterator[Rows]:
        with self._users_turn():
            items = one_pass_over(self.source)
        for number in count():
            with self._users_turn():
                if (item := next(items, END)) is END:
                    return
            with blaming_batch(number):
                batch = self.read(one_batch(item))
                if not batch.shape[0]:
                    continue
                first = first or batch
                check_alike(first, batch)
                _check_form(first, batch)
            self.inner_shapes.add(batch.samples[1:])
            yield batch

    @contextmanager
    def _settings(self) -> Iterator[None]:
        with tracing.paused(self.first.origin.empty), self.worker.exact():
            yield

    @contextmanager
    def _users_turn(self) -> Iterator[None]:
        """The context for the user's code, which runs under their own settings, such as autocast.

        Its errors are final, even those that look like a reason to try with less memory.
        """
        if self.failure:
            raise self.failure
        with self.settings.suspended():
            try:
                yield
            except Exception as error:
                self.failure = error
                raise

    def _compare(self, latest: Fingerprint) -> None:
        first = self.fingerprint = self.fingerprint or latest
        self.shape = first.rows, self.shape[1]
        assert self.projection
        changed, reordered = self.projection.compare(first, latest)
        if not latest.rows:
            raise ValueError(NO_ROWS)
        if changed:
            how = "other values" if latest.rows == first.rows else f"{latest.rows:,} rows"
            raise ValueError(
                f"The batches changed: the first pass gave {first.rows:,} rows, and a later one "
                f"gave {how}. Every pass must give the same rows, in any order. Turn off random "
                "augmentation, dropout and drop_last, or fit an IncrementalPCA, which reads once."
            )
        if reordered and (report := self.report_reordering):
            self.report_reordering = None
            report()


def _form(rows: Rows) -> str:
    eps = max(np.max(rows.input_eps), rows.backend.eps(rows.dtype))
    return f"{'sparse' if rows.sparse else 'dense'}, with a precision of {eps:.0e}"


def _check_form(first: Rows, batch: Rows) -> None:
    """Unlike a list, a loader cannot be searched for the form and names that suit every batch."""
    if _form(batch) != _form(first) or batch.dtype != first.dtype:
        raise ValueError(
            f"A batch of type {batch.array.dtype} is {_form(batch)}, but the first is "
            f"{_form(first)}. Convert all of them to one type and form."
        )
    if more_telling(first.names, batch.names) != first.names:
        raise ValueError("A batch has labelled columns, but the first has not. Label all or none.")
