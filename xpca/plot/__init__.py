"""Plots of a fitted model. Each draws on `ax`, or else on a new figure, and returns the axes.

Data may be anything that the model's `transform` takes, on any device. Of a large table only a
sample of the rows is drawn, and the plot says so. Nothing imports matplotlib until it draws.
"""

from ._outliers import contributions, outliers
from ._reconstruction import reconstruction
from ._scores import biplot, scores
from ._scree import scree
from ._variables import correlation_circle, loadings

__all__ = [
    "biplot",
    "contributions",
    "correlation_circle",
    "loadings",
    "outliers",
    "reconstruction",
    "scores",
    "scree",
]
