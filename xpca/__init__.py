"""Fast, accurate PCA that runs where your array lives."""

from . import plot
from ._errors import AccuracyWarning, NotFittedError
from ._incremental import IncrementalPCA
from ._load import load
from ._pca import PCA

__all__ = ["PCA", "AccuracyWarning", "IncrementalPCA", "NotFittedError", "load", "plot"]
__version__ = "0.1.0"
