"""Fitting on the chosen device, and saving with the columns' names."""

import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .. import PCA
from .._backends.devices import backend_on, is_auto
from .._data.device import require_present
from .._errors import import_extra, warn
from .spool import Spool


def chosen_device(library: str | None, name: str | None) -> Any:
    """The estimator's `device` for --backend and --device. It is refused if it is not there."""
    name = f"cuda:{name}" if name and name.isdecimal() else name
    if library is None:
        if name is not None:
            require_present(name)
        return name
    if is_auto(name) or (library == "numpy" and name not in (None, "cpu")):
        raise ValueError(
            f"--device {name} cannot go with --backend {library}. Leave out --backend."
        )
    if library == "numpy":
        return None
    module = import_extra(library, "torch" if library == "torch" else "cuda12")
    if name is None:
        name = "cuda" if library == "cupy" or module.cuda.is_available() else "cpu"
    return backend_on(name, (library,)).device


@contextmanager
def in_our_words() -> Iterator[None]:
    """Put the option -k in place of the library's parameters, in its errors and warnings.

    This is only for calls that are given no text of the user's, which must stay as it is.
    """

    def reworded(message: object) -> str:
        return re.sub(r"\b(n|max)_components\b", "-k", str(message)).replace("-k=", "-k ")

    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except ValueError as error:
        raise ValueError(reworded(error)) from error
    for warning in caught:
        warn(reworded(warning.message), warning.category)


def fit_model(spool: Spool, k: Any, options: Namespace, device: Any) -> PCA:
    n, d = spool.shape
    pca = PCA(
        k,
        standardize=options.standardize,
        whiten=options.whiten,
        missing=options.missing if spool.gaps and not spool.filled else "error",
        device=device,
        progress=n * d * 8 > 2**30 and sys.stderr.isatty(),  # Under 1 GB, a fit takes seconds.
    )
    with in_our_words():
        pca.fit(spool)
    empty = np.isnan(pca.mean_)
    if empty.any():
        raise ValueError(f"Column {spool.plan.features[empty.argmax()]} has no values.")
    return pca.set_params(device=None)  # the scores are written in blocks too small to send


def save_model(pca: Any, names: list[str], path: Path) -> None:
    pca.feature_names_in_ = names
    pca.set_params(progress=False).save(path)
