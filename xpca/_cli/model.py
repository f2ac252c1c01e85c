"""Fitting on the chosen back end, and saving with the columns' names."""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import PCA, IncrementalPCA
from .._backends import to_host
from .spool import Spool

LARGE = 2**30  # bytes of float64


def fit_model(spool: Spool, k: Any, options: Namespace, move: Callable[[Any], Any] | None) -> Any:
    """`move` copies an array to the device, if there is one."""
    n, d = spool.shape
    large, gaps = n * d * 8 > LARGE, spool.gaps and not spool.filled
    settings = {
        "standardize": options.standardize,
        "whiten": options.whiten,
        "progress": large and sys.stderr.isatty(),
    }
    if move and large and n > d:  # the device may not hold the table, but it holds d x d
        if not gaps:
            return IncrementalPCA(k, **settings).fit(map(move, spool.blocks()))
        move = None
    pca = PCA(k, missing=options.missing if gaps else "error", **settings)
    if (empty := np.isnan(to_host(pca.fit(move(spool[:]) if move else spool).mean_))).any():
        raise ValueError(f"Column {spool.plan.features[empty.argmax()]} has no values.")
    return pca


def save_model(pca: Any, names: list[str], path: Path) -> None:
    pca.feature_names_in_ = names
    pca.set_params(progress=False).save(path)
