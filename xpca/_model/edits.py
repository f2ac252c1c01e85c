"""Assigning to a fitted attribute, and writing into one, although the model is immutable.

Code for scikit-learn does both, as in `pca.mean_ = zeros` and `pca.components_[0] *= -1`. An
assignment makes a new model, by `assigned`. To allow a write, the user is given a copy of the
model's array. Before the model is used, each copy is compared with it, and one that has changed is
assigned. So both ways pass the same checks.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._backends import Array, floats, move, to_host, tracing
from .fitted import Fitted
from .ignored import nan_columns
from .validation import require_valid

# These attributes can be written into, and writes are applied in this order. New axes make the
# variances stale until those are assigned, so the axes must come first.
WRITABLE = ("mean_", "scale_", "components_", "explained_variance_", "explained_variance_ratio_")
SPREADS = ("explained_variance_", "explained_variance_ratio_", "singular_values_")


@dataclass
class Editable:
    """A model, and the copies of its arrays that the user has been given, by attribute."""

    fitted: Fitted
    copies: dict[str, Array] = field(default_factory=dict)

    def current(self) -> Fitted:
        """The model with whatever has been written into the copies. A bad value is refused."""
        model = self.fitted
        for name in self._changed_from(model):
            model = self.fitted = assigned(model, name, self.copies[name])
        return model

    def attribute(self, name: str) -> Array:
        """The attribute's value. If it is `WRITABLE`, every reading gives the same copy."""
        if name in self.copies:
            return self.copies[name]
        if not tracing.is_readable(self.fitted.components):  # a tracer's copy must not outlive it
            return value_of(self.fitted, name)
        model = self.current()
        if name not in WRITABLE:
            return value_of(model, name)
        with tracing.outside_inference():
            value = value_of(model, name)
            return self.copies.setdefault(name, model.backend.xp.astype(value, value.dtype))

    def after_assigning(self, name: str, value: Array) -> Self:
        """This with `value` assigned. An earlier write into that attribute is discarded."""
        others = replace(self, copies={x: copy for x, copy in self.copies.items() if x != name})
        try:
            return others.holding(assigned(others.current(), name, value))
        except ValueError:
            # `*=` has written the refused value into the copy already, and that must not stay.
            if name in self.copies and _are_equal(self.copies[name], value):
                del self.copies[name]
            raise

    def holding(self, model: Fitted) -> Self:
        """An `Editable` of another model, which keeps the copies that still show its values."""
        same_shape = {
            name: copy
            for name, copy in self.copies.items()
            if copy.shape == value_of(model, name).shape
        }
        following = type(self)(model, same_shape)
        for name in following._changed_from(model):
            del following.copies[name]
        return following

    def _changed_from(self, model: Fitted) -> list[str]:
        if not self.copies:
            return []
        names = [name for name in WRITABLE if name in self.copies]
        with model.backend.exact():
            shown = floats(model.backend, *(_shows(model, x, self.copies[x]) for x in names))
        return [name for name, same in zip(names, shown, strict=True) if not same]


def value_of(model: Fitted, name: str) -> Array:
    """The attribute of that name, in the model's own library."""
    match name:
        case "explained_variance_":
            return model.deviations**2
        case "singular_values_":
            return model.deviations * (model.total_weight - 1) ** 0.5
        case "noise_variance_":
            return model.noise**2
        case "explained_variance_ratio_":
            return model.shares
        case _:
            return getattr(model, name.removesuffix("_"))


def with_value(model: Fitted, name: str, value: Array) -> Fitted:
    """The reverse of `value_of`. It checks nothing, so a tracer can follow it."""
    xp = model.backend.xp
    match name:
        case "explained_variance_":
            # A variance that overflowed or underflowed has lost its deviation, so that is kept.
            shown = model.deviations**2
            lost = (value == shown) & (shown**0.5 != model.deviations)
            return replace(model, deviations=xp.where(lost, model.deviations, value**0.5))
        case "singular_values_":
            return replace(model, deviations=value / (model.total_weight - 1) ** 0.5)
        case "noise_variance_":
            return replace(model, noise=value**0.5)
        case "explained_variance_ratio_":
            return replace(model, shares=value)
        case "mean_":
            # What rounding took from the fitted mean is no part of another one.
            low = xp.where(_shows(model, name, value), model.mean_low, 0.0)
            return replace(model, mean=value, mean_low=low)
        case _:
            return replace(model, **{name.removesuffix("_"): value})


def assigned(model: Fitted, name: str, value: Array) -> Fitted:
    """The model that has `value` as that attribute, or a ValueError if there can be none."""
    backend, dtype = model.backend, model.components.dtype
    try:
        if (given := to_host(value)).dtype.kind in "cSU":
            raise ValueError(f"it must hold real numbers, and not {given.dtype}")
        with tracing.outside_inference(), backend.exact():
            value = backend.xp.astype(move(value, backend, dtype), dtype)  # a copy
            if name in (*SPREADS, "noise_variance_") and not (to_host(value) >= 0).all():
                raise ValueError("a variance cannot be negative or NaN")
            model = _shortened_for(model, name, value)
            edited = _with_consequences(model, name, with_value(model, name, value))
        require_valid(edited)
    except ValueError as error:
        raise ValueError(f"{name} cannot take the value that it was given: {error}.") from None
    return edited


def _shows(model: Fitted, name: str, copy: Array) -> Array:
    """Whether `copy` is the value of that attribute, as a 0-d array."""
    xp, own = model.backend.xp, value_of(model, name)
    same = copy == own
    if name == "explained_variance_":  # squaring the root of an assigned variance rounds it
        same = same | (copy**0.5 == model.deviations)
    if name == "mean_" and model.empty:
        same = same | (xp.isnan(copy) & xp.isnan(own))
    return xp.all(same)


def _are_equal(copy: Array, value: Array) -> bool:
    if not hasattr(value, "dtype") or (value := to_host(value)).dtype.kind != "f":
        return False
    return np.array_equal(to_host(copy), value, equal_nan=True)


def _shortened_for(model: Fitted, name: str, value: Array) -> Fitted:
    """A value for fewer components drops the last ones. Any other change of shape is refused."""
    old = value_of(model, name)
    shape, expected = tuple(value.shape), tuple(old.shape)
    if shape == expected:
        return model
    by_component = name == "components_" or name in SPREADS
    same_rows = len(shape) == len(expected) and shape[1:] == expected[1:]
    if not (by_component and same_rows and shape[0] < expected[0]):
        raise ValueError(f"expected shape {expected}, but got {shape}")
    k = shape[0]
    # Four digits allow for a value that was the fitted one, and has been rounded on its way.
    if name in SPREADS and not np.allclose(to_host(value), to_host(old)[:k], 1e-4, 0):
        raise ValueError(
            f"expected {expected[0]} values, one for each row of components_, or the first few as "
            f"they are, but got {k} others. Assign components_ first, and then a value for each "
            "row that it has left"
        )
    return model.truncated(k)


def _with_consequences(before: Fitted, name: str, after: Fitted) -> Fitted:
    """Bring up to date what the model knew about the old value."""
    if name not in ("explained_variance_ratio_", "noise_variance_"):
        after = after.without_limits()
    if name == "mean_":
        return replace(after, empty=nan_columns(after.mean))
    if name == "components_" and not _same_up_to_sign(after.components, before.components):
        return replace(after, rotated=True)
    if name in ("explained_variance_", "singular_values_") and before.rotated:
        # Which of the old axes were null says nothing about the new ones.
        return replace(after, rotated=False, null=after.deviations == 0)
    return after


def _same_up_to_sign(axes: Array, fitted: Array) -> bool:
    """To four digits, so that axes which have been rounded to float32 still count as the same."""
    new, old = to_host(axes), to_host(fitted)
    distances = [np.linalg.norm(new - sign * old, axis=1) for sign in (1, -1)]
    return bool((np.minimum(*distances) <= 1e-4).all())
