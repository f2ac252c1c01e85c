"""The fitted attributes of both estimators. `_model/edits.py` says how they can be changed."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._backends import Array, backend_of, move, tracing
from .._data.frames import check_by_column
from .._data.labels import Names, named
from .._model.edits import Editable
from .._model.fitted import Fitted
from .parameters import is_integer, require
from .sklearn import not_fitted


def _assignable(name: str, doc: str) -> Any:
    def read(self: "Attributes") -> Array:
        return self._attribute(name)

    def write(self: "Attributes", value: Array) -> None:
        self._assign(name, value)

    return property(read, write, doc=doc)


class Attributes:
    """In shapes, d is features and k is components. Assigning fewer than k keeps only so many."""

    _editable: Editable | None = None  # None until there is a model
    _names: Names = None

    components_ = _assignable("components_", "(k, d) The principal axes, by decreasing variance.")
    mean_ = _assignable("mean_", "(d,) The column means; zeros with `center=False`.")
    scale_ = _assignable("scale_", "(d,) What each column is divided by.")
    explained_variance_ = _assignable(
        "explained_variance_", "(k,) The variance along each component, with divisor n - 1."
    )
    explained_variance_ratio_ = _assignable(
        "explained_variance_ratio_", "(k,) Each component's share of the total variance."
    )
    singular_values_ = _assignable(
        "singular_values_", "(k,) The singular values of the centred data."
    )
    noise_variance_ = _assignable(
        "noise_variance_", "The mean variance of the discarded components; a scalar in NumPy."
    )

    @property
    def loadings_(self) -> Array:
        """(d, k) The components times their standard deviations."""
        return self._model.publish(lambda m: m.loadings)

    @property
    def n_components_(self) -> int:
        return self._unedited.components.shape[0]

    @n_components_.setter
    def n_components_(self, k: int) -> None:
        found = self.n_components_
        require(is_integer(k) and 0 <= k <= found, "n_components_", k, f"at most {found}")
        self._keep(self._model.truncated(k))

    @property
    def n_features_in_(self) -> int:
        return self._unedited.components.shape[1]

    @property
    def feature_names_in_(self) -> Array:
        """The column names, from a data frame or by assignment."""
        if not named(self._names):
            raise AttributeError("feature_names_in_ exists only after fitting on named columns.")
        return np.asarray(self._names, object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: Iterable[str]) -> None:
        names = tuple(map(str, names))
        if len(names) != self.n_features_in_:
            raise ValueError(f"Expected {self.n_features_in_} names, but got {len(names)}.")
        self._names = names

    @property
    def solver_(self) -> str:
        """The solver that produced the result."""
        return self._unedited.solver

    @property
    def _model(self) -> Fitted:
        """The model, with whatever the user has written into its attributes."""
        return self._solved().current()

    @property
    def _unedited(self) -> Fitted:
        """The model with no check for edited attributes. Use it for what no edit can change."""
        return self._solved().fitted

    def _solved(self) -> Editable:
        if self._editable is None:
            raise not_fitted(self)
        return self._editable

    def _keep(self, model: Fitted) -> None:
        """Take an edited form of the present model in its place."""
        self._editable = self._solved().holding(model)

    @tracing.uncompiled
    def _attribute(self, name: str) -> Array:
        editable = self._solved()
        with editable.fitted.backend.exact():
            value = move(editable.attribute(name), backend_of(editable.fitted.like))
        return value if value.ndim else value[()]

    @tracing.uncompiled
    def _assign(self, name: str, value: Array) -> None:
        editable = self._solved()
        if name in ("components_", "mean_", "scale_"):
            check_by_column(name, value, self._names)
        self._editable = editable.after_assigning(name, value)
