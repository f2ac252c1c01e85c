"""The air-quality example against R's missMDA, and the gallery's climate recipe against an SVD."""

import runpy
import sys

import matplotlib.pyplot as plt
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA

from .conftest import ROOT
from .test_docs import examples


def test_air_quality(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["air_quality.py"])
    found = runpy.run_path(str(ROOT / "examples/air_quality.py"), run_name="__main__")
    assert "44 gaps in 42 of 153 days" in capsys.readouterr().out

    pca, X = found["pca"], found["X"]
    assert_allclose(np.sqrt(pca.explained_variance_), [1.523458, 0.975357], rtol=1e-5)
    complete = np.asarray(pca.impute(X))
    assert_allclose(complete[4, :2], [-4.959620, 115.316248], atol=1e-2)

    U, s, _ = np.linalg.svd((complete - complete.mean(0)) / complete.std(0, ddof=1), False)
    whole = X.notna().all(axis=1)
    assert_allclose(found["days"].q[whole], np.sum((U * s)[whole, 2:] ** 2, axis=1), atol=1e-3)
    assert list(X.index[found["unusual"]]) == ["Aug 25"]
    assert len(np.concatenate([c.get_offsets() for c in found["biplot"].collections])) == 153
    assert plt.imread("air_quality.png").std() > 0.1


def test_climate_patterns_are_the_area_weighted_eofs(rng):
    (recipe,) = (code for code in examples(ROOT / "docs/gallery.md") if "feature_weight" in code)
    plt.switch_backend("agg")
    found = {"np": np, "plt": plt, "PCA": PCA, "rng": rng}
    exec(recipe, found)
    plt.close("all")

    ocean = ~np.isnan(found["field"][0])
    anomalies = found["field"][:, ocean] - found["field"][:, ocean].mean(axis=0)
    weighted = anomalies * np.sqrt(np.cos(np.radians(found["lat"][ocean])))
    series = np.linalg.eigh(weighted @ weighted.T).eigenvectors[:, [-1, -2]]
    regressions = series.T @ anomalies / np.sqrt(len(series) - 1)
    patterns = found["patterns"].reshape(2, *ocean.shape)
    assert_array_equal(np.isnan(patterns), [~ocean, ~ocean])
    assert_allclose(np.abs(patterns[:, ocean]), np.abs(regressions), atol=1e-6)
