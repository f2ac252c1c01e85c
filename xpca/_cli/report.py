"""What the command prints, as text or as JSON."""

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from heapq import merge
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from .. import stats
from .._model.summary import aligned, pc_names
from .cells import trimmed
from .columns import COUNTER, listed
from .source import Source
from .spool import Spool

# A table of loadings with this many rows and components fits on a screen.
SHOWN_ROWS, SHOWN_COMPONENTS = 20, 6
# A line of the report lists at most this many names.
LISTED = 50


@dataclass
class Report:
    source: Source
    spool: Spool
    options: Namespace
    pca: Any = None  # if it was fitted now
    findings: list[str] = field(default_factory=list)
    results: dict[str, Any] = field(default_factory=dict)  # more keys for the JSON
    warnings: list[str] = field(default_factory=list)

    @property
    def repairs(self) -> list[str]:
        spool, repairs = self.spool, []
        if spool.dropped:
            counts = f"{spool.dropped:,}, leaving {spool.rows:,}"
            repairs.append(f"Rows dropped for missing values: {counts}")
        if spool.gaps:
            by_mean = self.options.missing == "mean"
            how = "replaced by their column's mean" if by_mean else "imputed by the model"
            repairs.append(f"Missing values {how}: {spool.gaps:,}")
        return repairs

    def text(self) -> Iterator[str]:
        plan = self.spool.plan
        read = f"Rows read: {self.spool.rows + self.spool.dropped:,}"
        lines = [*self.source.notes, read, *self.repairs]
        if self.spool.dropped and not plan.ignored_as(COUNTER):
            places = listed(self.spool.dropped_places(), LISTED)
            lines.append(f"{'Columns' if self.options.transpose else 'Lines'} dropped: {places}")
        lines.append(f"Columns used ({len(plan.features):,}): {listed(plan.features, LISTED)}")
        for reason in dict.fromkeys(plan.ignored.values()):
            lines.append(f"Left out ({reason}): {listed(plan.ignored_as(reason), LISTED)}")
        if errors := self.results.get("cross_validation_errors"):
            lines += ["", _table(["Components", "Held-out error"], range(len(errors)), errors)]
        if self.pca is not None:
            lines += ["", self.pca.summary()]
            if len(plan.features) <= SHOWN_ROWS:
                values = self.pca.loadings_[:, :SHOWN_COMPONENTS]
                headings = ["Loadings", *pc_names(values.shape[1])]
                lines += ["", _table(headings, plan.features, values)]
        if self.findings:
            lines += ["", *self.findings]
        return (f"{line}\n" for line in lines)

    def json(self) -> Iterator[str]:
        plan, pca = self.spool.plan, self.pca
        result = {
            "n_samples": self.spool.rows,
            "columns": plan.features,
            "ignored_columns": list(plan.ignored),
            "ignored_because": plan.ignored,
            "notes": [*self.source.notes, *self.repairs, *self.findings],
            "warnings": self.warnings,
            **self.results,
            "explained_variance": pca.explained_variance_.tolist(),
            "explained_variance_ratio": pca.explained_variance_ratio_.tolist(),
        }
        yield json.dumps(result, allow_nan=False).removesuffix("}") + ', "dropped_lines": ['
        totals = [place.partition(" ")[2] for place in self.source.rows_left_out]
        if self.options.transpose:
            places: Iterable[str] = chain(self.spool.dropped_places(), totals)
        else:
            places = merge(self.spool.dropped_places(), sorted(totals, key=int), key=int)
        for i, place in enumerate(places):
            yield (", " if i else "") + (json.dumps(place) if self.options.transpose else place)
        yield '], "components": ['
        for i, component in enumerate(pca.components_):  # long ones would take `json` seconds
            numbers = pa.array(component).cast(pa.string()).to_pylist()
            yield f"{', ' if i else ''}[{', '.join(numbers)}]"
        yield "]}\n"


def advice_on_units(pca: Any, spool: Spool) -> list[str]:
    """Suggest --standardize if PC1 is one column, whose spread dwarfs that of the others."""
    weights, mean = pca.components_[0] ** 2, pca.mean_
    j = int(weights.argmax())
    # The column must make up 90% of PC1's squared length.
    if pca.standardize or len(weights) == 1 or weights[j] < 0.9:
        return []
    squares = np.asarray(sum(((block - mean) ** 2).sum(axis=0) for block in spool.blocks()))
    # Five times the typical deviation, or 25 times its square, suggests other units.
    if squares[j] <= 25 * np.median(np.delete(squares, j)):
        return []
    return [
        f"{listed([spool.plan.features[j]])} makes up {weights[j]:.1%} of PC1, as its values vary "
        "far more than the others. If the columns have different units, give --standardize."
    ]


def dominant_parts(pca: Any, spool: Spool) -> list[str]:
    """Name any one column or row that makes up most of a component, in a table too wide to show."""
    (n, d), parts = spool.shape, []
    enough_rows = n >= 5  # Among fewer, one row makes up most of a component by chance.
    if d > SHOWN_ROWS or (d > n and enough_rows):
        pca = pca.truncate(min(pca.n_components_, SHOWN_COMPONENTS))
        parts.append(("Column", spool.plan.features, stats.variables(pca, spool[:2]).contributions))
    if parts and enough_rows and n <= 100_000:  # More rows would take too much memory here.
        along = (trimmed(column).to_pylist() for column in pa.concat_tables(spool.kept()).columns)
        counted = [f"{i + 1} of those analysed" for i in range(n)]
        names = next((column for column in along if len(set(column)) == n), counted)
        parts.append(("Row", names, stats.samples(pca, spool).contributions))
    return [
        f"{kind} {listed([names[i]])} makes up {shares[i, j]:.1f}% of PC{j + 1}"
        for kind, names, shares in parts
        for j, i in np.argwhere(shares.T > 50).tolist()  # The shares are in percent.
    ]


def _table(headings: list[str], names: Iterable[Any], values: Any) -> str:
    cells = ([f"{x:#.4g}".rstrip(".") for x in np.ravel(row)] for row in values)
    rows = ([listed([str(name)]), *row] for name, row in zip(names, cells, strict=True))
    return aligned([headings, *rows])
