"""Finding a saved model's columns in a file: by name, or else by position if that is safe."""

import re
from argparse import Namespace
from collections.abc import Sequence

from .columns import (
    COUNTER,
    Plan,
    find,
    listed,
    make_plan,
    measurements,
    not_features,
    row_counters,
)
from .source import Source


def match(source: Source, names: Sequence[str], count: int, options: Namespace) -> Plan:
    """The plan that feeds a model of `count` columns, which may have `names`."""
    reasons, present = not_features(source), source.names
    reasons |= dict.fromkeys(row_counters(source, reasons), COUNTER)
    absent = [name for name in names if name not in source.positions]
    places = [name.removeprefix("column") for name in names if re.fullmatch(r"column\d+", name)]
    by_place = len(places) == count  # a fit with no header names its columns after their positions
    if names and not absent and source.header:
        return make_plan(source, list(names), options.label, reasons, "not in the model")
    if names and source.header and not by_place:
        raise ValueError(
            f"The file lacks the model's column{'s' * (len(absent) > 1)} {listed(absent)}. "
            f"It has {listed(present)}."
        )

    if by_place:
        if max(map(int, places)) > len(present):
            raise ValueError(
                f"The model needs {listed(names)}, but the file has {len(present)} columns."
            )
        features = [present[int(place) - 1] for place in places]
    else:
        features = _in_order(source, count, options.label)
    if not options.as_is:
        _confirm_order(source, features, [] if by_place else names, options.header is False)
        if by_place and (counting := [name for name in features if reasons.get(name) == COUNTER]):
            raise ValueError(
                f"The model takes {listed(counting)}, but in this file that counts the rows, so "
                "the columns may have shifted. If they have not, give --as-is."
            )
    return make_plan(source, features, options.label, reasons, "not in the model")


def _in_order(source: Source, count: int, label: str | None) -> list[str]:
    """The file's `count` columns of numbers. Those that count the rows make up a shortfall."""
    if len(source.names) == count and not source.header:
        return source.names
    labels = find(source, [label] if label else [])
    for as_is in False, True:
        features = [name for name in measurements(source, as_is) if name not in labels]
        if len(features) == count:
            return features
    raise ValueError(
        f"The model needs {count} columns of numbers, but the file has {len(features)}, "
        "and there are no names to match them by."
    )


def _confirm_order(source: Source, features: list[str], names: Sequence[str], told: bool) -> None:
    """Stop if only the model or only the file names its columns, unless `told` to expect that."""
    if names and not told:
        raise ValueError(
            f"The model's columns are {listed(names)}, but the file has no header to find them by. "
            "If its columns are in that order, give --no-header or --as-is."
        )
    if source.header and not told:
        raise ValueError(
            f"The file's columns are {listed(features)}, but the model has no names to find them "
            "by. If it was fitted to columns in that order, give --as-is."
        )
