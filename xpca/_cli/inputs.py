"""From a file's name to its table. The content decides the format."""

import sys
from argparse import Namespace
from pathlib import Path
from zipfile import BadZipFile

from .binary import open_npy, open_parquet
from .delimited import open_delimited
from .sheet import open_sheet
from .source import Source
from .unpack import is_workbook, pieces, save, starts_with, unpacked

BINARY = {b"PAR1\x15": open_parquet, b"\x93NUMPY": open_npy}
OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


def open_table(options: Namespace, scratch: Path) -> Source:
    """The table in `options.file`. Any copies of it go in the folder `scratch`."""
    path = name = options.file
    if str(path) == "-":
        path, name = save(pieces(sys.stdin.buffer), scratch / "piped"), "standard input"
    elif not path.is_file():
        with open(path, "rb") as pipe:
            path = save(pieces(pipe), scratch / "piped")

    try:
        if is_workbook(path):
            return open_sheet(path, options)
        if options.sheet:
            raise ValueError("It is not an .xlsx workbook, so it has no --sheet.")
        path = unpacked(path, scratch / "unpacked")
        if not path.stat().st_size:
            raise ValueError("It is empty.")
        if starts_with(path, OLD_WORKBOOK):
            raise ValueError("It is an .xls or encrypted workbook. Save it as plain .xlsx or CSV.")
        for magic, opener in BINARY.items():
            if starts_with(path, magic):
                if options.skip_lines:
                    raise ValueError("It is not text, so it has no lines for --skip-lines.")
                return opener(path)
    except Exception as error:  # each library has its own errors for a damaged file
        if isinstance(error, OSError) and error.filename:
            raise
        cause = "It is a damaged workbook or archive." if isinstance(error, BadZipFile) else error
        raise ValueError(f"Cannot read {name}: {cause}") from error
    return open_delimited(path, options)
