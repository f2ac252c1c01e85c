"""Checking every row of a source on its way to the spool."""

from argparse import Namespace
from itertools import compress
from shlex import quote

import numpy as np

from .cells import Cells, mostly_numbers
from .columns import EMPTY, TEXT
from .doubts import if_not_data, question_extremes, question_first_row, question_last_row
from .source import FileBatch, Source
from .spool import Spool, progress


def load(spool: Spool, source: Source, options: Namespace) -> list[str]:
    """Fill `spool`. Returns the columns that started as text or empty, but proved to be numeric."""
    plan, last = spool.plan, None
    others = plan.kept + plan.ignored_as(EMPTY)
    unsure = [plan.ignored[name] in (TEXT, EMPTY) for name in others]
    tally = np.zeros((2, sum(unsure)), int)
    with progress("Reading", 1.0) as bar:
        for batch in source.read(source.find(plan.features), source.find(others)):
            if not len(batch.values):
                continue
            values, kept = batch.values, batch.others[: len(plan.kept)]
            if not (finite := np.isfinite(values)).all():
                _refuse(batch, source, plan.features, options)
                if options.missing != "mean":  # imputing needs some value to go by
                    usable = finite.all(axis=1) if options.missing == "drop" else finite.any(axis=1)
                    spool.drop(map(batch.place, np.flatnonzero(~usable).tolist()))
                    values, kept = values[usable], [column.filter(usable) for column in kept]
                spool.gaps += int(np.isnan(values).sum())
            if len(values):
                spool.append(values, kept)
                spool.stand_ins = spool.stand_ins or question_extremes(values, plan.features)
            if any(unsure):
                cells = Cells.of_columns(list(compress(batch.others, unsure))).without(options.na)
                tally += cells.number.sum(axis=0), (~cells.missing).sum(axis=0)
            if not last and options.command == "fit":
                question_first_row(batch)
            bar.update(batch.done - bar.n)
            last = batch
    if not last or not spool.rows:
        raise ValueError("Every row has a missing value. Try --missing mean, or fewer columns.")
    question_last_row(last)
    return list(compress(compress(others, unsure), mostly_numbers(*tally)))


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
        cause += f" This may be a row of units or headings. {if_not_data(place)}"
    raise ValueError(f"{place}, {source.place(features[column])}: {cause}")
