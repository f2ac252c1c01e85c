import io
import json

import numpy as np
import pandas as pd
import pytest

from xpca._cli import lines, source

from .tables import KINDS, NAMES, X, assert_fits, numbered, rows, text, with_cell

FRAME = pd.DataFrame(X, columns=NAMES).assign(kind=KINDS)
HEADER = [*NAMES, "kind"]
LABEL_FIRST = FRAME.set_index("kind").to_csv()
LONG = np.tile(X, (60, 1))  # longer than the sample that columns are judged by


def saved(**options):
    file = io.StringIO()
    np.savetxt(file, X, **options)
    return file.getvalue()


NAMED = {
    "plain": text(),
    "Excel": "\ufeff" + text(end="\r\n"),
    "old Mac": text(end="\r"),
    "no last line end": text().rstrip(),
    "UTF-16": text(sep="\t").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + text()).encode("utf-16-be"),
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "spaces": text(sep="   "),
    "padded": text(sep=" , "),
    "decimal comma": text(sep=";").replace(".", ","),
    "quoted decimal comma": FRAME.to_csv(index=False, decimal=","),
    "spaces and decimal comma": text(sep=" ").replace(".", ","),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "space before quotes": text(with_cell(20, 3, '"a, b"'), sep=", "),
    "inch mark": text(with_cell(3, 3, '5" pot')),
    "line breaks in a cell": text(with_cell(3, 3, '"a' + '\n1,2,3,""b""' * 40 + '"')),
    "labels with spaces": text([[*row[:3], "plot 7"] for row in rows()]),
    "labels with semicolons": text([[*row[:3], "plot;7"] for row in rows()]),
    "labels with tabs": text([[*row[:3], '"plot\t7\tb"'] for row in rows()]),
    "year as a title": "2020\n\n" + text(),
    "padded details": "Year,2020,,\nSite,7,,\n,,,\n" + text(),
    "title": "Trees, by plot\n\n" + text(),
    "padded title": "Trees,,,\n,,,\n" + text(),
    "comments": "# made in 2020\n# a, b, c, d\n" + text(),
    "comment below": text() + "# measured in 2020\n",
    "comments between": text([*rows()[:9], ["# a", " b", " c", " d"], ["#day 2"], *rows()[9:]]),
    "GEO": '!Series_title\t"Trees"\n!Series_summary\t'
    + "long " * 20_000
    + "\n!Series_id\t7" * 50
    + "\n\n!Sample_title\ta\tb\tc\n!Sample_taxid\t9606\t9606\t9606\n!series_matrix_table_begin\n"
    + text(sep="\t")
    + "!series_matrix_table_end\n",
    "labels with exclamation marks": LABEL_FIRST.replace("elm", "!elm").replace("oak", "!oak"),
    "a header with one too": "!" + LABEL_FIRST.replace("oak", "!oak") + "!END\n",
    "a padded comment above": "# made in,2020,,\n" + text(),
    "comments of any kind below": text() + "#TODO check\n##\n#n=24\n",
    "a comment above a gap": "Trees\n\n# a,b,c,d\n" + text(),
    "rows that are commented out": text([["# 1.5", "2", "3", "a"], *rows(), ["# 4", "5", "6", ""]]),
    "a comment of as many words as a row": text(sep=" ") + "# sensor 2 broke\n",
    "a stray NUL": text(with_cell(3, 3, "oak\0")),
    "padded comment": LABEL_FIRST + "# end,,,",
    "labels like comments": LABEL_FIRST.replace("elm", "# 7a"),
    "some rows end in a separator": text(
        [row + [""] * (i % 9 == 8) for i, row in enumerate(rows())]
    ),
    "details above": "Year,2020\nSite,7\n\n" + text(),
    "separator line": "sep=;\n" + text(sep=";"),
    "blank rows": text([*rows()[:5], [""], ["  "], [""] * 4, *rows()[5:], [""] * 4]),
    "rows end in a separator": text([[*row, ""] for row in rows()]),
    "header ends in a separator": text(header=[*HEADER, ""]),
    "typographic minus": text().replace("-", "\u2212"),
    "savetxt": saved(header=" ".join(NAMES)),
    "savetxt with commas": saved(header=",".join(NAMES), delimiter=","),
    "pandas index": FRAME.to_csv(),
    "shuffled pandas index": FRAME.set_axis(np.arange(24) * 7 % 24).to_csv(),
    "R write.csv": numbered('""', [f'"{i}"' for i in range(1, 25)]),
    "R write.table": text([[f'"{i}"', *row] for i, row in enumerate(rows(), 1)], sep=" "),
    "Id": numbered("Id", range(1, 25)),
    "No.": numbered("No.", range(101, 125)),
    "patient_id": numbered("patient_id", range(5000, 0, -37)),
    "postal codes": numbered("zip", [f"{i * 731:05}" for i in range(24)]),
}
HEADERLESS = {
    "commas": text(header=None),
    "aligned": saved(fmt="%16.7e", newline="\r\n"),
    "Fortran": saved(fmt="%.7e").replace("e", "D"),
    "title": "Trees\n\n" + text(header=None),
    "labels like comments": text([["# 7a", *row[:3]] for row in rows()], None),
    "row numbers": text([[str(i), *row] for i, row in enumerate(rows())], None),
}


@pytest.mark.parametrize("kind", NAMED)
def test_text_with_a_header(cli, chunking, kind):
    result = cli.fit(NAMED[kind])
    assert result["columns"] == NAMES
    assert_fits(result)


@pytest.mark.parametrize("kind", HEADERLESS)
def test_text_without_a_header(cli, chunking, kind):
    assert_fits(cli.fit(HEADERLESS[kind]))


@pytest.mark.pairwise(apart=("chunking", "names"))
@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["花萼长度", "花萼宽度", "花瓣长度", "种类"], "gbk"),
        (["длина листа", "ширина листа", "глубина", "вид"], "cp1251"),
        (["Länge", "T °C", "µg", "Zürich"], "cp1252"),
        (["longueur à l'été", "poids", "épaisseur", "espèce"], "cp1252"),
        (["długość liścia", "szerokość", "głębokość", "gatunek"], "cp1250"),
        (["葉の長さ", "葉の幅", "深さの平均", "種類"], "cp932"),
        (["ความยาวของใบ", "ความกว้างของใบ", "ความลึก", "ชนิด"], "cp874"),
        (["a 👩\u200d💻", "b ✅", "c", "d"], "utf-8"),
    ],
)
def test_encodings(cli, chunking, names, encoding):
    content = text(header=names).encode(encoding)
    assert cli.fit(content)["columns"] == names[:3]
    assert cli.fit(content, f"--encoding {encoding}")["columns"] == names[:3]


@pytest.mark.parametrize("encoding", ["utf-32", "utf-16-le"])
def test_unicode_that_no_browser_reads_needs_its_encoding(cli, encoding):
    assert "give --encoding" in cli.refusal(text().encode(encoding))
    assert_fits(cli.fit(text().encode(encoding), f"--encoding {encoding}"))


def test_a_character_at_the_end_of_the_judged_bytes_may_be_cut(cli):
    content = text([[*row[:3], "花" * 4000] for row in rows()], ["长", *HEADER[1:]])
    for shift in range(3):
        assert cli.fit(" " * shift + content)["columns"][0] == "长"


def test_plain_text_is_not_reported_as_another_encoding(cli):
    assert cli.fit(text())["notes"] == []


def test_a_guessed_encoding_is_stated_and_can_be_overridden(cli):
    content = text(header=["Länge", "Größe", "Höhe", "Art"]).encode("cp1252")
    assert_fits(cli.fit(content))
    assert "--encoding" in cli("fit in.csv")
    assert cli.fit(content, "--encoding cp1252")["columns"] == ["Länge", "Größe", "Höhe"]


def test_a_late_byte_of_another_encoding_is_located(cli):
    content = text(with_cell(20_000, 3, "café", np.tile(X, (900, 1)))).encode("cp1252")
    assert "line 20002 is not utf-8" in cli.refusal(content)
    assert cli.fit(content, "--encoding cp1252")["n_samples"] == 21_600


@pytest.mark.pairwise
@pytest.mark.parametrize("cell", ["about 1.5", "n/a", "", "inf", "#DIV/0!", "1e999", '"1,5"', "5%"])
@pytest.mark.parametrize("row", [0, 20])
def test_a_bad_cell_is_located(cli, chunking, cell, row):
    assert f"line {row + 2}, column width:" in cli.refusal(text(with_cell(row, 1, cell)))


def test_a_bad_cell_is_located_beyond_the_first_rows(cli, chunking):
    assert "line 1402, column width:" in cli.refusal(text(with_cell(1400, 1, "5%", LONG)))


def test_lines_are_counted_as_an_editor_does(cli, chunking):
    body = with_cell(20, 2, "oops")
    body[2][3] = '"one\n\nthree"'
    content = "Title\n\n" + text([*body[:9], [""], [""] * 4, *body[9:]])
    line = next(i for i, row in enumerate(content.split("\n"), 1) if "oops" in row)
    assert f"line {line}, column depth: 'oops'" in cli.refusal(content.replace("\n", "\r\n"))


@pytest.mark.parametrize("cells", [["1", "2", "3"], ["1", "2"], ["1", "2", "3", "oak", "5"]])
@pytest.mark.parametrize("header", [HEADER, None])
@pytest.mark.parametrize("row", [0, 20])
def test_a_row_of_another_length_is_refused(cli, chunking, cells, header, row):
    body = rows()
    body[row] = cells
    message = cli.refusal(text(body, header), "--missing drop")
    assert f"line {row + 1 + bool(header)} has {len(cells)} cells" in message


def test_an_open_quote_does_not_swallow_rows(cli, chunking):
    body = with_cell(4, 3, '"oak')
    assert "line 6: a quotation mark" in cli.refusal(text(body))
    body[9][3] = '"elm'
    assert "line 6: a quotation mark" in cli.refusal(text(body))


@pytest.mark.parametrize("start", ["", "pending"])
def test_a_column_whose_numbers_start_late_is_not_lost(cli, start):
    body = rows(np.tile(X, (100, 1)))
    for row in body[:1100]:
        row[1] = start
    assert "line 2, column width:" in cli.refusal(text(body))
    assert cli.fit(text(body), "--exclude width")["columns"] == ["length", "depth"]


@pytest.mark.parametrize("form", ["${}", "{}%", "{} cm"])
def test_numbers_with_units_are_not_taken_for_text(cli, form):
    body = [[form.format(row[0]), *row[1:]] for row in rows()]
    assert "line 2, column length:" in cli.refusal(text(body))


@pytest.mark.parametrize(
    "header", [["0", "1", "2"], ["2001", "2002", "2005"], ["a", "7", "8"], ["2", "3", "5"]]
)
def test_a_doubtful_first_row_needs_an_option(cli, header):
    content = text([row[:3] for row in rows()], header)
    assert "--header or --no-header" in cli.refusal(content)
    assert_fits(cli.fit(content, "--header"))


def test_a_first_row_with_a_fault_is_not_taken_for_a_header(cli):
    assert "line 1, column column2" in cli.refusal(text(with_cell(0, 1, "NA"), None))
    unnamed = [[f"tree{i}" * bool(i), *row] for i, row in enumerate(rows())]
    assert "--no-header" in cli.refusal(text(unnamed, None))
    assert "'oops' in column 2" in cli.refusal(text(with_cell(0, 1, "oops"), None))
    assert "line 1, column column1" in cli.refusal(text([["?", "?", "?", "oak"], *rows()], None))


def test_a_header_that_does_not_fit_is_refused(cli):
    assert "line 1" in cli.refusal(text().replace(".", ","))
    assert "line 1" in cli.refusal(text(header=NAMES))
    one_column = "x\n" + "".join(f"{x}\n" for x in X[:, 0]).replace(".", ",")
    assert "line 1" in cli.refusal(one_column)
    assert_fits(cli.fit(one_column, "--sep ;"), X[:, :1])


@pytest.mark.parametrize("units", [["cm", "cm", "mm", ""], ["-"] * 4])
def test_a_row_of_units_is_named(cli, units):
    content = text([units, *rows()])
    message = cli.refusal(content)
    assert "row of units" in message and "--skip-lines 2" in message
    assert_fits(cli.fit(content, "--skip-lines 2"))


def test_a_row_of_spreadsheet_errors_is_no_comment(cli):
    assert "line 26" in cli.refusal(text([*rows(), ["#DIV/0!"] * 4]))


def test_skipped_lines_keep_their_numbers(cli, chunking):
    junk = '1,2,"3\n'
    content = junk + text([["9"], ["9", "9"], ["9"] * 4, *rows()]) + junk
    assert_fits(cli.fit(content, "--skip-lines 1,3-5 --skip-lines 30-999999999999"))
    assert "line 30" in cli.refusal(content, "--skip-lines 1,3-5")


def test_more_lines_can_be_skipped_than_a_table_is_judged_by(cli):
    assert_fits(cli.fit("1;2;3\n" * 20_000 + text(), "--skip-lines 1-20000"))


NANOMETRES = np.geomspace(1000, 2500, 12).round(1)
SPECTRA = np.random.default_rng(1).normal(1500, 400, size=(8, 12)).round(2)  # the same range


def spectra(*headings, data=SPECTRA):
    body = [
        [name, *map(str, row)] for name, row in [*headings, *zip("abcdefgh", data, strict=True)]
    ]
    return text(body, None)


@pytest.mark.parametrize("data", [SPECTRA, SPECTRA[:, :4] / 1024])
def test_two_rows_of_numeric_headings(cli, data):
    nm = NANOMETRES[: data.shape[1]]
    content = spectra(("nm", nm), ("cm-1", 1e7 // nm), data=data)
    message = cli.refusal(content)
    assert "lines 1 and 2 may be headings" in message and "--header --skip-lines 2" in message
    assert_fits(cli.fit(content, "--header --skip-lines 2 -k 3"), data)
    assert "line 2 is unlike the others" in cli.refusal(content, "--header")
    assert_fits(cli.fit(content, "--as-is -k 3"), np.vstack([nm, 1e7 // nm, data]))


def test_wavelengths_are_a_heading_even_within_the_range_of_the_data(cli):
    assert "line 1 may be a header" in cli.refusal(spectra(("nm", NANOMETRES)))
    assert_fits(cli.fit(spectra(data=np.sort(SPECTRA)), "-k 2"), np.sort(SPECTRA))


@pytest.mark.parametrize(
    ("header", "options", "columns"),
    [
        (HEADER, "--columns 2-3,1", ["width", "depth", "length"]),
        (HEADER, "--exclude 1-2", ["depth"]),
        (HEADER, "--columns length-width", ["length", "width"]),
        (["1-2", "b", "c", "d"], "--columns 1-2", ["1-2"]),
        (["400", "410", "420", "d"], "--header --columns 410-420", ["410", "420"]),
        (["400", "3", "420", "d"], "--header --columns 1-3", ["400", "3", "420"]),
    ],
)
def test_ranges_of_columns(cli, header, options, columns):
    assert cli.fit(text(header=header), options)["columns"] == columns


def test_a_wide_table_with_labels_and_gaps(cli, rng):
    frame = pd.DataFrame(wide := rng.normal(size=(6, 3000))).add_prefix("g")
    frame.insert(1500, "note", ['a "b"', "c,d", "e\nf", "", "g", "h"])
    assert_fits(cli.fit(frame.to_csv(), "-k 5 --reconstructed back.csv"), wide)
    back = pd.read_csv("back.csv", index_col=0)
    pd.testing.assert_frame_equal(back[frame.columns].fillna(""), frame, check_names=False)
    frame.loc[4, "g2999"] = np.nan
    assert "line 7, column g2999" in cli.refusal(frame.to_csv())


@pytest.mark.parametrize("mark", [".", ","])
def test_a_thousands_mark_needs_an_option(cli, mark):
    data = np.abs(X * 1000).round() + 1001
    content = text([[f"{x:,.0f}".replace(",", mark) for x in row] for row in data], NAMES, ";")
    assert "--decimal" in cli.refusal(content)
    assert_fits(cli.fit(content, f"--decimal {mark}"), data / 1000)
    assert_fits(cli.fit(content, f"--decimal {'.' if mark == ',' else ','}"), data)


def test_repeated_names_are_told_apart(cli):
    result = cli.fit(text(header=["x", "x", "x_2", "kind"]))
    assert result["columns"] == ["x", "x_3", "x_2"]
    assert_fits(result)


@pytest.mark.pairwise(apart=("chunking", "word"))
@pytest.mark.parametrize("word", ["", "NA", " n/a ", "NaN", "?"])
def test_missing_values(cli, chunking, word):
    content = text(with_cell(5, 1, word))
    assert_fits(cli.fit(content, "--missing drop"), rest := np.delete(X, 5, axis=0))
    filled = X.copy()
    filled[5, 1] = rest[:, 1].mean()
    assert_fits(cli.fit(content, "--missing mean"), filled)


def test_dropping_rows_of_a_table_without_labels(cli):
    content = text([row[:3] for row in with_cell(5, 1, "")], NAMES)
    assert_fits(cli.fit(content, "--missing drop -o out.csv"), np.delete(X, 5, axis=0))


def test_text_is_never_taken_for_a_missing_value(cli):
    assert "line 7" in cli.refusal(text(with_cell(5, 1, "1.2.3")), "--missing mean")


def test_parquet(cli, chunking):
    frame = FRAME.assign(day=pd.date_range("2020", periods=24), tags=[[1]] * 24)
    frame.astype({"kind": "category", "width": str}).iloc[::-1].to_parquet("in.pq", index=True)
    result = json.loads(cli("fit in.pq --json -o out.csv"))
    assert_fits(result)
    assert result["ignored_columns"] == ["kind", "day", "tags", "__index_level_0__"]
    assert pd.read_csv("out.csv")["kind"].tolist() == KINDS[::-1]

    FRAME.assign(depth=FRAME["depth"].where(FRAME.index != 20)).to_parquet("in.pq")
    assert "row 21, column depth" in cli.error("fit in.pq")


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 53, 2), np.arange(24) * 7 % 24, X[:, 0] + 1])
def test_a_named_pandas_index_is_an_identifier(cli, chunking, index):
    FRAME.set_axis(index).rename_axis("plot").to_parquet("in.pq")
    result = cli.result("in.pq -o out.csv")
    assert_fits(result)
    assert result["ignored_because"]["plot"] == "identifier"
    np.testing.assert_allclose(pd.read_csv("out.csv")["plot"], index)


def test_npy_of_records(cli, chunking):
    np.save("in.npy", FRAME.to_records(column_dtypes={"kind": "U3"}))
    assert_fits(result := cli.result("in.npy"))
    assert result["ignored_columns"] == ["index", "kind"]


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4"), (X * 9).astype("i2")])
def test_npy(cli, chunking, array):
    np.save("in.npy", array)
    assert_fits(json.loads(cli("fit in.npy --json")), array.astype(float))


@pytest.mark.parametrize("array", [X[0], X * 1j, X.astype(object), X[:0]])
def test_npy_that_is_no_table(cli, array):
    np.save("in.npy", array)
    assert "in.npy" in cli.error("fit in.npy")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (text([]), "no rows"),
        ("".join(f'"{line}"\r\n' for line in text().split()), "one quoted cell"),
        (text(rows()[:1]), "at least 2 rows"),
        (b"PK\x03\x04...", "workbook"),
        (bytes(range(256)) * 4, "not text"),
        (b"PAR1\x15 cut short", "in.csv"),
    ],
    ids=range(7),
)
def test_files_without_a_table(cli, content, cause):
    assert cause in cli.refusal(content)


def test_limits(cli, monkeypatch):
    assert f"{source.MAX_COLUMNS:,}" in cli.refusal("1," * source.MAX_COLUMNS + "1\n")
    monkeypatch.setattr(lines, "MAX_LINE", 100_000)
    assert "line 26 is longer than the limit" in cli.refusal(text() + "1" * 5_000_000)
