"""Fast, accurate PCA that runs where your array lives."""

from . import plot, stats, steps
from ._errors import AccuracyWarning, NotFittedError
from ._estimators.incremental import IncrementalPCA
from ._estimators.load import load
from ._estimators.pca import PCA
from ._function import pca, svd, whiten
from ._function.result import PCAResult
from ._function.truncated_svd import SVDResult

__all__ = [
    "PCA",
    "AccuracyWarning",
    "IncrementalPCA",
    "NotFittedError",
    "PCAResult",
    "SVDResult",
    "load",
    "pca",
    "plot",
    "stats",
    "steps",
    "svd",
    "whiten",
]
__version__ = "0.1.0"
