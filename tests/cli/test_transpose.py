"""Tables that have their samples in columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from .tables import KINDS, NAMES, X, assert_fits

SAMPLES = [f"tree{i}" for i in range(24)]
TURNED = pd.DataFrame(X.T, pd.Index(NAMES, name="measure"), SAMPLES)


def test_a_turned_table_gives_the_same_result(cli, chunking):
    frame = TURNED.astype(object)
    frame.loc["kind"] = KINDS
    result = cli.fit(frame.to_csv(), "--transpose -k 2 -o out.csv --save m.npz")
    assert_fits(result)
    assert result["columns"] == NAMES
    scores = pd.read_csv("out.csv")
    assert (scores["sample"].tolist(), scores["kind"].tolist()) == (SAMPLES, KINDS)
    np.testing.assert_allclose(scores[["PC1", "PC2"]], PCA(2).fit_transform(X))

    Path("new.csv").write_text(frame[::-1].to_csv())
    cli("transform m.npz new.csv --transpose -o again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), scores)


@pytest.mark.parametrize("samples", [[f"ID_{i}" for i in range(6)], list("abcdef")])
def test_a_gene_table(cli, rng, samples):
    counts = rng.poisson(50, size=(300, 6))
    frame = pd.DataFrame(counts, pd.Index(range(7000, 7600, 2), name="GeneID"), samples)
    frame.insert(0, "Symbol", [f"G{i % 299}" for i in range(300)])
    frame.insert(1, "Length", rng.integers(500, 9000, 300))
    result = cli.fit(frame.to_csv(sep="\t"), f"--transpose -k 3 --exclude Length,{samples[5]},7000")
    assert_fits(result, counts[1:, :5].T)
    assert result["columns"][:2] == ["7002", "7004"]
    assert (
        f"Not samples: Symbol (text), Length (excluded), {samples[5]} (excluded)" in result["notes"]
    )


def test_wavelengths_in_the_first_column_name_the_variables(cli):
    frame = pd.DataFrame(X, pd.Index(np.arange(24) / 2 + 400, name="nm"), NAMES)
    result = cli.fit(frame.to_csv(), "--transpose -k 2")
    assert_fits(result, X.T)
    assert result["columns"][:2] == ["400.0", "400.5"]


def test_binary_files(cli, chunking):
    np.save("in.npy", X.T)
    TURNED.to_parquet("in.pq")
    assert_fits(cli.result("in.npy --transpose"))
    assert_fits(result := cli.result("in.pq --transpose"))
    assert result["columns"] == NAMES


@pytest.mark.parametrize(
    ("cell", "cause"), [("oops", "'oops' is not"), ("", "the value is missing")]
)
def test_a_bad_cell_is_located_in_the_file(cli, chunking, cell, cause):
    frame = TURNED.astype(object)
    frame.loc["width", "tree20"] = cell
    assert f"column tree20, line 3 (width): {cause}" in cli.refusal(frame.to_csv(), "--transpose")


def test_dropping_removes_samples(cli):
    frame = TURNED.copy()
    frame.loc["width", "tree20"] = np.nan
    assert_fits(cli.fit(frame.to_csv(), "--transpose --missing drop"), np.delete(X, 20, axis=0))
