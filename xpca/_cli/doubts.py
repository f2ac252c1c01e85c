"""Warnings about rows and columns that are analysed, but may not be measurements."""

import re
import warnings
from typing import Any

import numpy as np

from .cells import trimmed
from .headings import ENOUGH_ROWS, stands_apart
from .source import Batch, Source

MOST_CLASSES = 10
MOST_WARNINGS = 5  # about columns; a table with more has other columns than these names suggest

_LAST_WORD = r"(?:.*[\W_]|.*[a-z](?=[A-Z]))?(?i:{})"
_DATE = re.compile(_LAST_WORD.format("date|datetime|timestamp|year|month|day|yyyymm(dd)?"))
_CLASS = re.compile(
    _LAST_WORD.format("class|label|target|group|category|type|species|cluster|batch|outcome|code")
)
_DATE_DIGITS = r"^(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?$"  # 202001 or 20200131


def question_columns(source: Source, features: list[str]) -> None:
    """Point out integers that may be dates or the numbers of classes."""
    cells = source.sample[:, source.find(features)]
    whole, dated, doubts = cells.whole, cells.matching(_DATE_DIGITS).all(axis=0), []
    for j in np.flatnonzero(whole).tolist():
        name, alone = features[j], j in (0, len(features) - 1) and whole.sum() == 1 < len(whole)
        if dated[j] or _DATE.fullmatch(name):
            doubts.append((name, "dates"))
        elif _CLASS.fullmatch(name) or (alone and _like_classes(cells[:, j], source)):
            doubts.append((name, "class numbers"))
    for name, kind in doubts[:MOST_WARNINGS]:
        _warn(
            f"Column {name} may hold {kind}, but is analysed as a measurement. "
            f"If it is not one, give --label {name} or --exclude {name}."
        )


def _like_classes(column: Any, source: Source) -> bool:
    """Whether a column repeats a few values, and is sorted by them or has no name to go by."""
    values = column.rough_values()
    few = 1 < len(set(values)) <= min(MOST_CLASSES, len(values) / 3)
    return few and (not source.header or (np.diff(values) >= 0).all())


def question_first_row(batch: Batch) -> None:
    if stands_apart(batch.values[0], batch.values[1:ENOUGH_ROWS]):
        place = batch.place(0)
        _warn(f"{place} is unlike the rows below, and was used as data. {if_not_data(place)}")


def question_last_row(batch: Batch) -> None:
    for column in batch.others:
        cell = trimmed(column[-1:])[0].as_py().lower()
        if re.fullmatch(r"((grand )?totals?|sum|mean|average):?", cell):
            place = batch.place(len(column) - 1)
            _warn(f"{place} is labelled {cell!r} and was used as data. {if_not_data(place)}")


def if_not_data(place: str) -> str:
    unit, _, number = place.partition(" ")
    return "If it is not data, " + (
        f"give --skip-lines {number}." if unit == "line" else "remove it."
    )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
