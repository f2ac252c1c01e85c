"""Which columns are analysed, which go along into the scores, and why."""

import re
from argparse import Namespace
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from shlex import quote

import numpy as np

from .source import Source

TEXT, EMPTY, COUNTER, IDENTIFIER, LABEL = "text", "empty", "row numbers", "identifier", "label"
SPREAD = "spread out"  # a column of vectors, whose entries have columns of their own


@dataclass(frozen=True)
class Plan:
    features: list[str]
    ignored: dict[str, str]  # name and reason, in the file's order
    counters: Sequence[str] = ()  # the row numbers that are known by their first values alone

    def ignored_as(self, *reasons: str) -> list[str]:
        return [name for name, reason in self.ignored.items() if reason in reasons]

    @cached_property
    def kept(self) -> list[str]:
        """The columns that the scores carry."""
        return self.ignored_as(LABEL, COUNTER, IDENTIFIER, TEXT)


def choose(source: Source, numeric: Collection[str], options: Namespace) -> Plan:
    """The plan for a fit. `numeric` names columns that are so, whatever their first cells hold."""
    reasons = {name: why for name, why in not_features(source).items() if name not in numeric}
    for name in find(source, options.exclude):
        if reasons.get(name) not in (COUNTER, IDENTIFIER):
            reasons[name] = "excluded"
    if options.columns:
        features = find(source, options.columns)
        for name in features:
            if source.left_out.get(name, IDENTIFIER) != IDENTIFIER:
                raise ValueError(
                    f"Column {listed([name])} is {source.left_out[name]}. It holds neither numbers "
                    "nor equally long vectors of them, so it cannot be analysed."
                )
        return make_plan(source, features, options.label, reasons, "not in --columns")

    labels = find(source, [options.label] if options.label else [])
    counters = [] if options.as_is else row_counters(source, reasons, labels)
    reasons |= dict.fromkeys(counters, COUNTER)
    features = [name for name in source.names if name not in reasons and name not in labels]
    if not features:
        found = listed(f"{name} ({reasons.get(name, LABEL)})" for name in source.names)
        raise ValueError(f"No column of numbers is left to analyse: {found}.")
    return replace(make_plan(source, features, options.label, reasons, ""), counters=counters)


def measurements(source: Source, with_counters: bool) -> list[str]:
    """The columns that a fit would analyse, if no option chose them."""
    reasons = not_features(source)
    counters = [] if with_counters else row_counters(source, reasons)
    return [name for name in source.names if name not in reasons and name not in counters]


def row_counters(
    source: Source, reasons: Collection[str], labels: Collection[str] = ()
) -> list[str]:
    """Of the columns with no `reasons` against them, the first and last, if they count the rows.

    They count from 0 or from 1, in the first rows at least, and may have any heading.
    """
    rest = [name for name in source.names if name not in reasons and name not in labels]
    if len(source.sample) < 5:  # Fewer values can be 1, 2, 3 by luck.
        return []
    found = []
    for name in dict.fromkeys(rest[:1] + rest[-1:]):
        values = source.sample[:, source.positions[name]].approximate_values()
        if values[0] in (0, 1) and (np.diff(values) == 1).all():
            found.append(name)
    return found


def as_option(option: str, names: Sequence[str]) -> str:
    """The words that give these columns to an option, in a shell."""
    if option != "--label":  # which takes one name, as it is
        quoted = ('"' + name.replace('"', '""') + '"' for name in names)
        names = [
            q if re.search('[,"]', name) else name for name, q in zip(names, quoted, strict=True)
        ]
    value = ",".join(names)
    return f"{option}{'=' if value.startswith('-') else ' '}{quote(value)}"


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def listed(names: Iterable[str], most: int = 12) -> str:
    names = iter(names)
    shown = ", ".join(name if name.isprintable() else repr(name) for name in islice(names, most))
    more = sum(1 for _ in names)
    return f"{shown} and {more:,} more" if more else shown


def make_plan(
    source: Source, features: list[str], label: str | None, reasons: dict[str, str], other: str
) -> Plan:
    used = set(features)
    if label:
        label, *more = find(source, [label])
        if more:
            raise ValueError("--label takes one column, not a range.")
        if label in used:
            raise ValueError(f"Column {label} cannot be both the label and analysed.")
        reasons = reasons | {label: LABEL}
    ignored = {name: reasons.get(name, other) for name in source.names if name not in used}
    return Plan(features, {name: why for name, why in ignored.items() if why != SPREAD})


def find(source: Source, wanted: Iterable[str]) -> list[str]:
    """The columns that the user means: by name or else by position from 1, singly or as a range."""
    names, found = source.names, []
    for word in wanted:
        ends = [word] if word in source.positions else word.split("-", 1)
        if all(end in source.positions for end in ends):
            places = source.find(ends)
        elif all(end.isdecimal() and 0 < int(end) <= len(names) for end in ends):
            places = [int(end) - 1 for end in ends]
        else:
            close = get_close_matches(word, names[:10_000], 1)
            has = f"The file has {len(names):,}: {listed(names)}."
            hint = f"Did you mean {close[0]!r}?" if close else has
            raise ValueError(f"There is no column {word!r}. {hint}")
        if places[0] > places[-1]:
            raise ValueError(f"The range {word} runs backwards. Give {ends[1]}-{ends[0]}.")
        found += names[places[0] : places[-1] + 1]
    return list(dict.fromkeys(found))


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


def not_features(source: Source) -> dict[str, str]:
    """The columns that are no measurements, to judge by their first cells, and why."""
    sample, found = source.sample, {}
    filled, numeric, whole = ~sample.missing, sample.numeric, sample.whole
    count = filled.sum(axis=0)
    consecutive = np.zeros_like(whole)  # whether each value of a column is the previous one plus 1
    offsets = sample[:, whole].approximate_values() - filled[:, whole].cumsum(axis=0)
    consecutive[whole] = np.fmin.reduce(offsets) == np.fmax.reduce(offsets)
    padded = whole & sample.matching(r"^0\d{3,}$").any(axis=0)  # such as postal codes
    fractions = numeric & sample.matching(r"[.,]\d*[1-9]").any(axis=0)

    for j in np.flatnonzero(~fractions).tolist():
        name, heading = source.names[j], source.header[j] if source.header else None
        named_so = bool(heading and _IDENTIFIER.fullmatch(heading))
        if heading:  # Then it must be one such as "id" or "row".
            has_its_name = named_so or _COUNTER.fullmatch(heading)
            is_counter = consecutive[j] and count[j] > 1 and has_its_name
        else:
            is_counter = consecutive[j] and count[j] > 2
        if not count[j]:
            found[name] = EMPTY
        elif not numeric[j]:
            found[name] = IDENTIFIER if named_so else TEXT
        elif is_counter:
            found[name] = COUNTER
        elif named_so or padded[j]:
            found[name] = IDENTIFIER
        elif whole[j] and heading == "" and len({*sample[filled[:, j], j].tolist()}) == count[j]:
            found[name] = IDENTIFIER  # a shuffled or filtered index
    for name, reason in source.left_out.items():
        if found.get(name) not in (TEXT, COUNTER):
            found[name] = reason
    return found
