"""Rows and columns that may not be measurements, and ordinary tables, which must not stop."""

import os
import re
import shlex
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from statsmodels import datasets as economic

from xpca._cli import main

from ..conftest import ROOT
from .tables import NAMES, X, assert_fits, numbered, text

STEPS = np.arange(24)
GROUPS = np.tile([1, 2, 3], 8)


@pytest.mark.parametrize(
    ("name", "numbers", "kind"),
    [
        ("Date", 43831 + 30 * STEPS, "dates"),
        ("Periode", 202001 + STEPS % 12 + STEPS // 12 * 100, "dates"),
        ("Zeit", 202001011200 + 100 * (STEPS % 10), "dates"),
        ("Zeit", 1_700_000_000.5 + 60 * STEPS, "dates"),
        ("Jahr", 2020 - STEPS // 2, "dates"),
        ("Jahr", 2001 + STEPS % 6, "dates"),
        ("Datum", 43831 + 7 * STEPS, "dates"),
        ("Year", (1990 + STEPS / 12).round(3), "dates"),
        ("Rang", 24 - STEPS, "row numbers"),
        ("birth_year", 1950 + STEPS * 7 % 24, "dates"),
        ("class", GROUPS, "class numbers"),
        ("Sorte", np.sort(GROUPS), "class numbers"),
        ("Nummer", 101 + STEPS, "row numbers"),
        ("Nummer", 1 + STEPS + (STEPS > 9), "row numbers"),
    ],
)
def test_a_doubtful_column_stops_the_command(cli, name, numbers, kind):
    content = numbered(name, numbers)
    message = cli.refusal(content, "-o out.csv --save m.npz")
    assert f"{name} may hold {kind}" in message and os.listdir() == ["in.csv"]
    for option in f"--label {name}", f"--exclude {name}":
        assert option in message
        assert_fits(cli.fit(content, option))
    for option in "--as-is", "--columns 1-4":
        assert option.split()[0] in message
        assert_fits(cli.fit(content, f"{option} -k 1"), np.c_[numbers, X])
        assert not cli.warnings


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        *[(name, GROUPS) for name in ["rooms", "holiday", "phenotype", "visits_per_year", "month"]],
        ("target", 25 + STEPS * 7 % 24),
        ("weight", 1800 + STEPS * 7 % 24),
        ("mass index", 90 - 2 * STEPS),
        ("experience", 3 + STEPS % 8 + STEPS // 8),
    ],
)
def test_other_integers_are_measurements(cli, name, numbers):
    assert_fits(cli.fit(numbered(name, numbers)), np.c_[numbers, X])


def test_classes_in_a_file_without_names(cli):
    content = pd.DataFrame(X).assign(last=GROUPS).to_csv(header=False, index=False)
    assert "--label column4" in cli.refusal(content)


def test_sorted_classes_that_begin_after_the_first_rows(cli):
    frame = pd.DataFrame(np.tile(X, (100, 1)), columns=NAMES).assign(Sorte=np.arange(2400) // 1200)
    assert "--label Sorte" in cli.refusal(frame.to_csv(index=False))


@pytest.mark.parametrize("name", ["-start date", 'a "b", date', "it's; $(date) date"])
def test_the_advice_works_in_a_shell_and_names_every_column(cli, name):
    frame = pd.DataFrame(X, columns=NAMES).assign(**{name: 43831 + 30 * STEPS}, month=GROUPS)
    message = cli.refusal(frame.to_csv(index=False))
    label, exclude = re.search("give (.*) or (.*); if not", message).groups()
    for options in [*shlex.split(label), "--exclude", "month"], shlex.split(exclude):
        assert main(["fit", "in.csv", *options]) == 0
        assert "Columns used (3): length, width, depth" in cli.capsys.readouterr().out


TRENDS = (np.arange(24)[:, None] * [6, 3, 10] + [200, 90, 400] + X).round(1)


@pytest.mark.pairwise
@pytest.mark.parametrize("data", [TRENDS, TRENDS.round().astype(int)])
@pytest.mark.parametrize("label", ["Transform:", "", None])
def test_a_row_of_codes_stops_the_command(cli, chunking, data, label):
    body = [[f"{i % 12 + 1}/1/{2001 + i // 12}", *map(str, row)] for i, row in enumerate(data)]
    lines = [["date", *NAMES], [label, "5", "6", "2"], *body]
    content = text([line[label is None :] for line in lines], None)
    assert "line 2 is unlike the others" in cli.refusal(content)
    assert_fits(cli.fit(content, "--skip-lines 2"), data)
    assert_fits(cli.fit(content, "--as-is"), np.vstack([[5, 6, 2], data]))


def test_codes_above_rows_with_names(cli):
    body = [[name, *map(str, row)] for name, row in zip(ascii_lowercase, X + 10, strict=False)]
    for codes in ["Transform:", "19", "15", "11"], ["codes", "5", "5", "2"]:
        assert "--skip-lines 2" in cli.refusal(text([codes, *body], ["name", *NAMES]))


def test_a_row_that_may_be_commented_out(cli, chunking):
    body = [[f"s{i}", *map(str, row)] for i, row in enumerate(X)]
    body[20][0] = "# s20"
    content = text(body, ["name", *NAMES])
    assert "line 22 may have been commented out" in cli.refusal(content)
    assert_fits(cli.fit(content, "--as-is"))


def test_codes_within_the_range_of_the_data(cli):
    body = [[f"2001-01-{i + 1:02}", *map(str, row)] for i, row in enumerate(X)]
    codes = [["factors", "1", "0", "1"], ["transform", "5", "6", "2"]]
    assert "--skip-lines 2,3" in cli.refusal(text(codes + body, ["date", *NAMES]))


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("rate", [0.2, 0.5, 0.9, 1.2])
def test_a_series_may_begin_far_from_its_mean(cli, rng, rate, dated):
    noise = rng.normal(size=(40, 3)) * (np.arange(40) > 0)[:, None]
    data = ([1000, 500, 2000] * rate ** np.arange(40)[:, None] + noise).round(2)
    frame = pd.DataFrame(data, pd.date_range("2020", periods=40), NAMES)
    assert_fits(cli.fit(frame.to_csv(index=dated), "-k 1"), data)


@pytest.mark.parametrize("start", [[230.4, 150.1, 99.5], [-50, -50, -50]])
def test_a_dated_series_may_begin_with_a_leap(cli, start):
    data = np.vstack([start, X])
    assert_fits(
        cli.fit(pd.DataFrame(data, pd.date_range("2020", periods=25), NAMES).to_csv()), data
    )


def test_a_log_with_a_column_of_times_may_begin_with_zeros(cli):
    data = np.c_[np.arange(25) / 4, np.vstack([[0, 0, 0], X + 100])]
    assert_fits(cli.fit(pd.DataFrame(data, columns=["t", *NAMES]).to_csv(index=False)), data)


@pytest.mark.parametrize("header", [True, False])
def test_survey_answers_are_measurements(cli, rng, header):
    answers = rng.integers(1, 6, (60, 8))
    answers = answers[np.argsort(answers[:, 0])]
    frame = pd.DataFrame(answers).add_prefix("q")
    assert_fits(cli.fit(frame.to_csv(index=False, header=header)), answers)


@pytest.mark.parametrize(
    "name", ["iris", "wine", "breast_cancer", "digits", "diabetes", "linnerud"]
)
def test_the_tables_of_scikit_learn(cli, name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).data
    assert_fits(cli.fit(frame.to_csv(index=False), "-k 2"), frame.to_numpy())


@pytest.mark.parametrize("name", ["anes96", "committee", "fair", "scotland", "stackloss", "star98"])
def test_the_tables_of_statsmodels(cli, name):
    frame = getattr(economic, name).load_pandas().data
    assert_fits(cli.fit(frame.to_csv(index=False), "-k 2"), frame.to_numpy())


@pytest.mark.parametrize("name", ["iris", "usarrests", "airquality"])
def test_the_examples(cli, name):
    path = ROOT / f"examples/data/{name}.csv"
    expected = pd.read_csv(path).select_dtypes("number").dropna().to_numpy()
    assert_fits(cli.fit(path.read_bytes(), "--missing drop"), expected)
