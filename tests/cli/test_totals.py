"""Rows of sums or means, and columns of row numbers, which arithmetic shows not to be data."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from .tables import NAMES, X, assert_fits, numbered, rows, text
from .test_unpacking import workbook

SUMS, MEANS = X.sum(axis=0).round(2), X.mean(axis=0)
LONG = np.random.default_rng(1).normal([9, 5, 1], [3, 2, 1], (1500, 3)).round(2)


def row(values, label="Итого"):
    return [*map(str, values), label]


@pytest.mark.pairwise
@pytest.mark.parametrize("at_top", [False, True])
@pytest.mark.parametrize(
    ("extra", "statistics"),
    [
        ([row(SUMS)], "sums"),
        ([row(SUMS, "oak")], "sums"),
        ([row(SUMS.round(), "")], "sums"),
        ([row(SUMS + 0.02)], "sums"),  # of values that were rounded afterwards
        ([row(MEANS)], "means"),
        ([row(MEANS.round(2), "oak")], "means"),
        ([row(MEANS.round(1))], "means"),
        ([row([SUMS[0], MEANS[1].round(2), SUMS[2]])], "sums and means"),
        ([row(SUMS), row(MEANS.round(3))], "sums and means"),
    ],
)
def test_totals_are_left_out(cli, chunking, extra, statistics, at_top):
    result = cli.fit(text(extra + rows() if at_top else rows() + extra), "-o out.csv")
    assert_fits(result)
    lines = [i + (2 if at_top else 26) for i in range(len(extra))]
    places = ", ".join(f"line {line}" for line in lines)
    assert result["notes"] == [f"Left out (the {statistics} of the others): {places}"]
    assert result["dropped_lines"] == lines and len(pd.read_csv("out.csv")) == 24


def test_totals_need_not_fill_every_column(cli, chunking):
    totals = row([SUMS[0], "", SUMS[2]])
    assert_fits(cli.fit(text([*rows(), totals])))
    assert_fits(cli.fit(text([totals, *rows()])))
    assert "line 2, column" in cli.refusal(text([row([1.5, "", 2.5], "oak"), *rows()]))


@pytest.mark.pairwise(apart=("chunking", "position"))
@pytest.mark.parametrize("position", [0, len(LONG)])
def test_totals_beyond_the_rows_that_a_table_is_judged_by(cli, chunking, position):
    data = np.insert(LONG, position, LONG.sum(axis=0), axis=0)
    assert_fits(cli.fit(text(rows(data))), LONG)


@pytest.mark.parametrize("form", ["xlsx", "parquet", "npy", "float32", "turned", "turned back"])
def test_totals_in_every_format(cli, form):
    data = X.astype("float32") if form == "float32" else X
    frame = pd.DataFrame(np.vstack([data, data.sum(axis=0)]), columns=NAMES).rename("s{}".format)
    np.save("in.npy", frame)
    content = {
        "xlsx": lambda: workbook([NAMES, *frame.to_numpy().tolist()]),
        "parquet": frame.to_parquet,
        "turned": frame.T.to_csv,
        "turned back": frame.to_csv,
    }.get(form, Path("in.npy").read_bytes)()
    result = cli.fit(content, "-k 2" + " --transpose" * ("turned" in form))
    assert_fits(result, X.T if form == "turned back" else data.astype(float))


def test_totals_of_a_wide_table(cli, rng):
    counts = rng.poisson(20, (12, 2500))
    frame = pd.DataFrame(np.vstack([counts, counts.sum(axis=0)])).add_prefix("g")
    assert_fits(cli.fit(frame.to_csv(), "-k 3"), counts)


def test_totals_count_the_rows_that_are_dropped_and_skip_their_gaps(cli, chunking):
    data = X.copy()
    data[5, 1] = np.nan
    for totals in np.nansum(data, axis=0), np.nanmean(data, axis=0):
        result = cli.fit(text([row(totals), *rows(data)]), "--missing drop")
        assert_fits(result, np.delete(X, 5, axis=0))
        assert result["dropped_lines"] == [2, 8]


@pytest.mark.parametrize("cell", ["Итого", "", "300"])
def test_totals_do_not_hide_row_numbers(cli, cell):
    content = numbered("Номер", [*range(1, 25), cell], np.vstack([X, SUMS]))
    assert_fits(cli.fit(content))


def test_transform_leaves_out_what_fit_does(cli):
    content = numbered("Номер", [*range(1, 25), ""], np.vstack([X, SUMS]))
    cli.fit(content, "-k 2 --save m.npz -o out.csv")
    assert "line 26" in cli("transform m.npz in.csv -o again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("out.csv"))


def test_as_is_takes_totals_as_data_and_says_so(cli):
    result = cli.fit(text([*rows(), row(SUMS)]), "--as-is")
    assert_fits(result, np.vstack([X, SUMS]))
    assert result["notes"] == ["Taken as data (the sums of the others): line 26"]


@pytest.mark.pairwise(apart=("chunking", "extra"))
@pytest.mark.parametrize(
    ("extra", "lines"),
    [
        ([row([*SUMS[:2], 0.5])], "26"),
        ([row((1.01 * SUMS).round(2))], "26"),
        ([row((1.1 * SUMS).round(2), "oak")], "26"),
        ([row(MEANS), row(X.std(axis=0), "SD")], "26,27"),
        ([row([7.5, 3.5, 0.5], "Total")], "26"),
    ],
)
def test_totals_that_do_not_add_up_are_a_doubt(cli, chunking, extra, lines):
    content = text(rows() + extra)
    assert f"--skip-lines {lines}." in cli.refusal(content)
    assert_fits(cli.fit(content, f"--skip-lines {lines}"))
    assert cli.fit(content, "--as-is")["n_samples"] == 24 + len(extra)


@pytest.mark.parametrize("grand_total", [[], [row(SUMS)]])
def test_subtotals_are_a_doubt(cli, grand_total):
    groups = [[*rows(part), row(part.sum(axis=0))] for part in np.split(X, 3)]
    content = text([*(line for group in groups for line in group), *grand_total])
    assert "in a table with subtotals" in cli.refusal(content)
    assert_fits(cli.fit(content, "--skip-lines 10,19,28-29"))


def test_the_rows_of_describe_are_a_doubt(cli):
    frame = pd.DataFrame(X, columns=NAMES).rename("s{}".format)
    message = cli.refusal(pd.concat([frame, frame.describe()]).to_csv())
    assert "line 27 may hold the means" in message and "lines 26,27,28,29,30,31,32,33." in message


@pytest.mark.parametrize("data", [X, LONG], ids=["short", "long"])
def test_totals_behind_totals_and_at_both_ends(cli, data):
    sums, means = data.sum(axis=0), data.mean(axis=0)
    assert_fits(cli.fit(text([*rows(data), row(sums), row(2 * sums)])), data)
    assert_fits(cli.fit(text([row(sums), *rows(data), row(means.round(3))])), data)
    odd = np.array([7.5, 3.5, 0.5])
    content = text([*rows(data), row(odd, "Average"), row(sums + odd)])
    message = cli.refusal(content)
    assert "is labelled 'Average'" in message and f"including line {len(data) + 3}," in message


def test_totals_that_do_not_add_up_are_a_doubt_in_a_turned_table(cli):
    content = text([*rows(), row((1.02 * SUMS).round(2))])
    assert "--skip-lines 26" in cli.refusal(content, "--transpose")


def survey(rng):
    return np.vstack([rng.integers(1, 6, (200, 30)), np.full(30, 3)])


def sparse(rng):
    return np.vstack(
        [rng.binomial(1, 0.005, (400, 60)) * rng.integers(20, 90, (400, 60)), [0] * 60]
    )


def padded(rng):
    data = rng.normal(0, 50, (40, 6))
    return np.vstack([data - data.mean(axis=0), np.zeros(6)])


def dilution(rng):
    return (rng.uniform(500, 900, 4) / 2.0 ** np.arange(20)[:, None]).round(2)


def correlated(rng):
    data = (rng.normal(50, 10, (60, 1)) + rng.normal(0, 0.3, (60, 10))).round()
    return np.vstack([data, data.mean(axis=0).round()])


def factorial(rng):
    return np.array([*product([150, 190], [10, 30], [2, 12], [35, 85]), [170, 20, 7, 60]])


def mixture(rng):
    return np.vstack([np.eye(4), (1 - np.eye(4)) / 3, np.full(4, 0.25)]) * 100


def toy(rng):
    return np.outer([10, 20, 30], [1, 2, 3])


def outlier(rng):
    return np.vstack([LONG[:40], 10 * LONG[40]])


@pytest.mark.parametrize(
    "table", [survey, sparse, padded, dilution, correlated, factorial, mixture, toy, outlier]
)
def test_rows_that_only_resemble_totals_are_data(cli, rng, table):
    data = table(rng)
    result = cli.fit(pd.DataFrame(data).add_prefix("x").to_csv(index=False), "-k 1")
    assert result["n_samples"] == len(data)
    assert result["explained_variance"] == pytest.approx(np.linalg.eigvalsh(np.cov(data.T))[-1:])


def test_a_group_may_be_called_average(cli):
    assert_fits(
        cli.fit(text([[*line[:3], ["good", "average"][i % 2]] for i, line in enumerate(rows())]))
    )


@pytest.mark.pairwise
@pytest.mark.parametrize("name", ["Номер", "x", "year"])
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("position", [0, 3])
def test_a_column_that_counts_the_rows_is_left_out(cli, name, start, position):
    frame = pd.DataFrame(X, columns=NAMES)
    frame.insert(position, name, counts := np.arange(24) + start)
    result = cli.fit(frame.to_csv(index=False), "-o out.csv")
    assert_fits(result)
    assert result["ignored_because"] == {name: "row numbers"}
    assert pd.read_csv("out.csv")[name].tolist() == counts.tolist()
    for option in "--as-is", "--columns 1-4":
        assert_fits(cli.result(f"in.csv {option}"), frame.to_numpy())


def test_row_numbers_must_count_to_the_end(cli, chunking):
    numbers = np.arange(len(LONG))
    assert_fits(cli.fit(numbered("Номер", numbers, LONG)), LONG)
    assert "Номер may hold row numbers" in cli.refusal(numbered("Номер", numbers % 1200, LONG))


def test_row_numbers_with_a_decimal_comma(cli):
    content = numbered("Nummer", np.arange(1500.0), LONG).replace(",", ";").replace(".", ",")
    assert_fits(cli.fit(content), LONG)


def test_an_error_of_the_fit_names_what_was_left_out(cli):
    assert "Give --as-is to keep x." in cli.refusal(numbered("x", range(24)), "-k 4")


def test_row_numbers_are_no_sample_of_a_turned_table(cli):
    assert_fits(cli.fit(numbered("Номер", range(1, 25)), "--transpose -k 2"), X.T)
