"""The statistics that go with a PCA, computed on the data's device.

Distances are in the units that the model decomposed, those of `(X - mean_) / scale_`. A data frame
gives frames of its own library. In shapes, n is rows, d is columns and k is components.
"""

from ._bootstrap import Bootstrap, bootstrap
from ._cross_validation import CrossValidation, cross_validate
from ._least_squares import least_squares_scores
from ._limits import Limits, control_limits
from ._parallel import ParallelAnalysis, parallel_analysis
from ._quality import (
    OutlierContributions,
    Samples,
    Variables,
    outlier_contributions,
    samples,
    variables,
)
from ._varimax import Varimax, varimax

__all__ = [
    "Bootstrap",
    "CrossValidation",
    "Limits",
    "OutlierContributions",
    "ParallelAnalysis",
    "Samples",
    "Variables",
    "Varimax",
    "bootstrap",
    "control_limits",
    "cross_validate",
    "least_squares_scores",
    "outlier_contributions",
    "parallel_analysis",
    "samples",
    "variables",
    "varimax",
]
