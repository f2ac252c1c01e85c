"""The marks that people use for gaps, and cells that only look like numbers."""

import re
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
    assert "width has numbers, but is mostly 'x'. Give --na=x " in cli.refusal(mostly("x"))
    for option in "--exclude width", "--label width", "--columns length,depth", "--as-is":
        assert_fits(cli.fit(mostly("x"), option), X[:, [0, 2]])
    assert_fits(cli.fit(mostly("x"), "--missing drop --na x"), X[15:])


def test_two_marks_whose_numbers_come_after_the_first_rows(cli):
    body = rows(np.tile(X, (60, 1)))
    for i, row in enumerate(body[:1400]):
        row[1] = ["n.d.", "LOD"][i % 2]
    assert "--na=n.d. --na=LOD" in cli.refusal(text(body))


@pytest.mark.parametrize("labels", [["little", "some", "100%"], ["a", "b", "c", "7", "8"]])
def test_categories_that_include_numbers_are_text(cli, labels):
    body = [[*row[:3], labels[i % len(labels)]] for i, row in enumerate(rows())]
    assert_fits(cli.fit(text(body)))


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
    assert "--na=-999.9" in cli.refusal(content, options)
    assert_fits(cli.fit(content, f"{options} --na -999.9"), expected)


@pytest.mark.pairwise(apart=("chunking", "marks"))
@pytest.mark.parametrize(
    "marks",
    [
        [-200],
        [-273.15] * 2,
        [9999],
        [32767],
        [-999.25],
        [500] * 3,
        [1e20],
        [-1e300] * 2,
        [123456.789] * 2,
        [-999, -998],
        [77, 88, 99],
        [-9999, 9999],
        [-999] * 70,
    ],
    ids=lambda marks: str(marks[:3]),
)
def test_numbers_that_mark_gaps_stop_the_command(cli, chunking, marks):
    data, count = np.tile(X, (4, 1)), len(marks)
    data[-count - 1 : -1, 1] = marks
    message = cli.refusal(text(rows(data)), "-o out.csv")
    assert message.startswith("xpca: Column width holds") and not Path("out.csv").exists()
    options = re.findall(r"--na=\S+", message)
    assert [float(option[5:]) for option in options] == sorted(set(marks))
    result = cli.fit(text(rows(data)), " ".join([*options, "--missing drop"]))
    assert_fits(result, np.delete(data, np.s_[-count - 1 : -1], axis=0))


@pytest.mark.parametrize(("high", "mark"), [(5, 99), (5, -9), (2000, -999), (1, 999)])
def test_a_mark_among_integers(cli, rng, high, mark):
    data = rng.integers(1 if high > 1 else 0, high + 1, (60, 3))
    data[30, 1] = mark
    assert f"--na={mark} " in cli.refusal(text(rows(data)), "--columns 1-3")
    assert_fits(cli.fit(text(rows(data)), "--as-is"), data)


def test_transform_stops_at_a_mark_too(cli):
    cli.fit(text(), "--save m.npz")
    Path("new.csv").write_text(text(with_cell(5, 1, "-999")))
    assert "--na=-999 " in cli.error("transform m.npz new.csv -o out.csv")
    assert "Rows read: 24" in cli("transform m.npz new.csv -o out.csv --as-is")


def test_ordinary_extremes_are_data(cli, chunking, rng):
    n = 120
    columns = [
        rng.choice([-1, 1], n),
        rng.poisson(0.2, n) * 500,
        rng.lognormal(3, 3, n),
        np.where(np.arange(n) % 100 == 9, 5000, rng.poisson(3, n)),
        rng.choice([1, 10, 100, 1000], n),
        np.where(np.arange(n) < 60, rng.integers(0, 9, n), rng.integers(990, 1000, n)),
    ]
    assert cli.fit(pd.DataFrame(np.transpose(columns)).add_prefix("x").to_csv())["n_samples"] == n


def test_sparse_counts_may_hold_99_but_not_minus_999(cli, rng):
    counts = pd.DataFrame(rng.poisson(2, (20, 200))).add_prefix("g")
    for j in range(20):
        counts.iloc[j, j] = 90 + j
    assert_fits(cli.fit(counts.to_csv(), "-k 3"), counts.to_numpy())
    counts.iloc[5, 100] = -999
    assert "Column g100 holds -999," in cli.refusal(counts.to_csv())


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
