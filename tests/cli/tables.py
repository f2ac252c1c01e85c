"""A small table in many spellings, and the reference that results are held to."""

import numpy as np
from sklearn.decomposition import PCA

NAMES = ["length", "width", "depth"]
X = np.round(np.random.default_rng(0).normal(size=(24, 3)) * [3, 2, 1] + [9, 5, 1], 2)
KINDS = ["oak", "elm", "ash"] * 8


def rows(data=X):
    return [[*map(str, row), KINDS[i % 24]] for i, row in enumerate(data.tolist())]


def text(body=None, header=(*NAMES, "kind"), sep=",", end="\n"):
    lines = [*([header] if header else []), *(rows() if body is None else body)]
    return "".join(sep.join(line) + end for line in lines)


def numbered(name, numbers, data=X):
    body = [[str(n), *row] for n, row in zip(numbers, rows(data), strict=False)]
    return text(body, [name, *NAMES, "kind"])


def with_cell(row, column, cell, data=X):
    body = rows(data)
    body[row][column] = cell
    return body


def assert_fits(result, data=X):
    expected = PCA(len(result["components"]), svd_solver="full").fit(data)
    assert result["n_samples"] == len(data)
    for name in "explained_variance", "explained_variance_ratio", "components":
        np.testing.assert_allclose(result[name], getattr(expected, name + "_"), 1e-8, 1e-10)
