"""From a file's name to its table. The content decides the format.

Pipes and compressed files are copied to plain files, which can be read more than once.
"""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError
from xopen import xopen

from .binary import open_npy
from .columns import listed
from .delimited import open_delimited
from .parquet import open_parquet
from .sheet import open_sheet
from .source import Source, check_size
from .spool import scratch_space

ZIP = b"PK\x03\x04"  # Every zip archive begins with these bytes, and so does an .xlsx workbook.


def open_table(options: Namespace, scratch: Path) -> Source:
    """The table in `options.file`. Any copies of it go in the folder `scratch`."""
    path = name = options.file
    if str(path) == "-":
        path, name = _save(_pieces(sys.stdin.buffer), scratch / "piped"), "standard input"
    elif not path.is_file():
        with open(path, "rb") as pipe:
            path = _save(_pieces(pipe), scratch / "piped")

    try:
        if _is_workbook(path):
            return open_sheet(path, options)
        if options.sheet:
            raise ValueError("It is not an .xlsx workbook, so it has no --sheet.")
        path = _unpacked(path, scratch / "unpacked")
        if not path.stat().st_size:
            raise ValueError("It is empty.")
        if _starts_with(path, b"\xd0\xcf\x11\xe0"):
            raise ValueError("It is an .xls or encrypted workbook. Save it as plain .xlsx or CSV.")
        for magic, opener in (b"PAR1\x15", open_parquet), (b"\x93NUMPY", open_npy):
            if _starts_with(path, magic):
                if options.skip_lines:
                    raise ValueError("It is not text, so it has no lines for --skip-lines.")
                return opener(path)
    except Exception as error:  # each library has its own errors for a damaged file
        if isinstance(error, OSError) and error.filename:
            raise
        cause = str(error)
        if isinstance(error, BadZipFile):
            cause = "It is a damaged workbook or archive."
        elif isinstance(error, CalamineError):
            cause = f"It is a damaged workbook, or its cells lie too far apart ({error})."
        raise ValueError(f"Cannot read {name}: {cause}") from error
    return open_delimited(path, options)


def _starts_with(path: Path, magic: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def _pieces(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read, 2**20), b"")


def _save(parts: Iterable[bytes], path: Path) -> Path:
    with scratch_space(), open(path, "wb") as file:
        file.writelines(parts)
    return path


def _unpacked(path: Path, copy: Path) -> Path:
    """`path` itself, or if it is compressed, a `copy` that is not."""
    if _starts_with(path, ZIP):
        with _only_member(path) as member:
            return _save(_within_limit(_pieces(member)), copy)
    # xopen goes by the content only if the file has no name, so it is opened by its descriptor.
    with open(os.open(path, os.O_RDONLY), "rb") as raw, xopen(raw, "rb", threads=0) as file:
        return path if file is raw else _save(_within_limit(_pieces(file)), copy)


def _is_workbook(path: Path) -> bool:
    if not _starts_with(path, ZIP):
        return False
    with ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        return "xl/workbook.xml" in archive.namelist()


def _only_member(path: Path) -> Any:
    with ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX" in n)]
        if len(names) != 1:
            raise ValueError(f"It holds {listed(names)}. Give one table, or an .xlsx workbook.")
        return archive.open(names[0])


def _within_limit(parts: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for part in parts:
        size += len(part)
        check_size(size)
        yield part
