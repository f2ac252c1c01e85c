"""Putting rows together in memory: small batches into larger ones, or a sample of a table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from .._backends import Array
from .dense import DenseRows
from .rows import Rows
from .stored import StoredRows


def joined(parts: Sequence[Rows]) -> Rows:
    """One copy of several parts, with their weights. They must be all dense or all sparse."""
    first, arrays = parts[0], [part.array for part in parts]
    backend, xp, weights = first.backend, first.backend.xp, None
    with backend.exact():
        array = first.array.stack(arrays) if first.sparse else xp.concat(arrays)
        if any(part.weights is not None for part in parts):
            weights = xp.concat([_weights_or_ones(part) for part in parts])
    return replace(first, array=array, weights=weights, samples=tuple(array.shape[:1]), start=0)


def copies(batch: Rows) -> list[Rows]:
    """Copies of the batch's parts, since a loader may fill the same buffer with its next batch."""
    return [joined([part]) for part in batch.parts()]


def gathered(batches: Iterable[Rows], least: int, *, copy: bool) -> Iterator[Rows]:
    """The batches, with neighbours of one type joined until they have at `least` so many rows."""
    pending: list[Rows] = []
    count = 0

    def flush() -> Rows:
        nonlocal pending, count
        parts, pending, count = pending, [], 0
        return joined(parts)

    for batch in batches:
        small = batch.shape[0] < least
        if pending and not (small and _are_alike(pending[0], batch)):
            yield flush()
        if not small:
            yield batch
            continue
        pending += copies(batch) if copy else batch.parts()
        count += batch.shape[0]
        if count >= least:
            yield flush()
    if pending:
        yield flush()


def taken(rows: Rows, indices: Array) -> Rows:
    """The rows at those ascending `indices`, which are on the host. Sparse rows stay sparse."""
    n, d = rows.shape
    parts: Iterable[Rows]
    # One more call to a file takes about as long as reading 2**16 entries from it.
    are_far_apart = n * d > 2**16 * len(indices)
    if isinstance(rows, StoredRows) and not rows.sparse and are_far_apart:
        parts = (rows.part(slice(i, i + 1)) for i in indices.tolist())
    else:
        rows.begin_pass()
        parts = rows.parts()

    pieces = []
    for part in parts:
        start, stop = np.searchsorted(indices, [part.start, part.start + part.shape[0]])
        if start < stop:
            pieces.append(_picked(part, indices[start:stop] - part.start))
    if len({piece.sparse for piece in pieces}) > 1:
        pieces = [_densified(piece) for piece in pieces]
    return replace(joined(pieces), progress=None)


def in_memory(rows: Rows) -> Rows:
    """A copy of all of them, which keeps one order and is quick to read again."""
    return taken(rows, np.arange(rows.counted().shape[0]))


def _weights_or_ones(part: Rows) -> Array:
    backend = part.backend
    if part.weights is None:
        return backend.xp.ones(part.shape[0], dtype=backend.double, device=backend.device)
    return part.weights


def _are_alike(a: Rows, b: Rows) -> bool:
    return a.sparse == b.sparse and a.array.dtype == b.array.dtype


def _picked(part: Rows, indices: Array) -> Rows:
    backend, index = part.backend, part.backend.asarray(indices)
    array = part.array.take(index) if part.sparse else backend.xp.take(part.array, index, axis=0)
    return replace(part, array=array)


def _densified(part: Rows) -> Rows:
    array = part.block(slice(0, part.shape[0]), part.dtype).dense()
    return part.held_as(DenseRows, array=array, density=None)
