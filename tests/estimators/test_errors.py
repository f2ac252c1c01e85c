"""Bad input names its cause and leaves the model as it was."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpca import PCA, IncrementalPCA, NotFittedError

from ..backends import to_numpy
from ..reference import assert_contract

GOOD = np.random.default_rng(0).standard_normal((10, 4))


def masked():
    X = np.ma.masked_array(GOOD)
    X[6, 2] = np.ma.masked
    return X


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (GOOD[:, 0], None, r"X\.reshape\(-1, 1\)"),
        (GOOD[:1], None, "n_samples=1"),
        (GOOD[:0], None, "0 samples"),
        (GOOD[:, :0], None, "0 feature"),
        (GOOD[:, :1], None, "n_components=2 is more than"),
        (GOOD + 1j, None, "Complex"),
        (GOOD.astype(str), None, "Expected numbers"),
        ([[1.0, 2.0], [3.0]], None, "one array"),
        (masked(), None, "masked entry at row 6, column 2"),
        (list(masked()), None, "masked entry at row 6, column 2"),
        (np.where(GOOD > 0, 1.7e308, -1.7e308), None, "too large"),
        (GOOD, np.ones(9), r"shape \(9,\)"),
        (GOOD, np.arange(10) - 1.0, "-1.0 at row 0"),
        (GOOD, [1, 1, np.nan] + [1] * 7, "nan at row 2"),
        (GOOD, np.full(10, 0.05), "rescale"),
        (GOOD, np.full(10, 0.1), "rescale"),
        (GOOD, np.zeros(10), "weight is zero"),
        (GOOD, np.ones(10) * 1j, "real numbers"),
    ],
)
def test_bad_input(estimator, X, weights, message):
    pca = estimator(2).fit(GOOD)
    before = pca.transform(GOOD)
    with pytest.raises(ValueError, match=message):
        pca.fit(X, sample_weight=weights)
    assert_array_equal(pca.transform(GOOD), before)


def test_one_row():
    with pytest.raises(ValueError, match="at least 2 rows"):
        PCA().fit(GOOD[:1])


@pytest.mark.shared_out
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_first_bad_value_is_named(place, solver, value, name):
    X = GOOD.copy()
    X[3, 2] = X[7, 0] = value
    pca = PCA(2, svd_solver=solver).fit(place(GOOD))
    for call in pca.fit, pca.transform, pca.reconstruct, pca.score, pca.hotelling_t2:
        with pytest.raises(ValueError, match=f"{name} at row 3, column 2"):
            call(place(X))


def test_a_bad_value_in_a_late_block(rng):
    X = rng.random((600_000, 8), dtype="float32")
    X[412_345, 5] = X[599_999, 0] = np.nan
    for weights in None, np.arange(len(X)) > 1000:
        with pytest.raises(ValueError, match="row 412345, column 5"):
            PCA(2).fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_components", value) for value in (-1, 1.0, 2.5, True, "all", np.nan, [2])]
    + [("svd_solver", "fast"), ("tol", -1), ("random_state", 0.5), ("whiten", "no")],
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        PCA(**{name: value}).fit(GOOD)


def test_mle_needs_tall_data():
    with pytest.raises(ValueError, match="at least as many rows"):
        PCA("mle").fit(GOOD.T)


def test_no_rows_have_no_score():
    with pytest.raises(ValueError, match="0 samples"):
        PCA(2).fit(GOOD).score(GOOD[:0])


def test_a_stream_takes_no_weights_for_all_its_batches():
    with pytest.raises(ValueError, match="each batch's weights to partial_fit"):
        IncrementalPCA(2).fit(iter([GOOD, GOOD]), sample_weight=np.ones(20))


def test_wrong_width():
    pca = PCA(2).fit(GOOD)
    with pytest.raises(ValueError, match="X has 3 features, but PCA is expecting 4"):
        pca.transform(GOOD[:, :3])
    with pytest.raises(ValueError, match="4 columns, but the model has 2 components"):
        pca.inverse_transform(GOOD)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_not_fitted(estimator, tmp_path):
    assert not hasattr(estimator(), "components_")
    for call in lambda: estimator().transform(GOOD), lambda: estimator().save(tmp_path / "m"):
        with pytest.raises(NotFittedError, match="Call fit"):
            call()


@pytest.mark.parametrize(
    ("pca", "shape", "remedy"),
    [
        (PCA(2, svd_solver="covariance_eigh"), (50, 10**6), "'auto' or 'krylov'"),
        (PCA(2, svd_solver="gram_eigh"), (10**6, 50), "'auto' or 'krylov'"),
        (PCA(2, svd_solver="full"), (10**6, 10**6), "'auto' or 'krylov'"),
        (PCA(), (10**6, 10**6), "small n_components"),
        (IncrementalPCA(2), (50, 10**6), "PCA.fit"),
    ],
)
def test_what_cannot_fit_is_refused_before_any_value_is_read(pca, shape, remedy):
    with pytest.raises(MemoryError, match=rf"about [\d,.]+ GB.*{remedy}"):
        pca.fit(np.broadcast_to(np.nan, shape))


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_weights_that_sum_to_one_but_for_rounding(estimator, place, iris, rng):
    softmax = np.exp(rng.standard_normal(150))
    for weights in np.full(150, 1 / 150), softmax / softmax.sum(), np.full(150, 1.009 / 150):
        with pytest.raises(ValueError, match=r"w \* len\(w\) / w.sum\(\)"):
            estimator(2).fit(place(iris), sample_weight=place(weights))


def test_rows_of_weight_zero_may_hold_anything(place, solver):
    X, weights = GOOD.copy(), np.array([0, 1, 2, 1, 0, 1, 1, 3, 1, 0])
    X[0], X[4, 1], X[9] = np.nan, np.inf, -1e30
    clean = to_numpy(place(GOOD))
    pca = PCA(2, svd_solver=solver)
    scores = to_numpy(pca.fit_transform(place(X), sample_weight=place(weights)))
    assert_contract(pca, clean, weights)
    assert np.isfinite(scores[weights > 0]).all()


def test_batches_of_padding(place):
    X, weights = GOOD.copy(), np.array([0, 0, 2, 1, 0, 1, 1, 3, 0, 0])
    X[weights == 0] = np.nan
    pca = IncrementalPCA(2)
    for rows in np.split(np.arange(10), [2, 6, 8]):
        pca.partial_fit(place(X[rows]), sample_weight=place(weights[rows]))
    assert_contract(pca, to_numpy(place(GOOD)), weights)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_unusual_tensors(estimator):
    torch = pytest.importorskip("torch")
    negated = torch.from_numpy(GOOD * -1j).conj().imag
    assert negated.is_neg()
    pca = estimator(2).fit(negated)
    assert_contract(pca, GOOD)
    for layout in torch.jagged, torch.strided:
        nested = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=layout)
        for call in pca.fit, pca.transform:
            with pytest.raises(ValueError, match="A nested tensor has no single shape"):
                call(nested)
