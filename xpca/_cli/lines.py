"""Reading text in chunks of whole records, each of which knows its first line's number.

The text is decoded and turned into UTF-8, which is all that Arrow's parser takes.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import TextIOWrapper
from itertools import islice
from pathlib import Path

import numpy as np
import webencodings
from chardetng_py import EncodingDetector

from .parser import COMMENT_MARK
from .quotes import check_quote, resolve_quotes
from .source import SAMPLE_ROWS

MAX_LINE = 2**26  # characters


@dataclass(frozen=True)
class Chunk:
    data: bytes  # UTF-8 without byte order marks, in lines that end in \n
    line: int  # the first
    done: float  # the share of the file read so far


def detect_encoding(path: Path) -> str:
    """The encoding that a browser would take: that of the byte order mark, or Firefox's guess."""
    with open(path, "rb") as file:
        start = file.read(2**18)
    detector = EncodingDetector()
    detector.feed(start, last=False)
    label = detector.guess(tld=None, allow_utf8=True).replace("cp874", "windows-874")  # on the web
    text, encoding = webencodings.decode(start, label)
    if text.count("\0", 0, 4096) > 2:  # a label may have a stray one
        raise ValueError("The file is not text, Parquet or .npy. If it is text, give --encoding.")
    return encoding.codec_info.name


def head(path: Path, encoding: str, skip: Sequence[range]) -> bytes:
    """Enough lines to find the layout: SAMPLE_ROWS short ones, 40 long or 10 very long."""
    data, count, plain = b"", 0, 0
    for chunk in _whole_lines(path, encoding, skip, 2**16):
        ends = [line.end() for line in islice(re.finditer(rb".+\n", chunk.data), SAMPLE_ROWS)]
        data += chunk.data[: ends[-1]] if len(ends) == SAMPLE_ROWS else chunk.data
        count += len(ends)
        # Comments say nothing of the table, so only the other lines count here.
        plain += len(re.findall(f"(?m)^(?!{COMMENT_MARK}).".encode(), chunk.data))
        enough = plain >= (40 if len(data) < 2**20 else 10) or count >= SAMPLE_ROWS
        if enough or len(data) > 2 * MAX_LINE:
            break
    return data


def chunks(
    path: Path, encoding: str, skip: Sequence[range], sep: str, size: int, as_is: bool
) -> Iterator[Chunk]:
    """About `size` characters at a time, never cut inside quotes."""
    runs = _whole_lines(path, encoding, skip, size)
    for run in runs:
        data, at, at_end = run.data, 0, False
        while True:
            data, at = resolve_quotes(data, sep, at, at_end=at_end, as_is=as_is)
            if at == len(data):
                break
            check_quote(data, sep, at, run.line + data.count(b"\n", 0, at), at_end=at_end)
            if len(data) - at <= MAX_LINE and (more := next(runs, None)):
                data += more.data
            else:
                at_end = True
        yield Chunk(data, run.line, run.done)


def _whole_lines(path: Path, encoding: str, skip: Sequence[range], size: int) -> Iterator[Chunk]:
    """The lines in `skip` come out blank, so that the others keep their numbers."""
    total, line = path.stat().st_size, 1
    # Bad bytes get through the decoder and fail in `encode`, where their line is known.
    with open(path, "rb") as raw, TextIOWrapper(raw, encoding, "surrogateescape") as file:
        try:
            while text := file.read(size):
                rest = file.readline(MAX_LINE)
                if len(rest) == MAX_LINE:
                    line += text.count("\n")
                    raise ValueError(f"line {line} is longer than the limit of {MAX_LINE:,}.")
                text = "".join([text, rest, "" if rest.endswith("\n") else "\n"])
                if any(lines.stop > line for lines in skip):
                    numbered = enumerate(text.split("\n"), line)
                    text = "\n".join("" if any(i in r for r in skip) else t for i, t in numbered)
                data = text.replace("\ufeff", "").encode()
                yield Chunk(data, line, raw.tell() / total)
                line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        except UnicodeError as error:
            if isinstance(error, UnicodeEncodeError):
                line += error.object.count("\n", 0, error.start)
            message = f"line {line} is not {encoding} text. Give the right --encoding."
            raise ValueError(message) from None
