"""What PCA promises beside the contract: values, types, signs, whitening and the choice of k."""

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA

from ..backends import assert_beside, to_numpy
from ..reference import assert_contract, decaying, peak_bytes, prepared, with_spectrum


def close(actual, expected, tolerance=1e-5):
    assert_allclose(to_numpy(actual), expected, rtol=tolerance, atol=tolerance)


def test_iris_petals(place, solver, iris):
    X, tolerance = place(iris[:, 2:]), 1e-8 if place.has_float64 else 1e-5
    pca = PCA(1, svd_solver=solver).fit(X)
    close(pca.explained_variance_, [3.66123805], tolerance)
    close(pca.noise_variance_, 0.03604607, tolerance)
    close(pca.components_, [[0.92177769, 0.38771882]], tolerance)
    close(pca.explained_variance_ratio_, [0.99025066], tolerance)
    close(to_numpy(pca.transform(X))[[0, -1], 0], [-2.56101214, 1.46991544], tolerance)
    close(to_numpy(pca.reconstruct(X))[0], [1.39731614, 0.20638072], tolerance)


@pytest.mark.views
def test_iris_agrees_with_r(place, iris):
    variances = to_numpy(PCA().fit(place(iris)).explained_variance_)
    close(variances**0.5, [2.0562689, 0.4926162, 0.2796596, 0.1543862], 1e-6)


def test_two_components_hold_95_percent_of_iris(place, solver, iris):
    assert PCA(0.95, svd_solver=solver).fit(place(iris)).n_components_ == 2


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [3, None, 0.8, "mle"])
def test_agrees_with_scikit_learn(solver, whiten, k, rng):
    X = with_spectrum(rng, 200, 9, [9, 7, 4, 2, 1, 0.99, 0.98, 0.97, 0.96], mean=3)
    ours = PCA(k, whiten=whiten, svd_solver=solver).fit(X)
    theirs = sklearn.decomposition.PCA(k, whiten=whiten, svd_solver="full").fit(X)
    for name in vars(theirs):
        if name.endswith("_"):
            close(getattr(ours, name), getattr(theirs, name), 1e-9)
    scores = theirs.transform(X)
    close(ours.fit_transform(X), scores, 1e-9)
    close(ours.inverse_transform(scores), theirs.inverse_transform(scores), 1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_mle_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((60, 12)) * (1 + rng.exponential(size=12) * (rng.random(12) < 0.5))
    expected = sklearn.decomposition.PCA("mle").fit(X).n_components_
    assert PCA("mle").fit(X).n_components_ == PCA("mle").fit(X * 1e-12).n_components_ == expected


def test_mle_on_degenerate_spectra(place, rng):
    assert 1 <= PCA("mle").fit(place(np.vstack([np.eye(4), -np.eye(4)]))).n_components_ <= 4
    assert PCA("mle").fit(place(with_spectrum(rng, 50, 8, [3, 2, 1]))).n_components_ == 3
    assert PCA("mle").fit(place(np.ones((9, 3)))).n_components_ == 1


@pytest.mark.views
def test_transform_keeps_its_digits_under_a_large_mean(place, rng):
    X = (rng.standard_normal((1000, 3)) * [3, 2, 1] + 1e4).astype("float32")
    pca = PCA().fit(place(X))
    close(pca.transform(place(X)), prepared(X) @ to_numpy(pca.components_).T, 3e-6)
    assert_array_equal(to_numpy(pca.reconstruct(place(X))), X)


def test_timestamps(solver, rng):
    X = rng.standard_normal((300, 2)) * [1e-2, 1e-3] + [1.7e9, 5]
    assert_contract(PCA(svd_solver=solver).fit(X), X)


def test_many_copies_of_one_row(place):
    pca = PCA().fit(place(np.tile(np.float32([180, 220, 241]), (500_000, 1))))
    assert_array_equal(to_numpy(pca.mean_), [180, 220, 241])
    assert_array_equal(to_numpy(pca.explained_variance_), 0)
    assert_array_equal(to_numpy(pca.explained_variance_ratio_), 0)


@pytest.mark.shared_out
@pytest.mark.parametrize("standardize", [False, True])
def test_a_constant_column_contributes_nothing(place, solver, standardize, rng):
    X = np.insert(decaying(rng, 300, 3), 1, 2024.1, axis=1).astype("float32")
    pca = PCA(3, standardize=standardize, svd_solver=solver).fit(place(X))
    close(to_numpy(pca.components_)[:, 1], 0, 1e-6)
    assert to_numpy(pca.scale_)[1] == 1
    assert_contract(pca, X)


@pytest.mark.parametrize("mean", [0, 1000])
def test_null_axes_whiten_to_zero(place, dtype, mean, rng):
    X = place(with_spectrum(rng, 200, 10, [3, 2, 1], mean).astype(dtype))
    scores = to_numpy(PCA(whiten=True).fit_transform(X))
    close(scores[:, :3].var(axis=0, ddof=1), 1)
    assert_array_equal(scores[:, 3:], 0)


@pytest.mark.parametrize("size", [1e-25, 1e-9, 1e18])
def test_whitening_at_any_magnitude(place, size, rng):
    X = (decaying(rng, 200, 4) * size).astype("float32")
    pca = PCA(whiten=True).fit(place(X))
    scores = pca.transform(place(X))
    close(to_numpy(scores).var(axis=0, ddof=1), 1)
    close(to_numpy(pca.inverse_transform(scores)) / size, X / size)


@pytest.mark.shared_out
def test_signs_survive_ties(place, solver, rng):
    X = decaying(rng, 40, 2).astype("float32")
    for _ in range(10):
        pca = PCA(standardize=True, svd_solver=solver).fit(place(rng.permutation(X)))
        assert (to_numpy(pca.components_)[:, 0] > 0).all()


def test_one_row_equals_that_row_in_a_batch(place, rng):
    X = place(decaying(rng, 50, 6))
    pca = PCA(3, whiten=True).fit(X)
    state = dict(vars(pca))
    close(pca.transform(X[7:8, :]), to_numpy(pca.transform(X))[7:8])
    assert all(value is state[name] for name, value in vars(pca).items())
    assert tuple(pca.transform(X[:0, :]).shape) == (0, 3)


@pytest.mark.views
def test_results_follow_the_argument(place, rng):
    X = decaying(rng, 50, 6)
    on_host, there = PCA(2).fit(X), PCA(2).fit(place(X.astype("float32")))
    scores = on_host.transform(place(X.astype("float32")))
    assert_beside(scores, place(X))
    assert to_numpy(scores).dtype == np.float32
    assert there.transform(X).dtype == np.float64
    close(scores, there.transform(X))
    for name in ["mean", "scale", "loadings", "singular_values", "explained_variance_ratio"]:
        assert_beside(getattr(there, f"{name}_"), place(X))


@pytest.mark.shared_out
@pytest.mark.parametrize("shape", [(4, 15, 6), (2, 3, 5, 70)])
@pytest.mark.parametrize("contiguous", [True, False])
def test_leading_axes(place, solver, shape, contiguous, rng):
    X = place(rng.standard_normal(shape).astype("float32"))
    X = X if contiguous else X[:, 1:, ...]
    weights = rng.integers(1, 4, tuple(X.shape[:-1]))
    pca = PCA(2, svd_solver=solver).fit(X, sample_weight=weights)
    assert_contract(pca, to_numpy(X), weights.ravel())
    scores = pca.transform(X)
    close(scores, (to_numpy(X) - to_numpy(pca.mean_)) @ to_numpy(pca.components_).T)
    assert pca.inverse_transform(scores).shape == X.shape
    assert pca.hotelling_t2(X).shape == X.shape[:-1]


def test_leading_axes_over_many_ragged_blocks(rng):
    X = rng.standard_normal((3, 7, 9001, 24), dtype="float32")[:, 1:, 1:]
    pca = PCA(2).fit(X)
    assert_contract(pca, X)
    close(pca.transform(X), (X - pca.mean_) @ pca.components_.T)


@pytest.mark.shared_out("kind")
@pytest.mark.parametrize("kind", ["uint8", "bool", "int32"])
def test_integers(place, solver, kind, rng):
    check_type(place, solver, kind, rng)


@pytest.mark.shared_out
@pytest.mark.views
@pytest.mark.places(where=lambda place: place.module != "array_api_strict")
def test_float16(place, solver, rng):
    check_type(place, solver, "float16", rng)


def check_type(place, solver, kind, rng):
    X = (rng.random((60, 5)) * (2 if kind == "bool" else 255)).astype(int).astype(kind)
    pca = PCA(2, svd_solver=solver).fit(place(X))
    expected = np.float64 if kind != "float16" and place.has_float64 else np.float32
    assert to_numpy(pca.components_).dtype == to_numpy(pca.transform(place(X))).dtype == expected
    assert_contract(pca, X)


def read_only(X):
    X.flags.writeable = False
    return X


LAYOUTS = {
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f4"),
    "float16": lambda X: X.astype("float16"),
    "uint8": lambda X: np.abs(X * 50).astype("uint8"),
    "nothing masked": np.ma.asarray,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(solver, layout, rng):
    X = LAYOUTS[layout](decaying(rng, 90, 70, mean=0.1).astype("float32"))
    before = X.copy()
    assert_contract(PCA(3, svd_solver=solver, copy=False).fit(X), X)
    assert_array_equal(X, before)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tall_fit_makes_no_copy(layout, rng):
    X = LAYOUTS[layout](rng.random((600_000, 32), dtype="float32"))
    with pytest.importorskip("threadpoolctl").threadpool_limits(2):
        assert peak_bytes(lambda: PCA(4).fit(X)) < X.size * 4 / 8


def test_wide_data_builds_nothing_square(rng):
    X = rng.standard_normal((50, 100_000), dtype="float32")
    pca = PCA(10)
    assert peak_bytes(lambda: pca.fit(X).score(X)) < 10 * X.nbytes
    assert_contract(pca, X)


def test_lists_go_through_numpy(iris):
    assert_array_equal(PCA(2).fit_transform(iris.tolist()), PCA(2).fit_transform(iris))


@pytest.mark.shared_out
@pytest.mark.parametrize("shape", [(2000, 120), (120, 2000)])
def test_faint_noise_is_measured_rather_than_lost_in_the_total(place, solver, shape, rng):
    X = with_spectrum(rng, *shape, [3, 2, 1]) + 1e-4 * rng.standard_normal(shape)
    X = X.astype("float32")[: 400 if solver == "gram_eigh" else None]
    discarded = np.linalg.svd(prepared(X), compute_uv=False)[3:] ** 2 / (len(X) - 1)
    pca = PCA(3, svd_solver=solver).fit(place(X))
    assert_allclose(to_numpy(pca.noise_variance_), discarded.mean(), rtol=1e-2)


@pytest.mark.shared_out
def test_a_row_of_weight_zero_is_gone(place, solver, rng):
    X = decaying(rng, 100, 4).astype("float32")
    X[::2] = 1e30
    pca = PCA(2, svd_solver=solver).fit(place(X), sample_weight=np.arange(100) % 2)
    assert_contract(pca, X[1::2])
    assert pca.n_samples_ == 50


def test_components_can_be_flipped(iris):
    pca = PCA(2).fit(iris)
    scores = pca.transform(iris)
    pca.components_ = -pca.components_
    close(pca.transform(iris), -scores)
    with pytest.raises(ValueError, match=r"\(2, 4\)"):
        pca.components_ = pca.components_[:, :3]


def test_inverse_transform_rounds_a_large_mean_only_once(rng):
    X = rng.normal(1e4, 1, (200, 20)).astype("float32")
    pca, scores = PCA(2).fit(X), rng.standard_normal((50, 2), "float32")
    exact = scores.astype(float) @ pca.components_ + X.mean(axis=0, dtype=float)
    assert abs(pca.inverse_transform(scores) - exact).max() < 0.51 * np.spacing(X.max())
