"""Delimited text. Arrow reads the regular stretches, and the csv module any others."""

import os
import re
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv

from .cells import MISSING
from .layout import find_decimal, find_separator, find_table, misfit
from .lines import Chunk, chunks, detect_encoding, open_text, read_line, records
from .source import SAMPLE_ROWS, Batch, Source, batch_height, distinct

CELL_SIZE = 4  # characters, at a low guess, to turn a count of cells into a length of text
THREADS = min(os.cpu_count() or 1, 6)


def open_delimited(path: Path, options: Namespace) -> Source:
    encoding = options.encoding or detect_encoding(path)
    head = _head(path, encoding)
    sep = options.sep or find_separator(head)
    layout = find_table(head, sep, options.header)
    decimal = options.decimal or find_decimal(layout.columns, sep)
    names = distinct(layout.header or [""] * len(layout.columns))

    def read(numeric: list[str], others: list[str]) -> Iterator[Batch]:
        types = dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(others, pa.string())
        size = CELL_SIZE * len(names) * batch_height(len(names))

        def parse(chunk: Chunk) -> Batch:
            table = _parse_quickly(chunk.data, sep, decimal, names, types)
            if table is None:
                table = _parse_carefully(chunk, sep, names).select(list(types))
            return Batch(table, partial(_place, chunk, sep), chunk.done)

        return _map_ahead(parse, chunks(path, encoding, sep, layout.first, size))

    notes = {
        f"Encoding: {encoding}": not options.encoding and not encoding.startswith("utf"),
        f"The table starts on line {layout.top}": layout.top > 1,
        "No header: the first row is data": not layout.header,
    }
    sample = dict(zip(names, layout.columns, strict=True))
    return Source(layout.header, sample, read, [n for n, holds in notes.items() if holds], decimal)


def _head(path: Path, encoding: str) -> str:
    """Enough lines to judge by: many short ones, or a few long ones."""
    lines, size = [], 0
    with open_text(path, encoding) as file:
        for line in islice(iter(partial(read_line, file), ""), SAMPLE_ROWS):
            lines.append(line)
            size += len(line)
            if size > (2**17 if len(lines) > 10 else 2**25):
                break
    head = "".join(lines)
    if bad := re.search("[\udc80-\udcff]", head):
        line_number = head.count("\n", 0, bad.start()) + 1
        raise ValueError(f"line {line_number} is not {encoding} text. Give --encoding.")
    return head


def _parse_quickly(
    data: bytes, sep: str, decimal: str, names: list[str], types: dict[str, Any]
) -> Any:
    """The table, or None if Arrow refuses the text or could read it otherwise than `records`."""
    quoted = b'"' in data
    if quoted and (sep == " " or f'{sep} "'.encode() in data):
        return None
    if sep == " ":
        data = b"\n".join(b" ".join(line.split()) for line in data.split(b"\n"))
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=sep, newlines_in_values=quoted),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(MISSING),
                decimal_point=decimal,
            ),
        )
    except pa.ArrowInvalid:
        return None
    blank_row = rf'\n[{re.escape(sep)} \t"]+\n'.encode()
    return None if table[0].null_count and re.search(blank_row, b"\n%b\n" % data) else table


def _parse_carefully(chunk: Chunk, sep: str, names: list[str]) -> Any:
    """Every column as strings."""
    rows, width = [], len(names)
    for line, cells in records(chunk.data.decode(), sep, chunk.line):
        if len(cells) < width or any(cells[width:]):
            raise misfit((line, cells), width)
        rows.append(cells)
    return pa.table([pa.array([row[i] for row in rows], pa.string()) for i in range(width)], names)


def _place(chunk: Chunk, sep: str, row: int) -> str:
    line, _ = next(islice(records(chunk.data.decode(), sep, chunk.line), row, None))
    return f"line {line}"


def _map_ahead(parse: Callable[[Chunk], Batch], parts: Iterable[Chunk]) -> Iterator[Batch]:
    """`map` on threads. Unlike `Executor.map`, it holds only a few chunks at a time."""
    pending: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for chunk in parts:
            pending.append(pool.submit(parse, chunk))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
