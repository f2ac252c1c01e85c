"""The five steps, on batches of real and complex items, against NumPy's SVD."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from xpca import steps

from .backends import assert_beside, to_numpy


def chain(X):
    centered, mean = steps.center(X)
    variances, axes = steps.eigh(steps.covariance(centered))
    scores = steps.project(centered, axes[..., :2, :])
    return variances, axes, steps.reconstruct(scores, axes[..., :2, :], mean)


def assert_chain(results, X):
    variances, axes, approximation = map(to_numpy, results)
    mean = X.mean(axis=-2, keepdims=True)
    left, values, right = np.linalg.svd(X - mean, full_matrices=False)
    leading = np.take_along_axis(right, abs(right).argmax(axis=-1, keepdims=True), axis=-1)
    best = (left[..., :2] * values[..., None, :2]) @ right[..., :2, :] + mean
    assert_allclose(variances, values**2 / (X.shape[-2] - 1), rtol=1e-4)
    assert_allclose(axes, right * abs(leading) / leading, atol=1e-4)
    assert_allclose(approximation, best, atol=1e-3)


@pytest.fixture
def X(rng):
    return (rng.standard_normal((3, 30, 4)) * [8, 4, 2, 1] + 5).astype(np.float32)


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.name != "mps")  # which has no eigh
def test_the_steps_give_the_truncated_svd(place, X):
    X = X + 1j * X[::-1, ::-1]
    given = place(X)
    results = chain(given)
    for result in results:
        assert_beside(result, given)
    assert_chain(results, X)


def test_the_divisor_can_be_given(X):
    assert_allclose(steps.covariance(X, divisor=30), X.mT @ X / 30, rtol=1e-6)


def test_of_tied_loadings_the_first_is_positive():
    axes = steps.eigh(np.array([[2.0, -1.0], [-1.0, 2.0 + 1e-12]]))[1]
    assert_allclose(axes, np.array([[1, -1], [1, 1]]) / np.sqrt(2))


def test_the_steps_under_torch_tracers(X):
    torch = pytest.importorskip("torch")
    assert_chain(torch.vmap(chain)(torch.tensor(X)), X)
    assert_chain(torch.compile(chain, fullgraph=True, backend="eager")(torch.tensor(X)), X)


def test_the_steps_under_jax_tracers(X):
    jax = pytest.importorskip("jax")
    assert_chain(jax.jit(jax.vmap(chain))(X), X)
