import gc
import logging
import os
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from . import backends, covering, optional

ROOT = Path(__file__).parent.parent

# Subprocesses use this checkout, even where it is not installed.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
# The tests compile many small programs and run each once, so polishing their machine code is waste.
XLA_FLAGS = "--xla_backend_optimization_level=0"
# This flag halves the time to compile. XLA aborts on a flag that it lacks, so the series is named.
if find_spec("jaxlib") and version("jaxlib").startswith("0.10."):
    XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)

if find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=10,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_configure(config):
    gc.set_threshold(100_000)  # at the usual 700, the search for cycles takes a tenth of the time
    config.pluginmanager.register(optional)
    config.pluginmanager.register(covering)


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk through all the imported libraries


def pytest_report_header():
    return "back ends: " + ", ".join(place.name for place in backends.selected())


def pytest_generate_tests(metafunc):
    """Give `place` each back end that computes for itself, and `dtype` each type that it has.

    The mark `views` adds those that lend their arrays to another, and `places` narrows the choice.
    """
    explicit = (mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "place" not in metafunc.fixturenames or "place" in explicit:
        return
    views = metafunc.definition.get_closest_marker("views")
    tests = [mark.kwargs["where"] for mark in metafunc.definition.iter_markers("places")]
    places = [
        p for p in backends.selected() if (views or not p.is_view) and all(t(p) for t in tests)
    ]
    if "dtype" not in metafunc.fixturenames:
        metafunc.parametrize("place", places, ids=lambda place: place.name, indirect=True)
        return
    cases = [
        pytest.param(place, dtype, id=f"{place.name}-{dtype}")
        for place in places
        for dtype in ("float32", "float64")[: 1 + place.has_float64]
    ]
    metafunc.parametrize(("place", "dtype"), cases, indirect=True)


@pytest.fixture
def place(request):
    with request.param.context():
        yield request.param


@pytest.fixture
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(params=["auto", "gram_eigh", "krylov", "full"])
def solver(request):
    """On the tests' shapes, "auto" is "covariance_eigh" or "gram_eigh"."""
    return request.param


@pytest.fixture
def attempts():
    """The fields of each line that the `xpca` logger gives."""
    logger, handler, lines = logging.getLogger("xpca"), logging.Handler(), []
    handler.emit = lambda record: lines.append(record.args | {"line": record.getMessage()})
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    yield lines
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)


@pytest.fixture
def no_layout(monkeypatch):
    """For a test that reads only what a figure shows. Fitting its margins is most of a plot."""
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def iris():
    return np.loadtxt(ROOT / "examples/data/iris.csv", delimiter=",", skiprows=1, usecols=range(4))
