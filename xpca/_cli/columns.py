"""Which columns are analysed, which go along into the scores, and why."""

import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from .cells import MISSING, mostly_numbers, whole_numbers
from .source import Source

TEXT, EMPTY, COUNTER, IDENTIFIER, LABEL = "text", "empty", "row numbers", "identifier", "label"

# "id", "patient_id", "PatientID", and what pandas calls an index that it has saved.
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?id|id[\W_].*|unnamed: \d+|__index_level_\d+__)|.*[a-z]I[Dd]"
)
# These may also name a measurement, as in "body mass index", so the values must count the rows.
_COUNTER = re.compile(
    r"(?i)(.*[\W_])?(row|row_?(name|num|number|id)s?|index|idx|no|nr|num|number|obs|observation|"
    r"case|sample|subject|record|serial|seq|key|(user|sample|patient|subject|object)id|sno|i|n|(?-i:X)|"
    r"\.\.\.1|#|№|序号|编号)\.?"
)


@dataclass(frozen=True)
class Plan:
    features: list[str]
    ignored: dict[str, str]  # name and reason, in the file's order

    def ignored_as(self, *reasons: str) -> list[str]:
        return [name for name, reason in self.ignored.items() if reason in reasons]

    @property
    def kept(self) -> list[str]:
        """The columns that the scores carry."""
        return self.ignored_as(LABEL, COUNTER, IDENTIFIER, TEXT)


def choose(
    source: Source,
    columns: Sequence[str] | None,
    exclude: Sequence[str] | None,
    label: str | None,
    numeric: Collection[str] = (),
) -> Plan:
    """The plan for a fit. `numeric` names columns that are so, whatever their first cells hold."""
    reasons = {name: why for name, why in _not_features(source).items() if name not in numeric}
    for name in _find(source, exclude or []):
        if reasons.get(name) not in (COUNTER, IDENTIFIER):
            reasons[name] = "excluded"
    if columns:
        return _plan(source, _find(source, columns), label, reasons, "not in --columns")
    labels = _find(source, [label] if label else [])
    features = [name for name in source.sample if name not in reasons and name not in labels]
    if not features:
        found = listed(f"{name} ({reasons.get(name, LABEL)})" for name in source.sample)
        raise ValueError(f"No column of numbers is left to analyse: {found}.")
    return _plan(source, features, label, reasons, "")


def match(source: Source, names: Sequence[str], count: int, label: str | None) -> Plan:
    """The plan that feeds a model of `count` columns, which may have `names`."""
    reasons, present = _not_features(source), list(source.sample)
    absent = [name for name in names if name not in source.sample]
    places = [name.removeprefix("column") for name in names if re.fullmatch(r"column\d+", name)]
    if names and not absent and source.header:
        features, doubtful = list(names), False
    elif names and len(places) == count:  # fitted without a header, so the names are positions
        if max(map(int, places)) > len(present):
            raise ValueError(
                f"The model needs {listed(names)}, but the file has {len(present)} columns."
            )
        features = [present[int(place) - 1] for place in places]
        doubtful = bool(source.header) or any(reasons.get(name) == COUNTER for name in features)
    elif names and source.header:
        raise ValueError(
            f"The file lacks the model's column{'s' * (len(absent) > 1)} {listed(absent)}. "
            f"It has {listed(present)}."
        )
    else:
        bare = len(present) == count and not source.header
        features, doubtful = (
            present if bare else choose(source, None, None, label).features,
            bool(names),
        )
        if len(features) != count:
            raise ValueError(
                f"The model needs {count} columns of numbers, but the file has {len(features)}, "
                "and there are no names to match them by."
            )
    if doubtful:
        message = f"Matched by position: {listed(features)} are taken as {listed(names)}."
        warnings.warn(message, stacklevel=1)
    return _plan(source, features, label, reasons, "not in the model")


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [name if name.isprintable() else repr(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def _plan(
    source: Source, features: list[str], label: str | None, reasons: dict[str, str], other: str
) -> Plan:
    used = set(features)
    if label:
        [label] = _find(source, [label])
        if label in used:
            raise ValueError(f"Column {label} cannot be both the label and analysed.")
        reasons = reasons | {label: LABEL}
    return Plan(features, {n: reasons.get(n, other) for n in source.sample if n not in used})


def _find(source: Source, wanted: Iterable[str]) -> list[str]:
    """The columns that the user means, by name or else by position from 1."""
    names, found = list(source.sample), []
    for word in wanted:
        if word in source.sample:
            found.append(word)
        elif word.isdecimal() and 0 < int(word) <= len(names):
            found.append(names[int(word) - 1])
        else:
            close = get_close_matches(word, names[:10_000], 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The file has {listed(names)}."
            raise ValueError(f"There is no column {word!r}. {hint}")
    return list(dict.fromkeys(found))


def _not_features(source: Source) -> dict[str, str]:
    headings: Sequence[str | None] = source.header or [None for _ in source.sample]
    columns = zip(source.sample.items(), headings, strict=True)
    found = {name: why for (name, cells), heading in columns if (why := _reason(heading, cells))}
    return found | source.unusable


def _reason(heading: str | None, cells: Sequence[str]) -> str | None:
    """Why a column is no measurement, to judge by its first cells. None if it is one."""
    filled = [cell for cell in cells if cell not in MISSING]
    if not filled:
        return EMPTY
    named_so = bool(heading and _IDENTIFIER.fullmatch(heading))
    if not mostly_numbers(filled):
        return IDENTIFIER if named_so else TEXT
    whole = whole_numbers(filled)
    counts = len(whole) > 1 and whole == list(range(whole[0], whole[0] + len(whole)))
    if counts and (named_so or _COUNTER.fullmatch(heading) if heading else len(whole) > 2):
        return COUNTER
    if named_so and not any(re.search(r"[.,]\d*[1-9]", cell) for cell in filled):
        return IDENTIFIER
    if whole and heading == "" and len(set(whole)) == len(whole):  # a shuffled or filtered index
        return IDENTIFIER
    if whole and any(re.fullmatch(r"0\d{3,}", cell) for cell in filled):  # such as a postal code
        return IDENTIFIER
    return None
