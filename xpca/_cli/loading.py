"""Checking every row of a source on its way to the spool, and then the table as a whole."""

from argparse import Namespace
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from shlex import quote
from typing import Any

import numpy as np

from . import column_doubts, doubts
from .columns import Plan
from .edges import Edges
from .others import OtherColumns
from .source import FileBatch, Source
from .spool import Spool, progress
from .totals import MOST_TOTALS, Totals, take_out_totals, with_notes, without_totals

# Chooses the columns of a source, given the names of those that have proved to be numeric.
Planner = Callable[[Source, Collection[str]], Plan]


def load(
    source: Source,
    planner: Planner,
    options: Namespace,
    stack: ExitStack,
    numeric: Collection[str] = (),
) -> tuple[Source, Spool]:
    """The source without any totals, and its spool, whose files last as long as `stack`.

    The columns are chosen by the first rows. If the rest shows that those rows were misleading,
    the table is read again.
    """
    plan, edges = planner(source, numeric), Edges()
    spool, others = Spool.open(plan, stack), OtherColumns(source, plan, options.na)
    totals: list[Totals] = []
    likely_totals = None

    def load_without(totals: list[Totals]) -> tuple[Source, Spool]:
        spool.close()
        return load(without_totals(source, totals), planner, options, stack, numeric)

    batches = edges.watch(source.read(source.find(plan.features), source.find(others.names)))
    with progress("Reading", 1.0) as bar:
        for batch, is_last in batches:
            if is_last:
                totals, likely_totals = take_out_totals(edges)
            if totals and not options.as_is:
                start = edges.rows - len(batch.values)
                first = min(block.rows[0].position for block in totals)
                # If a row of totals is spooled already, or swayed the plan, the table is read
                # again.
                if first < max(start, len(source.sample)):
                    return load_without(totals)
                batch = batch.take(np.arange(first - start))
            try:
                _append(batch, spool, source, options)
            except ValueError:
                # The bad cell may be in a row of totals at the top. That shows only once all the
                # other rows have been added up.
                if not options.as_is and (totals := _totals_with_gaps(edges, batches)):
                    return load_without(totals)
                raise
            others.add(batch)
            bar.update(batch.done - bar.n)
    if not spool.rows:
        raise ValueError("Every row has a missing value. Try --missing mean, or fewer columns.")

    chooses_columns = options.command == "fit" and not options.columns
    if chooses_columns and others.numeric:
        spool.close()
        return load(source, planner, options, stack, {*numeric, *others.numeric})
    if options.as_is:  # It may be meant for something else, so the notes say that totals were kept.
        return with_notes(source, totals, "Taken as data"), spool

    source = without_totals(source, totals)
    # Totals are far from the other rows, so they would also pass for marks or for codes.
    found = list(doubts.about_totals(likely_totals, edges))
    if not found:
        found += doubts.about_values(spool)
        if options.command == "fit":
            found += doubts.about_first_rows(edges)
    found += doubts.about_comments(others.commented_out)
    if chooses_columns:
        found += column_doubts.about_text(source, others.text_with_numbers)
        found += column_doubts.about_columns(source, spool, others.stop_counting)
    doubts.stop_at(found, [*source.rows_left_out, *plan.counters])
    return source, spool


def _totals_with_gaps(edges: Edges, rest: Iterator[Any]) -> list[Totals]:
    """If a top row has a gap, read the remaining batches into `edges`, and return any totals."""
    if not any(np.isnan(row.values).any() for row in edges.first[:MOST_TOTALS]):
        return []
    try:
        for _ in rest:
            pass
    except ValueError:  # The earlier fault is the one to report.
        return []
    return take_out_totals(edges)[0]


def _append(batch: FileBatch, spool: Spool, source: Source, options: Namespace) -> None:
    """Add the batch's rows to the spool, apart from those that --missing drops."""
    values, kept = batch.values, batch.others[: len(spool.plan.kept)]
    if not (finite := np.isfinite(values)).all():
        _refuse(batch, source, spool.plan.features, options)
        if options.missing != "mean":  # imputing needs some value to go by
            usable = finite.all(axis=1) if options.missing == "drop" else finite.any(axis=1)
            spool.drop(map(batch.place, np.flatnonzero(~usable).tolist()))
            values, kept = values[usable], [column.filter(usable) for column in kept]
        spool.gaps += int(np.isnan(values).sum())
    if len(values):
        spool.append(values, kept)


def _refuse(batch: FileBatch, source: Source, features: list[str], options: Namespace) -> None:
    """Stop at the first cell that is unreadable, or missing unless that is allowed."""
    values = batch.values
    bad = ~np.isfinite(values) if options.missing == "error" else np.isinf(values)
    if not bad.any():
        return
    row, column = divmod(int(bad.argmax()), len(features))
    if np.isinf(values[row]).any():
        column = int(np.isinf(values[row]).argmax())
    cells = batch.written()[row]
    place, [cell], like_number = batch.place(row), cells[column].tolist(), cells[column].number
    no_numbers = len(features) > 1 and not cells.number.any()
    if np.isnan(values[row, column]):
        cause = "the value is missing. Fill it in, or give --missing drop, mean or impute."
    elif "inf" in cell.lower() and like_number:
        cause = "the value is infinite. Fix the cell."
    elif no_numbers:
        cause = f"{cell[:40]!r} is not a number."
    else:
        cause = (
            f"{cell[:40]!r} is not a number. Fix the cell, give --na={quote(cell[:40])} for a gap"
        )
        if like_number and {".", ",", " ", "'"} & set(cell) and not options.decimal:
            cause += ", give --decimal . or --decimal , to name the decimal mark"
        cause += ", or --exclude the column." if options.command == "fit" else "."
    if no_numbers:
        cause += f" This may be a row of units or headings. {doubts.if_not_data(place)}"
    raise ValueError(f"{place}, {source.place(features[column])}: {cause}")
