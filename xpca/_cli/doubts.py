"""Warnings about rows and columns that are analysed, but may not be measurements."""

import re
from shlex import quote
from typing import Any

import numpy as np

from .._backends import HOST
from .._errors import warn
from .cells import trimmed
from .headings import ENOUGH_ROWS, is_far, stands_apart
from .source import FileBatch, Source

MOST_CLASSES = 10
MOST_WARNINGS = 5  # about columns; a table with more has other columns than these names suggest
FEWEST_OTHERS = 8  # values, beside which one can be seen to stand apart
NINES = [10**digits - last for digits in range(1, 10) for last in (1, 0.1, 0.01)]  # even once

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
        warn(
            f"Column {name} may hold {kind}, but is analysed as a measurement. "
            f"If it is not one, give --label {name} or --exclude {name}."
        )


def _like_classes(column: Any, source: Source) -> bool:
    """Whether a column repeats a few values, and is sorted by them or has no name to go by."""
    values = column.rough_values()
    few = 1 < len(set(values)) <= min(MOST_CLASSES, len(values) / 3)
    return few and (not source.header or (np.diff(values) >= 0).all())


def question_text(source: Source, names: list[str]) -> None:
    """Point out columns of text that would be numbers but for one word, which may mark a gap."""
    cells = source.sample[:, source.find(names)]
    for j in np.flatnonzero(cells.number.sum(axis=0) > 1).tolist()[:MOST_WARNINGS]:
        if len(words := set(cells[cells[:, j].text, j].tolist())) == 1:
            advice = f"If that marks a gap, give --na={quote(word := words.pop())}."
            warn(f"Column {names[j]} is left out as text, since it is mostly {word!r}. {advice}")


@np.errstate(all="ignore")
def question_extremes(values: Any, features: list[str]) -> bool:
    """Whether there is a value like -200 or 9999, which has then been pointed out."""
    ends = np.stack(HOST.column_range(values))
    likely = np.stack([ends[0] < 0, ends[1] >= 99])
    nines = np.isin(abs(ends.astype(np.float32)), np.array(NINES, np.float32))
    likely &= nines | ((values[:, None] == ends).sum(axis=0) > 1)
    columns = np.flatnonzero(likely.any(axis=0))
    ends, rest = np.where(likely, ends, np.nan)[:, columns], values[:, columns]
    rest[(rest[:, None] == ends).any(axis=1)] = np.nan
    far = is_far(ends, rest) & (np.isfinite(rest).sum(axis=0) >= FEWEST_OTHERS)
    for end, j in np.argwhere(far)[:MOST_WARNINGS]:
        single = np.float32(value := ends[end, j])  # which prints as typed, if it was stored so
        mark = str(single if single == value else value).removesuffix(".0")
        warn(
            f"Column {features[columns[j]]} holds {mark}, far from its other values, and that is "
            f"analysed as a measurement. If it marks a gap, give --na={mark}."
        )
    return bool(far.any())


def question_first_row(batch: FileBatch) -> None:
    if stands_apart(batch.values[0], batch.values[1:ENOUGH_ROWS]):
        place = batch.place(0)
        warn(f"{place} is unlike the rows below, and was used as data. {if_not_data(place)}")


def question_last_row(batch: FileBatch) -> None:
    for column in batch.others:
        cell = trimmed(column[-1:])[0].as_py().lower()
        if re.fullmatch(r"((grand )?totals?|sum|mean|average):?", cell):
            place = batch.place(len(column) - 1)
            warn(f"{place} is labelled {cell!r} and was used as data. {if_not_data(place)}")


def if_not_data(place: str) -> str:
    unit, _, which = place.partition(" ")
    remedies = {"line": f"give --skip-lines {which}", "column": f"give --exclude {quote(which)}"}
    return f"If it is not data, {remedies.get(unit, 'remove it')}."
