"""Labels: the names of columns, an index, or coordinates.

Values are always matched by position, so there is one rule: where both sides have labels and they
disagree, the call is refused. `mismatch` decides that, and the checks below it word the refusals.
"""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, Self

import numpy as np

Names = tuple[str, ...] | None  # of the columns; they may be `Coordinates`

REORDERED, DIFFERENT = "in another order", "different"
BY_POSITION = "To match them by position, pass X.values or np.asarray(X)."


class Coordinates(tuple[str, ...]):
    """Labels of columns that are not names: xarray's coordinates, or the numbers of a frame."""

    names: tuple[str, ...]  # of the levels, such as "lat" and "lon", as in a pandas index

    def __new__(cls, labels: Iterable[str], names: Iterable[Any] = ()) -> Self:
        coordinates = super().__new__(cls, labels)
        coordinates.names = tuple(map(str, names))
        return coordinates


class FrameNames(tuple[str, ...]):
    """The names of a frame's columns. They remember its library, for results that have no `X`."""

    library: str

    def __new__(cls, names: Iterable[str], library: str = "pandas") -> Self:
        frame_names = super().__new__(cls, names)
        frame_names.library = library
        return frame_names


def named(names: Names) -> Names:
    """The labels if they are names, and None if they are only coordinates."""
    return None if isinstance(names, Coordinates) else names


def more_telling(earlier: Names, later: Names) -> Names:
    """The labels to hold the next batch to: the first names, or else the first real coordinates."""
    blank = not earlier or (later and _are_positions(earlier))
    return named(earlier) or named(later) or (later if blank else earlier)


def column_label(names: Names, column: int) -> str:
    """How a message refers to a column: by its name, or else by its position."""
    return repr(names[column]) if names and named(names) else str(column)


def is_missing(item: Any) -> bool:
    """Whether a label, or an entry of a column of objects, is one of the marks for no value."""
    if isinstance(item, float | np.floating):
        return not math.isfinite(item)
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def mismatch(expected: Any, given: Any) -> str | None:
    """How two tuples or indexes differ. None if they agree, or one of them says nothing."""
    if expected is None or given is None or len(expected) != len(given):
        return None
    if _have_swapped_levels(expected, given):
        return REORDERED
    if hasattr(expected, "equals") and expected.equals(given):  # This is quick for a long index.
        return None
    ours, theirs = _comparable(expected), _comparable(given)
    if ours == theirs:
        return None
    if set(ours) == set(theirs):
        return REORDERED
    if _are_positions(expected) or _are_positions(given) or _agree_to_rounding(expected, given):
        return None
    return DIFFERENT


def check_alignment(name: str, expected: Any, given: Any, whose: str) -> None:
    """Refuse the argument `name` if it is not labelled like the rows or columns it goes with."""
    if how := mismatch(expected, given):
        has = f"{whose} {how}" if how == REORDERED else f"other labels than {whose}"
        raise ValueError(
            f"{name} has {has}. To match it by label, reindex it first, as with {name}.loc[...]. "
            f"To match it by position, pass {name}.values."
        )


def check_columns(
    fitted_count: int, fitted_names: Names, owner: str, count: int, names: Names
) -> None:
    """Check that new data has the columns that the model `owner` was fitted on."""
    if names and fitted_names and named(names) and named(fitted_names) and names != fitted_names:
        raise ValueError(  # in scikit-learn's words, which programs look for
            "The feature names should match those that were passed during fit.\n"
            + _differences(fitted_names, names)
        )
    if count != fitted_count:
        raise ValueError(
            f"X has {count} features, but {owner} is expecting {fitted_count} features as input."
        )
    if names and fitted_names and (how := mismatch(fitted_names, names)):
        has = "are not in the same order as" if how == REORDERED else "have other coordinates than"
        raise ValueError(
            f"The columns of X {has} {owner} is expecting. Select and order them as they were in "
            f"the fit. {BY_POSITION}\n{_moves(fitted_names, names)}"
        )


def check_scores(k: int, prefix: str, count: int, names: Names) -> None:
    """Scores may have any names. If those number the components, they must count them in order.

    Users count from 0 or from 1, as in "pca0", "PC1" and "Dim.1 (92%)".
    """
    if count != k:
        raise ValueError(f"X has {count} columns, but the model has {k} components.")
    if not names:
        return
    # Each name must have the same text before its first number.
    matches = [found for name in names if (found := re.match(r"(\D*)(\d{1,9})", name))]
    stems = {found[1] for found in matches}
    if len(matches) < k or len(stems) > 1:
        return
    stem, numbers = stems.pop(), [int(found[2]) for found in matches]
    first = 0 if 0 in numbers else 1
    expected = tuple(f"{stem}{i}" for i in range(first, first + k))
    given = tuple(f"{stem}{i}" for i in numbers)
    how = mismatch(expected, given)
    # Other numbers are those of other components only if xpca itself gives such names.
    if how == REORDERED or (how and stem in ("PC", prefix)):
        raise ValueError(
            f"The scores are {how if how == REORDERED else 'those of other components'}. Give "
            f"them from the first component on. {BY_POSITION}\n{_moves(expected, given)}"
        )


def _comparable(labels: Any) -> list[Any]:
    """A list with None for each missing label, since NaN and NA do not equal themselves."""
    dtype = getattr(labels, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iu":  # Integers are never missing.
        return labels.tolist()
    return [None if is_missing(x) else x for x in labels]


def _have_swapped_levels(a: Any, b: Any) -> bool:
    """A square grid has the same pairs of numbers whether it is stacked by (x, y) or by (y, x)."""
    ours, theirs = _levels(a), _levels(b)
    return ours != theirs and sorted(ours) == sorted(theirs)


def _levels(labels: Any) -> tuple[str, ...]:
    return tuple(map(str, getattr(labels, "names", ())))


def _agree_to_rounding(a: Iterable[Any], b: Iterable[Any]) -> bool:
    """Whether labels that are numbers, or tuples such as "(47.5, 8.25)", differ by rounding."""
    try:
        ours, theirs = (
            zip(*(str(label).strip("()").split(", ") for label in x), strict=True) for x in (a, b)
        )
        return all(x == y or _is_rounding(x, y) for x, y in zip(ours, theirs, strict=True))
    except ValueError:  # they have different levels, or one that differs is text
        return False


def _is_rounding(a: Sequence[str], b: Sequence[str]) -> bool:
    """Whether one list of numbers is the other, rounded to fewer decimals or to float32.

    Rounding never moves a coordinate by over a quarter of the way to its neighbour, so a grid that
    is staggered by half a step is another grid.
    """
    x, y = np.array(a, float), np.array(b, float)
    if not np.isfinite([x, y]).all():
        return False
    if not ((x % 1).any() or (y % 1).any()):  # whole numbers, such as IDs, have not been rounded
        return all(Decimal(p) == Decimal(q) for p, q in zip(a, b, strict=True))
    in_float32 = 2.0**-23 * abs(x).max()
    in_decimals = max(_last_digit(x, in_float32), _last_digit(y, in_float32)) / 2
    step = np.diff(np.unique(x)).min(initial=math.inf)
    return bool(abs(x - y).max() <= min(in_decimals + in_float32, step / 4))


def _last_digit(x: Any, noise: float) -> float:
    """The unit to which the numbers seem rounded, such as 0.01, or 0 if float32 shows none."""
    for decimals in range(np.finfo(np.float32).precision + 1):
        if abs(x.round(decimals) - x).max() <= noise:
            return 10.0**-decimals
    return 0.0


def _are_positions(labels: Any) -> bool:
    """Whether they are 0, 1, 2 and so on, which a library gives to whatever has no labels."""
    return all(str(label) == str(place) for place, label in enumerate(labels))


def _differences(expected: tuple[str, ...], given: tuple[str, ...]) -> str:
    unseen = sorted({*given} - {*expected})
    missing = sorted({*expected} - {*given})
    text = f"Feature names unseen at fit time:\n{_listed(unseen)}" if unseen else ""
    if missing:
        text += f"Feature names seen at fit time, yet now missing:\n{_listed(missing)}"
    order = "Feature names must be in the same order as they were in fit."
    return text or f"{order}\n{_moves(expected, given)}"


def _moves(expected: tuple[str, ...], given: tuple[str, ...]) -> str:
    if _have_swapped_levels(expected, given):
        return f"- {_levels(given)} is where {_levels(expected)} was\n"
    pairs = zip(given, expected, strict=False)
    return _listed(f"{got} is where {wanted} was" for got, wanted in pairs if got != wanted)


def _listed(items: Iterable[str]) -> str:
    """A list for a message, of at most ten items."""
    lines = [f"- {item}\n" for item in islice(items, 11)]
    if len(lines) > 10:
        lines[10] = "- ...\n"
    return "".join(lines)
