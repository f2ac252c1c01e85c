"""Compressed files, pipes and workbooks."""

import bz2
import datetime
import gzip
import io
import lzma
import os
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl import Workbook

from xpca._cli import source

from .tables import KINDS, NAMES, X, assert_fits, text

CSV = text().encode()
TABLE = [[*NAMES, "kind"], *([*row, kind] for row, kind in zip(X.tolist(), KINDS, strict=True))]


def zipped(content, names=("data/", "data/in.csv", "__MACOSX/data/._in.csv")):
    with ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return file.getvalue()


def workbook(*tables, hidden=0):
    book = Workbook()
    book.remove(book.active)
    for i, table in enumerate(tables):
        sheet = book.create_sheet("ABC"[i])
        sheet.sheet_state = "hidden" if i < hidden else "visible"
        for row in table:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("kind", PACKERS)
def test_compressed_text(cli, kind):
    packed = PACKERS[kind](CSV)
    assert_fits(cli.fit(packed))
    assert "Cannot read in.csv" in cli.refusal(packed[:-30])


@pytest.mark.parametrize("kind", [*PACKERS, "workbook"])
def test_the_limit_on_unpacked_size(cli, monkeypatch, kind):
    monkeypatch.setattr(source, "MAX_UNPACKED", len(CSV) - 1)
    content = workbook(TABLE) if kind == "workbook" else PACKERS[kind](CSV)
    assert "more than the limit" in cli.refusal(content)


def test_a_sheet_of_mostly_empty_cells_counts_them_all(cli, monkeypatch):
    monkeypatch.setattr(source, "MAX_UNPACKED", 100_000)
    assert "more than the limit" in cli.refusal(workbook([*TABLE, {"XFD": 1}]))


def test_the_name_of_a_file_does_not_decide_its_format(cli):
    Path("plain.csv.gz").write_bytes(CSV)
    Path("packed.xz").write_bytes(gzip.compress(CSV[:99]) + gzip.compress(CSV[99:]))
    assert_fits(cli.result("plain.csv.gz"))
    assert_fits(cli.result("packed.xz"))


def test_an_archive_of_several_files_is_refused(cli):
    assert "a.csv, b.csv" in cli.refusal(zipped(CSV, ["a.csv", "b.csv"]))


@pytest.mark.parametrize("content", [CSV, gzip.compress(CSV), workbook(TABLE)], ids=range(3))
def test_standard_input(cli, monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert_fits(cli.result("-"))
    assert "standard input: It is empty" in cli.error("fit -")


@pytest.mark.skipif(not Path("/dev/fd").exists(), reason="needs pipes that have names")
def test_a_pipe(cli):
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write(CSV)
    with open(reader):
        assert_fits(cli.result(f"/dev/fd/{reader}"))


SHEETS = {
    "plain": TABLE,
    "title and margin": [[], [None, "Trees, 2020"], [], *([None, *row] for row in TABLE)],
    "numbers as text": [list(map(str, row)) for row in TABLE],
    "decimal commas as text": [[str(cell).replace(".", ",") for cell in row] for row in TABLE],
    "a note beside it": [*TABLE[:5], [*TABLE[5], None, 'a "wet", cold\nday'], *TABLE[6:]],
}


@pytest.mark.parametrize("kind", SHEETS)
def test_a_sheet(cli, kind):
    result = cli.fit(workbook(SHEETS[kind]))
    assert_fits(result)
    assert result["columns"] == NAMES


@pytest.mark.parametrize("options", ["", "--decimal ,"])
def test_only_the_text_cells_of_a_sheet_are_parsed(cli, chunking, options):
    data = np.round(X + np.array([1.001, 0, 1.001]), 3)
    table = [[a, str(b).replace(".", ","), c] for a, b, c in data.tolist()]
    table[3][0] = str(table[3][0]).replace(".", ",")
    assert_fits(cli.fit(workbook([NAMES, *table]), options), data)


def test_only_the_analysed_columns_of_a_sheet_show_the_decimal_mark(cli):
    table = [[*NAMES, "list"], *([*map(str, row), "1,2"] for row in X.tolist())]
    for row in table[1:]:
        row[:2] = map(float, row[:2])
    assert_fits(cli.fit(workbook(table), "--exclude list"))
    table[5][0] = "1,234"
    assert "--decimal" in cli.refusal(workbook(table), "--columns length,width")


def test_a_damaged_sheet(cli):
    with ZipFile(io.BytesIO(workbook(TABLE))) as whole, ZipFile("in.xlsx", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: 1500 if "sheet1" in name else None])
    assert "damaged workbook" in cli.error("fit in.xlsx")


def test_choosing_a_sheet(cli):
    content = workbook(TABLE[:5], TABLE[:9], TABLE, hidden=1)
    assert_fits(result := cli.fit(content), X[:8])
    assert result["notes"][0] == "Sheet read: B (--sheet can choose A, C)"
    assert_fits(cli.fit(content, "--sheet C"))
    assert_fits(cli.fit(content, "--sheet 1"), X[:4])
    assert "It has A, B, C" in cli.refusal(content, "--sheet D")
    for cover in [], [["Trees"]]:
        assert "--sheet can choose B" in cli.refusal(workbook(cover, TABLE))


def test_a_sheet_keeps_its_positions_and_its_integers(cli):
    table = [[None, "plot", 2020, 2021], *([None, 7 * i, a, b] for i, (a, b, _) in enumerate(X))]
    result = cli.fit(workbook(table), "--header --columns 3-4 --label plot -o out.csv")
    assert_fits(result, X[:, :2])
    assert result["columns"] == ["2020", "2021"]
    assert pd.read_csv("out.csv", dtype=str)["plot"][2] == "14"


def test_dates_in_a_sheet_go_along(cli):
    days = ["when", *(datetime.date(2020, 1, i + 1) for i in range(24))]
    table = [[day, *row] for day, row in zip(days, TABLE, strict=True)]
    assert_fits(cli.fit(workbook(table), "-o out.csv"))
    assert pd.read_csv("out.csv")["when"].tolist() == list(map(str, days[1:]))


def test_a_bad_cell_is_located_by_its_row(cli):
    table = [[], *TABLE[:3], [1, 2, 3, "two\nlines"], [1, "#DIV/0!", 3], *TABLE[3:]]
    assert "line 6, column width: '#DIV/0!'" in cli.refusal(workbook(table), "--missing mean")
    assert_fits(cli.fit(workbook(table), "--skip-lines 5-6"))
