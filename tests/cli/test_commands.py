import gzip
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import xpca
from xpca import _cli
from xpca._cli import commands

from ..stats.tables import beta_limit, box_limit
from .tables import KINDS, NAMES, X, assert_fits, rows, text, with_cell

DATA = Path(__file__).parents[2] / "examples" / "data"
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
    lines = cli("fit in.csv -k 2 --exclude batch --missing drop").splitlines()
    assert lines[:-4] == [
        "Rows read: 24",
        "Rows dropped for missing values: 1, leaving 23",
        "Columns used (3): length, width, depth",
        "Left out (row numbers): id",
        "Left out (text): kind",
        "Left out (empty): notes",
        "Left out (excluded): batch",
        "",
        *summary.splitlines(),
        "",
    ]
    loadings = pd.read_csv(io.StringIO("\n".join(lines[-4:])), sep=r"\s+", index_col="Loadings")
    assert (list(loadings.index), list(loadings)) == (NAMES, ["PC1", "PC2"])
    np.testing.assert_allclose(loadings, loadings_of(PCA(2).fit(np.delete(X, 2, axis=0))), 1e-3)


def loadings_of(pca):
    return pca.components_.T * np.sqrt(pca.explained_variance_)


def test_json_says_what_the_text_does(cli):
    content = "Trees\n\n" + text(with_cell(2, 0, "", X * [1, 1000, 1]))
    result = cli.fit(content, "--missing mean")
    assert cli.warnings == "xpca: Missing values replaced by their column's mean: 1\n"
    lines = cli("fit in.csv --missing mean").splitlines()
    assert len(result["notes"]) == 3 and set(result["notes"]) <= set(lines)
    assert result["ignored_because"] == {"kind": "text"}


def test_standardizing_is_suggested_where_units_decide(cli):
    content = text(rows(X * [1, 1000, 1]))
    [advice] = cli.fit(content)["notes"]
    assert advice.startswith("width makes up") and "--standardize" in advice
    assert not cli.fit(content, "--standardize")["notes"]
    axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False).U * [3, 2, 1]
    assert not cli.fit(text(rows(axes)))["notes"]  # PC1 is one column, but hardly a larger one


@pytest.mark.parametrize("suffix", READERS)
def test_loadings(cli, suffix):
    cli.fit(text(), f"-k 2 --loadings out.{suffix}")
    found = READERS[suffix](f"out.{suffix}").set_index("variable")
    assert (list(found.index), list(found)) == (NAMES, ["PC1", "PC2"])
    np.testing.assert_allclose(found, loadings_of(REFERENCE))


def test_diagnostics_match_r(cli, chunking):
    Path("in.csv").write_bytes((DATA / "usarrests.csv").read_bytes())
    result = cli.result("in.csv -k 2 --standardize --diagnostics -o out.csv")
    found = pd.read_csv("out.csv", index_col=0)
    q_limit = box_limit(found["Q"].to_numpy())
    assert result["limits"] == pytest.approx({"T2": beta_limit(50, 2), "Q": q_limit})
    assert list(found) == ["PC1", "PC2", "T2", "Q", "outlier"]
    np.testing.assert_allclose(found["Q"][["Alabama", "Alaska"]], [0.217358, 4.266890], atol=1e-6)
    scores = found[["PC1", "PC2"]]
    np.testing.assert_allclose(found["T2"], (scores**2 / scores.var()).sum(axis=1))
    assert (
        found["outlier"]
        .astype(bool)
        .equals((found["T2"] > beta_limit(50, 2)) | (found["Q"] > q_limit))
    )


def test_a_row_far_along_the_components_is_an_outlier(cli):
    cli.fit(text(rows(np.vstack([X, [60, 5, 1]]))), "--diagnostics -o out.csv")
    assert pd.read_csv("out.csv").iloc[-1][["Q", "outlier"]].tolist() == [0, 1]


def test_imputing_matches_r(cli):
    Path("in.csv").write_text((DATA / "airquality.csv").read_text() + "NA,NA,NA,NA,10,1\n")
    options = "--columns 1-4 -k 2 --standardize --missing impute"
    result = cli.result(f"in.csv {options} -o out.npy --save m.npz")
    deviations = np.sqrt(result["explained_variance"])
    np.testing.assert_allclose(deviations, [1.523458, 0.975357], atol=1e-5)
    assert result["n_samples"] == 153
    assert "Missing values imputed by the model: 44" in result["notes"]
    scores = np.load("out.npy")
    completed = [[-4.959620, 115.316248, 14.3, 56], [28, 176.372492, 14.9, 66]]
    np.testing.assert_allclose(scores[4:6], xpca.load("m.npz").transform(completed), atol=1e-4)
    cli("transform m.npz in.csv --missing impute -o again.npy")
    np.testing.assert_allclose(np.load("again.npy"), scores, atol=1e-4)


def test_a_saved_stream_imputes_by_regularized_iteration(cli):
    xpca.IncrementalPCA(1).fit(X).save("m.npz")
    row = X[:1].copy()
    row[0, 0] = np.nan
    np.save("in.npy", row)
    cli("transform m.npz in.npy --missing impute -o out.npy")

    n, pca = len(X), PCA(1).fit(X)
    shrinkage = 1 - pca.noise_variance_ * n / (n - 2) / pca.explained_variance_
    row[0, 0] = 0
    for _ in range(200):
        row[0, 0] = pca.inverse_transform(pca.transform(row) * shrinkage)[0, 0]
    np.testing.assert_allclose(np.load("out.npy"), pca.transform(row))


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


def test_torch(cli, chunking):
    pytest.importorskip("torch")
    assert_fits(cli.fit(text(), "-k 2 --backend torch --device cpu --save m.npz -o out.npy"))
    np.testing.assert_allclose(np.load("out.npy"), SCORES)
    assert xpca.load("m.npz").feature_names_in_.tolist() == NAMES
    assert "cannot use device 'abacus'" in cli.error("fit in.csv --backend torch --device abacus")


@pytest.mark.places(where=lambda place: place.is_gpu)
@pytest.mark.parametrize("options", ["--backend {}", "--backend {} --device 0", "--device cuda"])
def test_a_card(cli, place, attempts, options):
    assert_fits(cli.fit(text(), f"-k 2 {options.format(place.module)} --save m.npz -o out.npy"))
    assert attempts[0]["device"] == "cuda:0"
    assert attempts[0]["library"] == place.module or "backend" not in options
    np.testing.assert_allclose(np.load("out.npy"), SCORES)
    assert xpca.load("m.npz").device is None
    assert "cannot use device 'cuda:99'" in cli.error("fit in.csv --device cuda:99")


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


def test_scores_on_standard_output_leave_the_report_to_standard_error(cli):
    cli.fit(text(), "-k 2 --save m.npz")
    for line in "fit in.csv -k 2 -o -", "transform m.npz in.csv -o -":
        np.testing.assert_allclose(pd.read_csv(io.StringIO(cli(line)), index_col="kind"), SCORES)
        assert "Rows read: 24" in cli.warnings


def transformed(cli, content, options=""):
    Path("new.csv").write_text(content)
    cli(f"transform m.npz new.csv -o out.npy {options}")
    return np.load("out.npy")


def refused(cli, content):
    Path("new.csv").write_text(content)
    return cli.error("transform m.npz new.csv -o out.csv")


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
    assert "give --as-is" in refused(cli, text())
    np.testing.assert_allclose(transformed(cli, text(), "--as-is"), expected)


@pytest.mark.parametrize("option", ["--no-header", "--as-is"])
def test_a_model_with_names_takes_bare_columns_only_when_told(cli, option):
    cli.fit(text(), "-k 2 --save m.npz")
    message = refused(cli, text(header=None))
    assert "length, width, depth" in message and option in message
    np.testing.assert_allclose(transformed(cli, text(header=None), option), SCORES)
    np.save("new.npy", X)
    assert option in cli.error("transform m.npz new.npy -o out.csv")
    cli(f"transform m.npz new.npy -o out.npy {option}")
    np.testing.assert_allclose(np.load("out.npy"), SCORES)
    assert not cli.warnings


def test_transform_stops_at_shifted_columns_without_a_header(cli):
    cli.fit(text(header=None), "--save m.npz")
    shifted = text([[str(i), *row] for i, row in enumerate(rows())], None)
    assert "takes column1, but in this file that counts the rows" in refused(cli, shifted)


def test_transform_with_a_model_saved_from_python(cli):
    xpca.PCA(2).set_output(transform="pandas").fit(X).save("m.npz")
    np.testing.assert_allclose(transformed(cli, text(header=None)), SCORES)
    assert "the model has no names" in refused(cli, text())
    np.testing.assert_allclose(transformed(cli, text(), "--as-is"), SCORES)

    counted = pd.DataFrame(np.c_[np.arange(24), X], columns=["Nummer", *NAMES]).to_csv(index=False)
    np.testing.assert_allclose(transformed(cli, counted, "--as-is"), SCORES)
    xpca.PCA(2).fit(both := np.c_[np.arange(24), X]).save("m.npz")
    np.testing.assert_allclose(transformed(cli, counted, "--as-is"), PCA(2).fit_transform(both))


@pytest.mark.parametrize("saved_by", ["command", "stream"])
def test_transform_fills_with_the_models_mean(cli, saved_by):
    if saved_by == "command":
        cli.fit(text(), "-k 2 --save m.npz")
    else:
        xpca.IncrementalPCA(2).fit(pd.DataFrame(X, columns=NAMES)).save("m.npz")
    content, filled = text(with_cell(1, 1, "")[:3]), X[:3].copy()
    filled[1, 1] = X[:, 1].mean()
    expected = REFERENCE.transform(filled)
    np.testing.assert_allclose(transformed(cli, content, "--missing mean"), expected)
    np.testing.assert_allclose(transformed(cli, content, "--missing drop"), SCORES[[0, 2]])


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
        ("fit in.csv -o a.pdf", "Cannot write a.pdf. Name it .csv"),
        ("fit in.csv --loadings a.hdf5", "Cannot write a.hdf5"),
        ("transform m.npz in.csv -o a.html", "Cannot write a.html"),
        ("fit in.csv --plot a.txt", ".png"),
        ("fit in.csv -k 4", "at most 3"),
        ("fit in.csv --loadings in.csv", "is an input"),
        ("fit in.csv -o - --loadings -", "two outputs"),
        ("fit in.csv -o - --json", "standard output"),
        ("fit in.csv --save -", "regular file"),
        ("fit in.csv --missing impute", "-k 2"),
        ("fit in.csv --skip-lines 0", "line numbers"),
        ("fit in.csv --skip-lines 5-3", "line numbers"),
        ("fit in.csv --skip-lines 1-99", "no rows"),
        ("fit in.csv --sep ab", "one punctuation mark"),
        ("fit in.csv --columns ,", "expected column names"),
        ("fit in.csv --columns 3-1", "backwards"),
        ("fit in.csv --columns 2-9", "The file has 4"),
        ("fit in.csv --label 1-2", "one column"),
        ("fit in.csv --sheet 2", "not an .xlsx workbook"),
        ("fit in.csv --alpha 0.01", "needs --diagnostics"),
        ("fit in.csv --diagnostics --alpha 5", "between 0 and 1"),
        ("fit in.csv --variables in.csv", "is an input"),
        ("fit in.csv --components 1,3", "--plot"),
        ("fit in.csv --components 0,1 --plot a.png", "such as 1,3"),
        ("fit in.csv --components 1,4 --plot a.png -o a.csv", "at most 3"),
        ("transform m.npz in.csv --diagnostics -o a.csv", "without its control limits"),
        ("fit in.csv -k 1.5", "fraction"),
        ("fit in.csv --columns lenght", "Did you mean 'length'"),
        ("fit in.csv --columns kind", "line 2, column kind"),
        ("fit in.csv --columns width --label width", "both"),
        ("fit in.csv --exclude 1,2,3", "No column of numbers"),
        ("fit in.csv --backend numpy --device cuda", "Leave out --backend"),
        ("fit in.csv --encoding rot13", "rot13"),
        ("transform in.csv in.csv -o a.csv", "Cannot load in.csv"),
    ],
)
def test_refusals_change_nothing(cli, line, cause):
    Path("in.csv").write_text(text())
    xpca.PCA().fit(pd.DataFrame(X, columns=NAMES)).save("m.npz")
    Path("soft.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in cli.error(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.usefixtures("no_layout")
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


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_draft_and_no_copy(cli, monkeypatch, name):
    number = getattr(signal, name)

    def stop(*_):
        assert len(list(Path().glob(".*"))) == 2 and len(list(Path().glob("xpca-*/*"))) == 1
        assert signal.getsignal(number) != signal.SIG_DFL  # or this process would end
        signal.raise_signal(number)

    monkeypatch.setattr(commands, "save_model", stop)
    monkeypatch.setattr(tempfile, "tempdir", os.getcwd())
    Path("in.gz").write_bytes(gzip.compress(text().encode()))
    before = signal.signal(number, signal.SIG_DFL)
    status, *_ = cli.run("fit in.gz -o out.csv --save m.npz")
    assert signal.signal(number, before) == signal.SIG_DFL
    assert (status, os.listdir()) == (128 + number, ["in.gz"])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--loadings a.csv -o out.csv", "out.csv"),
        ("-o out.parquet --loadings a.csv", "out.parquet"),
        ("--loadings a.csv --plot out.svg -k 1 --columns 1", "out.svg"),
        ("--loadings a.csv --save out.npz", "out.npz"),
        ("--reconstructed out.npy", "out.npy"),
    ],
)
def test_a_failed_write_names_its_file(cli, monkeypatch, options, named):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def on_a_full_disk(contents, write_all=commands.write_all):
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
        try:
            write_all(contents)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(commands, "write_all", on_a_full_disk)
    assert cli.refusal(text(), options) == f"xpca: {named}: File too large.\n"
    assert os.listdir() == ["in.csv"]


@pytest.mark.parametrize("name", ["n_components", "max_components", "-k=2"])
def test_a_users_names_stay_as_they_are_in_messages(cli, name):
    header = ["length", name, "depth", "kind"]
    assert f"column {name}: '{name}' is not" in cli.refusal(text(with_cell(5, 1, name), header))
    assert cli.refusal(text(header=header), "-k 4").startswith("xpca: -k 4 is more than")
    assert f"{name}.npz" in cli.error(f"transform ./{name}.npz in.csv -o -")


def test_a_control_character_in_a_name_is_spelled_out(cli):
    message = cli.refusal(text(with_cell(5, 1, ""), ["length", "a\x1b[2Jb", "depth", "kind"]))
    assert r"column a\x1b[2Jb:" in message


def test_without_the_extra(cli, monkeypatch):
    monkeypatch.setattr(_cli, "find_spec", lambda name: None)
    assert 'pip install ".[cli]"' in cli.error("fit in.csv")


def test_imports_are_lazy():
    code = """import sys, xpca
assert "xpca._cli" not in sys.modules
import xpca._cli
extra = "pyarrow chardetng_py webencodings xopen python_calamine tqdm matplotlib".split()
print([name for name in extra if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_as_a_module_and_into_a_closed_pipe(cli):
    Path("in.csv").write_text(text())
    command = [sys.executable, "-m", "xpca", "fit"]
    piped = subprocess.check_output([*command, "-", "--json"], input=text().encode())
    assert_fits(json.loads(piped))
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*command, "in.csv", "-o", "-"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_filling_with_the_mean_agrees_with_the_library(cli, iris, rng):
    X = np.where(rng.random(iris.shape) < 0.1, np.nan, iris)
    X[7] = np.nan
    np.save("in.npy", X)
    cli("fit in.npy -k 2 --standardize --missing mean -o out.npy")
    expected = xpca.PCA(2, standardize=True, missing="mean").fit_transform(X)
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-10)
