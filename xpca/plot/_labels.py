"""Reading one label per row as classes, or as a quantity."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .._backends import Array
from .._data.labels import is_missing

# A legend can list this many classes, and a reader can still tell them apart.
MAX_CLASSES = 20


@dataclass(frozen=True)
class Labels:
    values: Array  # the distinct labels
    codes: Array  # (n,) each row's place in `values`, or len(values) if its label is missing
    continuous: bool  # drawn on a colour scale
    discrete: bool  # each value may be a class, however many there are
    title: str


def code_labels(given: Array, categorical: bool, title: str) -> Labels:
    """`given` is (n,). Numbers that are `categorical` are classes, however many there are."""
    if given.dtype.kind in "biufM":
        values, codes = _code_numbers(given)
    else:
        values, codes = _code_objects(given)
    numeric = values.dtype.kind in "iufM" and not categorical
    fractions = values.dtype.kind == "f" and bool(np.any(values % 1))
    # Up to six fractions are settings, such as doses. More of them are measurements.
    continuous = numeric and len(values) > (6 if fractions else MAX_CLASSES)
    return Labels(values, codes, continuous, discrete=not (continuous and fractions), title=title)


def class_name(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if hasattr(value, "item"):  # a tensor's own text would be "tensor(3)"
        return class_name(value.item())
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _code_numbers(given: Array) -> tuple[Array, Array]:
    present = np.isfinite(given)
    values, places = np.unique(given[present], return_inverse=True)
    codes = np.full(len(given), len(values))
    codes[present] = places
    return values, codes


def _code_objects(given: Array) -> tuple[Array, Array]:
    items = given.tolist()
    if items and hasattr(items[0], "item"):  # tensors are hashed by identity, not by value
        items = [item.item() if hasattr(item, "item") else item for item in items]
    distinct = [item for item in dict.fromkeys(items) if not is_missing(item)]
    numeric = all(isinstance(item, Real) for item in distinct)
    if numeric:
        distinct.sort()
    elif len(distinct) <= 10_000:  # More names than that are identifiers, and slow to sort.
        distinct.sort(key=_natural_order)
    places = {item: place for place, item in enumerate(distinct)}
    codes = np.array([places.get(item, len(places)) for item in items])
    return np.array(distinct) if numeric else np.fromiter(distinct, object), codes


def _natural_order(item: Any) -> str:
    """A key that puts "run 9" before "run 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(item))
