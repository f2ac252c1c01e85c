"""Monitoring from a saved model, choosing k, and saying what the components are made of."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import f as fisher
from scipy.stats import norm
from sklearn.decomposition import PCA

import xpca

from ..conftest import ROOT
from ..stats.tables import beta_limit, low_rank, with_gaps
from .tables import NAMES, X, text


def written(path, values):
    frame = pd.DataFrame(values).add_prefix("x")
    frame.to_csv(path, index=False)
    return frame


@pytest.mark.pairwise(apart=("chunking", "alpha"))
@pytest.mark.parametrize("alpha", [0.05, 0.001])
def test_new_rows_meet_the_limits_of_the_fitted_ones(cli, chunking, alpha, rng):
    ordinary, new = np.split(low_rank(rng, 400, 12, rank=2, noise=0.3), [300])
    new[40:, 7] += 5
    written("in.csv", ordinary), written("new.csv", new)
    cli("fit in.csv -k 2 --diagnostics --alpha 0.2 --save m.npz")
    t2_limit, q_limit = xpca.stats.control_limits(xpca.PCA(2).fit(ordinary), ordinary, alpha)
    limits = {"T2": t2_limit, "Q": q_limit}
    assert limits["T2"] == pytest.approx(2 * 299 / 298 * fisher.isf(alpha, 2, 298))
    summary = cli(f"transform m.npz new.csv --diagnostics --alpha {alpha} -o out.csv")
    found, pca = pd.read_csv("out.csv"), PCA(2).fit(ordinary)
    assert list(found) == ["PC1", "PC2", "T2", "Q", "outlier", "variable"]
    assert_allclose(found["Q"], np.sum((new - pca.inverse_transform(pca.transform(new))) ** 2, 1))
    flagged = (found["T2"] > limits["T2"]) | (found["Q"] > limits["Q"])
    assert flagged.equals(found["outlier"] == 1) and flagged.equals(found["variable"].notna())
    assert set(found["variable"][40:]) == {"x7"} and flagged[:40].mean() < 0.3
    assert (
        f"Outliers: {flagged.sum()}, with T2 above {t2_limit:.5g} or Q above {q_limit:.5g}"
        in summary
    )
    ax = xpca.plot.outliers(xpca.load("m.npz"), new, alpha=alpha, ax=Figure().subplots())
    assert_allclose([ax.lines[0].get_xdata()[0], ax.lines[1].get_ydata()[0]], [t2_limit, q_limit])


def test_one_wild_row_among_ten_is_flagged_even_by_the_saved_model(cli, rng):
    values = rng.normal(size=(10, 4))
    values[6] += 1000
    written("in.csv", values)
    for command in "fit in.csv -k 2 --save m.npz", "transform m.npz in.csv":
        assert f"T2 above {beta_limit(10, 2):.5g}" in cli(f"{command} --diagnostics -o out.csv")
        assert pd.read_csv("out.csv")["outlier"][6] == 1


@pytest.mark.parametrize("alpha", [0.05, 0.01])
def test_a_model_of_version_3_gives_the_limits_that_it_gave(cli, alpha):
    """They are the F limit, and Jackson and Mudholkar's from the two discarded variances."""
    arrests = pd.read_csv(ROOT / "examples/data/usarrests.csv", index_col=0)
    arrests[:20].to_csv("new.csv")
    xpca.load(ROOT / "tests/data/limits-v3.npz").save("m.npz")
    t1, t2, t3 = (np.sum(np.linalg.eigvalsh(arrests.corr())[:2] ** p) for p in (1, 2, 3))
    h = 1 - 2 * t1 * t3 / (3 * t2**2)
    q = t1 * (norm.isf(alpha) * h * (2 * t2) ** 0.5 / t1 + 1 + t2 * h * (h - 1) / t1**2) ** (1 / h)
    limits = f"T2 above {2 * 49 / 48 * fisher.isf(alpha, 2, 48):.5g} or Q above {q:.5g}"
    assert limits in cli(f"transform m.npz new.csv --diagnostics --alpha {alpha} -o out.csv")


@pytest.mark.parametrize(
    "tail", [{"ranks": [2], "values": [1]}, {"ranks": [1, 2], "values": [1, 2]}, {"ranks": [1]}]
)
def test_damaged_limits_are_refused(cli, tail):
    cli.fit(text(), "-k 2 --diagnostics --save m.npz")
    with np.load("m.npz") as file:
        arrays, header = dict(file), json.loads(str(file["header"]))
    header["model"]["q_tail"] = tail
    np.savez("m.npz", **arrays | {"header": json.dumps(header)})
    assert "Cannot load" in cli.error("transform m.npz in.csv --diagnostics -o out.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_row_far_along_the_components_names_its_variable(cli, suffix):
    cli.fit(text(header=["length", "=width", "depth", "variable"]), "--diagnostics --save m.npz")
    Path("new.csv").write_text("length,=width,depth,variable\n9,50,1,oak\n")
    cli(f"transform m.npz new.csv --diagnostics -o out.{suffix}")
    [row] = getattr(pd, f"read_{suffix}")(f"out.{suffix}").to_dict("records")
    assert (row["variable_2"], row["variable"]) == ("oak", "'" * (suffix == "csv") + "=width")


@pytest.mark.parametrize("share", [0, 0.3])
def test_limits_from_a_table_with_gaps_suit_rows_with_or_without_them(cli, share, rng):
    ordinary, new = np.split(low_rank(rng, 5000, 10, rank=3, noise=0.3), [1000])
    written("in.csv", with_gaps(rng, ordinary, 0.3)), written("new.csv", with_gaps(rng, new, share))
    cli("fit in.csv -k 3 --missing impute --diagnostics --save m.npz")
    summary = cli("transform m.npz new.csv --missing impute --diagnostics -o out.npy")
    limit = float(summary.partition("Q above ")[2].split()[0])
    assert np.mean(np.load("out.npy")[:, -2] > limit) == pytest.approx(0.05, abs=0.02)
    by_means = "transform m.npz in.csv --missing mean --diagnostics -o other.npy"
    assert "Give --missing impute" in cli.error(by_means) and not Path("other.npy").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda pca: pca.truncate(1),
        lambda pca: pca.fit(X),
        lambda pca: setattr(pca, "explained_variance_", [9, 1]) or pca,
        lambda pca: setattr(pca, "mean_", X[0]) or pca,
        lambda pca: setattr(pca, "components_", np.eye(2, 3)) or pca,
    ],
)
def test_a_model_without_limits_says_what_to_do(cli, change):
    cli.fit(text(), "-k 2 --diagnostics --save m.npz")
    xpca.load("m.npz").save("m.npz")
    cli("transform m.npz in.csv --diagnostics -o out.csv")
    change(xpca.load("m.npz")).save("m.npz")
    assert "fit --diagnostics --save" in cli.error(
        "transform m.npz in.csv --diagnostics -o out.csv"
    )


@pytest.mark.parametrize(
    ("rank", "options"), [(3, ""), (3, "--standardize"), (3, "--missing impute"), (0, "")]
)
def test_cross_validation_chooses_k(cli, rank, options, rng):
    values = with_gaps(rng, low_rank(rng, 120, 14, rank), 0.05 * ("impute" in options))
    written("in.csv", values)
    result = cli.result(f"in.csv -k cv {options}")
    errors = xpca.stats.cross_validate(values, standardize="standardize" in options).errors
    assert len(result["components"]) == max(1, rank)
    assert_allclose(result["cross_validation_errors"], errors)
    lines = [line.split() for line in cli(f"fit in.csv -k cv {options}").splitlines()]
    assert [str(rank), f"{errors[rank]:#.4g}"] in lines


def test_variables(cli):
    cli.fit(text(), "-k 2 --variables out.csv")
    found, pca = pd.read_csv("out.csv", index_col="variable"), PCA(2).fit(X)
    correlations = np.corrcoef(X.T, pca.transform(X).T)[:3, 3:]
    assert list(found.index) == NAMES
    assert list(found)[::2] == ["correlation_PC1", "cos2_PC1", "contribution_PC1"]
    assert_allclose(found, np.c_[correlations, correlations**2, 100 * pca.components_.T**2])


def test_a_wide_table_names_what_dominates_a_component(cli, rng):
    frame = pd.DataFrame(rng.poisson(5, (40, 300)), [f"s{i}" for i in range(40)]).add_prefix("g")
    frame.insert(0, "PHENOTYPE", rng.normal(170, 30, 40))
    notes = cli.fit(frame.to_csv(), "-k 2")["notes"]
    assert sum(note.startswith("Column PHENOTYPE makes up 9") for note in notes) == 1

    genes = frame.drop(columns="PHENOTYPE").T
    genes.insert(0, "Length", rng.integers(500, 9000, 300))
    assert "--exclude Length" in cli.refusal(genes.to_csv(), "--transpose")
    first, *_, last = cli.fit(genes.to_csv(), "-k 1 --transpose --as-is")["notes"]
    assert "samples: Length, s0, s1" in first
    assert last == "Row Length makes up 97.6% of PC1"  # 40 / 41, as for any lone distant row


def test_a_row_with_no_name_is_counted_among_those_analysed(cli, rng):
    values = rng.normal(size=(100, 30))
    values[2, 0], values[6] = np.nan, 40 * values[6]
    written("in.csv", values)
    assert "Row 6 of those analysed makes up" in cli("fit in.csv -k 2 --missing drop")
