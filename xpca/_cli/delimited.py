"""Delimited text: judged by its first lines, then parsed in chunks on several threads."""

import os
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa

from .layout import find_decimal, find_separator, find_table
from .lines import Chunk, chunks, detect_encoding, head, records
from .parsers import parse_any, parse_plain, parse_regular
from .source import Batch, Source, batch_height, distinct

CELL_SIZE = 4  # characters, at a low guess, to turn a count of cells into a length of text
LARGE = 2**26  # bytes from which importing Polars pays
THREADS = min(os.cpu_count() or 1, 6)


def open_delimited(path: Path, options: Namespace) -> Source:
    encoding = options.encoding or detect_encoding(path)
    start = head(path, encoding)
    sep = options.sep or find_separator(start)
    layout = find_table(start, sep, options.header)
    decimal = options.decimal or find_decimal(layout.columns, sep)
    names = distinct(layout.header or [""] * len(layout.columns))

    def read(numeric: list[str], others: list[str]) -> Iterator[Batch]:
        types = dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(others, pa.string())
        size = CELL_SIZE * len(names) * batch_height(len(names))
        plain = path.stat().st_size > LARGE and len(names) <= 1000

        def parse(chunk: Chunk) -> Batch:
            nonlocal plain
            table = parse_plain(chunk.data, sep, decimal, names, numeric) if plain else None
            if table is None:
                plain = False  # the chunks to come are likely to be the same
                table = parse_regular(chunk.data, sep, decimal, names, types)
            if table is None:
                table = parse_any(chunk, sep, names)
            return Batch(table, partial(_place, chunk, sep), chunk.done)

        return _map_ahead(parse, chunks(path, encoding, sep, layout.first, size))

    notes = {
        f"Read as {encoding}; if names look garbled, give --encoding": not options.encoding
        and not encoding.startswith("utf"),
        f"The table starts on line {layout.top}": layout.top > 1,
        "No header: the first row is data": not layout.header,
    }
    sample = dict(zip(names, layout.columns, strict=True))
    return Source(layout.header, sample, read, [n for n, holds in notes.items() if holds], decimal)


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
