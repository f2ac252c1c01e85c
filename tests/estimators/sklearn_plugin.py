"""A pytest plugin that runs scikit-learn's own tests on xpca's classes.

A test that is listed here must fail in the way that is listed, and any other must pass.
"""

import re

import pytest
import sklearn.decomposition

import xpca

NOT_REFUSED, OTHER_WORDS = "DID NOT RAISE", "Regex pattern did not match"
FAILURES = {
    "xpca accepts more": {
        r"test_sparse_pca_solver_error": NOT_REFUSED,  # any solver takes sparse input
        r"test_incremental_pca_sparse": NOT_REFUSED,  # and so does partial_fit
        r"test_pca_validation\[(arpack|randomized)-": NOT_REFUSED,  # k = 0, and k = min(n, d)
        r"test_n_components_none\[.*arpack": "4 == 3",  # all the components, not one fewer
        r"test_n_components_mle_error": NOT_REFUSED,  # any solver takes "mle"
        r"test_incremental_pca_set_params": NOT_REFUSED,  # k may change in mid stream
    },
    "xpca is more right": {
        r"test_pca_score\[": r"assert ([\d.]+) > \1",  # whitening leaves the likelihood alone
        r"test_pca_zero_noise_variance_edge_cases": "no density",  # the model is singular
    },
    "the message has other words": {
        r"test_pca_validation\[auto-": OTHER_WORDS,
        r"test_fit_mle_too_few_samples": OTHER_WORDS,
        r"test_incremental_pca_validation": OTHER_WORDS,
    },
    "the test reads a private name": {r"test_pca_svd_solver_auto": "_fit_svd_solver"},
}
# Of the longest grids, only every so many cases run. The steps are prime, to vary each argument.
STEPS = {"test_pca_sparse": 31, "test_pca_solver_equivalence": 5}


def pytest_configure():
    """Not on import, as the search for doctests imports this file into the project's own tests."""
    sklearn.decomposition.PCA = xpca.PCA
    sklearn.decomposition.IncrementalPCA = xpca.IncrementalPCA


def pytest_collection_modifyitems(items):
    items[:] = [
        item
        for number, item in enumerate(items)
        if number % STEPS.get(item.originalname, 1) == 0 and "array_api" not in item.name
    ]
    for reason, tests in FAILURES.items():
        for name, message in tests.items():
            listed = [item for item in items if re.match(name, item.name)]
            if not listed:
                raise pytest.UsageError(f"scikit-learn has no {name}")
            raises = pytest.RaisesExc(BaseException, match=message)
            for item in listed:
                item.add_marker(pytest.mark.xfail(reason=reason, raises=raises, strict=True))
