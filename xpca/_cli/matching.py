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
    plural,
    row_counters,
)
from .source import Source


def match(source: Source, names: Sequence[str], count: int, options: Namespace) -> Plan:
    """The plan that feeds a model of `count` columns, which may have `names`."""
    reasons = not_features(source)
    reasons |= dict.fromkeys(row_counters(source, reasons), COUNTER)
    absent = [name for name in names if name not in source.positions]
    positions = positions_in(names)
    if names and source.header and not absent:
        return make_plan(source, list(names), options.label, reasons, "not in the model")
    if names and source.header and not positions:
        raise ValueError(
            f"The file lacks the model's {plural('column', len(absent))} {listed(absent)}. "
            f"It has {listed(source.names)}."
        )

    has_positions = bool(positions) and max(positions) < len(source.names)
    if has_positions:
        features = [source.names[j] for j in positions]
    else:
        features = _in_order(source, count, options.label)
    confirmed = options.as_is or options.header is False
    if source.header and not confirmed:
        raise ValueError(
            f"The file's columns are {listed(features)}, but the model has no names to find them "
            "by. If it was fitted to columns in that order, give --as-is."
        )
    if names and not has_positions and not confirmed:
        raise ValueError(
            f"The model's columns are {listed(names)}, but the file has no header to find them by. "
            "If its columns are in that order, give --no-header or --as-is."
        )
    counting = [name for name in features if reasons.get(name) == COUNTER]
    if has_positions and counting and not options.as_is:
        raise ValueError(
            f"The model takes {listed(counting)}, but in this file that counts the rows, so the "
            "columns may have shifted. If they have, remove it from the file; if not, give --as-is."
        )
    return make_plan(source, features, options.label, reasons, "not in the model")


def positions_in(names: Sequence[str]) -> list[int]:
    """The positions from 0, if a fit with no header has named all its columns after them."""
    found = [re.fullmatch(r"column([1-9]\d*)", name) for name in names]
    return [int(name[1]) - 1 for name in found if name] if all(found) else []


def _in_order(source: Source, count: int, label: str | None) -> list[str]:
    """The file's `count` columns of numbers. Those that count the rows make up a shortfall."""
    if len(source.names) == count and not source.header:
        return source.names
    labels = find(source, [label] if label else [])
    for with_counters in False, True:
        features = [name for name in measurements(source, with_counters) if name not in labels]
        if len(features) == count:
            return features
    raise ValueError(
        f"The model needs {count} columns of numbers, but the file has {len(features)}, "
        "and there are no names to match them by."
    )
