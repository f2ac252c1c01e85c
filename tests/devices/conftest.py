from importlib import import_module

import pytest

from xpca._backends import backend_of


@pytest.fixture
def device(place):
    """On a real card, the name would go to PyTorch."""
    return import_module("cupy").cuda.Device(0) if place.name == "cupy" else "cuda"


@pytest.fixture
def on_card(place, monkeypatch):
    """The number of products and QRs that the card has made since it was last asked."""
    kind, calls = type(backend_of(place([1.0]))), []
    for name in "scatter", "multiply", "qr_factor":
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *args, real=real: calls.append(1) or real(*args))
    return lambda: (len(calls), calls.clear())[0]
