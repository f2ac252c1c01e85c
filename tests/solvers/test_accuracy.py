"""No silent miss, no idle warning, and null components that are truly null."""

import numpy as np
import pytest
import sklearn.datasets
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from xpca import PCA, IncrementalPCA, steps

from ..backends import to_numpy
from ..reference import assert_contract, assert_noise, massive, prepared, rtol_for, with_spectrum
from .hard_inputs import hard_input


@pytest.mark.parametrize("seed", [*range(30), 303, 554])  # those two have nearly null columns
def test_the_sweep(seed):
    name, X, k = hard_input(seed)
    print(name)
    options = {"standardize": seed % 5 == 0}
    assert_contract(PCA(k, **options).fit(X), X)
    assert_contract(PCA(k, svd_solver="krylov", **options).fit(X), X)
    if X.shape[1] <= 300:
        assert_contract(IncrementalPCA(k, **options).fit(np.array_split(X, 4)), X)


def with_an_outlier(kind, rng, n=1200, d=400):
    """And the options of its fit. The first component dwarfs the others, whose gaps are wide."""
    X = with_spectrum(rng, n, d, np.arange(1, d + 1) ** -0.5)
    if kind == "uncentred":
        return (X + 1000 * X.std()).astype("float32"), {"center": False}
    X[0] = -9999 if kind == "sentinel" else X[0] * 1e5
    return X.astype("float32"), {}


@pytest.mark.parametrize("size", [1, 2000**-0.5])
@pytest.mark.parametrize("kind", ["sentinel", "scaled", "uncentred"])
def test_an_outlier_turns_no_other_axis(kind, size, rng):
    X, options = with_an_outlier(kind, rng)
    X[kind == "sentinel" :] *= size
    for k in 3, 10:
        for asked in {}, {"svd_solver": "covariance_eigh"}, {"svd_solver": "krylov"}:
            assert_contract(PCA(k, **options, **asked).fit(X), X)
    assert_contract(IncrementalPCA(10, **options).fit([X[:900], X[900:]]), X)


@pytest.mark.shared_out
@pytest.mark.views
@pytest.mark.parametrize("shape", [(1000, 300), (300, 1000)])
@pytest.mark.parametrize("kind", ["sentinel", "scaled", "uncentred"])
def test_nor_on_any_device(place, kind, shape, rng):
    X, options = with_an_outlier(kind, rng, *shape) if shape[0] > 300 else wide_outlier(kind, rng)
    for solver in "auto", "krylov":
        assert_contract(PCA(3, svd_solver=solver, **options).fit(place(X)), X)


def wide_outlier(kind, rng):
    X, options = with_an_outlier(kind, rng, 1000, 300)
    return X.T.copy(), options


@pytest.mark.parametrize("asked", [{"svd_solver": "arpack"}, {"tol": 1e-7}])
@pytest.mark.parametrize("kind", ["sentinel", "scaled", "uncentred", None])
def test_a_tight_tolerance_is_delivered_in_float32(kind, asked, rng):
    X, options = with_an_outlier(kind or "uncentred", rng)
    options = options if kind else {}
    axes = np.linalg.svd(prepared(X, **options), full_matrices=False).Vh[:10]
    found = PCA(10, **options, **asked).fit(X).components_
    signs = np.sign((found * axes).sum(axis=1, keepdims=True))
    assert np.linalg.norm(found * signs - axes, axis=1).max() < 2e-6  # 1e-7 over gaps of a tenth


@pytest.mark.parametrize("solver", ["auto", "krylov", "stream"])
@pytest.mark.parametrize(("dtype", "spread"), [("float32", 2e-3), ("float64", 2e-5)])
@pytest.mark.parametrize("k", [3, 10])
def test_a_tight_cluster_above_a_null_space(solver, dtype, spread, k, rng):
    """A block of Lanczos finds only a few of the cluster, and then a wide gap that is not there."""
    X = with_spectrum(rng, 800, 300, np.linspace(1 + spread, 1, 250)).astype(dtype)
    pca = IncrementalPCA(k) if solver == "stream" else PCA(k, svd_solver=solver)
    assert_contract(pca.fit(X), X)


def test_standardized_categories_of_which_some_are_unused(rng):
    X = np.eye(420, dtype="float32")[rng.integers(420, size=1200)]
    assert_contract(PCA(3, standardize=True).fit(X), X)


@pytest.mark.parametrize("asked", [{"svd_solver": "arpack"}, {"tol": 1e-13}])
def test_a_tight_tolerance_on_a_table_too_small_to_iterate_on(asked, rng):
    X = with_spectrum(rng, 1000, 10, np.r_[1, 1e-3 * np.linspace(1, 0.1, 9)])
    expected = np.linalg.svd(prepared(X), compute_uv=False)[:5]
    assert_allclose(PCA(5, **asked).fit(X).singular_values_, expected, rtol=1e-12)


def houses(rng, n=5000):
    columns = rng.standard_normal((3, n)) * [[3e5], [1], [0.02]] + [[5e5], [4], [0.05]]
    return np.column_stack([*columns, rng.integers(2, size=n)]).astype("float32")


@pytest.mark.places(where=lambda place: place.has_float64)
@pytest.mark.parametrize("solver", ["auto", "krylov", "full", "stream"])
def test_a_component_that_is_merely_small_is_not_null(place, solver, rng):
    def fit(k, **options):
        if solver == "stream":
            return IncrementalPCA(k, **options).fit(map(place, np.split(X, 4)))
        return PCA(k, svd_solver=solver, **options).fit(place(X))

    X = houses(rng)
    pca, outlier = fit(None, whiten=True), X.mean(axis=0, keepdims=True) + np.float32([0, 0, 2, 0])
    assert_allclose(pca.transform(X).var(axis=0, ddof=1), 1, rtol=1e-3)
    assert_allclose(pca.hotelling_t2(outlier), 1e4, rtol=0.05)
    assert np.isfinite(pca.score(X))
    discarded = np.linalg.svd(prepared(X), compute_uv=False)[2:] ** 2 / (len(X) - 1)
    assert_allclose(to_numpy(fit(2).noise_variance_), discarded.mean(), rtol=1e-3)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize("k", [3, 4])
def test_a_faint_column_does_not_mix_with_the_null_axis_of_two_equal_ones(estimator, k, rng):
    for a, b, faint in rng.standard_normal((20, 3, 60)):
        X = np.column_stack([4 * b + a, 1e-5 * faint, 1e3 * a, 1e3 * a]).astype("float32")
        pca = estimator(k, whiten=True).fit(X)
        assert_contract(pca, X)
        assert_allclose(pca.transform(X).var(axis=0, ddof=1), [1, 1, 1, 0][:k], atol=1e-3)


def test_equal_columns_stay_null_when_a_matrix_is_merged_with_a_few_rows(rng):
    for X in rng.standard_normal((20, 1210, 12)) * np.geomspace(1e3, 1e-2, 12):
        X[:, -1] = X[:, -2]
        assert_contract(IncrementalPCA().fit(X[:1200]).merge(IncrementalPCA().fit(X[1200:])), X)


def test_later_rows_may_make_an_unwanted_axis_a_wanted_one(rng):
    """It is the difference of two large columns, which their product cannot resolve."""
    large, small, difference = rng.standard_normal((3, 400)) * [[1e3], [1e-2], [1e-3]]
    difference[200:] *= 30
    X = np.column_stack([large, large + difference, small])
    pca = IncrementalPCA(2).partial_fit(X[:200])
    assert_contract(pca, X[:200])
    assert_contract(pca.partial_fit(X[200:]), X)


def test_small_columns_of_a_large_table_are_not_null(rng):
    X = houses(rng, 400_000)
    assert_allclose(PCA(whiten=True).fit_transform(X).var(axis=0, dtype=float), 1, rtol=1e-3)


def test_each_column_of_a_frame_has_its_own_rounding(rng):
    pandas = pytest.importorskip("pandas")
    a, b, tiny = rng.standard_normal((3, 2000))
    frame = pandas.DataFrame({"a": a, "b": b, "sum": np.float32(a + b), "tiny": tiny * 1e-10})
    variances = PCA(whiten=True).fit_transform(frame).var(axis=0, ddof=1)
    assert_allclose(variances, [1, 1, 0, 1], atol=1e-3)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_the_null_direction_of_a_layer_norm_whitens_to_zero(estimator, precision, rng):
    torch = pytest.importorskip("torch")
    X = torch.from_numpy(rng.standard_normal((4000, 192), dtype="float32"))
    X = torch.nn.functional.layer_norm(X, (192,)) * torch.linspace(0.5, 2, 192) + 0.3
    scores = estimator(whiten=True).fit_transform(X.to(getattr(torch, precision))).numpy()
    assert_allclose(scores[:, :-1].var(axis=0, ddof=1), 1, rtol=1e-3)
    assert_array_equal(scores[:, -1], 0)


@pytest.mark.parametrize("mean", [0, 1000])
def test_rounding_is_not_noise(dtype, place, mean, rng):
    X = with_spectrum(rng, 500, 10, [3, 2, 0.01], mean).astype(dtype)
    assert to_numpy(PCA(3).fit(place(X)).noise_variance_) == 0


@pytest.fixture(scope="module")
def activations():
    return massive(np.random.default_rng(0), 6000, 400)


@pytest.fixture
def products(monkeypatch):
    """The types in which blocks of 400 columns are multiplied by themselves."""
    types, covariance = set(), steps.covariance

    def recording(block, **options):
        types.update([block.dtype.name] * (block.shape[-1] == 400))
        return covariance(block, **options)

    monkeypatch.setattr(steps, "covariance", recording)
    return types


@pytest.mark.parametrize("k", [2, 32, 96])
def test_massive_activations_need_no_second_product_for_a_few_components(activations, products, k):
    assert_contract(PCA(k, svd_solver="covariance_eigh").fit(activations), activations)
    # The variances around the 96th are so close that it depends on the BLAS kernel's rounding
    # whether float32 can tell them apart. If it cannot, a product in float64 is the right remedy.
    if k < 96:
        assert products == {"float32"}
    assert_contract(IncrementalPCA(k).fit(np.split(activations, 3)), activations)


def test_a_stream_changes_to_float64_when_float32_would_not_do(products, rng):
    X = with_spectrum(rng, 6000, 400, 0.7 ** np.arange(100)).astype("float32")
    assert_contract(IncrementalPCA(3).fit(np.split(X, 3)), X)
    assert products == {"float32"}
    assert_contract(IncrementalPCA(25).fit(np.split(X, 3)), X)
    assert products == {"float32", "float64"}


@pytest.fixture
def spoil(monkeypatch):
    """`change(product, block)` alters each product of some type and size. It must alter one."""
    covariance, spoilt = steps.covariance, []

    def spoil(dtype, dimension, change):
        def wrapper(block, **options):
            product = covariance(block, **options)
            if product.dtype != dtype or product.shape[-1] != dimension:
                return product
            changed = change(product, block).astype(dtype)
            spoilt.append((changed != product).any())
            return changed

        monkeypatch.setattr(steps, "covariance", wrapper)

    yield spoil
    assert any(spoilt)


@pytest.mark.pairwise
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("shape", [(6000, 400), (20_000, 130), (200, 4000)])
@pytest.mark.parametrize("size", [1e-3, 1e-4, 1e-6])
def test_a_product_that_rounds_badly_is_found_out(shape, size, stream, spoil, rng):
    """As on hardware that nobody has tried."""
    shape = sorted(shape, reverse=True) if stream else shape
    error = rng.standard_normal((min(shape),) * 2) * size * ~np.eye(min(shape), dtype=bool)
    spoil("float32", min(shape), lambda product, _: product + (error + error.T) * product.trace())
    X = (rng.standard_normal(shape) / np.arange(1, shape[1] + 1) ** 0.3).astype("float32")
    solver = "covariance_eigh" if shape[0] > shape[1] else "gram_eigh"
    pca = IncrementalPCA(4).fit(np.split(X, 2)) if stream else PCA(4, svd_solver=solver).fit(X)
    assert_contract(pca, X)


@pytest.mark.parametrize("error", ["of one sign", "within ties"])
def test_an_error_that_is_spread_thinly_is_found_out(error, spoil, rng):
    """Each is too small in any one pair's residual, or in any one entry, to stand out."""
    X = with_spectrum(rng, 6000, 400, np.r_[1 + 1e-4 * rng.random(64), np.full(336, 0.3)])
    axes = np.linalg.svd(X, full_matrices=False).Vh
    direction = axes[:64].sum(axis=0) / 8
    loss = axes[:16].T @ axes[:16] / 1.5 if error == "of one sign" else np.outer(*[direction] * 2)
    spoil("float32", 400, lambda product, block: product - 2e-4 * len(block) * loss)
    X = X.astype("float32")
    assert_contract(PCA(64, svd_solver="covariance_eigh").fit(X), X)


def test_probes_accept_a_tolerable_error_and_do_not_understate_it(spoil, attempts, rng):
    """Spread over four axes, this error looks too large until the third pass of probes."""
    X = with_spectrum(rng, 6000, 40, np.arange(1, 41) ** -2.0)
    _, values, axes = np.linalg.svd(prepared(X), full_matrices=False)
    tolerance = 2 * rtol_for(X.dtype) * values**2
    error = 0.4 * axes[-4:].T * tolerance[-4:] @ axes[-4:]
    spoil("float64", 40, lambda product, block: product + error * len(block) / len(X))
    assert_contract(PCA().fit(X), X)
    [attempt] = attempts
    assert attempt["test"] == "probed" and 0.4 < attempt["error"] <= 1


def test_a_direction_that_the_product_loses_is_found_out(spoil, rng):
    """The others are still exact eigenvectors, so no residual shows it."""
    X = with_spectrum(rng, 6000, 200, np.linspace(1, 0.1, 200))
    axis = np.linalg.svd(X, full_matrices=False).Vh[5]
    spoil("float32", 200, lambda S, _: S - np.outer(axis, axis) * (axis @ S @ axis))
    X = X.astype("float32")
    assert_contract(PCA(10, svd_solver="covariance_eigh").fit(X), X)


def test_an_error_in_the_noise_alone_is_found_out(spoil, rng):
    """Each discarded variance moves by far less than a kept one may, but all move one way."""
    X = with_spectrum(rng, 6000, 200, np.r_[1, 0.9, np.full(198, 0.03)])
    rest = np.linalg.svd(X, full_matrices=False).Vh[2:]
    spoil("float32", 200, lambda S, block: S + 3e-5 * len(block) * rest.T @ rest)
    X = X.astype("float32")
    assert_noise(PCA(2, svd_solver="covariance_eigh").fit(X), X)


@pytest.mark.parametrize(("seed", "threads"), [(4, 1), (0, 2), (1, 1)])
def test_noise_far_below_a_mean_that_is_left_in(seed, threads):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1200, 3000)) * np.arange(1, 3001) ** -1.5
    X = (X + 100 * rng.standard_normal(3000)).astype("float32")
    with threadpool_limits(threads):
        pca = PCA(10, center=False).fit(X)
    assert_allclose(pca.noise_variance_, 4.58e-6, rtol=0.02)
    assert_noise(pca, X)


@pytest.mark.parametrize("shape", [(700_000, 8), (30_000, 160)])
def test_one_massive_row_that_swallows_the_next_ones(shape, rng):
    X = rng.choice([-1, 1], shape).astype("float32")
    X[1] = 4100
    with threadpool_limits(1):
        for k in 2, None:
            assert_contract(PCA(k).fit(X), X)


@pytest.mark.shared_out
@pytest.mark.parametrize("seed", range(1000, 1005))
def test_a_flat_bulk_under_very_large_columns(place, seed):
    rng = np.random.default_rng(seed)
    X = (rng.random((200, 550)) < 0.5).astype(float)
    X[:, :15] = rng.standard_normal((200, 15)) * 10 ** rng.uniform(3.6, 6.3, 15)
    X = X if place.has_float64 else X.astype("float32")
    assert_contract(PCA(24).fit(place(X)), X)


@pytest.mark.shared_out("dtype")
@pytest.mark.parametrize("seed", range(4))
def test_a_stream_does_not_count_rounding_towards_the_rank(place, dtype, seed):
    rng = np.random.default_rng(seed)
    X = np.hstack([np.eye(4, dtype=dtype)[rng.integers(4, size=3000)] for _ in range(3)])
    if place.has_float64:
        assert IncrementalPCA("mle").fit(map(place, np.split(X, 6))).n_components_ == 9
    assert PCA("mle").fit(place(X)).n_components_ == 9


@pytest.mark.parametrize("null", ["zeros", "dependent"])
def test_a_null_column_in_a_stream_of_mixed_units(null, rng):
    X = rng.standard_normal((1200, 300), dtype="float32")
    X[:, :3] *= 1e5
    X[:, 7] = 0 if null == "zeros" else X[:, 8] + X[:, 9]
    X[:, 3:] *= 200
    pca = IncrementalPCA(whiten=True).fit(np.split(X, 3))
    assert_contract(pca, X)
    assert list(pca.transform(X).any(axis=0)) == [True] * 299 + [False]


@pytest.mark.places(where=lambda place: place.has_float64)
def test_an_svd_of_rows_that_repeat(place, rng):
    X = np.hstack([np.eye(4)[rng.integers(4, size=20_000)] for _ in range(3)])
    assert_contract(PCA(svd_solver="full").fit(place(X)), X)


@pytest.mark.parametrize("d", [20, 400])
def test_a_stream_finds_noise_beside_a_very_large_column(d, rng):
    X = rng.standard_normal((2000, d))
    X[:, 0] *= 1e8
    assert_noise(IncrementalPCA(5).fit(np.split(X, 4)), X)


def test_a_table_in_mixed_units_keeps_its_small_values_in_any_column_order(rng):
    table = sklearn.datasets.load_breast_cancer().data
    for _ in range(10):
        X = table[:, rng.permutation(table.shape[1])]
        pca = PCA().fit(X)
        assert_contract(pca, X)
        assert_array_equal(pca.components_.argmax(axis=1), abs(pca.components_).argmax(axis=1))


@pytest.mark.parametrize("table", ["wine", "breast_cancer"])
def test_streams_of_everyday_tables(place, dtype, table):
    X = getattr(sklearn.datasets, f"load_{table}")().data.astype(dtype)
    assert_contract(IncrementalPCA().fit(map(place, np.array_split(X, 4))), X)


@pytest.mark.parametrize("shape", [(3000, 12), (30, 80)])
def test_the_null_components_of_a_float64_stream_whiten_to_zero(shape, rng):
    X = rng.standard_normal(shape)
    X[:, -2:] = X[:, :2] + X[:, 2:4]
    pca = IncrementalPCA(whiten=True).fit(np.split(X, 3))
    rank = min(len(X) - 1, X.shape[1] - 2)
    expected = np.linalg.svd(prepared(X), compute_uv=False)
    assert_allclose(pca.singular_values_[:rank], expected[:rank], rtol=1e-8)
    assert_contract(pca, X)
    assert_array_equal(pca.transform(X)[:, rank:], 0)


@pytest.mark.parametrize("offset", [0, 0.1])
def test_one_hot_rows_under_the_randomized_solver(offset, rng):
    X = (np.eye(3)[rng.integers(3, size=200_000)] + offset).astype("float32")
    pca = PCA(svd_solver="randomized", whiten=True).fit(X)
    assert_contract(pca, X)
    assert_array_equal(pca.transform(X)[:, 2], 0)


def test_groups_of_equal_rows_with_their_own_columns(place):
    X = np.eye(6, dtype="float32").repeat(4096, axis=1)[np.arange(32) % 6]
    assert_contract(PCA(2).fit(place(X)), X)


@pytest.mark.parametrize("shape", [(2000, 20), (20_000, 200)])
def test_a_stream_finds_faint_noise(shape, rng):
    X = (with_spectrum(rng, *shape, [3, 2, 1]) + 1e-4 * rng.standard_normal(shape)).astype(
        "float32"
    )
    for data in X, np.split(X, 2):
        pca = IncrementalPCA(3).fit(data)
        assert_allclose(pca.noise_variance_, 1e-8, rtol=0.03)
        assert np.isfinite(pca.score(X))


def test_arpack_gives_axes_to_rounding(rng):
    X = rng.standard_normal((100, 100))
    axes = np.linalg.svd(prepared(X))[2][:10]
    found = PCA(10, svd_solver="arpack").fit(X).components_
    assert_allclose(found * np.sign((found * axes).sum(axis=1, keepdims=True)), axes, atol=1e-11)


def test_a_proof_allows_for_the_roundings_of_a_long_sum(spoil, rng):
    """A sum of 20,000 terms may be off by 200 roundings, which would swamp the last value."""
    X = with_spectrum(rng, 20_000, 4, [1, 0.5, 0.3, 3e-4])
    spoil("float64", 4, lambda product, _: product * (1 + 200 * np.finfo(float).eps * np.eye(4)))
    assert_contract(PCA().fit(X), X)


def test_the_rounding_of_wide_input_is_null_although_it_adds_up_over_the_columns(rng):
    X = with_spectrum(rng, 30, 3000, [3, 2, 1], mean=100).astype("float32")
    scores = PCA(10, whiten=True).fit_transform(X)
    assert list(scores.any(axis=0)) == [True] * 3 + [False] * 7
