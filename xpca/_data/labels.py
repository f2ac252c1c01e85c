"""Labels: the names of columns, an index, or coordinates. Values are always matched by position.

So whenever both sides have labels, `mismatch` compares them, and a difference is never ignored.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from .._errors import warn

Names = tuple[str, ...] | None  # of the columns; they may be `Coordinates`

LISTED = 10  # labels in a message
REORDERED, DIFFERENT = "in another order", "different"


class Coordinates(tuple[str, ...]):
    """Labels of columns that are not names: xarray's coordinates, or the numbers of a frame."""


def named(names: Names) -> Names:
    return None if isinstance(names, Coordinates) else names


def more_telling(earlier: Names, later: Names) -> Names:
    """The labels to hold the next batch to: the first names, or else the first real coordinates."""
    blank = not earlier or (later and _are_positions(earlier))
    return named(earlier) or named(later) or (later if blank else earlier)


def column_label(names: Names, column: int) -> str:
    """For a message: its name, or else its position."""
    return repr(names[column]) if names and named(names) else str(column)


def mismatch(expected: Any, given: Any) -> str | None:
    """How two tuples or indexes differ. None if they agree, or one of them says nothing."""
    if expected is None or given is None or len(expected) != len(given):
        return None
    if expected.equals(given) if hasattr(expected, "equals") else tuple(expected) == tuple(given):
        return None
    if set(expected) == set(given):
        return REORDERED
    return None if _are_positions(expected) or _are_positions(given) else DIFFERENT


def check_alignment(name: str, expected: Any, given: Any, whose: str = "X's index") -> None:
    """Warn if the argument `name` is not labelled like the rows or columns that it goes with."""
    if how := mismatch(expected, given):
        has = f"{whose} {how}" if how == REORDERED else f"other labels than {whose}"
        warn(
            f"{name} has {has}, but is matched by position. To match it by label, reindex it "
            f"first, as with {name}.loc[...]. If position is what you mean, pass its .values."
        )


def check_columns(
    fitted_count: int, fitted_names: Names, owner: str, count: int, names: Names
) -> None:
    """Check that new data has the columns that the model `owner` was fitted on.

    Names must be the same. Coordinates may differ, as on a grid that was rounded, with a warning.
    """
    how = mismatch(fitted_names, names)
    by_name = named(names) and named(fitted_names)
    if names and fitted_names and (how == REORDERED or (by_name and names != fitted_names)):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + _differences(fitted_names, names)
        )
    if count != fitted_count:
        raise ValueError(
            f"X has {count} features, but {owner} is expecting {fitted_count} features as input."
        )
    if how and names and fitted_names:
        warn(
            f"The columns of X have other coordinates than {owner} is expecting, but are matched "
            f"by position.\n{_moves(fitted_names, names)}"
        )


def check_scores(k: int, prefix: str, count: int, names: Names) -> None:
    """Scores may have any names, but not those that the model gives them in another order."""
    if count != k:
        raise ValueError(f"X has {count} columns, but the model has {k} components.")
    if names and mismatch(expected := tuple(f"{prefix}{i}" for i in range(k)), names) == REORDERED:
        raise ValueError(f"The scores are {REORDERED}.\n{_moves(expected, names)}")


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
    pairs = zip(given, expected, strict=False)
    return _listed(f"{got} is where {wanted} was" for got, wanted in pairs if got != wanted)


def _listed(items: Iterable[str]) -> str:
    lines = [f"- {item}\n" for item in islice(items, LISTED + 1)]
    return "".join(lines[:LISTED]) + ("- ...\n" if lines[LISTED:] else "")
