"""What --diagnostics adds to the scores: each row's T² and Q, and whether it is an outlier."""

from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from .. import stats
from ..stats._distances import measure_sample
from ..stats._monitor import limits_for, measure_fitted
from ..stats._scaled import ScaledRows
from .report import Report
from .spool import scratch_space


class Diagnostics(NamedTuple):
    limits: stats.Limits
    file: IO[bytes]  # three float64 for each row, so that memory does not grow with the rows

    def read(self, rows: int) -> Any:
        """(rows, 3) The T², the Q and the flag of the next rows."""
        return np.frombuffer(self.file.read(rows * 3 * 8)).reshape(rows, 3)


def diagnose(pca: Any, report: Report, stack: ExitStack) -> Diagnostics:
    """Judge every row, and put the limits and the count of outliers in the report."""
    spool, alpha = report.spool, report.options.alpha
    measure = measure_fitted if report.options.command == "fit" else measure_sample
    limits = limits_for(pca, measure(ScaledRows(pca, spool)), alpha)
    file, count = stack.enter_context(TemporaryFile()), 0  # noqa: SIM115
    for block in spool.blocks():
        t2, q, *_ = stats.samples(pca, block)
        outliers = (t2 > limits.t2) | (q > limits.q)
        count += int(outliers.sum())
        with scratch_space():
            file.write(np.column_stack([t2, q, outliers]).tobytes())
            file.flush()
    file.seek(0)

    report.results["limits"] = {"T2": limits.t2, "Q": limits.q}
    report.findings.append(
        f"Outliers: {count:,}, with T2 above {limits.t2:.5g} or Q above {limits.q:.5g} "
        f"({100 * (1 - alpha):.10g}% limits)"
    )
    return Diagnostics(limits, file)
