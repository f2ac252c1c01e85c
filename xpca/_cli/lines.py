"""Text as runs of whole records that know their line numbers."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import charset_normalizer
import numpy as np

MAX_LINE = 2**26
Record = tuple[int, list[str]]  # the line it starts on, and its cells


@dataclass(frozen=True)
class Chunk:
    data: bytes  # UTF-8, with \n line ends
    line: int
    done: float


def detect_encoding(path: Path) -> str:
    with open(path, "rb") as file:
        head = file.read(2**18)
        head += b"" if b"\0" in head else file.readline(MAX_LINE)  # to end on a whole character
    if not (match := charset_normalizer.from_bytes(head, preemptive_behaviour=False).best()):
        raise ValueError(
            f"{path} is not text, Parquet or .npy. Export it as CSV; if it is text, give --encoding."
        )
    return "utf_8" if match.encoding == "ascii" else match.encoding


def open_text(path: Path, encoding: str) -> TextIO:
    """The file past any byte-order mark. Bad bytes are let through, to be reported by line."""
    file = open(path, encoding=encoding, errors="surrogateescape")  # noqa: SIM115
    if file.read(1) != "\ufeff":
        file.seek(0)
    return file


def read_line(file: TextIO) -> str:
    line = file.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise ValueError(f"A line is longer than the limit of {MAX_LINE:,} characters.")
    return line


def chunks(path: Path, encoding: str, sep: str, first: int, size: int) -> Iterator[Chunk]:
    """About `size` characters at a time from line `first` on, never cut inside quotes."""
    # A quote opens a cell only at its start: the one in 5" is plain text.
    s = re.escape(sep) + (r"\t" if sep == " " else "")
    closed = re.compile(
        rf'(?:[^"]++|(?<=[^{s}\n])(?<![{s}] )"|"(?:[^"]++|"")*+"(?=[ {s}\n]|\Z)|"[^"\n]*+"(?!"))*+'
    )
    total, line = path.stat().st_size, first
    with open_text(path, encoding) as file:
        for _ in range(first - 1):
            read_line(file)
        while text := file.read(size) + read_line(file):
            end = 0 if '"' in text else len(text)
            while (end := closed.match(text, end).end()) < len(text):  # type: ignore[union-attr]
                more = file.read(size) + read_line(file)
                if not more or len(text) - end > MAX_LINE:
                    line += text.count("\n", 0, end)
                    raise ValueError(
                        f"line {line}: a quotation mark opens a cell but never closes."
                    )
                text += more
            try:
                data = text.encode()
            except UnicodeEncodeError as error:
                line += text.count("\n", 0, error.start)
                raise ValueError(f"line {line} is not {encoding} text. Give --encoding.") from None
            yield Chunk(data, line, file.buffer.tell() / total)
            line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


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
