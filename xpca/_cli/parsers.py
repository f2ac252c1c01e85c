"""Three ways from a chunk of text to an Arrow table, fastest first.

The first two return None for whatever they refuse or could read otherwise than the last.
"""

import re
from typing import Any

import pyarrow as pa
from pyarrow import csv

from .cells import MISSING
from .layout import misfit
from .lines import Chunk, records


def parse_plain(data: bytes, sep: str, decimal: str, names: list[str], numeric: list[str]) -> Any:
    """Polars is a third faster than Arrow, but lax about quotes, commas and short rows."""
    if b'"' in data or sep == " " or decimal != ".":
        return None
    import polars as pl

    schema: dict[str, Any] = dict.fromkeys(names, pl.String) | dict.fromkeys(numeric, pl.Float64)
    try:
        frame = pl.read_csv(data, has_header=False, separator=sep, quote_char=None, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    if frame[names[-1]].has_nulls():  # as a short or blank row leaves it
        return None
    table = frame.with_columns(pl.col(pl.String).fill_null("")).to_arrow()
    kinds = [(f.name, f.type if f.type == pa.float64() else pa.string()) for f in table.schema]
    return table.cast(pa.schema(kinds))


def parse_regular(
    data: bytes, sep: str, decimal: str, names: list[str], types: dict[str, Any]
) -> Any:
    """Arrow also takes quotes, decimal commas and words for missing values."""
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


def parse_any(chunk: Chunk, sep: str, names: list[str]) -> Any:
    """The csv module takes the rest, and knows the line of a fault. All cells stay strings."""
    rows, width = [], len(names)
    for line, cells in records(chunk.data.decode(), sep, chunk.line):
        if len(cells) < width or any(cells[width:]):
            raise misfit((line, cells), width)
        rows.append(cells)
    return pa.table([pa.array([row[i] for row in rows], pa.string()) for i in range(width)], names)
