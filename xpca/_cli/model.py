"""Fitting on the chosen back end, and saving with the columns' names."""

import sys
from argparse import Namespace
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .. import PCA, IncrementalPCA
from .spool import Spool

LARGE = 2**30  # bytes of float64


def mover(backend: str, device: str | None) -> Callable[[Any], Any] | None:
    """A function that copies an array to the back end's device. None for NumPy."""
    if backend == "numpy":
        if device not in (None, "cpu"):
            raise ValueError(f"--device {device} needs --backend torch or --backend cupy.")
        return None
    try:
        xp = import_module(backend)
    except ImportError as error:
        extra = "torch" if backend == "torch" else "cuda12"
        advice = f'In the xpca checkout, run: pip install ".[{extra}]"'
        raise ValueError(f"--backend {backend} needs {backend}. {advice}") from error

    try:
        if backend == "torch":
            device = device or ("cuda" if xp.cuda.is_available() else "cpu")
            dtype = xp.float32 if device.startswith("mps") else xp.float64
            xp.zeros(1, device=device).tolist()
            return lambda array: xp.tensor(array, dtype=dtype, device=device)
        xp.cuda.Device(int((device or "").removeprefix("cuda").removeprefix(":") or 0)).use()
    except Exception as error:  # each library and driver has its own way to refuse
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"{backend} cannot use device {device or 0}: {cause}") from error
    return xp.asarray


def fit_model(spool: Spool, k: Any, options: Namespace, move: Callable[[Any], Any] | None) -> Any:
    n, d = spool.shape
    large = n * d * 8 > LARGE
    settings = {
        "standardize": options.standardize,
        "whiten": options.whiten,
        "progress": large and sys.stderr.isatty(),
    }
    try:
        if options.missing == "impute" and spool.gaps and not spool.filled:
            settings["missing"] = "impute"
            return PCA(k, **settings).fit((move or np.asarray)(spool[:]))
        if move and large and n > d:  # the device may not hold the table, but it holds d x d
            return IncrementalPCA(k, **settings).fit(map(move, spool.blocks()))
        return PCA(k, **settings).fit(move(spool[:]) if move else spool)
    except ValueError as error:
        raise ValueError(str(error).replace("n_components=", "-k ")) from error


def on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else np.array(array.tolist())


def save_model(pca: Any, names: list[str], path: Path) -> None:
    pca.feature_names_in_ = names
    pca.set_params(progress=False).save(path)
