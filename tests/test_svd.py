"""`xpca.svd` against NumPy's SVD and finite differences, and the methods of `PCAResult`."""

import jax
import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca import PCA

from .backends import assert_beside, to_numpy
from .reference import bound

pytestmark = pytest.mark.views


def of_spectrum(rng, n, d, values, items=2):
    left, right = (np.linalg.qr(rng.standard_normal((items, m, len(values)))).Q for m in (n, d))
    return left * values @ right.mT


def assert_svd(found, X, k):
    """Of each item, to the contract of its type."""
    eps = np.finfo(X.dtype).eps
    assert [x.dtype for x in map(to_numpy, found)] == [X.dtype, X.real.dtype, X.dtype]
    U, S, Vh, X = (np.array(to_numpy(x), complex, ndmin=3) for x in (*found, X))
    for u, s, vh, x in zip(U, S.real[0], Vh, X, strict=True):
        expected = np.linalg.svd(x, compute_uv=False)
        allowed = bound(expected, np.finfo(eps).dtype)[:k]
        assert (abs(s - expected[:k]) <= allowed).all()
        for basis in u, vh.conj().T:
            assert_allclose(basis.conj().T @ basis, np.eye(k), atol=100 * eps)
        assert (abs(x @ vh.conj().T - u * s).max(axis=0) <= 10 * allowed).all()


SPECTRA = {
    "decaying": 1 / np.arange(1, 9),
    "steep": 10.0 ** -np.arange(0, 16, 2),
    "of rank 2": np.array([3.0, 1.0]),
    "tied": np.ones(8),
    "zero": np.zeros(1),
}


@pytest.mark.shared_out("dtype")
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_each_item_meets_the_contract_even_past_its_rank(spectrum, shape, place, dtype, rng):
    X = of_spectrum(rng, *shape, SPECTRA[spectrum]).astype(dtype)
    for k in 5, None:
        assert_svd(found := xpca.svd(place(X), k), X, k or 8)
        assert_beside(found.U, place(X))


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (400, 300)])
def test_one_matrix_of_any_shape_and_size_is_not_centred(shape, size, rng):
    X = ((rng.standard_normal(shape) / np.arange(1, shape[1] + 1) + 5) * size).astype("float32")
    assert_svd(xpca.svd(X, k := min(3, *shape)), X, k)


@pytest.mark.parametrize("kind", ["complex64", "complex128"])
def test_complex_items(kind, rng):
    X = (rng.standard_normal((2, 9, 6, 2)) @ [1, 1j]).astype(kind)
    for items in X, X.mT:
        assert_svd(xpca.svd(items, 4), items, 4)


@pytest.mark.parametrize("sparse", [scipy.sparse.csc_array, lambda X: torch.tensor(X).to_sparse()])
@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_sparse_matrix(sparse, kind, rng):
    X = np.tile(rng.poisson(0.3, (60, 3)), 4).astype(kind)
    for matrix in X, X.T:
        assert_svd(found := xpca.svd(sparse(matrix), 5), matrix, 5)
        assert_allclose(found.Vh[:3], xpca.svd(matrix, 3).Vh, atol=1e-5)
    with pytest.raises(ValueError, match="k must be None or an integer from 1"):
        xpca.svd(sparse(X), 0.5)


def test_a_bad_item_spoils_no_other(rng):
    X = rng.standard_normal((2, 6, 4))
    X[1, 0, 0] = np.inf
    assert all(np.isnan(x[1]).all() for x in xpca.svd(X, 2))
    assert_svd([x[0] for x in xpca.svd(X, 2)], X[0], 2)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")  # which forward mode imports
@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
def test_first_and_second_derivatives(shape, rng):
    X = torch.tensor(rng.standard_normal(shape), requires_grad=True)
    options = {"fast_mode": True}
    assert torch.autograd.gradcheck(lambda X: xpca.svd(X, 2), X, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(lambda X: xpca.svd(X, 2), X, **options)


def test_gradients_are_finite_past_the_rank_and_under_tracers(rng):
    X, target = of_spectrum(rng, 7, 5, np.array([3.0, 1.0])), rng.standard_normal((7, 5))

    def loss(X, k=4):
        U, S, Vh = xpca.svd(X, k)
        rank_2 = U[..., :2] * S[..., None, :2] @ Vh[..., :2, :]
        return (rank_2 * rank_2[..., ::2, :].sum()).sum() + 0 * (U.sum() + S.sum())

    tensor, step = torch.tensor(X), 1e-6 * target
    slope = (loss(X + step, 2) - loss(X - step, 2)) / 2e-6
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    assert compiled(tensor) == pytest.approx(loss(X))
    for gradient in torch.func.grad(loss)(tensor), jax.jit(jax.grad(loss))(X):
        assert (to_numpy(gradient) * target).sum() == pytest.approx(slope, 1e-3)


@pytest.mark.shared_out
@pytest.mark.parametrize("standardize", [False, True])
def test_a_result_applies_each_items_own_model(standardize, place, dtype, rng):
    X, new = (rng.normal(3, [1, 5, 20, 2], (2, 3, n, 4)).astype(dtype) for n in (20, 7))
    found = xpca.pca(place(X), 2, standardize=standardize)
    scores = found.transform(place(new))
    restored = found.inverse_transform(scores)
    assert_beside(restored, place(X))
    assert to_numpy(restored).dtype == dtype
    for item in np.ndindex(2, 3):
        pca = PCA(2, standardize=standardize).fit(X[item])
        assert_allclose(to_numpy(scores)[item], pca.transform(new[item]), atol=1e-3)
        assert_allclose(to_numpy(restored)[item], pca.reconstruct(new[item]), atol=1e-3)
    assert_allclose(found.transform(new), to_numpy(scores), atol=1e-4)  # NumPy in, NumPy out
    assert_allclose(found.transform(new[0, 0])[0, 0], to_numpy(scores)[0, 0], atol=1e-4)


def test_the_methods_of_a_complex_result_undo_each_other(rng):
    X = rng.standard_normal((2, 9, 3, 2)) @ [1, 1j]
    found = xpca.pca(X, standardize=True)
    assert_allclose(found.transform(X), found.scores)
    assert_allclose(found.inverse_transform(found.transform(X.real)), X.real, atol=1e-12)


def test_the_methods_check_shapes(rng):
    found = xpca.pca(rng.standard_normal((3, 9, 4)), 2)
    for bad in (3, 9, 1), (2, 9, 4), (4,):
        with pytest.raises(ValueError, match=r"X must have shape \(3, m, 4\)"):
            found.transform(np.ones(bad))
    with pytest.raises(ValueError, match=r"scores must have shape \(3, m, 2\)"):
        found.inverse_transform(np.ones((3, 9, 4)))


def test_the_methods_under_tracers_and_autocast(rng):
    def restored(X):
        found = xpca.pca(X, 2, standardize=True)
        return found.inverse_transform(found.transform(X * 2))

    X = rng.standard_normal((2, 6, 3), "float32")
    tensor, expected = torch.tensor(X), restored(X)
    compiled = torch.compile(restored, fullgraph=True, backend="eager")
    for found in compiled(tensor), torch.vmap(restored)(tensor), jax.jit(restored)(X):
        assert_allclose(found, expected, atol=1e-4)
    assert_allclose(jax.jit(xpca.pca(X).transform)(X), xpca.pca(X).scores, atol=1e-5)
    with torch.autocast("cpu", torch.bfloat16):
        assert_array_equal(restored(tensor), expected)
    assert torch.autograd.gradcheck(restored, tensor.double().requires_grad_(), fast_mode=True)
