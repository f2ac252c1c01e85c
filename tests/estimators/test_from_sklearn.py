"""`PCA.from_sklearn`."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.decomposition as theirs
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca import PCA, NotFittedError

from ..backends import assert_beside, to_numpy
from ..reference import decaying

MODELS = {
    "all": lambda: theirs.PCA(),
    "none": lambda: theirs.PCA(0),
    "whitened": lambda: theirs.PCA(3, whiten=True),
    "fraction": lambda: theirs.PCA(0.8, svd_solver="full"),
    "randomized": lambda: theirs.PCA(2, svd_solver="randomized", random_state=0),
    "incremental": lambda: theirs.IncrementalPCA(3, batch_size=20, whiten=True),
}
ATTRIBUTES = "components_ explained_variance_ explained_variance_ratio_ singular_values_ mean_"


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_it_equals_the_original_even_after_saving(model, kind, rng):
    X = pd.DataFrame(decaying(rng, 80, 6).astype(kind), columns=list("abcdef"))
    original = MODELS[model]().fit(X)
    pca = PCA.from_sklearn(original)
    pca.save(file := io.BytesIO())
    for twin in pca, xpca.load(io.BytesIO(file.getvalue())):
        for name in *ATTRIBUTES.split(), "noise_variance_", "n_components_":
            assert_allclose(getattr(twin, name), getattr(original, name), 1e-5)
        assert_allclose(twin.transform(X), original.transform(X), atol=1e-5)
        assert_array_equal(twin.feature_names_in_, list(X))
        assert (twin.n_components, twin.n_samples_) == (original.n_components, 80)
        if not original.whiten:
            assert twin.score(X) == pytest.approx(original.score(X), 1e-5)
    with pytest.raises(ValueError, match="same order"):
        pca.transform(X.iloc[:, ::-1])


@pytest.mark.views
def test_it_takes_any_array_and_shares_none_with_the_original(place, iris):
    original = theirs.PCA(2).fit(scipy.sparse.csr_array(iris))
    pca, expected = PCA.from_sklearn(original), original.transform(iris)
    original.components_[:], original.mean_[:] = 0, 0
    assert_beside(scores := pca.transform(place(iris)), place(iris))
    assert_allclose(to_numpy(scores), expected, atol=1e-5)


def test_its_output_and_null_components(iris):
    X = np.column_stack([iris, iris[:, 0]])
    original = theirs.PCA(whiten=True, svd_solver="full").set_output(transform="pandas").fit(X)
    scores = PCA.from_sklearn(original).transform(X)
    pd.testing.assert_frame_equal(scores.iloc[:, :4], original.transform(X).iloc[:, :4])
    assert not scores["pca4"].any()


def test_anything_else_is_refused(iris):
    with pytest.raises(NotFittedError):
        PCA.from_sklearn(theirs.PCA())
    for other in theirs.TruncatedSVD().fit(iris), theirs.KernelPCA(), PCA().fit(iris):
        with pytest.raises(TypeError, match=type(other).__name__):
            PCA.from_sklearn(other)
    cut = theirs.PCA().fit(iris)
    cut.components_ = cut.components_[:2]
    with pytest.raises(ValueError, match=r"Cannot convert this PCA.*shape"):
        PCA.from_sklearn(cut)
