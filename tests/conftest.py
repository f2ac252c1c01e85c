from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from . import backends

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_report_header():
    return "back ends: " + ", ".join(place.name for place in backends.selected())


@pytest.fixture(params=backends.selected(), ids=lambda place: place.name)
def place(request, monkeypatch):
    """Each available library and device in turn."""
    if request.param.name != "torch-native":
        yield request.param
        return
    import torch

    from xpca._backends.torch import TorchBackend

    monkeypatch.setattr(TorchBackend, "open", TorchBackend.open_natively)
    with torch.device("meta"):  # so that a tensor made without `device=` is noticed
        yield request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request, place):
    if request.param == "float64" and not place.has_float64:
        pytest.skip("the device has no float64")
    return np.dtype(request.param)


@pytest.fixture(params=["auto", "covariance_eigh", "gram_eigh", "krylov", "full"])
def solver(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def iris():
    return np.loadtxt(ROOT / "examples/data/iris.csv", delimiter=",", skiprows=1, usecols=range(4))
