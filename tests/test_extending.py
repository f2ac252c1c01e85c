"""A container and a back end are each one file and one line, as the docs say."""

import sys
from types import SimpleNamespace

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose

from xpca import PCA, IncrementalPCA, _backends, _data, stats
from xpca._data.stored import Sliced, StoredRows

from .reference import assert_contract, decaying


class Factored:
    """The product of two matrices, which is never formed."""

    def __init__(self, left, right):
        self.left, self.right, self.shape = left, right, (len(left), right.shape[1])


def open_factored(x):
    if not isinstance(x, Factored):
        return None
    product = Sliced(lambda rows, columns: x.left[rows] @ x.right[:, columns], x.shape, float)
    return StoredRows(product, _backends.HOST, "file")


@pytest.mark.parametrize("shape", [(120, 80), (80, 120)])
def test_a_container(monkeypatch, solver, shape, rng):
    monkeypatch.setattr(_data, "CONTAINERS", [open_factored, *_data.CONTAINERS])
    table = Factored(decaying(rng, shape[0], 9), rng.standard_normal((9, shape[1])))
    X = table.left @ table.right
    for pca in PCA(3, svd_solver=solver), IncrementalPCA(3):
        assert_allclose(pca.fit_transform(table), pca.transform(X), atol=1e-12)
        assert_contract(pca, X)
        assert_allclose(stats.samples(pca, table).q, pca.reconstruction_error(X))


def test_a_back_end(monkeypatch, rng):
    products = []

    class Counting(_backends.Backend):
        def scatter(self, block):
            products.append(block.shape)
            return super().scatter(block)

    module = SimpleNamespace(backend_for=lambda x: Counting.on(array_api_strict, x.device))
    monkeypatch.setitem(sys.modules, "xpca._backends.strict", module)
    monkeypatch.setitem(
        sys.modules, "strict", SimpleNamespace(Array=type(array_api_strict.ones(1)))
    )
    monkeypatch.setitem(_backends.LIBRARIES, "strict", "Array")
    X = decaying(rng, 300, 200).astype(np.float32)
    assert_contract(PCA(3, svd_solver="covariance_eigh").fit(array_api_strict.asarray(X)), X)
    assert (300, 200) in products
