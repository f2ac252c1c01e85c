"""Writing files: all of them or none, and never over an input."""

import csv
import io
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

FORMULA = r"^(\s*[-=+@])"


def check_targets(targets: list[Path], inputs: list[Path]) -> None:
    for i, target in enumerate(targets):
        folder = target.resolve().parent
        if any(_same(target, path) for path in inputs):
            raise ValueError(f"{target} is an input, so it cannot be an output. Give another name.")
        if any(_same(target, other) for other in targets[:i]):
            raise ValueError(f"{target} is given for two outputs. Give each its own name.")
        if str(target) == "-" or (target.exists() and not target.is_file()):
            raise ValueError(f"Cannot write {target}: an output must be a regular file.")
        if not folder.is_dir():
            raise ValueError(f"Cannot write {target}: the folder {folder} does not exist.")
        if not os.access(folder, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise ValueError(f"Cannot write {target}: permission denied.")


def check_table_format(path: Path | None) -> None:
    if path and re.fullmatch(
        r"\.(xls.?|ods|json.?|npz|gz|zip|png|feather|h5)", path.suffix.lower()
    ):
        raise ValueError(f"Cannot write {path}: name it .csv, .tsv, .parquet or .npy.")


def _same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


@contextmanager
def drafts(targets: list[Path]) -> Iterator[dict[Path, Path]]:
    """A hidden file to write for each target. They replace the targets once all are complete."""
    paths = {t: t.resolve().with_name(f".{uuid.uuid4().hex}{t.suffix.lower()}") for t in targets}
    try:
        yield paths
        for target, draft in paths.items():
            with open(draft, "r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
        for target, draft in paths.items():
            draft.replace(target.resolve())
    finally:
        for draft in paths.values():
            draft.unlink(missing_ok=True)


def write_npy(path: Path, blocks: Iterable[Any], shape: tuple[int, int]) -> None:
    with open(path, "wb") as file:
        header = {"descr": np.dtype(float).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(np.ascontiguousarray(block, float).data)


def write_parquet(path: Path, tables: Iterator[Any]) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    with ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write(table)


def write_text(path: Path, tables: Iterator[Any], numeric: Collection[str]) -> None:
    """Write CSV or TSV. In the `numeric` columns, a leading minus is a sign and no formula."""
    sep = "\t" if path.suffix in (".tsv", ".tab") else ","
    first, header = next(tables), io.StringIO()
    names = [re.sub(FORMULA, r"'\1", name) for name in first.column_names]
    csv.writer(header, delimiter=sep, lineterminator="\n").writerow(names)
    with open(path, "wb") as file:
        file.write(header.getvalue().encode())
        for table in chain([first], tables):
            quoting = "none"  # Arrow's "needed" quotes every string, so use it only when it is
            for i, field in enumerate(table.schema):
                if field.type == pa.string():
                    table = table.set_column(i, field, _defused(table[i], field.name in numeric))
                    if pc.any(pc.match_substring_regex(table[i], '[,;\t"\r\n]')).as_py():
                        quoting = "needed"
            how = arrow_csv.WriteOptions(include_header=False, delimiter=sep, quoting_style=quoting)
            arrow_csv.write_csv(table, file, how)


def _defused(cells: Any, numeric: bool) -> Any:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    defused = pc.replace_substring_regex(cells, FORMULA, r"'\1")
    if numeric:
        return pc.if_else(pc.match_substring_regex(cells, r"^\s*-[\d.]+$"), cells, defused)
    return defused
