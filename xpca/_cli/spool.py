"""Spool: the checked table in temporary files, so text is parsed once and memory stays flat."""

import re
import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from tempfile import gettempdir
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from .cells import count_numbers, is_number, to_numbers
from .columns import EMPTY, TEXT, Plan
from .source import Batch, Source


@dataclass
class Spool:
    plan: Plan
    file: IO[bytes]  # the features as rows of float64, with NaN for gaps until they are filled
    kept_file: IO[bytes]  # the columns that go along, as one Arrow stream for each block
    heights: list[int] = field(default_factory=list)  # the rows of each block
    dropped: int = 0  # rows
    gaps: int = 0  # cells
    overlooked: list[str] = field(default_factory=list)  # numeric, though they did not start so
    dtype = np.dtype(np.float64)

    @property
    def rows(self) -> int:
        return sum(self.heights)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, len(self.plan.features)

    def __getitem__(self, key: Any) -> Any:
        """Slice the features, as PCA does an HDF5 dataset. One lasting map would fill memory."""
        return np.asarray(np.memmap(self.file, self.dtype, "r", shape=self.shape)[key])

    def blocks(self) -> Iterator[Any]:
        """The features, a writable block at a time. Its pages leave memory when it does."""
        start, width = 0, len(self.plan.features)
        for height in self.heights:
            yield np.memmap(self.file, self.dtype, "r+", start * width * 8, (height, width))
            start += height

    def kept(self) -> Iterator[Any]:
        """An Arrow table for each block."""
        self.kept_file.seek(0)
        for _ in self.heights:
            yield pa.ipc.open_stream(self.kept_file).read_all()

    def append(self, values: Any, kept: Any) -> None:
        try:
            self.file.write(np.ascontiguousarray(values).data)
            self.file.flush()
            with pa.ipc.new_stream(self.kept_file, kept.schema) as stream:
                stream.write(kept)
        except OSError as error:
            advice = f"{error.strerror}. Set TMPDIR to a folder with room for the table"
            raise OSError(error.errno, advice, gettempdir()) from None
        self.heights.append(len(values))


def load(spool: Spool, source: Source, options: Namespace) -> None:
    """Check every row of `source`, and add it to `spool`."""
    # Once glibc has freed a block this large it reuses memory, rather than fault in each batch's.
    np.empty(30 * 2**20, np.uint8)
    plan = spool.plan
    tallies = {name: np.zeros(2, int) for name in plan.ignored_as(TEXT, EMPTY)}
    last = None
    with progress("Reading", 1.0) as bar:
        for batch in source.read(plan.features, plan.ignored_as(EMPTY) + plan.kept):
            values = _values(batch, plan.features, source.decimal, bool(options.decimal))
            kept = batch.table.select(plan.kept)
            if not (finite := np.isfinite(values)).all():
                _refuse(batch, plan.features, values, options)
                if options.missing == "drop":
                    whole = finite.all(axis=1)
                    spool.dropped += int((~whole).sum())
                    values, kept = values[whole], kept.filter(whole)
                else:
                    spool.gaps += int((~finite).sum())
            if len(values):
                spool.append(values, kept)
            for name, tally in tallies.items():
                tally += count_numbers(_trimmed(batch.table[name]))
            bar.update(batch.done - bar.n)
            last = batch if len(batch.table) else last
    if last:
        _point_out_totals(last, plan.kept)
    spool.overlooked = [name for name, (n, filled) in tallies.items() if 2 * n >= filled > 0]


def column_means(spool: Spool) -> Any:
    counts = np.sum([(~np.isnan(block)).sum(axis=0) for block in spool.blocks()], axis=0)
    if not counts.all():
        raise ValueError(f"Column {spool.plan.features[counts.argmin()]} has no values to average.")
    return sum(np.nansum(block / counts, axis=0) for block in spool.blocks())


def fill_gaps(spool: Spool, means: Any) -> None:
    for block in spool.blocks():
        np.copyto(block, means, where=np.isnan(block))


def progress(activity: str, total: float) -> Any:
    """A bar that shows only on a terminal, and only if the work takes a while."""
    look = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return tqdm(desc=activity, total=total, bar_format=look, disable=None, delay=0.5, leave=False)


def _point_out_totals(batch: Batch, names: list[str]) -> None:
    for name in names:
        cell = (_trimmed(batch.table[name][-1:])[0].as_py() or "").lower()
        if re.fullmatch(r"((grand )?totals?|sum|mean|average):?", cell):
            place = batch.place(len(batch.table) - 1)
            message = f"{place} is labelled {cell!r} and was used as data. Remove it if it is not."
            warnings.warn(message, stacklevel=1)


def _trimmed(column: Any) -> Any:
    return pc.utf8_trim_whitespace(column.cast(pa.string()))


def _values(batch: Batch, features: list[str], decimal: str, grouped: bool) -> Any:
    """The features as rows of float64, with NaN where missing and inf where unreadable."""
    table = batch.table.select(features)
    if not len(table):
        return np.empty((0, len(features)))
    if any(kind != pa.float64() for kind in table.schema.types):
        table = pa.table([_as_float(c, decimal, grouped) for c in table.columns], features)
    parts = table.to_batches(1024)  # short enough to transpose within the cache
    return np.concatenate([part.to_tensor(null_to_nan=True).to_numpy() for part in parts])


def _as_float(column: Any, decimal: str, grouped: bool) -> Any:
    types = pa.types
    if types.is_floating(column.type) or types.is_integer(column.type) or column.type == pa.bool_():
        return column.cast(pa.float64(), safe=False)
    return to_numbers(_trimmed(column), decimal, grouped)


def _refuse(batch: Batch, features: list[str], values: Any, options: Namespace) -> None:
    """Stop at the first cell that is unreadable, or missing unless that is allowed."""
    bad = ~np.isfinite(values) if options.missing == "error" else np.isinf(values)
    if not bad.any():
        return
    row, column = divmod(int(bad.argmax()), len(features))
    if np.isinf(values[row]).any():
        column = int(np.isinf(values[row]).argmax())
    name = features[column]
    cell = str(batch.table[name][row].as_py()).strip()
    if np.isnan(values[row, column]):
        cause = "the value is missing. Fill it in, or give --missing drop or --missing mean."
    elif "inf" in cell.lower() and is_number(cell):
        cause = "the value is infinite. Fix the cell."
    elif len(features) > 1 and not np.isfinite(values[row]).any() and not is_number(cell):
        cause = f"{cell[:40]!r} is not a number. Remove this row if it holds units or headings."
    else:
        cause = f"{cell[:40]!r} is not a number. Fix the cell"
        if is_number(cell) and {".", ",", " ", "'"} & set(cell) and not options.decimal:
            cause += ", give --decimal . or --decimal , to name the decimal mark"
        cause += ", or --exclude the column." if options.command == "fit" else "."
    raise ValueError(f"{batch.place(row)}, column {name}: {cause}")
