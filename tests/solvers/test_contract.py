"""One contract for every solver, on every back end."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from xpca import PCA

from ..backends import assert_beside, to_numpy
from ..reference import assert_contract, decaying, with_spectrum

LANCZOS_DIMENSION = 90  # a smaller one would leave its basis no room


def one_hot(rng):
    return np.hstack([np.eye(m)[rng.integers(m, size=900)] for m in (3, 7)])


def twins(rng):
    """A difference between two huge columns, which rounding would rank below a small column."""
    a, b, c = rng.standard_normal((3, 3000))
    return np.column_stack([1e4 * a, 1e4 * a + 3 * b, c])


def with_constants(rng):
    X = decaying(rng, 200, 8)
    X[:, 1], X[:, 5] = 0, 2024.1
    return X


INPUTS = {
    "tall": (lambda rng: decaying(rng, 300, 20), 5),
    "wide": (lambda rng: decaying(rng, 30, 200), 5),
    "all": (lambda rng: decaying(rng, 100, 12), None),
    "noise": (lambda rng: rng.standard_normal((600, 100)), 5),
    "large mean": (lambda rng: rng.standard_normal((1000, 3)) * [3, 2, 1] + 1e4, 3),
    "large mean, wide": (lambda rng: decaying(rng, 20, 150, 1e3), 4),
    "gps": (lambda rng: decaying(rng, 500, 2) * 0.02 + [48.8566, 2.3522], 2),
    "tiny values": (lambda rng: decaying(rng, 200, 6) * 1e-25, 3),
    "huge values": (lambda rng: decaying(rng, 200, 6) * 1e18, 3),
    "huge values, wide": (lambda rng: decaying(rng, 12, 90) * 1e30, 3),
    "one column": (lambda rng: decaying(rng, 50, 1), 1),
    "two rows": (lambda rng: decaying(rng, 2, 5), 1),
    "constant": (lambda rng: np.full((40, 3), 0.1), 2),
    "condition 1e4": (lambda rng: with_spectrum(rng, 400, 20, np.logspace(0, -4, 20)), None),
    "condition 1e12": (lambda rng: with_spectrum(rng, 400, 20, np.logspace(0, -12, 20)), None),
    "steep, wide": (lambda rng: with_spectrum(rng, 90, 300, np.logspace(0, -30, 80)), 25),
    "all, wide": (lambda rng: decaying(rng, 25, 120), None),
    "rank 3": (lambda rng: with_spectrum(rng, 200, 90, [3, 2, 1], mean=1), 6),
    "one hot": (one_hot, None),
    "twins": (twins, 2),
    "constant columns": (with_constants, None),
}


@pytest.mark.shared_out("case")
@pytest.mark.parametrize("case", INPUTS)
@pytest.mark.parametrize("solver", ["auto", "gram_eigh", "full"])
def test_every_direct_solver_meets_the_contract(place, dtype, solver, case, rng):
    make, k = INPUTS[case]
    X = make(rng).astype(dtype)[: 300 if solver == "gram_eigh" else None]
    pca = PCA(k, svd_solver=solver).fit(place(X))
    assert_beside(pca.components_, place(X))
    assert to_numpy(pca.components_).dtype == dtype
    assert_contract(pca, X)


@pytest.mark.parametrize("case", INPUTS)
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_the_covariance_meets_the_contract_even_where_auto_would_leave_it(precision, case, rng):
    make, k = INPUTS[case]
    X = make(rng).astype(precision)
    assert_contract(PCA(k, svd_solver="covariance_eigh").fit(X), X)


@pytest.mark.shared_out("dtype")
@pytest.mark.parametrize("case", INPUTS)
def test_krylov_meets_the_contract(place, dtype, case, attempts, rng):
    """Each input is tiled until it is large enough to iterate on, and its columns are scaled."""
    make, k = INPUTS[case]
    X = make(rng)
    copies = [-(-LANCZOS_DIMENSION // size) for size in X.shape]
    X = np.tile(X[:600], copies)
    X = (X * rng.uniform(0.9, 1.1, X.shape[1])).astype(dtype)
    assert_contract(PCA(min(k or 12, 12), svd_solver="krylov").fit(place(X)), X)
    assert attempts[0]["solver"] == "krylov"


@pytest.mark.shared_out("solver")
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("shape", [(120, 70), (70, 120)])
def test_options(place, solver, center, standardize, shape, rng):
    X = (decaying(rng, *shape, mean=0.05) * rng.uniform(1, 9, shape[1])).astype("float32")
    weights = rng.integers(0, 4, len(X)) / 2
    pca = PCA(3, center=center, standardize=standardize, svd_solver=solver)
    assert_contract(pca.fit(place(X), sample_weight=place(weights)), X, weights)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_float64_at_its_limits(solver, factor, rng):
    X = decaying(rng, 80, 6) * factor
    assert_contract(PCA(3, svd_solver=solver).fit(X), X)


def test_standardizing_columns_of_wildly_different_size(place, solver, rng):
    X = (decaying(rng, 100, 4) * [1e-25, 1, 1e18, 0]).astype("float32")
    assert_contract(PCA(3, standardize=True, svd_solver=solver).fit(place(X)), X)


@pytest.mark.shared_out
@pytest.mark.parametrize(
    ("values", "mean"), [("gaussian", 1e3), ("two-valued", 0), ("two-valued", 1e3), ("sorted", 0)]
)
@pytest.mark.parametrize(("n", "d"), [(300_001, 9), (9_001, 270)])
def test_many_blocks(place, n, d, values, mean, rng):
    """Repeated values round the same way each time, so their errors pile up."""
    X = rng.standard_normal((n, d)) / np.arange(1, d + 1) ** 0.5
    if values == "two-valued":
        X = np.where(X > 0.1, 0.7, 0.1)
    if values == "sorted":
        X = X[np.argsort(X[:, 0])]
    X = (X + mean).astype("float32")
    assert_contract(PCA(5).fit(place(X)), X)


@pytest.mark.parametrize("share", [0.017, 0.024, 0.038])
@pytest.mark.parametrize("sizes", [(1.0209181, 1.0450577), (1.0370611, 1.0484905)])
def test_two_valued_columns_that_nearly_agree(share, sizes, rng):
    """These sizes round badly, and the second component is near what float32 can resolve."""
    X = np.zeros((400_000, 8), "float32")
    X[:, :2] = rng.choice([-1, 1], (len(X), 1)) * sizes
    X[rng.random(len(X)) < share, 1] *= -1
    assert_contract(PCA(2).fit(X), X)


@pytest.mark.parametrize("shape", [(500, 500), (400, 3000)])
def test_the_null_axis_of_flat_wide_data(shape, rng):
    X = (rng.standard_normal(shape) + 1.5).astype("float32")
    assert_contract(PCA(svd_solver="gram_eigh").fit(X), X)


def test_a_tiny_component_holds_no_trace_of_the_largest(solver):
    for seed in range(150 if solver in ("gram_eigh", "full") else 5):
        X = with_spectrum(np.random.default_rng(seed), 5, 30, [1, 1, 0.1, 0.1])
        assert_contract(PCA(4 if solver == "covariance_eigh" else 5, svd_solver=solver).fit(X), X)


@pytest.fixture
def fit(solver):
    """Krylov is asked for axes to rounding, and must really iterate."""

    def fit(X, sample_weight=None, **options):
        tol = 1e-11 if solver == "krylov" else None
        pca = PCA(3, svd_solver=solver, tol=tol, **options).fit(X, sample_weight=sample_weight)
        assert solver != "krylov" or pca.solver_ == "krylov"
        return pca

    return fit


def table(solver, drawn):
    seed, *shape = drawn
    return decaying(np.random.default_rng(seed), *np.add(shape, 100 * (solver == "krylov")))


tables = st.tuples(st.integers(0, 2**32), st.integers(8, 40), st.integers(4, 40))


def assert_same_model(a, b, factor=1.0):
    assert_allclose(a.components_, b.components_, atol=1e-7)
    assert_allclose(a.singular_values_, b.singular_values_ * factor, rtol=1e-7)
    assert_allclose(a.explained_variance_ratio_, b.explained_variance_ratio_, rtol=1e-7)
    assert_allclose(a.noise_variance_, b.noise_variance_ * factor**2, rtol=1e-6)


@given(drawn=tables, shift=st.floats(-1e6, 1e6))
def test_a_shift_changes_nothing(solver, fit, drawn, shift):
    X = table(solver, drawn)
    assert_same_model(fit(X + shift), fit(X))


@given(drawn=tables, power=st.integers(-100, 100))
def test_a_scale_scales_only_the_values(solver, fit, drawn, power):
    X = table(solver, drawn)
    assert_same_model(fit(X * 10.0**power), fit(X), 10.0**power)


@given(drawn=tables, seed=st.integers(0, 99))
def test_row_order_changes_nothing(solver, fit, drawn, seed):
    X = table(solver, drawn)
    assert_same_model(fit(np.random.default_rng(seed).permutation(X)), fit(X))


@given(drawn=tables, seed=st.integers(0, 99), standardize=st.booleans())
def test_weights_are_repeated_rows(solver, fit, drawn, seed, standardize):
    X = table(solver, drawn)
    counts = np.random.default_rng(seed).permutation(np.arange(len(X)) % 4)
    weighted = fit(X, counts, standardize=standardize)
    assert_same_model(weighted, fit(X.repeat(counts, axis=0), standardize=standardize))
