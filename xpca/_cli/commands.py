"""`xpca fit` and `xpca transform`. Their temporary files last as long as `stack`."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from .. import PCA, stats
from .. import load as load_model
from .._model.summary import pc_names
from ..stats._monitor import has_limits, keep_limits, top_contributors
from .columns import choose, listed, plural
from .diagnostics import Diagnostics, diagnose
from .inputs import open_table
from .loading import load
from .matching import match
from .model import chosen_device, fit_model, in_our_words, save_model
from .outputs import STDOUT, Content, OutputTable, check_table_formats, check_targets, write_all
from .report import Report, advice_on_units, dominant_parts
from .source import Source
from .spool import Spool, progress
from .transpose import transposed
from .vectors import spread_for_fit, spread_for_model

TABLES = ("scores", "reconstructed", "loadings", "variables")


def targets(options: Namespace, kinds: tuple[str, ...] = (*TABLES, "plot", "save")) -> list[Path]:
    return [path for path in map(vars(options).get, kinds) if path]


def fit(options: Namespace, stack: ExitStack) -> Report:
    check_targets(targets(options), [options.file])
    check_table_formats(*targets(options, TABLES))
    if options.save == STDOUT:
        raise ValueError("Cannot write -: a model must go to a regular file.")
    if options.plot:
        from . import figure  # matplotlib is slow to import

        figure.check_figure_format(options.plot)
    device = chosen_device(options.backend, options.device)
    source, spool = _read_for_fit(options, stack)
    report, features = Report(source, spool, options), spool.plan.features
    refit = partial(fit_model, spool, options=options, device=device)
    try:
        pca = report.pca = refit(_cross_validated(report) if options.k == "cv" else options.k)
        if options.diagnostics and options.save:
            with in_our_words():
                keep_limits(pca, spool)
    except ValueError as error:
        causes = [f"{report.repairs[0]}."] if spool.dropped else []
        if left_out := [*source.rows_left_out, *spool.plan.counters]:
            causes.append(f"Give --as-is to keep {listed(left_out)}.")
        raise ValueError(" ".join([str(error), *causes])) from error
    # The statistics must see the gaps, to make up for the noise that imputed values lack.
    diagnostics = diagnose(pca, report, stack) if options.diagnostics else None
    variables = stats.variables(pca, spool) if options.variables else None
    if spool.gaps:
        spool.fill(pca.impute)
    report.findings += advice_on_units(pca, spool) + dominant_parts(pca, spool)

    scores, names = _scores(pca, report, diagnostics), pc_names(pca.n_components_)
    contents: dict[Path, Content] = {options.scores: scores} if options.scores else {}
    if options.reconstructed:
        contents[options.reconstructed] = _by_row(pca.reconstruct, features, report)
    if options.loadings:
        contents[options.loadings] = _by_variable(pca.loadings_, names, features)
    if variables:
        values = np.hstack(variables[1:])
        kinds = [f"{kind}_{x}" for kind in ("correlation", "cos2", "contribution") for x in names]
        contents[options.variables] = _by_variable(values, kinds, features)
    if options.plot:
        contents[options.plot] = partial(figure.draw, pca, refit, spool, options)
    if options.save:
        contents[options.save] = partial(save_model, pca, features)
    write_all(contents)
    return report


def transform(options: Namespace, stack: ExitStack) -> Report:
    check_targets([options.scores], [options.file, options.model])
    check_table_formats(options.scores)
    pca: Any = load_model(options.model).set_output(transform="default")
    if options.diagnostics and not has_limits(pca):
        raise ValueError(
            f"{options.model} was saved without its control limits. Fit it again, on ordinary "
            "rows, with xpca fit --diagnostics --save."
        )
    source, spool = _read_for_model(pca, options, stack)
    report = Report(source, spool, options)
    takes_means = spool.gaps and options.missing == "mean"
    if options.diagnostics and takes_means and pca._model.missing != "mean":
        raise ValueError(
            "Means would make outliers of the rows with missing values, since the model's limits "
            "come from rows that took no means. Give --missing impute or --missing drop."
        )
    if spool.gaps and isinstance(pca, PCA):
        pca.set_params(missing=options.missing)
    diagnostics = diagnose(pca, report, stack) if options.diagnostics else None
    if spool.gaps:
        by_model = isinstance(pca, PCA) or options.missing == "impute"
        spool.fill(pca.impute if by_model else lambda _: pca.mean_)
    write_all({options.scores: _scores(pca, report, diagnostics)})
    return report


def _open(options: Namespace, stack: ExitStack) -> Source:
    return open_table(options, Path(stack.enter_context(TemporaryDirectory(prefix="xpca-"))))


def _prepared(source: Source, options: Namespace) -> Source:
    """The table after --na and --transpose. Any samples that --exclude names leave that option."""
    if options.na:
        source = source.with_gaps_at(options.na)
    if not options.transpose:
        return source
    turned = transposed(source, options.exclude, options.as_is)
    options.exclude = [name for name in options.exclude if name not in source.positions]
    return turned


def _read_for_fit(options: Namespace, stack: ExitStack) -> tuple[Source, Spool]:
    source = _open(options, stack)
    own = len(source.names)
    if not options.transpose:
        source, options.columns = spread_for_fit(source, options)
    entries = set(source.names[own:])  # which are numbers, even if their first rows are null
    source = _prepared(source, options)
    return load(source, partial(choose, options=options), options, stack, entries)


def _read_for_model(pca: Any, options: Namespace, stack: ExitStack) -> tuple[Source, Spool]:
    names: Sequence[str] = list(getattr(pca, "feature_names_in_", []))
    source, count = _open(options, stack), pca.n_features_in_
    if not options.transpose:
        source, names = spread_for_model(source, names, count, options.as_is)
    source = _prepared(source, options)
    return load(source, lambda source, _: match(source, names, count, options), options, stack)


def _cross_validated(report: Report) -> int:
    spool, standardize = report.spool, report.options.standardize
    folds = max(2, min(5, spool.rows))
    with in_our_words():
        best, errors = stats.cross_validate(spool, standardize=standardize, folds=folds)
    report.results["cross_validation_errors"] = errors.tolist()
    report.findings.append(f"Cross-validation chooses {best} {plural('component', best)}")
    if not best:
        report.findings.append("No column helps to predict another. PC1 is kept all the same.")
    return max(1, best)


def _scores(pca: Any, report: Report, diagnostics: Diagnostics | None) -> OutputTable:
    options, spool, names = report.options, report.spool, pc_names(pca.n_components_)
    if diagnostics is None:
        return _by_row(pca.transform, names, report)

    def diagnosed(block: Any) -> Any:
        return np.column_stack([pca.transform(block), diagnostics.read(len(block))])

    table = _by_row(diagnosed, [*names, "T2", "Q", "outlier"], report)
    if options.command == "fit":
        return table
    variables = pa.array(spool.plan.features)

    def with_variable(block: Any, written: tuple[list[Any], Any]) -> tuple[list[Any], Any]:
        labels, numbers = written
        columns = pa.array(
            top_contributors(pca, block, diagnostics.limits), mask=numbers[:, -1] == 0
        )
        return [*labels, variables.take(columns)], numbers

    return replace(
        table, blocks=map(with_variable, spool.blocks(), table.blocks), last=["variable"]
    )


def _by_variable(values: Any, names: list[str], features: list[str]) -> OutputTable:
    return OutputTable(["variable"], names, len(features), [([pa.array(features)], values)])


def _by_row(compute: Callable[[Any], Any], names: list[str], report: Report) -> OutputTable:
    """`compute` of every row under `names`, after the columns that go along."""
    spool, source, kept = report.spool, report.source, report.spool.plan.kept

    def blocks() -> Iterator[tuple[list[Any], Any]]:
        with progress("Writing", spool.rows) as bar:
            for along, block in zip(spool.kept(), spool.blocks(), strict=True):
                yield along.columns, compute(block)
                bar.update(len(block))

    numeric = source.sample[:, source.find(kept)].numeric
    return OutputTable(kept, names, spool.rows, blocks(), list(compress(kept, numeric)))
