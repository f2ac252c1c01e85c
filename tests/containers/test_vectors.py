"""Columns of embeddings. test_every_pair.py gives them to every function."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, IncrementalPCA

from ..reference import assert_contract, decaying


def arrow(rows, kind=pa.list_):
    return pa.array(rows, kind(pa.from_numpy_dtype(rows[0].dtype)))


def fixed(rows):
    return arrow(rows, lambda numbers: pa.list_(numbers, len(rows[0])))


# Each makes a column from a list of vectors, some of which may be None.
RAGGED = {
    "pandas": pd.Series,
    "objects": lambda rows: pd.Series(rows).to_numpy(),
    "pandas on arrow": lambda rows: arrow(rows).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": arrow,
    "arrow large": lambda rows: arrow(rows, pa.large_list),
    "arrow slice": lambda rows: arrow(rows + rows)[len(rows) :],
    "arrow chunks": lambda rows: pa.chunked_array([arrow(rows[:2]), arrow(rows[2:])]),
    "arrow table": lambda rows: pa.table({"words": [["a"]] * len(rows), "v": arrow(rows)}),
    "polars": lambda rows: pl.Series(arrow(rows)),
}
COLUMNS = RAGGED | {
    "arrow fixed": fixed,
    "polars array": lambda rows: pl.Series(fixed(rows)),
    "polars frame": lambda rows: pl.DataFrame({"v": pl.Series(fixed(rows))}),
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("numbers", ["float32", "float64", "int8"])
def test_a_column_is_the_table_of_its_vectors(kind, numbers, rng):
    X = (10 * decaying(rng, 30, 5)).astype(numbers)
    pca = PCA(2).fit(column := COLUMNS[kind](list(X)))
    assert_contract(pca, X)
    assert pca.components_.dtype == ("float32" if numbers == "float32" else "float64")
    assert_array_equal(pca.transform(column), pca.transform(X))
    assert not hasattr(pca, "feature_names_in_")


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_null_row_is_a_row_of_gaps(kind, rng):
    X = decaying(rng, 30, 5)
    column = COLUMNS[kind]([*X[:7], None, *X[7:]])
    with pytest.raises(ValueError, match="NaN at row 7, column 0"):
        PCA(2).fit(column)
    assert_contract(PCA(2, missing="impute").fit(column), X)


@pytest.mark.parametrize("kind", RAGGED)
def test_vectors_of_different_lengths_are_refused(kind):
    rows = [np.ones(length) for length in (3, 3, 2, 4)]  # whose numbers would fill 4 x 3
    with pytest.raises(ValueError, match="row 0 has 3 values, and row 2 has 2"):
        PCA(1).fit(RAGGED[kind](rows))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("other", [[1, 2, 3], [[0.5], [1.5], [2.5]]])
def test_other_numbers_beside_the_vectors_are_refused(library, other):
    with pytest.raises(ValueError, match=r"'v' holds vectors, and column 'id'.*X\['v'\]"):
        PCA(1).fit(library({"v": np.eye(3).tolist(), "id": other}))


def test_whatever_else_a_column_holds_is_named():
    with pytest.raises(ValueError, match="vectors, but also 'none'"):
        PCA(1).fit(pd.Series([np.ones(2), "none"]))
    with pytest.raises(ValueError, match=r"array of shape \(3, 2\)"):
        PCA(1).fit(pd.Series([np.ones((3, 2))] * 4))
    frame = pd.DataFrame({"v": RAGGED["pandas on arrow"](list(np.eye(3)))})
    with pytest.raises(ValueError, match=r"Dask frame.*compute"):
        PCA(1).fit(dd.from_pandas(frame, npartitions=1))


def test_the_scores_keep_the_index(rng):
    X = decaying(rng, 30, 5)
    column = pd.Series(X.tolist(), np.arange(30) * 2)
    scores = PCA(2).set_output(transform="pandas").fit_transform(column)
    assert scores.index.equals(column.index)
    assert_allclose(scores, PCA(2).fit_transform(X))


@pytest.mark.parametrize("kind", COLUMNS)
def test_an_empty_batch_is_passed_over(kind, rng):
    column = COLUMNS[kind](list(X := decaying(rng, 30, 5)))
    for pca in PCA(2), IncrementalPCA(2):
        assert_contract(pca.fit([column[:0], column[:10], column[:0], column[10:]]), X)


def test_columns_of_tensors(rng):
    X = torch.tensor(decaying(rng, 30, 5), requires_grad=True).bfloat16()
    rows, expected = np.empty(30, object), X.detach().float().numpy()
    for i, row in enumerate(X):
        rows[i] = row
    for column in pd.Series(rows), pa.FixedShapeTensorArray.from_numpy_ndarray(expected):
        assert_contract(PCA(2).fit(column), expected)
