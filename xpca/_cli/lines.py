"""Text as runs of whole records that know their line numbers."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import chardet
import numpy as np

from .source import SAMPLE_ROWS

MAX_LINE = 2**26
Record = tuple[int, list[str]]  # the line it starts on, and its cells


@dataclass(frozen=True)
class Chunk:
    data: bytes  # UTF-8, with \n line ends
    line: int  # the first
    done: float  # the share of the file read so far


def detect_encoding(path: Path) -> str:
    with open(path, "rb") as file:
        name = chardet.detect(file.read(2**18))["encoding"]
    if not name:
        raise ValueError(f"{path} is not text, Parquet or .npy. If it is text, give --encoding.")
    return "utf-8" if name == "ascii" else codecs.lookup(name).name  # accents may come later


def head(path: Path, encoding: str) -> str:
    """Enough lines to judge by: many short ones, or a few long ones."""
    data = b""
    for chunk in _whole_lines(path, encoding, 2**16):
        data += chunk.data
        if data.count(b"\n") > 40 or len(data) > 2**24:
            break
    return b"\n".join(data.split(b"\n", SAMPLE_ROWS)[:SAMPLE_ROWS]).decode()


def chunks(path: Path, encoding: str, sep: str, first: int, size: int) -> Iterator[Chunk]:
    """About `size` bytes at a time from line `first` on, never cut inside quotes."""
    s = re.escape(sep) + (r"\t" if sep == " " else "")
    plain = rf'[^"]++|(?<=[^{s}\n])(?<![{s}] )"'  # the mark in 5" opens nothing
    quoted = rf'"(?:[^"]++|"")*+"(?=[ {s}\n]|\Z)|"[^"\n]*+"(?!")'
    closed = re.compile(f"(?:{plain}|{quoted})*+".encode())

    runs = _whole_lines(path, encoding, size)
    for run in runs:
        skipped = max(first - run.line, 0)
        data, line = b"".join(run.data.split(b"\n", skipped)[skipped:]), run.line + skipped
        end = 0 if b'"' in data else len(data)
        while (end := closed.match(data, end).end()) < len(data):  # type: ignore[union-attr]
            more = next(runs, None)
            if not more or len(data) - end > MAX_LINE:
                line += data.count(b"\n", 0, end)
                raise ValueError(f"line {line}: a quotation mark opens a cell but never closes.")
            data += more.data
        if data:
            yield Chunk(data, line, run.done)


def _whole_lines(path: Path, encoding: str, size: int) -> Iterator[Chunk]:
    # Bad bytes get through the decoder and fail in `encode`, where their line is known.
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    lines = io.IncrementalNewlineDecoder(decoder, translate=True)
    total, line, rest, ended = path.stat().st_size, 1, b"", False
    with open(path, "rb") as file:
        while not ended:
            data = file.read(max(size, len(rest)))
            ended = not data
            ready = encoding == "utf-8" and lines.getstate() == (b"", 0)
            if not (ready and data.isascii() and b"\r" not in data):
                try:
                    data = lines.decode(data, ended).replace("\ufeff", "").encode()
                except UnicodeError as error:
                    if isinstance(error, UnicodeEncodeError):
                        line += error.object.count("\n", 0, error.start)
                    raise ValueError(
                        f"line {line} is not {encoding} text. Give the right --encoding."
                    ) from None
            cut = data.rfind(b"\n") + 1
            if len(rest) + (data.find(b"\n") if cut else len(data)) > MAX_LINE:
                raise ValueError(f"line {line} is longer than the limit of {MAX_LINE:,} bytes.")
            if cut or ended:
                whole, rest = rest + memoryview(data)[: None if ended else cut], data[cut:]
                yield Chunk(whole, line, file.tell() / total)
                line += int(np.count_nonzero(np.frombuffer(whole, np.uint8) == ord("\n")))
            else:
                rest += data


def records(text: str, sep: str, first: int = 1) -> Iterator[Record]:
    """The rows that are not blank, without their cells' padding. A space means any run of them."""
    csv.field_size_limit(MAX_LINE)
    lines = io.StringIO(text)
    aligned = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(aligned if sep == " " else lines, delimiter=sep, skipinitialspace=True)
    line = first
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield line, cells
        line = first + reader.line_num
