"""A table that has its variables in rows and its samples in columns, as gene tables do."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells, trimmed
from .columns import COUNTER, IDENTIFIER, TEXT, listed, not_features, row_counters
from .doubts import about_totals, stop_at
from .edges import Edges
from .headings import is_axis
from .source import FileBatch, Source, check_width, distinct, in_batches, sample_height
from .totals import take_out_totals, with_notes, without_totals


def transposed(source: Source, exclude: Collection[str], as_is: bool) -> Source:
    """`source` read into memory and turned, without its columns that `exclude` names."""
    reasons = _not_samples(source, as_is) | {
        name: "excluded" for name in source.names if name in exclude
    }
    samples = [name for name in source.names if name not in reasons]
    if not samples:
        raise ValueError("No column of numbers is left to transpose.")
    candidates = [n for n in source.names if reasons.get(n) in (TEXT, IDENTIFIER, COUNTER)]
    naming = sorted(candidates, key=lambda name: reasons[name] == COUNTER)[:1]

    # The samples' names come first, as a variable that holds text.
    blocks, header, places = [np.full((1, len(samples)), np.inf)], ["sample"], ["the header"]
    words = {0: samples}  # the cells of each variable that has any text
    edges = Edges()
    for batch, _ in edges.watch(source.read(source.find(samples), source.find(naming))):
        first, count = len(header), len(batch.values)
        check_width(first + count)
        names = trimmed(batch.others[0]).to_pylist() if naming else [""] * count
        header += [name or f"row{i}" for i, name in enumerate(names, first)]
        places += map(batch.place, range(count))
        if worded := np.flatnonzero(np.isinf(batch.values).any(axis=1)).tolist():
            cells = batch.written()
            words |= {first + i: cells[i].tolist() for i in worded}
        blocks.append(batch.values)
    totals, likely_totals = take_out_totals(edges)
    if as_is:
        source = with_notes(source, totals, "Taken as data")
    elif totals:
        blocks.clear()
        return transposed(without_totals(source, totals), exclude, as_is)
    else:
        stop_at(list(about_totals(likely_totals, edges)), source.rows_left_out)
    values, header = np.concatenate(blocks), distinct(header)

    def text(variables: list[int], rows: slice) -> Cells:
        numbers = values[variables, rows]
        strings = pa.array(numbers.ravel(), from_pandas=True).cast(pa.string())
        worded = np.repeat([j in words for j in variables], numbers.shape[1]).astype(bool)
        written = [cell for j in variables if j in words for cell in words[j][rows]]
        strings = pc.replace_with_mask(strings, worded, pa.array(written, pa.string()))
        return Cells.of(strings, numbers.shape).transpose()

    def batch_at(features: list[int], others: list[int], rows: slice) -> FileBatch:
        along = text(others, rows)
        return FileBatch(
            values[features, rows].T,
            [along[:, j].flat() for j in range(len(others))],
            lambda: text(features, rows),
            lambda i: source.place(samples[rows][i]),
            rows.stop / len(samples),
        )

    notes = [
        *source.notes,
        f"Transposed: {len(samples):,} columns are the samples: {listed(samples)}",
    ]
    notes += [f"The variables are named by {name}" for name in naming]
    if unused := [f"{name} ({why})" for name, why in reasons.items() if name not in naming]:
        notes.append(f"Not samples: {listed(unused)}")
    sample = text(list(range(len(header))), slice(sample_height(len(header))))
    read, left_out = in_batches(batch_at, len(samples), len(header)), {"sample": IDENTIFIER}
    return Source(
        header, sample, read, notes, left_out, lambda name: f"{places[header.index(name)]} ({name})"
    )


def _not_samples(source: Source, as_is: bool) -> dict[str, str]:
    """The file's columns that describe the variables, and what each holds."""
    first, reasons = source.names[0], not_features(source)
    for name, reason in list(reasons.items()):
        if reason == IDENTIFIER and name != first and name[-1].isdigit():
            del reasons[name]  # a sample of counts that is called ID_7
    if not as_is:
        reasons |= dict.fromkeys(row_counters(source, reasons), COUNTER)
    ordered = is_axis(source.sample[:, :2].approximate_values().T)
    if ordered.tolist() == [True, False]:  # wavelengths beside spectra
        reasons.setdefault(first, IDENTIFIER)
    return reasons
