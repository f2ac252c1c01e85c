import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import xpca
from xpca import _cli
from xpca._cli import commands, model

from .tables import KINDS, NAMES, X, assert_fits, rows, text, with_cell

REFERENCE = PCA(2).fit(X)
SCORES = REFERENCE.transform(X)
READERS = {
    "csv": pd.read_csv,
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "parquet": pd.read_parquet,
}


def test_the_report(cli):
    body = [[str(i), *row, "", "1"] for i, row in enumerate(with_cell(2, 0, ""))]
    Path("in.csv").write_text(text(body, ["id", *NAMES, "kind", "notes", "batch"]))
    summary = xpca.PCA(2).fit(np.delete(X, 2, axis=0)).summary()
    assert cli("fit in.csv -k 2 --exclude batch --missing drop").splitlines() == [
        "Rows read: 24",
        "Rows dropped for missing values: 1, leaving 23",
        "Columns used (3): length, width, depth",
        "Left out (row numbers): id",
        "Left out (text): kind",
        "Left out (empty): notes",
        "Left out (excluded): batch",
        "",
        *summary.splitlines(),
    ]


@pytest.mark.parametrize("k", [1, 0.8, "mle"])
def test_choosing_k(cli, k):
    assert len(cli.fit(text(), f"-k {k}")["components"]) == PCA(k).fit(X).n_components_


def test_standardize_and_whiten(cli):
    standard = X / X.std(axis=0, ddof=1)
    assert_fits(cli.fit(text(), "--standardize --whiten -o out.npy"), standard)
    np.testing.assert_allclose(np.load("out.npy"), PCA(whiten=True).fit_transform(standard))


def test_wide_and_dependent_tables_are_exact_without_warnings(cli, rng):
    wide = rng.normal(size=(6, 300))
    assert_fits(cli.fit(pd.DataFrame(wide).to_csv(), "-k 3"), wide)
    result = cli.fit(pd.DataFrame(np.c_[X, X[:, 0] + X[:, 1]]).to_csv())
    assert result["explained_variance"][-1] < 1e-25
    assert not cli.warnings


@pytest.mark.parametrize("large", [0, 2**30])
def test_torch(cli, chunking, monkeypatch, large):
    pytest.importorskip("torch")
    monkeypatch.setattr(model, "LARGE", large)
    assert_fits(cli.fit(text(), "-k 2 --backend torch --device cpu --save m.npz -o out.npy"))
    np.testing.assert_allclose(np.load("out.npy"), SCORES)
    assert xpca.load("m.npz").feature_names_in_.tolist() == NAMES
    assert "cannot use device abacus" in cli.error("fit in.csv --backend torch --device abacus")


@pytest.mark.parametrize("suffix", READERS)
def test_scores_and_reconstruction(cli, chunking, suffix):
    cli.fit(text(), f"-k 2 -o out.{suffix} --reconstructed back.{suffix}")
    scores, back = READERS[suffix](f"out.{suffix}"), READERS[suffix](f"back.{suffix}")
    assert (list(scores), list(back)) == (["kind", "PC1", "PC2"], ["kind", *NAMES])
    assert scores["kind"].tolist() == KINDS
    np.testing.assert_allclose(scores[["PC1", "PC2"]], SCORES)
    np.testing.assert_allclose(back[NAMES], REFERENCE.inverse_transform(SCORES))


def test_labels_and_identifiers_are_unchanged(cli, chunking):
    frame = pd.DataFrame(X, columns=NAMES).assign(
        id=[f"{i:03}" for i in range(24)],
        group=["-1", "01", "1.0"] * 8,
        PC1=["NA", "", "é", "x"] * 5 + ['a "b"', "c,d", "e\nf", "x"],
    )
    frame.loc[4, "width"] = np.nan
    cli.fit(frame.to_csv(index=False), "-k 1 --label group --missing drop -o out.csv")
    scores = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert list(scores) == ["id", "group", "PC1_2", "PC1"]
    assert scores.values[:, :3].tolist() == frame.drop(4).values[:, 3:].tolist()


def test_formulas_stay_text(cli):
    labels = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "-5", "a=b"] * 4
    body = [[*row[:3], label] for row, label in zip(rows(), labels, strict=True)]
    cli.fit(text(body, ["=a", "b", "c", "@d"]), "--reconstructed back.csv -o out.parquet")
    back = pd.read_csv("back.csv")
    assert list(back) == ["'@d", "'=a", "b", "c"]
    assert back["'@d"].tolist()[:6] == ["'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "'-5", "a=b"]
    assert pd.read_parquet("out.parquet")["@d"].tolist() == labels


def transformed(cli, content, options=""):
    Path("new.csv").write_text(content)
    cli(f"transform m.npz new.csv -o out.npy {options}")
    return np.load("out.npy")


def test_transform_matches_by_name(cli):
    cli.fit(text(), "-k 2 --save m.npz")
    shuffled = [["7", *row[::-1]] for row in rows()]
    header = ["extra", "kind", *NAMES[::-1]]
    np.testing.assert_allclose(transformed(cli, text(shuffled, header)), SCORES)
    np.testing.assert_allclose(transformed(cli, text(shuffled[:1], header)), SCORES[:1])
    Path("new.csv").write_text(text(header=["length", "breadth", "depth", "kind"]))
    assert "lacks the model's column width" in cli.error("transform m.npz new.csv -o out.csv")


def test_transform_without_a_header(cli):
    cli.fit(text(header=None), "-k 1 --columns 3,1 --save m.npz")
    expected = PCA(1).fit_transform(X[:, [2, 0]])
    np.testing.assert_allclose(transformed(cli, text(header=None)), expected)
    np.testing.assert_allclose(transformed(cli, text(rows()[:1], None)), expected[:1])
    np.testing.assert_allclose(transformed(cli, text()), expected)

    cli.fit(text(), "-k 2 --save m.npz")
    np.testing.assert_allclose(transformed(cli, text(header=None)), SCORES)
    assert "taken as length, width, depth" in cli.warnings


def test_transform_points_out_shifted_columns_without_a_header(cli):
    cli.fit(text(header=None), "--save m.npz")
    Path("new.csv").write_text(text([[str(i), *row] for i, row in enumerate(rows())], None))
    cli("transform m.npz new.csv -o out.csv")
    assert "column1" in cli.warnings


def test_transform_with_a_model_saved_from_python(cli):
    xpca.PCA(2).set_output(transform="pandas").fit(X).save("m.npz")
    np.testing.assert_allclose(transformed(cli, text()), SCORES)


def test_transform_fills_with_the_models_mean(cli):
    cli.fit(text(), "-k 2 --save m.npz")
    content, filled = text(with_cell(1, 1, "")[:3]), X[:3].copy()
    filled[1, 1] = X[:, 1].mean()
    expected = REFERENCE.transform(filled)
    np.testing.assert_allclose(transformed(cli, content, "--missing mean"), expected)
    np.testing.assert_allclose(transformed(cli, content, "--missing drop"), SCORES[[0, 2]])


@pytest.mark.parametrize(
    ("options", "drawn"),
    [
        ("--columns length,width -k 1", ["reconstruction"]),
        ("-k 2 --label kind", ["scree", "biplot"]),
        ("-k 1", ["scree", "biplot"]),
        ("--columns length", ["scree"]),
    ],
)
def test_plots(cli, monkeypatch, options, drawn):
    calls = []
    for name in "reconstruction", "scree", "biplot":

        def record(*args, name=name, draw=getattr(xpca.plot, name), **kwargs):  # noqa: B008
            calls.append((name, kwargs))
            return draw(*args, **kwargs)

        monkeypatch.setattr(xpca.plot, name, record)
    cli.fit(text(header=["length", "width", r"$\depth$", "kind"]), f"{options} --plot out.png")
    assert [name for name, _ in calls] == drawn
    assert all(kwargs["labels"] == KINDS for name, kwargs in calls if name == "biplot")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert not cli.warnings


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit in.csv -o in.csv", "is an input"),
        ("fit in.csv --save soft.csv", "is an input"),
        ("fit in.csv --reconstructed hard.csv", "is an input"),
        ("transform m.npz in.csv -o m.npz", "is an input"),
        ("fit in.csv -o a.csv --reconstructed ./a.csv", "two outputs"),
        ("fit in.csv -o absent/a.csv", "does not exist"),
        ("fit in.csv -o .", "regular file"),
        ("fit in.csv -o a.xlsx", ".csv"),
        ("fit in.csv --plot a.txt", ".png"),
        ("fit in.csv -k 4", "at most 3"),
        ("fit in.csv -k 1.5", "fraction"),
        ("fit in.csv --columns lenght", "Did you mean 'length'"),
        ("fit in.csv --columns kind", "line 2, column kind"),
        ("fit in.csv --columns width --label width", "both"),
        ("fit in.csv --exclude 1,2,3", "No column of numbers"),
        ("fit in.csv --device cuda", "--backend"),
        ("fit in.csv --encoding rot13", "rot13"),
        ("transform in.csv in.csv -o a.csv", "Cannot load in.csv"),
    ],
)
def test_refusals_change_nothing(cli, line, cause):
    cli.fit(text(), "--save m.npz")
    Path("soft.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in cli.error(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("fault", "status"), [(OSError("disk full"), 1), (KeyboardInterrupt, 130)])
def test_a_late_failure_leaves_every_output_as_it_was(cli, monkeypatch, fault, status):
    def fail(*_, **__):
        raise fault

    monkeypatch.setattr(commands, "save_model", fail)
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.write_text("new"))
    Path("in.csv").write_text(text())
    Path("out.csv").write_text("old")
    assert cli.run("fit in.csv -o out.csv --plot out.png --save m.npz")[0] == status
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]
    assert Path("out.csv").read_text() == "old"


def test_without_the_extra(cli, monkeypatch):
    monkeypatch.setattr(_cli, "find_spec", lambda name: None)
    assert 'pip install ".[cli]"' in cli.error("fit in.csv")


def test_imports_are_lazy():
    code = """import sys, xpca
assert "xpca._cli" not in sys.modules
import xpca._cli
print(sorted({*xpca._cli.EXTRA} & {*sys.modules}))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_as_a_module_and_into_a_closed_pipe(cli):
    Path("in.csv").write_text(text())
    command = [sys.executable, "-m", "xpca", "fit", "in.csv", "--json"]
    assert_fits(json.loads(subprocess.check_output(command)))
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
