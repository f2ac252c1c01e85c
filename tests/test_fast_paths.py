"""A fast path gives the same result as the general one, so only these notice if it is lost.

Those of the solvers and the streams are tested beside them. docs/architecture.md lists them.
"""

import pkgutil

import numpy as np
import pytest
import scipy.sparse

import xpca
from xpca import PCA, IncrementalPCA, _data
from xpca._data import joining
from xpca._data.stored import Sliced

from .reference import assert_contract, decaying, peak_bytes


@pytest.fixture
def spy(monkeypatch):
    """Gives a list that fills with the arguments of each call of a function in the package."""

    def watch(name):
        calls, function = [], pkgutil.resolve_name(f"xpca.{name}")
        monkeypatch.setattr(f"xpca.{name}", lambda *a, **k: calls.append(a) or function(*a, **k))
        return calls

    return watch


def with_gaps(X, rng):
    return np.where(rng.random(X.shape) < 0.05, np.nan, X)


def test_a_few_rows_are_transformed_without_being_read(spy, iris):
    pca, reads = PCA(2).fit(iris), spy("_data.read")
    pca.transform(iris[:1])
    assert not reads
    pca.transform(np.tile(iris, (2, 1)))
    assert reads


@pytest.mark.parametrize("mean", [0, 100])
def test_only_a_large_mean_is_subtracted_before_a_product(spy, mean, rng):
    X, copies = rng.normal(mean, 1, (40_000, 30)), spy("_data.dense.Dense.minus")
    pca = PCA(2).fit(X)
    assert bool(copies) == bool(mean)
    copies.clear()
    pca.transform(X)
    assert bool(copies) == bool(mean)


@pytest.mark.parametrize(("density", "stays_sparse"), [(0.005, True), (0.2, False)])
def test_the_way_to_a_sparse_scatter_follows_the_density(spy, density, stays_sparse, rng):
    products = spy("_data.sparse_formats._SciPy.sparse_scatter")
    X = scipy.sparse.csr_array(rng.random((400, 200)) < density)
    _data.read(X).array.astype(float).scatter()
    assert bool(products) == stays_sparse


def test_a_few_factors_are_solved_for_all_rows_at_once(spy, rng):
    X, each = (
        with_gaps(decaying(rng, 60, 30), rng),
        spy("_gaps.factors.Factors._solve_each"),
    )
    PCA(3, missing="mean").fit(X).set_params(missing="impute").impute(X)
    assert not each
    PCA(20, missing="mean").fit(X).set_params(missing="impute").impute(X)
    assert each


@pytest.mark.parametrize("kernel", ["filled", "column_range", "column_sums"])
def test_numpy_has_kernels_of_its_own(spy, kernel, rng):
    portable = spy(f"_backends.base.Backend.{kernel}")
    X = with_gaps(decaying(rng, 200, 6), rng)
    np.testing.assert_allclose(PCA(2, missing="mean").fit(X).mean_, np.nanmean(X, axis=0))
    assert not portable


def test_small_batches_are_multiplied_together(spy, rng):
    X, products = decaying(rng, 200, 6), spy("steps.covariance")
    assert_contract(IncrementalPCA(2).fit(np.split(X, 20)), X)
    assert [block.shape for (block,) in products] == [X.shape]


def test_valid_items_are_not_copied_to_be_masked(rng):
    X = rng.standard_normal((2000, 50), "float32")
    assert peak_bytes(lambda: xpca.pca(X, 3, sample_weight=np.ones(2000))) < 8 * X.nbytes


def test_items_of_short_rows_are_stored_by_columns(spy, rng):
    calls = spy("steps.center")
    xpca.pca(rng.standard_normal((4, 50, 3), "float32"))
    assert [X.mT.flags.c_contiguous for (X,) in calls] == [True]


def test_iteration_on_tall_items_forms_their_matrices(spy, rng):
    products, direct = spy("steps.covariance"), spy("_function.solvers._by_product")
    xpca.pca(decaying(rng, 400, 130), 2)
    assert len(products) == 1 and not direct


def test_a_sample_of_a_wide_file_reads_only_its_own_rows():
    X, counts = np.broadcast_to(np.arange(1000.0)[:, None], (1000, 1000)), []
    file = Sliced(lambda *at: counts.append(len(X[at])) or X[at], X.shape, X.dtype)
    assert joining.taken(_data.read(file), np.array([3, 700])).array[:, 0].tolist() == [3, 700]
    assert sum(counts) == 2


def test_a_long_file_that_ends_in_totals_is_parsed_once(spy, tmp_path, rng, capsys):
    from xpca._cli import main

    readings, path = spy("_cli.delimited.chunks"), tmp_path / "table.csv"
    X = rng.normal(5, 1, (1500, 3))
    np.savetxt(path, np.vstack([X, X.sum(axis=0)]))
    assert main(["fit", str(path)]) == 0
    assert "Rows read: 1,500" in capsys.readouterr().out and len(readings) == 1


def test_regular_text_is_converted_in_one_step(spy, tmp_path):
    from xpca._cli import main

    splits, path = spy("_cli.delimited._rows"), tmp_path / "table.csv"
    path.write_text("a,b\n1.5,2\n3,4.5\n5,9\n")
    assert main(["fit", str(path)]) == 0
    assert not splits
