"""What the command prints, as text or as JSON."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from .columns import listed
from .model import on_host
from .source import Source
from .spool import Spool

SHOWN_ROWS, SHOWN_COMPONENTS = 20, 6  # loadings that fit on a screen
NEARLY_ALL = 0.9  # of PC1's squared length
UNLIKE = 25  # times the typical variance: five times the deviation suggests other units


@dataclass
class Report:
    source: Source
    spool: Spool
    missing: str
    pca: Any = None  # if it was fitted now
    findings: list[str] = field(default_factory=list)
    limits: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def repairs(self) -> list[str]:
        spool = self.spool
        dropped = f"Rows dropped for missing values: {spool.dropped:,}, leaving {spool.rows:,}"
        how = (
            "replaced by their column's mean" if self.missing == "mean" else "imputed by the model"
        )
        filled = f"Missing values {how}: {spool.gaps:,}"
        return [dropped] * bool(spool.dropped) + [filled] * bool(spool.gaps)

    def text(self) -> Iterator[str]:
        plan = self.spool.plan
        read = f"Rows read: {self.spool.rows + self.spool.dropped:,}"
        lines = [*self.source.notes, read, *self.repairs]
        lines.append(f"Columns used ({len(plan.features):,}): {listed(plan.features, 50)}")
        for reason in dict.fromkeys(plan.ignored.values()):
            lines.append(f"Left out ({reason}): {listed(plan.ignored_as(reason), 50)}")
        if self.pca is not None:
            lines += ["", self.pca.summary()]
            if len(plan.features) <= SHOWN_ROWS:
                lines += ["", *_loadings(self.pca, plan.features)]
        lines += [""] * bool(self.findings) + self.findings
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
            **({"limits": self.limits} if self.limits else {}),
            "explained_variance": pca.explained_variance_.tolist(),
            "explained_variance_ratio": pca.explained_variance_ratio_.tolist(),
        }
        yield json.dumps(result, allow_nan=False).removesuffix("}") + ', "components": ['
        for i, component in enumerate(pca.components_):  # long ones would take `json` seconds
            numbers = pa.array(on_host(component)).cast(pa.string()).to_pylist()
            yield f"{', ' * bool(i)}[{', '.join(numbers)}]"
        yield "]}\n"


def advice_on_units(pca: Any, spool: Spool) -> list[str]:
    """Suggest --standardize if PC1 is one column, whose spread dwarfs that of the others."""
    weights, mean = on_host(pca.components_[0]) ** 2, on_host(pca.mean_)
    j = int(weights.argmax())
    if pca.standardize or len(weights) == 1 or weights[j] < NEARLY_ALL:
        return []
    squares = np.asarray(sum(((block - mean) ** 2).sum(axis=0) for block in spool.blocks()))
    if squares[j] <= UNLIKE * np.median(np.delete(squares, j)):
        return []
    return [
        f"{listed([spool.plan.features[j]])} makes up {weights[j]:.1%} of PC1, as its values vary "
        "far more than the others. If the columns have different units, give --standardize."
    ]


def _loadings(pca: Any, names: list[str]) -> list[str]:
    values = on_host(pca.loadings_)[:, :SHOWN_COMPONENTS]
    rows = [["Loadings", *(f"PC{i + 1}" for i in range(values.shape[1]))]]
    for name, row in zip(names, values, strict=True):
        rows.append([listed([name]), *(f"{value:#.4g}".rstrip(".") for value in row)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, *row in rows]
