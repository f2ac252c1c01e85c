"""Writing files: all of them or none, and never over an input."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .._files import replacing
from .source import distinct

STDOUT = Path("-")


@dataclass(frozen=True)
class OutputTable:
    """Columns of labels, followed by columns of numbers, and perhaps by one more label."""

    labels: list[str]
    names: list[str]
    rows: int
    blocks: Iterable[tuple[list[Any], Any]]  # Arrow columns, and NumPy rows
    signed: Collection[str] = ()  # label columns in which a leading minus is a number's sign
    last: Sequence[str] = ()  # its column comes after those of `labels` in the blocks

    @property
    def headings(self) -> list[str]:
        ours = [*self.names, *self.last]
        return distinct(ours + self.labels)[len(ours) :] + ours

    def around(self, labels: list[Any], numbers: Iterable[Any]) -> list[Any]:
        return [*labels[: len(self.labels)], *numbers, *labels[len(self.labels) :]]


Content = OutputTable | Callable[[Path], None]  # a table, or a function that writes a file


def check_targets(targets: list[Path], inputs: list[Path]) -> None:
    for i, target in enumerate(targets):
        folder = target.resolve().parent
        if any(_same(target, other) for other in targets[:i]):
            raise ValueError(f"{target} is given for two outputs. Give each its own name.")
        if target == STDOUT:
            continue
        if any(_same(target, path) for path in inputs):
            raise ValueError(f"{target} is an input, so it cannot be an output. Give another name.")
        if target.exists() and not target.is_file():
            raise ValueError(f"Cannot write {target}: an output must be a regular file.")
        if not folder.is_dir():
            raise ValueError(f"Cannot write {target}: the folder {folder} does not exist.")
        if not os.access(folder, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise ValueError(f"Cannot write {target}: permission denied.")


def check_table_formats(*paths: Path) -> None:
    for path in paths:
        if path.suffix.lower() not in ("", ".csv", ".txt", *_WRITERS):
            raise ValueError(f"Cannot write {path}. Name it .csv, .tsv, .parquet or .npy.")


def _same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def write_all(contents: dict[Path, Content]) -> None:
    """The files take their places once all are complete. Standard output comes after them."""
    printed = contents.pop(STDOUT, None)
    with ExitStack() as stack:
        for path, content in contents.items():
            draft = stack.enter_context(replacing(path))  # the latest one names a failure
            if isinstance(content, OutputTable):
                with open(draft, "wb") as file:
                    _WRITERS.get(path.suffix.lower(), _write_text)(file, content)
            else:
                content(draft)
            with open(draft, "r+b") as file:  # a full disk may show only now
                os.fsync(file.fileno())
    if isinstance(printed, OutputTable):
        try:
            _write_text(sys.stdout.buffer, printed)
            sys.stdout.buffer.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, "standard output") from None


def _write_npy(file: IO[bytes], table: OutputTable) -> None:
    shape = table.rows, len(table.names)
    header = {"descr": np.dtype(float).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    file.writelines(np.ascontiguousarray(block, float).data for _, block in table.blocks)


def _write_parquet(file: IO[bytes], table: OutputTable) -> None:
    headings = table.headings
    parts = (pa.table(table.around(labels, x.T.copy()), headings) for labels, x in table.blocks)
    first = next(parts)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write(first)
        for part in parts:
            writer.write(part)


def _write_text(file: IO[bytes], table: OutputTable, sep: str = ",") -> None:
    """Arrow's own writer quotes every label, and takes long over each column of a wide table."""
    file.write(f"{sep.join(_as_cells(pa.array(table.headings)).to_pylist())}\n".encode())
    for labels, block in table.blocks:
        numbers = pa.array(block.ravel()).cast(pa.string())
        rows = pa.ListArray.from_arrays(np.arange(0, block.size + 1, block.shape[1]), numbers)
        signed = (name in table.signed for name in [*table.labels, *table.last])
        cells = table.around(list(map(_as_cells, labels, signed)), [pc.binary_join(rows, sep)])
        lines = pc.binary_join_element_wise(*cells, sep)
        file.write("\n".join([*lines.to_pylist(), ""]).encode())


def _as_cells(column: Any, signed: bool = False) -> Any:
    """Quote what needs it, and put an apostrophe before what a spreadsheet would run."""
    cells = column.cast(pa.string()).fill_null("")
    if column.type == pa.string():
        defused = pc.replace_substring_regex(cells, r"^(\s*[-=+@])", r"'\1")
        sign = pc.and_(pc.match_substring_regex(cells, r"^\s*-[\d.]+$"), signed)
        cells = pc.if_else(sign, cells, defused)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[,;\t"\r\n]'), quoted, cells)


_WRITERS: dict[str, Callable[[IO[bytes], OutputTable], None]] = {
    ".npy": _write_npy,
    **dict.fromkeys([".parquet", ".pq"], _write_parquet),
    **dict.fromkeys([".tsv", ".tab"], lambda file, table: _write_text(file, table, "\t")),
}
