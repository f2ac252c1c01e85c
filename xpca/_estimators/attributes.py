"""The fitted attributes of both estimators, and what assigning to them does."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._backends import Array, move, to_host, tracing
from .._data.frames import coordinates
from .._data.labels import Names, check_alignment, named
from .fitted import Fitted
from .parameters import is_integer, require
from .sklearn import not_fitted

SAME = 1e-4  # the relative distance within which an assigned array is the fitted one, rounded


class Attributes:
    """In shapes, d is features and k is components. Assigning fewer than k keeps only so many."""

    _fitted: Fitted | None = None
    _names: Names = None

    @property
    def components_(self) -> Array:
        """(k, d) The principal axes, by decreasing variance."""
        return self._model.publish(lambda m: m.components)

    @components_.setter
    def components_(self, value: Array) -> None:
        axes = self._checked(value, self._model.components)
        self._check_labels("components_", value, self._names)
        model = self._model.truncated(axes.shape[0])
        rotated = model.rotated or not _same_up_to_sign(axes, model.components)
        self._assign(replace(model, components=axes, rotated=rotated, residuals=None))

    @property
    def mean_(self) -> Array:
        """(d,) The column means; zeros with `center=False`."""
        return self._model.publish(lambda m: m.mean)

    @mean_.setter
    def mean_(self, value: Array) -> None:
        mean = self._checked(value, self._model.mean, may_shrink=False)
        self._check_labels("mean_", value, self._names)
        self._assign(replace(self._model, mean=mean, mean_low=mean * 0, residuals=None))

    @property
    def scale_(self) -> Array:
        """(d,) What each column is divided by, from `standardize` and `feature_weight`."""
        return self._model.publish(lambda m: m.scale)

    @property
    def explained_variance_(self) -> Array:
        """(k,) The variance along each component, with divisor n - 1."""
        model = self._unedited()
        if tracing.requires_grad(model.deviations):  # each use needs a graph of its own
            return model.deviations**2
        return model.publish(lambda m: m.variances)

    @explained_variance_.setter
    def explained_variance_(self, value: Array) -> None:
        self._assign_deviations(self._spreads(value, self._model.deviations) ** 0.5)

    @property
    def explained_variance_ratio_(self) -> Array:
        """(k,) Each component's share of the total variance."""
        return self._model.publish(lambda m: m.shares)

    @explained_variance_ratio_.setter
    def explained_variance_ratio_(self, value: Array) -> None:
        shares = self._spreads(value, self._model.shares)
        self._assign(replace(self._cut_to(shares, self._model.shares), shares=shares))

    @property
    def singular_values_(self) -> Array:
        """(k,) The singular values of the centred data."""
        return self._model.publish(lambda m: m.deviations * (m.total_weight - 1) ** 0.5)

    @singular_values_.setter
    def singular_values_(self, value: Array) -> None:
        model = self._model
        values = self._spreads(value, model.deviations)
        self._assign_deviations(values / (model.total_weight - 1) ** 0.5)

    @property
    def loadings_(self) -> Array:
        """(d, k) The components times their standard deviations."""
        return self._model.publish(lambda m: m.loadings)

    @property
    def noise_variance_(self) -> Array:
        """The mean variance of the discarded components; a scalar for NumPy input."""
        return self._model.publish(lambda m: m.noise**2)[()]

    @noise_variance_.setter
    def noise_variance_(self, value: Array) -> None:
        self._assign(replace(self._model, noise=self._spreads(value, self._model.noise) ** 0.5))

    @property
    def n_components_(self) -> int:
        return self._unedited().components.shape[0]

    @n_components_.setter
    def n_components_(self, k: int) -> None:
        found = self.n_components_
        require(is_integer(k) and 0 <= k <= found, "n_components_", k, f"at most {found}")
        self._assign(self._model.truncated(k))

    @property
    def n_features_in_(self) -> int:
        return self._unedited().components.shape[1]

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
        return self._unedited().solver

    @property
    def _model(self) -> Fitted:
        return self._unedited().with_edits()

    def _unedited(self) -> Fitted:
        if self._fitted is None:
            raise not_fitted(self)
        return self._fitted

    def _assign(self, model: Fitted) -> None:
        self._fitted = model

    def _assign_deviations(self, deviations: Array) -> None:
        model = self._cut_to(deviations, self._model.deviations)
        null = deviations == 0 if model.rotated else model.null
        self._assign(replace(model, deviations=deviations, null=null, rotated=False))

    def _cut_to(self, new: Array, old: Array) -> Fitted:
        """The model with a component for each `new` value. Only the last ones can be dropped."""
        k = new.shape[0]
        if k < old.shape[0] and not np.allclose(to_host(new), to_host(old)[:k], SAME, 0):
            raise ValueError(
                f"Expected {old.shape[0]} values, one for each row of components_, or the first "
                f"few as they are, but got {k} others. Assign components_ first."
            )
        return self._model.truncated(k)

    def _checked(self, new: Array, old: Array, may_shrink: bool = True) -> Array:
        new = move(new, self._model.backend, old.dtype)
        shape, expected = tuple(new.shape), tuple(old.shape)
        shrinks = may_shrink and len(shape) == len(expected) and shape[1:] == expected[1:]
        if shape != expected and not (shrinks and shape < expected):
            raise ValueError(f"Expected shape {expected}, but got {shape}.")
        return new

    def _check_labels(self, name: str, value: Array, names: Names) -> None:
        """Of something that has a value for each column."""
        check_alignment(name, names, coordinates(value), "the labels of X's columns")

    def _spreads(self, new: Array, old: Array) -> Array:
        new = self._checked(new, old)
        if not (to_host(new) >= 0).all():
            raise ValueError("A variance cannot be negative or NaN.")
        return new


def _same_up_to_sign(axes: Array, fitted: Array) -> bool:
    new, old = to_host(axes), to_host(fitted)
    distances = [np.linalg.norm(new - sign * old, axis=1) for sign in (1, -1)]
    return bool((np.minimum(*distances) <= SAME).all())
