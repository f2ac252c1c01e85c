"""Fast, accurate PCA that runs where your array lives."""

from . import plot, steps
from ._errors import AccuracyWarning, NotFittedError
from ._incremental import IncrementalPCA
from ._load import load
from ._pca import PCA

__all__ = ["PCA", "AccuracyWarning", "IncrementalPCA", "NotFittedError", "load", "plot", "steps"]
__version__ = "0.1.0"
