"""Integers that floating point cannot hold are never rounded in silence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xpca
from xpca import PCA, AccuracyWarning, IncrementalPCA

NOW = 1_700_000_000_000_000_000  # in nanoseconds
FITS = {
    "PCA": lambda X: PCA(1).fit(X),
    "krylov": lambda X: PCA(1, svd_solver="krylov").fit(X),
    "stream": lambda X: IncrementalPCA(1).fit([X[:20, :], X[20:, :]]),
    "function": lambda X: xpca.pca(X, 1),
}


def times(offset, step=1):
    return np.column_stack([np.arange(35) % 2, offset + step * np.arange(35)])


@pytest.mark.views
@pytest.mark.places(where=lambda place: place.has_float64)
@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("offset", "step"), [(NOW, 1), (NOW + 110, 1), (-NOW, 1000)])
def test_the_column_is_named(place, fit, offset, step):
    with pytest.warns(
        AccuracyWarning, match="Column 1 .* float64 cannot hold.* Subtract an offset"
    ):
        FITS[fit](place(times(offset, step)))


@pytest.mark.parametrize("library", ["pandas", "polars", "dask.dataframe"])
def test_in_a_frame_beside_floats(library):
    columns = {"x": np.linspace(0, 1, 35), "when": times(NOW)[:, 1]}
    module = pytest.importorskip(library)
    lazy = library.startswith("dask")
    frame = module.from_dict(columns, npartitions=2) if lazy else module.DataFrame(columns)
    with pytest.warns(AccuracyWarning, match="Column 'when'"):
        PCA().fit(frame)


@pytest.mark.views
@pytest.mark.places(where=lambda place: not place.has_float64)
def test_on_a_device_without_float64(place):
    with pytest.warns(AccuracyWarning, match="Column 1 .* float32 cannot hold"):
        PCA(1).fit(place(times(1_700_000_000).astype("int32")))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("offset", "step"), [(0, 1), (2**53 - 99, 1), (NOW, 10**12 + 1)])
def test_rounding_that_does_not_matter_needs_no_warning(fit, offset, step):
    found = FITS[fit](times(offset, step))
    variance = found.explained_variance if fit == "function" else found.explained_variance_
    assert_allclose(variance, 105 * float(step) ** 2, rtol=1e-8)
