"""The marks that people use for gaps, and cells that only look like numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from .tables import NAMES, X, assert_fits, rows, text, with_cell
from .test_unpacking import workbook

REST = np.delete(X, 5, axis=0)


def mostly(mark):
    return text([[row[0], mark if i < 15 else row[1], *row[2:]] for i, row in enumerate(rows())])


@pytest.mark.parametrize("mark", ["..", "...", ": "])
def test_the_marks_of_statistical_offices(cli, chunking, mark):
    assert "the value is missing" in cli.refusal(mostly(mark))
    assert_fits(cli.fit(mostly(mark), "--missing drop"), X[15:])


def test_the_users_own_mark(cli, chunking):
    content = text(with_cell(5, 1, "n.d."))
    assert "--na=n.d." in cli.refusal(content, "--missing drop")
    assert_fits(cli.fit(content, "--missing drop --na x --na n.d."), REST)
    [warning] = cli.fit(mostly("x"))["warnings"]
    assert "width is left out as text" in warning and "--na=x" in warning
    assert_fits(cli.fit(mostly("x"), "--missing drop --na x"), X[15:])


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize("gaps", [1, 2, 3])
def test_marks_do_not_make_a_header_of_the_first_row(cli, form, gaps):
    body = X.tolist()
    body[0][:gaps] = ["n.d."] * gaps
    content = workbook(body) if form == "xlsx" else text([map(str, row) for row in body], None)
    filled = X.copy()
    filled[0, :gaps] = X[1:, :gaps].mean(axis=0)
    assert_fits(result := cli.fit(content, "--na n.d. --missing mean"), filled)
    assert len(result["components"]) == X.shape[1]


def test_a_mark_hides_no_other_text_and_leaves_labels_alone(cli):
    assert "'oops' is not" in cli.refusal(text(with_cell(5, 1, "oops")), "--missing drop --na inf")
    cli.fit(text(), "--na oak -o out.csv")
    assert pd.read_csv("out.csv")["kind"][0] == "oak"


@pytest.mark.parametrize("form", ["csv", "commas", "xlsx", "parquet", "npy", "transposed"])
def test_a_number_as_a_mark_in_every_format(cli, form):
    frame = pd.DataFrame(X, columns=NAMES).astype(
        {"width": "float32" if form == "parquet" else float}
    )
    expected = np.delete(frame.to_numpy(), 5, axis=0)
    frame.iloc[5, 1] = np.array(-999.9, frame["width"].dtype)
    np.save("in.npy", frame)
    content = {
        "csv": lambda: frame.to_csv(float_format="%.3f"),
        "commas": lambda: frame.to_csv(sep=";", decimal=","),
        "xlsx": lambda: workbook([NAMES, *frame.to_numpy().tolist()]),
        "parquet": frame.to_parquet,
        "npy": Path("in.npy").read_bytes,
        "transposed": frame.rename(index="tree{}".format).T.to_csv,
    }[form]()
    options = "--missing drop" + " --transpose" * (form == "transposed")
    assert "--na=-999.9" in cli.fit(content, options)["warnings"][0]
    assert_fits(result := cli.fit(content, f"{options} --na -999.9"), expected)
    assert not result["warnings"]


@pytest.mark.parametrize(("mark", "count"), [(-200, 3), (9999, 1), (32767, 2)])
def test_a_number_that_marks_gaps_is_pointed_out(cli, mark, count):
    data = np.tile(X, (60, 1))
    data[-count:, 1] = mark
    result = cli.fit(text(rows(data)))
    [warning] = result["warnings"]
    assert f"width holds {mark}," in warning and f"--na={mark}." in warning
    assert not result["notes"]  # such as advice to standardize
    assert_fits(cli.fit(text(rows(data)), f"--na={mark} --missing drop"), data[:-count])


def test_ordinary_extremes_are_not_questioned(cli, rng):
    columns = [rng.choice([-1, 1], 500), rng.poisson(0.2, 500) * 500, rng.lognormal(3, 3, 500)]
    assert not cli.fit(text(rows(np.transpose(columns))))["warnings"]


@pytest.mark.parametrize(
    ("cell", "value"), [("3d6", None), ("2D20", None), ("3D+1", 30), ("1.5d1", 15)]
)
def test_dice_are_no_fortran_numbers(cli, chunking, cell, value):
    if value is None:
        assert f"line 7, column width: '{cell}'" in cli.refusal(text(with_cell(5, 1, cell)))
    else:
        data = X.copy()
        data[5, 1] = value
        assert_fits(cli.fit(text(with_cell(5, 1, cell))), data)


@pytest.mark.parametrize(
    ("options", "dropped"), [("", [9, 24]), ("--transpose", ["tree5", "tree20"])]
)
def test_dropped_lines_are_listed(cli, chunking, options, dropped):
    frame = pd.DataFrame(X, columns=NAMES)
    frame.iloc[[5, 20], 1] = np.nan
    turned = frame.rename(index="tree{}".format).T.to_csv()
    content = turned if options else "Trees\n\n" + frame.to_csv(index=False)
    assert cli.fit(content, f"--missing drop {options}")["dropped_lines"] == dropped
    assert options or "Lines dropped: 9, 24\n" in cli(
        "fit in.csv --missing drop --reconstructed a.csv"
    )


@pytest.mark.parametrize("options", ["-k 3", "-k cv"])
def test_an_error_after_dropping_says_so(cli, options):
    body = [[*row[:2], row[2] * (i < 2), row[3]] for i, row in enumerate(rows())]
    message = cli.refusal(text(body), f"--missing drop {options}")
    assert "dropped for missing values: 22, leaving 2" in message


def test_a_mark_that_is_also_a_row_number(cli):
    body = [[str(i), *row] for i, row in enumerate(with_cell(5, 1, "20"), 1)]
    result = cli.fit(text(body, ["No.", *NAMES, "kind"]), "--na 20 --missing drop")
    assert_fits(result, REST)


@pytest.mark.parametrize("options", ["", "--decimal ,"])
def test_a_number_also_matches_as_it_is_written(cli, options):
    content = text(with_cell(5, 1, "mark"), sep=";").replace(".", ",").replace("mark", "9.999")
    assert_fits(cli.fit(content, f"--na 9.999 --missing drop {options}"), REST)


def test_marks_at_both_ends_do_not_hide_each_other(cli):
    data = X.copy()
    data[10:14, 1] = [-9999, -9999, 9999, 9999]
    low, high = cli.fit(text(rows(data)))["warnings"]
    assert low.endswith("--na=-9999.") and high.endswith("--na=9999.")
