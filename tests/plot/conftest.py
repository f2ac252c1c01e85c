import matplotlib
import matplotlib.pyplot as plt
import pandas as pd
import pytest

from xpca import PCA

from ..conftest import ROOT

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def tidy():
    """No plot may change the global settings."""
    before = matplotlib.rcParams.copy()
    yield
    plt.close("all")
    assert matplotlib.rcParams == before


@pytest.fixture
def pca(iris):
    return PCA(3).fit(iris)


@pytest.fixture
def arrests():
    return pd.read_csv(ROOT / "examples/data/usarrests.csv", index_col=0)
