"""Word vectors in text, and columns of embeddings in Parquet."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.decomposition import PCA

import xpca

from .tables import KINDS, NAMES, X, assert_fits, rows, text

WORDS = [
    *["</s>", ",", ".", "the", '"', "#", "!", '"Go', "1990", "#tag", "##ing", 'now."'],
    *["NA", '"', '"', '"""', "1,000", "-", '"a"b', "```", "|", ";", "über", '"end'],
]
ENTRIES = [f"embedding[{j}]" for j in range(3)]


def word_vectors(words=WORDS, sep=" ", end="\n"):
    return text([[word, *row[:3]] for word, row in zip(words, rows(), strict=True)], None, sep, end)


@pytest.mark.pairwise
@pytest.mark.parametrize(
    ("count", "sep", "end"), [("", " ", "\n"), ("24 3\n", " ", " \n"), ("", "\t", "\r\n")]
)
@pytest.mark.parametrize("first", [0, 4, 5, 6, 10, 19])
def test_no_word_is_lost(cli, chunking, count, sep, end, first):
    words = WORDS[first:] + WORDS[:first]
    assert_fits(cli.fit(count + word_vectors(words, sep, end), "-o out.parquet"))
    assert pd.read_parquet("out.parquet")["column1"].tolist() == words


def test_the_line_of_counts_says_that_numbers_in_front_are_names(cli):
    result = cli.fit("9999 3\n" + word_vectors([str(i * 7 % 24) for i in range(24)]))
    assert_fits(result)
    assert result["ignored_because"] == {"column1": "identifier"}


def test_a_short_first_line_that_counts_nothing_is_refused(cli):
    assert "line 1 has 2 cells" in cli.refusal("24,3\n" + word_vectors(KINDS, ","))
    assert "line 1 has 2 cells" in cli.refusal("24 5\n" + word_vectors())
    assert "line 1 has 2 cells" in cli.refusal("24 2\n" + text([r[:3] for r in rows()], None, " "))


@pytest.mark.parametrize("sep", " \t,")
@pytest.mark.parametrize("label_first", [False, True])
def test_a_quoted_cell_may_still_have_several_lines(cli, chunking, sep, label_first):
    labels = [f'"plot {i}\nnear gate 2"' for i in range(24)]
    body = [[*row[:3], label] for row, label in zip(rows(), labels, strict=True)]
    body = [row[3:] + row[:3] for row in body] if label_first else body
    assert_fits(cli.fit(text(body, None, sep), "--no-header"))


def test_in_csv_a_cell_that_takes_in_rows_is_a_doubt(cli, chunking):
    content = word_vectors(["a", "b", '"Go', "c", 'now."', *KINDS[5:]], ",")
    assert "line 3: a quotation mark opens a cell that runs to line 5" in cli.refusal(content)
    assert_fits(cli.fit(content, "--as-is"), np.delete(X, [2, 3], axis=0))


def saved(vectors=None, kind=None, **others):
    column = pa.array(X.tolist() if vectors is None else vectors, kind)
    pq.write_table(pa.table({"kind": KINDS, "embedding": column, **others}), "in.pq")


@pytest.mark.pairwise(apart=("chunking", "kind"))
@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.float64()),
        pa.large_list(pa.float64()),
        pa.list_(pa.float32(), 3),
        pa.fixed_shape_tensor(pa.float64(), [3]),
    ],
    ids=range(4),
)
def test_a_column_of_vectors_is_the_table(cli, chunking, kind):
    saved(kind=kind)
    data = X.astype("float32" if "float" in str(kind) else float).astype(float)
    result = cli.result("in.pq -k 2 -o out.csv --save m.npz")
    assert_fits(result, data)
    assert (result["columns"], result["ignored_columns"]) == (ENTRIES, ["kind"])
    scores = pd.read_csv("out.csv")
    np.testing.assert_allclose(scores[["PC1", "PC2"]], PCA(2).fit_transform(data))
    cli("transform m.npz in.pq -o again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), scores)


def test_vectors_beside_other_numbers_need_a_choice(cli, chunking):
    other = np.sin(np.arange(24))
    saved(score=other)
    message = cli.error("fit in.pq")
    assert all(x in message for x in ("--columns embedding", "--exclude embedding", "--as-is"))
    for options in "--columns embedding", "--columns 2", "--exclude score", "--label score":
        assert_fits(cli.result(f"in.pq {options}"))
    assert_fits(cli.result("in.pq --exclude embedding"), other[:, None])
    assert_fits(cli.result("in.pq --as-is"), np.c_[other, X])
    assert_fits(cli.result("in.pq --columns score,embedding"), np.c_[other, X])
    saved(second=(2 * X).tolist())
    assert "other numbers too: second" in cli.error("fit in.pq")
    assert_fits(cli.result("in.pq --columns second"), 2 * X)


@pytest.mark.parametrize("gap", [None, [1.0, None, 2.0]])
def test_a_missing_vector_is_a_gap(cli, chunking, gap):
    saved([gap if i < 6 else row for i, row in enumerate(X.tolist())])
    assert "row 1, column embedding[" in cli.error("fit in.pq")
    assert_fits(cli.result("in.pq --missing drop"), X[6:])


def test_vectors_of_other_lengths_are_refused(cli, chunking):
    saved([row[:2] if i == 20 else row for i, row in enumerate(X.tolist())])
    assert "row 21, column embedding: the vector has 2 values" in cli.error("fit in.pq")


@pytest.mark.parametrize("column", [[[7] * (i + 1) for i in range(24)], [["a", "b"]] * 24])
def test_other_lists_are_left_out(cli, column):
    saved(column, **dict(zip(NAMES, X.T, strict=True)))
    assert_fits(cli.result("in.pq"))
    assert "nor equally long vectors" in cli.error("fit in.pq --columns embedding")


def test_entries_and_row_numbers_beside_vectors(cli):
    saved(Nummer=np.arange(24))
    assert cli.result("in.pq -o out.csv")["ignored_because"]["Nummer"] == "row numbers"
    assert_fits(cli.result("in.pq --exclude embedding[0]"), X[:, 1:])
    assert_fits(cli.result("in.pq --columns embedding[0]-embedding[1]"), X[:, :2])


def test_a_model_of_word_vectors_takes_them_in_other_formats(cli):
    cli.fit(word_vectors(), "-k 2 --save m.npz")
    saved(), np.save("in.npy", X)
    assert "--no-header" in cli.error("transform m.npz in.npy -o out.npy")
    for arguments in "in.pq", "in.npy --no-header":
        cli(f"transform m.npz {arguments} -o out.npy")
        np.testing.assert_allclose(np.load("out.npy"), PCA(2).fit_transform(X))


def test_a_model_without_names_takes_the_vectors_of_its_length(cli):
    xpca.PCA(2).fit(X).save("m.npz")
    saved(score=X[:, 0])
    cli("transform m.npz in.pq -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), PCA(2).fit_transform(X))
    Path("out.npy").unlink()
    saved(second=X.tolist())
    assert "more than one way" in cli.error("transform m.npz in.pq -o out.npy")
