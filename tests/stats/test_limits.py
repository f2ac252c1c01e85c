"""Control limits, against the false alarms that they raise and the faults that they must show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import chi2
from scipy.stats import f as fisher
from sklearn import decomposition

from xpca import PCA, IncrementalPCA, stats

from ..reference import peak_bytes
from .simulation import LIMITS, false_alarms
from .tables import beta_limit, low_rank, with_gaps

# New rows


@pytest.mark.parametrize(
    ("name", "fits", "alpha"),
    [
        ("2,000 x 20, k=3", 4, 0.01),
        ("30 x 30, k=3", 20, 0.05),
        ("30 x 30, k=7, deviations 1/j", 40, 0.02),
        ("100 x 100, k=25", 8, 0.05),
        ("500 x 384, k=100, deviations 1/j", 3, 0.01),
        ("50 x 200, k=3", 10, 0.05),
        ("500 x 20, k=3, t with 3 degrees", 8, 0.01),
        ("30 x 30, k=3, t with 5 degrees", 20, 0.05),
        ("500 x 10, k=3, 30% imputed", 2, 0.05),
        ("the same, with 30% gaps in the new rows", 2, 0.05),
        ("wine, 60 x 13, k=3", 15, 0.05),
        ("breast cancer, 200 x 30, k=7", 15, 0.01),
        ("digits, 100 x 64, k=16", 8, 0.05),
        ("image patches, 200 x 108, k=25", 5, 0.05),
        ("star98, 100 x 22, k=5", 10, 0.05),
        ("randhie, 1,000 x 10, k=2", 5, 0.05),
    ],
)
def test_new_rows_raise_about_alpha_false_alarms(name, fits, alpha, rng):
    ratios = false_alarms(rng, LIMITS[name], fits, alpha) / alpha
    assert 0.5 <= ratios.min() <= ratios.max() <= 1.7


@pytest.mark.parametrize(
    "residual_variances",
    [[1], [1] * 20, 0.7 ** np.arange(20), [1] + [2 / 30] * 30],
    ids=["one", "equal", "geometric", "one that stands out"],
)
def test_many_rows_give_close_limits(rng, residual_variances):
    spreads = np.sqrt([20, 10, 5, *residual_variances])
    fitted, new = (spreads * rng.normal(size=(n, len(spreads))) for n in (20_000, 60_000))
    pca = PCA(3).fit(fitted)
    rows, limits = stats.samples(pca, new), stats.control_limits(pca, fitted, 0.01)
    assert np.mean(rows.t2 > limits.t2) == pytest.approx(0.01, rel=0.2)
    assert np.mean(rows.q > limits.q) == pytest.approx(0.01, rel=0.2)


def test_a_few_far_rows_among_many_rule_out_the_f_limit(rng):
    """T² of this table has a normal body, and the F limit gives it 2.4% false alarms."""
    t2, _ = false_alarms(rng, LIMITS["randhie, 1,000 x 10, k=2"], 5, 0.01)
    assert 0.005 <= t2 <= 0.017


def test_a_long_table_gets_its_limits_from_a_sample(rng):
    """Refits of a sample lean towards their rows further than the model does towards its own."""
    fitted, new = np.split(rng.standard_normal((260_000, 40), "float32"), [200_000])
    pca = PCA(10).fit(fitted)
    rows, limits = stats.samples(pca, new), stats.control_limits(pca, fitted)
    assert np.mean(rows.t2 > limits.t2) == pytest.approx(0.05, rel=0.2)
    assert np.mean(rows.q > limits.q) == pytest.approx(0.05, rel=0.2)


@pytest.mark.shared_out(among=["strict"])
def test_normal_rows_have_the_textbooks_limit_of_t2(place, rng):
    X = place(low_rank(rng, 300, 8, rank=2))
    expected = 2 * 299 / 298 * fisher.isf(0.01, 2, 298)
    assert stats.control_limits(PCA(2).fit(X), X, 0.01).t2 == pytest.approx(expected)


def test_limits_far_beyond_the_rows_at_hand_are_near_the_truth(rng):
    X = low_rank(rng, 2000, 22, rank=2)
    alphas = 1e-20, 1e-6, 0.01, 0.5, 0.999
    limits = [stats.control_limits(PCA(2).fit(X), X, alpha).q for alpha in alphas]
    assert np.inf > limits[0] > limits[1]
    assert_allclose(limits[1:], chi2.isf(alphas[1:], 20), rtol=0.2)


def test_one_mistyped_value_does_not_blind_the_limit(rng):
    X = low_rank(rng, 100, 10, rank=2) * [*[30] * 9, 1]
    clean = stats.control_limits(PCA(2).fit(X), X, 0.005).q
    X[7, 9] = 600  # which is too small to take a component
    assert stats.control_limits(PCA(2).fit(X), X, 0.005).q == pytest.approx(clean, rel=0.5)


@pytest.mark.parametrize("share", [0.1, np.linspace(0, 0.4, 10)], ids=["10%", "uneven"])
def test_limits_from_standardized_rows_with_gaps_suit_complete_ones(share, rng):
    whole, new = np.split(low_rank(rng, 11_500, 10, rank=3, noise=0.3), [1500])
    pca = PCA(3, standardize=True, missing="impute").fit(X := with_gaps(rng, whole, share))
    limit = stats.control_limits(pca, X).q
    assert np.mean(stats.samples(pca, new).q > limit) == pytest.approx(0.05, abs=0.02)
    assert stats.control_limits(pca, new).q == pytest.approx(limit, rel=0.1)


@pytest.mark.parametrize("share", [0.02, 0.1])
def test_the_limit_for_gaps_that_take_means_suits_such_rows(share, rng):
    X, new = np.split(with_gaps(rng, low_rank(rng, 8000, 50, rank=3, noise=0.3), share), [2000])
    pca = PCA(3, missing="mean").fit(X)
    alarms = stats.samples(pca, new).q > stats.control_limits(pca, X).q
    assert alarms.mean() == pytest.approx(0.05, abs=0.015)


def test_new_rows_have_a_q_although_a_wide_fit_leaves_none(rng):
    X, new = np.split(low_rank(rng, 2060, 400, rank=2), [60])
    pca = PCA(59).fit(X)
    assert 0 < np.mean(stats.samples(pca, new).q > stats.control_limits(pca, X).q) < 0.15


def test_the_residuals_of_wide_data_are_not_held(monkeypatch):
    monkeypatch.setattr("xpca._data.CPU_BLOCK", 2**14)
    X = sparse.random_array((200, 8000), density=0.01, format="csr", rng=0)
    pca, found = PCA(2).fit(X), []
    fit = peak_bytes(lambda: PCA(2).fit(X, sample_weight=np.arange(200) > 9))
    assert peak_bytes(lambda: found.append(stats.control_limits(pca, X))) < fit + 200 * 8000
    assert_allclose(stats.control_limits(pca, lambda: iter([X[:90], X[90:]])), found[0])


# Fitted rows


@pytest.mark.parametrize(("n", "d", "k"), [(15, 4, 2), (50, 23, 3), (30, 200, 5)])
@pytest.mark.parametrize("center", [True, False])
def test_fitted_rows_raise_about_alpha_false_alarms(n, d, k, center, rng):
    shares = []
    for _ in range(3000 // n):
        pca = PCA(k, center=center).fit(X := low_rank(rng, n, d, k))
        rows, limits = stats.samples(pca, X), stats.control_limits(pca, X, rows="fitted")
        shares.append([np.mean(rows.t2 > limits.t2), np.mean(rows.q > limits.q)])
    assert_allclose(np.mean(shares, axis=0), 0.05, atol=0.015)


def test_a_tenth_of_faulty_rows_cannot_hide_each_other(rng):
    X = low_rank(rng, 200, 20, rank=2) * 10
    X[:20] += rng.normal(0, 25, (20, 20))
    pca = PCA(2).fit(X)
    flagged = stats.samples(pca, X).q > stats.control_limits(pca, X, 0.01, rows="fitted").q
    assert flagged[:20].all() and flagged[20:].mean() < 0.03


def test_rows_that_are_all_equally_far_are_no_outliers(rng):
    for X, k in (
        (rng.normal(size=(6, 40)), 6),
        (np.r_[np.eye(3), -np.eye(3)] @ [[3, 0], [0, 1], [0, 1]], 2),
    ):
        pca = PCA(k).fit(X)
        rows, limits = stats.samples(pca, X), stats.control_limits(pca, X, rows="fitted")
        assert np.all(rows.t2 <= limits.t2) and np.all(rows.q <= limits.q)


# Telling the two apart


@pytest.mark.parametrize(
    "fit",
    [
        PCA(3, standardize=True, feature_weight=np.arange(30) % 4).fit,
        PCA(3, whiten=True).fit,
        IncrementalPCA(3).fit,
        IncrementalPCA(3, max_rank=5).fit,
        lambda X: PCA(8).fit(X).truncate(3),
        lambda X: setattr(pca := PCA(3).fit(X), "noise_variance_", 5) or pca,
        lambda X: PCA(3).fit(X.astype("float32")),
        lambda X: PCA(3).fit(X.round(3)),
        lambda X: PCA(3).fit_covariance(np.cov(X.T), 200, X.mean(axis=0)),
        lambda X: PCA.from_sklearn(decomposition.IncrementalPCA(3, batch_size=20).fit(X)),
    ],
)
def test_the_fitted_rows_are_known_in_any_order(fit, rng):
    X, other = np.split(low_rank(rng, 400, 30, rank=3) + 5, 2)
    pca = fit(X)
    assert stats.control_limits(pca, X[::-1], rows="fitted").t2 == pytest.approx(beta_limit(200, 3))
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        stats.control_limits(pca, other, rows="fitted")


def test_rows_that_share_only_some_moments_are_not_the_fitted_ones(rng):
    X, other = ((x - x.mean(0)) / x.std(0) for x in np.split(low_rank(rng, 400, 10, rank=2), 2))
    for pca in PCA(2).fit(X), IncrementalPCA(2, max_rank=5).fit(X):
        with pytest.raises(ValueError, match="rows that the model was fitted on"):
            stats.control_limits(pca, other, rows="fitted")
    with pytest.raises(ValueError, match="faulty"):  # although its mean and scores are those of X
        stats.control_limits(pca := PCA(2).fit(X), 2 * X - pca.reconstruct(X))


@pytest.mark.parametrize("case", ["one short", "most", "more", "mild weights", "weights given"])
def test_rows_that_overlap_the_fitted_ones_do_not_pass_for_new_ones(case, rng):
    alarms = []
    for _ in range(8):
        X, new = np.split(low_rank(rng, 1060, 150, rank=3), [60])
        weights = {
            "mild weights": rng.uniform(0.5, 2, 60),
            "weights given": rng.exponential(size=60),
        }
        pca = PCA(3).fit(X, sample_weight=weights.get(case))
        given = {"one short": X[:-1], "most": X[:45], "more": np.r_[X, new[:15]]}.get(case, X)
        sample_weight = weights[case] if case == "weights given" else None
        limits = stats.control_limits(pca, given, sample_weight=sample_weight)
        alarms.append(np.mean(stats.samples(pca, new).q > limits.q))
    assert 0.5 <= np.mean(alarms) / 0.05 <= 1.7


@pytest.mark.shared_out(among=["strict"])
def test_weights_that_hide_the_overlap_are_asked_for(place, rng):
    X, weights = place(low_rank(rng, 60, 10, rank=3)), rng.integers(2, size=60) * 50.0 + 1
    weights[:5] = 1000
    pca = PCA(3).fit(X, sample_weight=place(weights))
    with pytest.raises(ValueError, match="those weights as sample_weight"):
        stats.control_limits(pca, X)
    assert stats.control_limits(pca, X, sample_weight=place(weights)).q > 0


def test_padding_sets_no_limit(rng):
    X, mask = low_rank(rng, 200, 10, rank=3), rng.random(200) < 0.7
    X[~mask] = np.nan
    pca = PCA(3).fit(X, sample_weight=mask)
    for rows in "new", "fitted":
        found = stats.control_limits(pca, X, rows=rows, sample_weight=mask)
        assert_allclose(found, stats.control_limits(pca, X[mask], rows=rows))


def test_a_few_of_the_fitted_rows_do_not_pass_for_new_ones(rng):
    X, reference, new = np.split(rng.normal(size=(3000, 100)) / np.arange(1, 101), [120, 1000])
    pca = PCA(25).fit(X)
    with pytest.raises(ValueError, match="seem to be fitted rows"):
        stats.control_limits(pca, X[:40])
    with pytest.raises(ValueError, match="some of the fitted rows"):
        stats.control_limits(PCA(5).fit(wide := low_rank(rng, 200, 200, rank=3)), wide[:100])
    alarms = stats.samples(pca, new).q > stats.control_limits(pca, reference).q
    assert alarms.mean() == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize("missing", ["error", "mean", "impute"])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_faulty_rows_cannot_set_the_limits(noise, missing, rng):
    ordinary, new = np.split(low_rank(rng, 1000, 10, rank=3, noise=noise), 2)
    pca = PCA(3, missing=missing).fit(ordinary)
    stats.control_limits(pca, new)
    with pytest.raises(ValueError, match=r"mean T² is .* faulty"):
        stats.control_limits(pca, new + 3 * pca.loadings_[:, 1] * (np.arange(500) % 2)[:, None])
    new[::2, 4] += 6 * 0.3
    with pytest.raises(ValueError, match=r"mean Q is .* faulty"):
        stats.control_limits(pca, new)


def test_rows_that_are_too_clean_are_refused_too(iris):
    pca = PCA(2).fit(iris)
    with pytest.raises(ValueError, match="far cleaner"):
        stats.control_limits(pca, (iris + pca.reconstruct(iris)) / 2)


@pytest.mark.parametrize(
    ("n", "d", "k", "m"), [(20, 5, 2, 3), (50, 200, 20, 50), (30, 30, 10, 500)]
)
def test_ordinary_new_rows_are_accepted(n, d, k, m, rng):
    for _ in range(10):
        fitted, new = np.split(low_rank(rng, n + m, d, rank=2), [n])
        assert stats.control_limits(PCA(k).fit(fitted), new).q > 0
