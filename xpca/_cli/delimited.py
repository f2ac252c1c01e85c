"""Delimited text, such as CSV. Its first lines give the layout, and threads parse it in chunks.

Arrow converts a chunk of regular numbers in one step. Any other chunk is split into cells first,
which are then read as numbers.
"""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .._threads import map_ahead
from .cells import Cells, to_matrix, to_numbers, trimmed
from .columns import IDENTIFIER
from .layout import find_decimal, find_separator, find_table, misfit
from .lines import Chunk, chunks, detect_encoding, head
from .parser import Records, convert, split
from .quotes import resolve_quotes
from .source import FileBatch, Source, batch_height

# Up to this many columns, a chunk has enough rows to repay Arrow's cost for each column.
NARROW = 2000


def open_delimited(path: Path, options: Namespace) -> Source:
    encoding = options.encoding or detect_encoding(path)
    start = head(path, encoding, options.skip_lines)
    if not start.strip():
        raise ValueError("The file has no rows of data.")
    split_at = cache(lambda sep: split(resolve_quotes(start, sep, at_end=True, as_is=True)[0], sep))
    sep = options.sep or find_separator(start, split_at)
    quoted_lines = rb'(?:[^"\n]*+\n)?(?:"(?:[^"\n]|"")*+"[,;]*\n+)++'  # perhaps below a header
    if re.fullmatch(quoted_lines, start) and not split_at(sep).cells.number.any():
        raise ValueError("Each line is one quoted cell. Remove the quotation marks around them.")
    layout = find_table(split_at(sep), sep, options)
    decimal = options.decimal or find_decimal(layout.sample, sep)
    width = layout.sample.at.shape[1]

    def parse(features: list[int], others: list[int], chunk: Chunk) -> FileBatch:
        rows, table = cache(partial(_rows, chunk, sep, width, layout.labelled)), None
        if width <= NARROW:
            types = dict.fromkeys(features, pa.float64()) | dict.fromkeys(others, pa.string())
            table = convert(chunk.data, sep, decimal, width, types)
        if table:
            values = to_matrix(table.select(range(len(features))))
            columns = [
                trimmed(column.combine_chunks()) for column in table.columns[len(features) :]
            ]
        if not table or np.isnan(values).all(axis=1).any():  # that row may be blank, or a comment
            cells = rows().grid(width)
            values = to_numbers(cells[:, features].flat(), decimal, bool(options.decimal))
            values = values.reshape(-1, len(features))
            columns = [cells[:, j].flat() for j in others]

        @cache
        def lines() -> Any:
            text = chunk.data.lstrip(b"\n")
            if text.rstrip(b"\n").count(b"\n") + 1 != len(values):
                return rows().lines
            return chunk.line + len(chunk.data) - len(text) + np.arange(len(values))  # no split

        def written() -> Cells:
            return rows().grid(width)[:, features]

        return FileBatch(values, columns, written, lambda i: f"line {lines()[i]}", chunk.done)

    def read(features: list[int], others: list[int]) -> Iterator[FileBatch]:
        skip = [range(1, layout.first), *options.skip_lines]
        # Arrow has a fixed cost for each column of a chunk, so a narrow table gets long chunks. A
        # wide one is split into cells, which takes several times the text's memory, so gets short
        # ones.
        characters_per_cell = 12 if width <= NARROW else 4
        size = characters_per_cell * width * batch_height(width)
        parts = chunks(path, encoding, skip, sep, size, options.as_is)
        threads = min(os.cpu_count() or 1, 6)  # More would wait for the one that reads the file.
        return map_ahead(partial(parse, features, others), parts, threads)

    notes = []
    if not options.encoding and not encoding.startswith("utf"):
        notes.append(f"Read as {encoding}; if names look garbled, give --encoding")
    left_out = {"column1": IDENTIFIER} if layout.has_words else {}
    return Source(layout.header, layout.sample, read, notes + layout.notes, left_out)


def _rows(chunk: Chunk, sep: str, width: int, labelled: bool) -> Records:
    rows = split(chunk.data, sep, chunk.line).without_comments(width, labelled)
    misfits = list(rows[~rows.fitting(width)][:1])
    if misfits:
        raise misfit(misfits[0], width)
    return rows
