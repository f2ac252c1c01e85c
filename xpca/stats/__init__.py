"""The statistics that go with a PCA, computed on the data's device.

Distances are in the units that the model decomposed, those of `(X - mean_) / scale_`. A data frame
gives frames of its own library. In shapes, n is rows, d is columns and k is components.
"""

from ._limits import control_limits
from ._parallel import parallel_analysis
from ._quality import samples, variables
from ._varimax import varimax

__all__ = ["control_limits", "parallel_analysis", "samples", "variables", "varimax"]
