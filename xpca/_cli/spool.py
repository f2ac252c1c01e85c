"""The checked table in temporary files, so that text is parsed once and memory does not grow."""

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from .._backends import HOST
from .columns import Plan


@dataclass
class Spool:
    plan: Plan
    file: IO[bytes]  # the features as rows of float64, with NaN for gaps until they are filled
    kept_file: IO[bytes]  # the columns that go along, as one Arrow stream for each block
    dropped_file: IO[bytes]  # the places of the rows that were dropped, one in a line
    heights: list[int] = field(default_factory=list)  # the rows of each block
    dropped: int = 0  # rows
    gaps: int = 0  # cells
    filled: bool = False
    least: Any = np.inf  # the range of each column
    greatest: Any = -np.inf
    dtype = np.dtype(np.float64)

    @classmethod
    def open(cls, plan: Plan, stack: ExitStack) -> "Spool":
        file, kept, dropped = (stack.enter_context(TemporaryFile()) for _ in range(3))  # noqa: SIM115
        return cls(plan, file, kept, dropped)

    def close(self) -> None:
        """Free the disk space early."""
        for file in self.file, self.kept_file, self.dropped_file:
            file.close()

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
            block = np.memmap(self.file, self.dtype, "r+", start * width * 8, (height, width))
            yield np.asarray(block)
            start += height

    def kept(self) -> Iterator[Any]:
        """An Arrow table for each block."""
        self.kept_file.seek(0)
        for _ in self.heights:
            yield pa.ipc.open_stream(self.kept_file).read_all()

    def append(self, values: Any, columns: list[Any]) -> None:
        kept = pa.table(columns, self.plan.kept)
        with scratch_space():
            self.file.write(np.ascontiguousarray(values).data)
            self.file.flush()
            with pa.ipc.new_stream(self.kept_file, kept.schema) as stream:
                stream.write(kept)
            self.kept_file.flush()
        self.heights.append(len(values))
        least, greatest = HOST.column_range(values)
        self.least, self.greatest = np.fmin(self.least, least), np.fmax(self.greatest, greatest)

    def drop(self, places: Iterable[str]) -> None:
        with scratch_space():
            for place in places:
                self.dropped_file.write(f"{place.partition(' ')[2]}\n".encode())
                self.dropped += 1

    def dropped_places(self) -> Iterator[str]:
        """The numbers of those lines or rows, or the names of those columns."""
        self.dropped_file.seek(0)
        return (line.decode().rstrip("\n") for line in self.dropped_file)

    def fill(self, values: Callable[[Any], Any]) -> None:
        """Put `values` of each block in its gaps."""
        for block in self.blocks():
            np.copyto(block, values(block), where=np.isnan(block))
        self.filled = True


@contextmanager
def scratch_space() -> Iterator[None]:
    """Name the temporary folder if it runs out of room."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = f"{error.strerror}. Set TMPDIR to a folder with room for the table"
        raise OSError(error.errno, advice, gettempdir()) from None


def progress(activity: str, total: float) -> Any:
    """A bar that shows only on a terminal, and only if the work takes a while."""
    look = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return tqdm(desc=activity, total=total, bar_format=look, disable=None, delay=0.5, leave=False)
