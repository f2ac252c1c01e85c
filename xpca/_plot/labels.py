"""Reading one label per row as classes, or as a quantity."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .._backends import Array, is_instance, to_host

MAX_CLASSES = 20  # as many as a legend can list and a reader can tell apart
MAX_FRACTIONS = 6  # a few fractions are settings, such as doses; more are measurements


@dataclass(frozen=True)
class Labels:
    values: Array  # the distinct labels, in order
    codes: Array  # (n,) each row's place in `values`, or len(values) if its label is missing
    continuous: bool
    title: str


def read_labels(labels: Any, samples: tuple[int, ...]) -> Labels:
    """`samples` is the shape of the data without its feature axis."""
    # Left to itself, NumPy would turn the NaN in a list of names into the name "nan".
    given = np.array(labels, object) if isinstance(labels, list | tuple) else to_host(labels)
    n = math.prod(samples)
    if given.shape not in (samples, (n,), (n, 1)):
        raise ValueError(
            f"labels has shape {given.shape}, but X's samples have shape {samples}. "
            "Give one label for each row."
        )
    if np.ma.is_masked(labels):
        given = np.where(labels.mask, None, given)

    values, codes = (_code_numbers if given.dtype.kind in "biuf" else _code_objects)(given.ravel())
    numeric = values.dtype.kind in "iuf"
    fractions = numeric and bool(np.any(values % 1))
    continuous = numeric and len(values) > (MAX_FRACTIONS if fractions else MAX_CLASSES)
    name = getattr(labels, "name", None)
    title = name if isinstance(name, str) and not is_instance(labels, "dask.array", "Array") else ""
    return Labels(values, codes, continuous, title)


def class_name(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _code_numbers(given: Array) -> tuple[Array, Array]:
    present = np.isfinite(given)
    values, places = np.unique(given[present], return_inverse=True)
    codes = np.full(len(given), len(values))
    codes[present] = places
    return values, codes


def _code_objects(given: Array) -> tuple[Array, Array]:
    if given.dtype.kind == "M":
        given = np.where(np.isnat(given), None, np.datetime_as_string(given, unit="auto"))
    items = given.tolist()
    if items and hasattr(items[0], "item"):  # tensors are hashed by identity, not by value
        items = [item.item() if hasattr(item, "item") else item for item in items]
    distinct = [item for item in dict.fromkeys(items) if not _is_missing(item)]
    numeric = all(isinstance(item, Real) for item in distinct)
    distinct.sort(key=float if numeric else str)
    places = {item: place for place, item in enumerate(distinct)}
    codes = np.array([places.get(item, len(places)) for item in items])
    return np.array(distinct) if numeric else np.fromiter(distinct, object), codes


def _is_missing(item: Any) -> bool:
    if isinstance(item, float):
        return not math.isfinite(item)
    return item is None or type(item).__name__ in ("NAType", "NaTType")
