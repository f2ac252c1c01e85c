"""`xpca fit` and `xpca transform`. Each returns the text to print."""

import json
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa

from .. import load as load_model
from . import outputs
from .cells import mostly_numbers
from .columns import Plan, choose, listed, match
from .delimited import open_delimited
from .model import fit_model, mover, save_model
from .source import Source, distinct
from .spool import Spool, column_means, fill_gaps, load, progress


def fit(options: Namespace) -> str:
    paths = options.scores, options.reconstructed, options.plot, options.save
    targets = [path for path in paths if path]
    outputs.check_targets(targets, [options.file])
    outputs.check_table_format(options.scores)
    outputs.check_table_format(options.reconstructed)
    if options.plot:
        from . import figure  # matplotlib is slow to import

        figure.check_figure_format(options.plot)
    move = mover(options.backend, options.device)
    source = _open(options.file, options)
    choices = options.columns, options.exclude, options.label

    with ExitStack() as stack:
        spool = _read(source, choose(source, *choices), options, stack)
        if spool.overlooked and not options.columns:
            stack.close()
            spool = _read(source, choose(source, *choices, spool.overlooked), options, stack)
        if spool.gaps:
            fill_gaps(spool, column_means(spool))
        pca, features = fit_model(spool, options.k, options, move), spool.plan.features

        with outputs.drafts(targets) as draft:
            if options.scores:
                _write(draft[options.scores], pca.transform, _score_names(pca), spool, source)
            if options.reconstructed:
                _write(draft[options.reconstructed], pca.reconstruct, features, spool, source)
            if options.plot:
                flat = pca.n_components_ == 1 and len(features) > 2
                plane = fit_model(spool, 2, options, move) if flat else pca
                figure.draw(draft[options.plot], pca, plane, spool)
            if options.save:
                save_model(pca, features, draft[options.save])

    if not options.json:
        return f"{_report(source, spool)}\n\n{pca.summary()}"
    for note in _repairs(spool):
        warnings.warn(note, stacklevel=1)
    result = {
        "n_samples": spool.rows,
        "columns": features,
        "ignored_columns": list(spool.plan.ignored),
        "explained_variance": pca.explained_variance_.tolist(),
        "explained_variance_ratio": pca.explained_variance_ratio_.tolist(),
        "components": pca.components_.tolist(),
    }
    return json.dumps(result, allow_nan=False)


def transform(options: Namespace) -> str:
    outputs.check_targets([options.scores], [options.file, options.model])
    outputs.check_table_format(options.scores)
    pca = load_model(options.model).set_output(transform="default")
    source = _open(options.file, options)
    names = list(getattr(pca, "feature_names_in_", []))
    plan = match(source, names, pca.n_features_in_, options.label)

    with ExitStack() as stack:
        spool = _read(source, plan, options, stack)
        if spool.gaps:
            fill_gaps(spool, pca.mean_)
        with outputs.drafts([options.scores]) as draft:
            _write(draft[options.scores], pca.transform, _score_names(pca), spool, source)
    return _report(source, spool)


def _open(path: Path, options: Namespace) -> Source:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file. Save the table to one first.")
    with open(path, "rb") as file:
        magic = file.read(6)
    if not magic:
        raise ValueError(f"{path} is empty.")
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path} is a workbook or an archive. Export or unpack the table as CSV.")
    if not magic.startswith((b"PAR1\x15", b"\x93NUMPY")):
        return open_delimited(path, options)
    from . import binary

    try:
        return binary.open_parquet(path) if magic[0] == ord("P") else binary.open_npy(path)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def _read(source: Source, plan: Plan, options: Namespace, stack: ExitStack) -> Spool:
    file, kept_file = (stack.enter_context(TemporaryFile()) for _ in range(2))  # noqa: SIM115
    spool = Spool(plan, file, kept_file)
    load(spool, source, options)
    if not spool.rows:
        raise ValueError("Every row has a missing value. Try --missing mean, or fewer columns.")
    return spool


def _score_names(pca: Any) -> list[str]:
    return [f"PC{i + 1}" for i in range(pca.n_components_)]


def _write(
    path: Path, compute: Callable[[Any], Any], names: list[str], spool: Spool, source: Source
) -> None:
    """Write `compute` of every row under `names`, after the columns that go along."""
    kept = spool.plan.kept
    headings = distinct(names + kept)[len(names) :] + names

    def blocks() -> Iterator[Any]:
        with progress("Writing", spool.rows) as bar:
            for block in spool.blocks():
                yield compute(block)
                bar.update(len(block))

    pairs = zip(spool.kept(), blocks(), strict=True)
    tables = (pa.table([*along.columns, *block.T.copy()], headings) for along, block in pairs)
    if path.suffix == ".npy":
        outputs.write_npy(path, blocks(), (spool.rows, len(names)))
    elif path.suffix in (".parquet", ".pq"):
        outputs.write_parquet(path, tables)
    else:
        outputs.write_text(path, tables, [n for n in kept if mostly_numbers(source.sample[n])])


def _report(source: Source, spool: Spool) -> str:
    plan = spool.plan
    lines = [*source.notes, f"Rows read: {spool.rows + spool.dropped:,}", *_repairs(spool)]
    lines.append(f"Columns used ({len(plan.features):,}): {listed(plan.features, 50)}")
    for reason in dict.fromkeys(plan.ignored.values()):
        lines.append(f"Left out ({reason}): {listed(plan.ignored_as(reason), 50)}")
    return "\n".join(lines)


def _repairs(spool: Spool) -> Iterator[str]:
    if spool.dropped:
        yield f"Rows dropped for missing values: {spool.dropped:,}, leaving {spool.rows:,}"
    if spool.gaps:
        yield f"Missing values replaced by their column's mean: {spool.gaps:,}"
