"""The methods of a model that may meet gaps, or that had columns with no values at all."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from ..._backends import Array, tracing
from .. import density
from ..fitted import Fitted
from ..model import Model
from ..parameters import imputes
from ..projection import Prepare
from .fitted import empty_columns, narrowed, padded, with_zero_for_unknown_means
from .projection import after_filling, of_finite_or_nan
from .table import unmasked


class GapAware(Model):
    """It leaves out the columns that had no values, since their NaN means would spread."""

    missing: str

    def affine(self) -> tuple[Array, Array]:
        """The (k, d) `weight` and (k,) `bias` for which `transform(X)` is `X @ weight.T + bias`."""
        return Model.affine(self._with_finite_means())

    def to_torch(self) -> Any:
        """A `torch.nn.Module` whose forward is `transform`, with copies of the model as buffers."""
        return Model.to_torch(self._with_finite_means() if self._fitted else self)

    def get_covariance(self) -> Array:
        """The (d, d) covariance of the probabilistic PCA model, in the data's own units."""
        return self._matrix(density.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        return self._matrix(density.precision)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _with_finite_means(self) -> Self:
        twin = copy.copy(self)
        twin._assign(with_zero_for_unknown_means(self._model))
        return twin

    def _matrix(self, derive: Callable[[Fitted], Array]) -> Array:
        """A symmetric matrix of the columns that had values, with NaN for the others."""
        model = self._for_variances()
        empty = empty_columns(model)
        return model.publish(lambda m: padded(padded(derive(narrowed(m)), empty).T, empty).T)

    def _model_for(self, X: Array) -> Fitted:
        if not tracing.is_readable(X) and (
            imputes(self.missing) or empty_columns(self._unedited())
        ):
            raise TypeError(
                "Filling gaps reads the values, which a tracer hides. Call impute outside it, and "
                "use affine() or to_torch() inside."
            )
        return super()._model_for(X)

    def _map(
        self,
        model: Fitted,
        X: Array,
        prepare: Prepare,
        gives: str = "",
        takes: str = "d",
        checked: bool = True,
    ) -> Array:
        if imputes(self.missing) or empty_columns(model):
            gapped = partial(after_filling, gives=gives) if takes == "d" else of_finite_or_nan
            X, prepare = unmasked(X), partial(gapped, prepare, checked=checked)
            checked = False  # NaN is expected, so the maps above look for infinity themselves
        return super()._map(model, X, prepare, gives, takes, checked)
