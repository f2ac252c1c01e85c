"""Pipes and compressed files, copied to plain files that can be read more than once."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pyarrow as pa

from .columns import listed
from .spool import scratch_space

MAX_UNPACKED = 2**30  # bytes; without a limit, a small file could fill the disk
ZIP = b"PK\x03\x04"


def starts_with(path: Path, magic: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def pieces(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read, 2**20), b"")


def save(parts: Iterable[bytes], path: Path) -> Path:
    with scratch_space(), open(path, "wb") as file:
        file.writelines(parts)
    return path


def unpacked(path: Path, copy: Path) -> Path:
    """`path` itself, or if it is compressed, a `copy` that is not."""
    openers: dict[bytes, Callable[[Path], Any]] = {
        b"\x1f\x8b": gzip.open,
        b"\xfd7zXZ": lzma.open,
        b"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
        ZIP: _only_member,
        **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    }
    for magic, opener in openers.items():
        if starts_with(path, magic):
            with opener(path) as file:
                return save(_within_limit(pieces(file)), copy)
    return path


def is_workbook(path: Path) -> bool:
    if not starts_with(path, ZIP):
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
        check_size(size := size + len(part))
        yield part


def check_size(size: int) -> None:
    if size > MAX_UNPACKED:
        raise ValueError(
            f"It unpacks to more than the limit of {MAX_UNPACKED / 2**30:g} GiB. "
            "Unpack it, or export it as CSV, first."
        )
