"""At home in scikit-learn, and with data frames."""

import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import sklearn.decomposition
import sklearn.exceptions
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from xpca import PCA, IncrementalPCA, NotFittedError

from ..conftest import ROOT
from ..reference import with_spectrum

both = pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
SPECIES = np.arange(150) // 50
NAMES = ["a", "b", "c", "d"]
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}


def test_check_estimator():
    # SciPy reads SCIPY_ARRAY_API when it is imported, so this needs a process of its own.
    code = """
import xpca
from sklearn.utils.estimator_checks import check_estimator
for estimator in xpca.PCA, xpca.IncrementalPCA:
    print(sum(r["status"] == "passed" for r in check_estimator(estimator(n_components=2))))
"""
    env = os.environ | {"SCIPY_ARRAY_API": "1"}
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-3000:]
    assert min(map(int, run.stdout.split())) > 45


def test_scikit_learns_own_tests(tmp_path):
    files = [f"sklearn.decomposition.tests.test_{name}" for name in ("pca", "incremental_pca")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.estimators.sklearn_plugin"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run(
        [*command, "--pyargs", *files], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-5000:] + run.stderr
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 100


@both
@pytest.mark.parametrize(
    "check",
    [
        "dataframe_column_names_consistency",
        "get_feature_names_out_error",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform",
        "set_output_transform_pandas",
        "set_output_transform_polars",
        "global_output_transform_pandas",
    ],
)
def test_checks_that_check_estimator_leaves_out(estimator, check):
    getattr(estimator_checks, f"check_{check}")(estimator.__name__, estimator(2))


@both
def test_grid_search_over_a_pipeline(estimator, iris):
    def search(pca):
        grid = {f"{type(pca).__name__.lower()}__n_components": [1, 2, 3]}
        pipeline = make_pipeline(pca, LogisticRegression(max_iter=500))
        return GridSearchCV(pipeline, grid).fit(iris, SPECIES).cv_results_["mean_test_score"]

    assert_allclose(search(estimator()), search(sklearn.decomposition.PCA()))


@both
def test_grid_search_on_the_likelihood_finds_the_rank(estimator, rng):
    X = with_spectrum(rng, 400, 8, [9, 7, 5]) + rng.standard_normal((400, 8))
    search = GridSearchCV(estimator(), {"n_components": [1, 2, 3, 6]}).fit(X)
    assert search.best_params_ == {"n_components": 3}


def test_column_transformer_with_frames_out(iris):
    frame = pd.DataFrame(iris, columns=NAMES, index=np.arange(150) * 2)
    steps = make_column_transformer((PCA(1), ["c", "d"]), remainder="passthrough")
    result = sklearn.clone(steps.set_output(transform="pandas")).fit_transform(frame)
    assert list(result) == ["pca__pca0", "remainder__a", "remainder__b"]
    assert_array_equal(result.index, frame.index)
    assert result.iloc[0, 0] == pytest.approx(-2.56101214)
    assert "PCA" in steps.fit(frame)._repr_html_()


@both
def test_metadata_routing(estimator, iris, rng):
    weights = rng.integers(1, 5, 150)
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = LogisticRegression(max_iter=500).set_fit_request(sample_weight=False)
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            make_pipeline(estimator(2), classifier).fit(iris, SPECIES, sample_weight=weights)
        pca = estimator(2).set_fit_request(sample_weight="w")
        pipeline = sklearn.clone(make_pipeline(pca, classifier)).fit(iris, SPECIES, w=weights)
    assert_allclose(pipeline[0].mean_, np.average(iris, axis=0, weights=weights))


def test_not_fitted_is_both_libraries_error():
    with pytest.raises(sklearn.exceptions.NotFittedError) as caught:
        PCA().transform([[1.0]])
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), NotFittedError)


def test_parameters():
    assert repr(PCA(2).set_params(whiten=True)) == "PCA(n_components=2, whiten=True)"
    pca = PCA(2)
    with pytest.raises(ValueError, match="Invalid parameter 'white'"):
        pca.set_params(n_components=3, white=True)
    assert pca.n_components == 2


@pytest.fixture(params=FRAMES)
def library(request):
    return request.param


@both
def test_frames(estimator, library, iris):
    frame = FRAMES[library](dict(zip(NAMES, iris.T, strict=True)))
    pca = estimator(2).fit(frame)
    assert pca.feature_names_in_.tolist() == NAMES
    expected = PCA(2).fit_transform(iris)
    assert_allclose(pca.transform(frame), expected)
    scores = pca.set_output(transform=library).transform(frame)
    assert type(scores) is type(frame)
    assert_allclose(scores[pca.get_feature_names_out()[1]], expected[:, 1])
    assert_allclose(pca.inverse_transform(scores), pca.reconstruct(frame))
    assert not hasattr(pca.fit(iris), "feature_names_in_")


@both
def test_frame_errors_name_the_column(estimator, library):
    def frame(**columns):
        return FRAMES[library]({"a": [1.0, 2, 4]} | columns)

    pca = estimator(1).fit(frame(b=[1, 0, 2], c=[True, False, True]))
    for bad, message in [
        (frame(c=[1, 2, 3], b=[1, 2, 3]), "c is where b was"),
        (frame(b=[1, 2, 3], z=[1, 2, 3]), "unseen at fit time:\n- z\n.*missing:\n- c"),
        (frame(b=["x", "y", "z"], c=[1, 2, 3]), "Column 'b' has type (String|str),"),
        (frame(b=[1, 2, 3], c=[1, None, 3]), "NaN at row 1, column 'c'"),
    ]:
        with pytest.raises(ValueError, match=message):
            pca.transform(bad)


def test_pandas_oddities(iris):
    plain = pd.DataFrame(iris)
    expected = PCA(2).fit_transform(iris)
    for frame in plain, plain.astype(object), plain.convert_dtypes():
        pca = PCA(2)
        assert_allclose(pca.fit_transform(frame), expected)
        assert not hasattr(pca, "feature_names_in_")
    assert PCA(2).fit_transform(plain.astype("float32")).dtype == np.float32
    with pytest.raises(ValueError, match="NaN at row 1, column 'n'"):
        PCA(1).fit(pd.DataFrame({"m": [1, 2, 3], "n": pd.array([1, None, 2], "Int64")}))
    with pytest.raises(ValueError, match="'a'"):
        PCA(1).fit(pd.DataFrame(iris, columns=list("aabc")))
    mixed = pd.DataFrame(iris, columns=["a", "b", 3, 4])
    with pytest.raises(ValueError, match="4 is where 3 was"):
        PCA(1).fit(mixed).transform(mixed[["a", "b", 4, 3]])
