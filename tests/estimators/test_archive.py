"""Saved models."""

import copy
import gc
import io
import json
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca import PCA, IncrementalPCA

from ..backends import assert_beside, to_numpy
from ..conftest import ROOT
from ..reference import assert_contract

both = pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@both
@pytest.mark.views
def test_a_model_travels_between_devices(estimator, place, iris, path):
    X = (iris + 1000).astype("float32")
    pca = estimator(2, whiten=True, standardize=True).fit(place(X))
    pca.save(path)
    on_host, there = xpca.load(path), xpca.load(path, like=place(X))
    assert type(on_host) is estimator
    assert on_host.get_params() == pca.get_params()
    assert isinstance(on_host.components_, np.ndarray)
    assert_beside(there.components_, place(X))
    for twin in on_host, there, copy.deepcopy(pca):
        assert_array_equal(twin.transform(X), pca.transform(X))
        assert twin.score(X) == pca.score(X)


@both
@pytest.mark.views
@pytest.mark.places(where=lambda place: not place.name.startswith(("strict", "pretend")))
def test_pickle(estimator, place, iris):
    """The arrays of those two forget their device when pickled."""
    pca = estimator(2).fit(place(iris))
    twin = pickle.loads(pickle.dumps(pca))
    assert_beside(twin.components_, place(iris))
    assert_array_equal(to_numpy(twin.components_), to_numpy(pca.components_))


@pytest.mark.views
def test_a_loaded_stream_carries_on(place, iris, path):
    X = iris.astype("float32")
    IncrementalPCA(1).partial_fit(X[:1]).save(path)
    pca = xpca.load(path, like=place(X)).partial_fit(place(X[1:]))
    assert_beside(pca.components_, place(X))
    assert_contract(pca, X)


@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_names_output_and_generators_are_kept(generator, iris, path):
    frame = pd.DataFrame(iris, columns=["花萼", "a,b", "=c", 'd"\0'])
    pca = PCA(np.int64(2), random_state=generator(5)).set_output(transform="pandas").fit(frame)
    pca.save(path)
    loaded = xpca.load(path)
    assert list(loaded.feature_names_in_) == list(frame)
    assert loaded.transform(frame).equals(pca.transform(frame))
    assert loaded.random_state.random() == generator(5).random()


def test_version_1_files_load(iris):
    """The first is PCA(2, whiten=True) of iris; the second has seen its first 100 rows."""
    pca = xpca.load(ROOT / "tests/data/pca-v1.npz")
    assert repr(pca) == "PCA(n_components=2, whiten=True)"
    assert pca.feature_names_in_[2] == "petal_length"
    assert_contract(pca, iris)
    assert_allclose(pca.transform(iris).std(axis=0, ddof=1), 1)
    assert_allclose(pca.noise_variance_, (0.2796596**2 + 0.1543862**2) / 2, rtol=1e-6)
    stream = xpca.load(ROOT / "tests/data/incremental-v1.npz")
    assert_contract(stream, iris[:100])
    assert_contract(stream.partial_fit(iris[100:]), iris)


def test_version_2_files_load(iris):
    """The first is the air-quality model behind an empty column; the second has seen 100 rows."""
    pca = xpca.load(ROOT / "tests/data/pca-v2.npz")
    assert repr(pca) == "PCA(n_components=2, standardize=True, missing='impute')"
    assert_allclose(pca.explained_variance_**0.5, [1.523458, 0.975357], atol=1e-6)
    filled = pca.impute([[np.nan, np.nan, np.nan, 14.3, 56]])
    assert_allclose(filled, [[np.nan, -4.959620, 115.316248, 14.3, 56]], atol=1e-4)
    stream = xpca.load(ROOT / "tests/data/incremental-v2.npz")
    assert stream.feature_weight == [1, 2, 3, 4]
    assert_contract(stream, iris[:100])
    assert_contract(stream.partial_fit(iris[100:]), iris)


def test_version_3_files_load(iris):
    """The first has the covariance of iris, as if of 3 rows; the second is a sketch of 100 rows."""
    pca, variances = xpca.load(ROOT / "tests/data/pca-v3.npz"), np.linalg.eigvalsh(np.cov(iris.T))
    assert_allclose(pca.transform(iris).var(axis=0, ddof=1)[::-1], 1 / (1 + 0.5 / variances[2:]))
    assert_allclose(pca.truncate(1).noise_variance_, variances[:3].mean())
    stream = xpca.load(ROOT / "tests/data/incremental-v3.npz")
    assert_contract(stream.partial_fit(iris[100:]), iris, 0.5 ** (np.arange(150)[::-1] / 50))
    with pytest.raises(ValueError, match="40 is where 10 was"):
        stream.transform(pd.DataFrame(iris, columns=[40, 30, 20, 10]))


def test_version_3_streams_in_low_precision_carry_on():
    """It has seen the first 16,000 rows, which were multiplied in float32 for 8 components."""
    X = (np.random.default_rng(0).standard_normal((20_000, 128)) / np.arange(1, 129)).astype("f4")
    stream = xpca.load(ROOT / "tests/data/rough-v3.npz")
    assert_contract(stream.set_params(n_components=12), X[:16_000])
    assert_contract(stream.partial_fit(X[16_000:]), X)


def test_version_4_files_load(iris):
    """It has seen 100 rows of iris, the first of them times 1e9, and so holds a factor."""
    X = np.vstack([iris[:1] * 1e9, iris[1:]])
    stream = xpca.load(ROOT / "tests/data/incremental-v4.npz")
    assert_contract(stream, X[:100])
    assert_contract(stream.partial_fit(X[100:]), X)


def refused(path, cause):
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}.*{cause}"):
        xpca.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 5}, "version 5.*Upgrade"),
        ({"format": "other"}, "no xpca model"),
        ({"class": "Other"}, "Other"),
        ({"stream": None}, "no whole model"),
        ({"params": {"colour": 1}}, "colour"),
        ({"params": {"whiten": "maybe"}}, "whiten"),
        ({"feature_names": ["a"]}, "inconsistent"),
        ({"model": {"rows": -1, "weight": 5, "solver": ""}}, "row count"),
        ({"mean": np.zeros(3)}, "shape of mean"),
        ({"scatter": np.zeros((4, 3))}, "shape of scatter"),
        ({"scale": np.zeros(4)}, "scale"),
        ({"deviations": np.full(2, np.nan)}, "NaN"),
        ({"mean": np.array([np.nan, 1, 1, 1])}, "NaN"),
        ({"components": np.zeros((2, 4), object)}, "pickle"),
        ({"shares": None}, "missing.*shares"),
    ],
)
def test_inconsistent_files(change, cause, iris, tmp_path):
    path = tmp_path / "model.npz"
    IncrementalPCA(2).fit(iris).save(path)
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(str(arrays.pop("header")))
    (header if change.keys() <= header.keys() else arrays).update(change)
    np.savez(path, header=json.dumps(header), **{k: v for k, v in arrays.items() if v is not None})
    refused(path, cause)


def test_cut_damaged_and_foreign_files(iris, tmp_path):
    path, pca = tmp_path / "model.npz", PCA(2).fit(iris)
    pca.save(path)
    whole = path.read_bytes()
    for content in whole[:-30], whole[:100], b"", b"a,b\n1,2\n", pickle.dumps(pca):
        path.write_bytes(content)
        refused(path, "not an .npz file, or it has been cut short")
    path.write_bytes(whole.replace(pca.mean_.tobytes(), (pca.mean_ + 1).tobytes()))
    refused(path, "damaged")
    np.savez(path, X=iris)
    refused(path, "no xpca model")


def test_a_failed_save_leaves_the_old_file(iris, path, monkeypatch):
    """Nor does it leave a zip open, whose finalizer would raise."""

    def full_disk(file, array, **options):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    PCA(2).fit(iris).save(path)
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match=r"No space.*model"):
        PCA(1).fit(iris).save(path)
    gc.collect()
    assert xpca.load(path).n_components_ == 2
    assert list(path.parent.iterdir()) == [path]


def test_a_devices_name_is_not_an_array_to_load_like(iris, path):
    xpca.PCA(2).fit(iris).save(path)
    with pytest.raises(TypeError, match="like must be an array, not a str"):
        xpca.load(path, like="cuda")


def test_a_private_file_stays_private(iris, path):
    path.touch()
    path.chmod(0o600)
    before = path.stat().st_mode
    PCA(2).fit(iris).save(path)
    assert path.stat().st_mode == before


@both
def test_open_binary_files(estimator, iris, path):
    pca = estimator(2).fit(iris)
    with open(path, "wb") as file:
        pca.save(file)
        assert not file.closed
    with open(path, "rb") as file:
        assert_array_equal(xpca.load(file).transform(iris), pca.transform(iris))
        assert not file.closed

    source, sink = os.pipe()  # which cannot seek
    with open(source, "rb") as file, ThreadPoolExecutor() as pool:
        loaded = pool.submit(xpca.load, file)
        with open(sink, "wb") as other_end:
            pca.save(other_end)
        assert_array_equal(loaded.result().transform(iris), pca.transform(iris))


def test_a_flipped_bit_is_refused_or_changes_nothing(iris):
    """One bit of every byte. A model that loads must save as the very same file."""

    def saved(pca):
        pca.save(file := io.BytesIO())
        return file.getvalue()

    whole, refusals = saved(PCA(1).fit(iris[:, :2])), 0
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        try:
            loaded = xpca.load(io.BytesIO(damaged))
        except ValueError:
            refusals += 1
        else:
            assert saved(loaded) == whole, place
    assert len(whole) / 2 < refusals < len(whole)


def rewritten(path, change):
    """Edit the header and the arrays of a file."""
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(str(arrays.pop("header")))
    change(header, arrays)
    with open(path, "wb") as file:
        np.savez(file, header=json.dumps(header), **arrays)
    return path


def as_version_3(header, arrays):
    header["version"] = 3
    del header["model"]["options"], header["levels"], header["shared"]


@pytest.mark.parametrize("version", [3, 4])
def test_a_file_without_the_means_that_fill_its_gaps_is_refused(version, iris, path):
    def without_means(header, arrays):
        del arrays["column_means"]
        if version == 3:
            as_version_3(header, arrays)

    PCA(2, center=False, missing="mean").fit(iris).save(path)
    refused(rewritten(path, without_means), "column_means")

    # A file of version 2 never had them, and neither has that model if it is saved again.
    PCA(2, center=False).fit(iris).save(path)
    pca = xpca.load(rewritten(path, without_means))
    assert_contract(pca, iris)
    for use in lambda: pca.transform([[np.nan, 1, 1, 1]]), lambda: pca.save(path):
        with pytest.raises(ValueError, match="no column_means"):
            pca.set_params(missing="mean"), use()


@pytest.mark.parametrize("center", [True, False])
def test_a_model_keeps_the_options_of_its_fit(center, iris, path):
    options = {"center": center, "standardize": True, "feature_weight": [1, 2, 3, 4]}
    pca = PCA(2, **options).fit(iris)

    def statistics(pca):
        intervals = xpca.stats.bootstrap(pca, iris, draws=3).loadings
        return np.vstack([xpca.stats.variables(pca, iris).correlations, *intervals])

    expected = statistics(pca)
    pca.set_params(center=not center).save(path)
    assert_array_equal(statistics(xpca.load(rewritten(path, as_version_3))), expected)
    pca.set_params(standardize=False, feature_weight=None).save(path)
    for twin in pca, xpca.load(path):
        assert_array_equal(statistics(twin), expected)
