"""`xpca fit` and `xpca transform`. Their temporary files last as long as `stack`."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa

from .. import load as load_model
from .columns import Plan, choose, match
from .doubts import question_columns
from .inputs import open_table
from .loading import load
from .model import fit_model, mover, on_host, save_model
from .outputs import STDOUT, Content, Table, check_table_formats, check_targets, write_all
from .report import Report, advice_on_units
from .source import Source
from .spool import Spool, progress
from .transpose import transposed

ALPHA = 0.05  # the share of ordinary rows that each control limit flags


def targets(options: Namespace) -> list[Path]:
    given = map(vars(options).get, ["scores", "reconstructed", "loadings", "plot", "save"])
    return [path for path in given if path]


def fit(options: Namespace, stack: ExitStack) -> Report:
    check_targets(targets(options), [options.file])
    check_table_formats(options.scores, options.reconstructed, options.loadings)
    if options.save == STDOUT:
        raise ValueError("Cannot write -: a model must go to a regular file.")
    if options.plot:
        from . import figure  # matplotlib is slow to import

        figure.check_figure_format(options.plot)
    move = mover(options.backend, options.device)
    source, spool = _read_for_fit(options, stack)
    if spool.gaps:
        means = spool.means()  # this also refuses a column with no values to impute from
        if options.missing == "mean":
            spool.fill(lambda _: means)
    pca, features = fit_model(spool, options.k, options, move), spool.plan.features
    if spool.gaps and options.missing == "impute":
        spool.fill(pca.impute)

    report = Report(source, spool, options.missing, pca, advice_on_units(pca, spool))
    names, score = _score_names(pca), pca.transform
    if options.diagnostics:
        names, score = [*names, "T2", "Q", "outlier"], _diagnosed(pca, report)
    contents: dict[Path, Content] = {}
    if options.scores:
        contents[options.scores] = _table(score, names, spool, source)
    if options.reconstructed:
        contents[options.reconstructed] = _table(pca.reconstruct, features, spool, source)
    if options.loadings:
        block = [pa.array(features)], on_host(pca.loadings_)
        contents[options.loadings] = Table(["variable"], _score_names(pca), len(features), [block])
    if options.plot:
        refit = partial(fit_model, spool, options=options, move=move)
        contents[options.plot] = partial(figure.draw, pca, refit, spool, options.plot.suffix[1:])
    if options.save:
        contents[options.save] = partial(save_model, pca, features)
    write_all(contents)
    return report


def transform(options: Namespace, stack: ExitStack) -> Report:
    check_targets([options.scores], [options.file, options.model])
    check_table_formats(options.scores)
    pca: Any = load_model(options.model).set_output(transform="default")
    source, _ = _open(options, stack)
    names = list(getattr(pca, "feature_names_in_", []))
    spool = _spool(match(source, names, pca.n_features_in_, options.label), stack)
    load(spool, source, options)
    if spool.gaps:
        spool.fill(pca.impute if options.missing == "impute" else lambda _: pca.mean_)
    write_all({options.scores: _table(pca.transform, _score_names(pca), spool, source)})
    return Report(source, spool, options.missing)


def _open(options: Namespace, stack: ExitStack) -> tuple[Source, list[str]]:
    """The table, and what is left of --exclude once any samples that it names are out."""
    source = open_table(options, Path(stack.enter_context(TemporaryDirectory(prefix="xpca-"))))
    exclude = options.exclude or []
    if not options.transpose:
        return source, exclude
    return transposed(source, exclude), [name for name in exclude if name not in source.positions]


def _read_for_fit(options: Namespace, stack: ExitStack) -> tuple[Source, Spool]:
    source, exclude = _open(options, stack)
    plan = partial(choose, source, options.columns, exclude, options.label)
    overlooked = load(spool := _spool(plan(), stack), source, options)
    if not options.columns:
        if overlooked:
            spool.file.close()
            load(spool := _spool(plan(overlooked), stack), source, options)
        question_columns(source, spool.plan.features)
    return source, spool


def _spool(plan: Plan, stack: ExitStack) -> Spool:
    file, kept_file = (stack.enter_context(TemporaryFile()) for _ in range(2))  # noqa: SIM115
    return Spool(plan, file, kept_file)


def _score_names(pca: Any) -> list[str]:
    return [f"PC{i + 1}" for i in range(pca.n_components_)]


def _diagnosed(pca: Any, report: Report) -> Callable[[Any], Any]:
    """A function from rows to their scores, T², Q and flags. The report gets the limits."""
    from .. import stats

    t2, q = stats.control_limits(pca, report.spool, ALPHA)

    def score(block: Any) -> Any:
        found = stats.samples(pca, block)
        outlier = (found.t2 > t2) | (found.q > q)
        return np.column_stack([pca.transform(block), found.t2, found.q, outlier])

    count = sum(int(score(block)[:, -1].sum()) for block in report.spool.blocks())
    report.limits = {"T2": t2, "Q": q}
    report.findings.append(
        f"Outliers: {count:,}, with T2 above {t2:.5g} or Q above {q:.5g} ({1 - ALPHA:.0%} limits)"
    )
    return score


def _table(compute: Callable[[Any], Any], names: list[str], spool: Spool, source: Source) -> Table:
    """`compute` of every row under `names`, after the columns that go along."""

    def blocks() -> Iterator[tuple[list[Any], Any]]:
        with progress("Writing", spool.rows) as bar:
            for kept, block in zip(spool.kept(), spool.blocks(), strict=True):
                yield kept.columns, compute(block)
                bar.update(len(block))

    kept = spool.plan.kept
    numeric = source.sample[:, source.find(kept)].numeric
    signed = [name for name, is_numeric in zip(kept, numeric, strict=True) if is_numeric]
    return Table(kept, names, spool.rows, blocks(), signed)
