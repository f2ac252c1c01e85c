"""Columns that hold a vector in each row, as a Parquet file of embeddings does.

Such a column is analysed by spreading it out: `embedding` becomes `embedding[0]`, `embedding[1]`
and so on. That is done only when it is wanted, since it may be most of the file.
"""

from argparse import Namespace
from collections.abc import Sequence

from .columns import as_option, find, listed, measurements
from .source import Source, entry_names


def spread_for_fit(source: Source, options: Namespace) -> tuple[Source, list[str] | None]:
    """The table with its wanted vectors spread out, and the --columns that then apply."""
    if not source.vectors:
        return source, options.columns
    lengths = source.vectors.lengths
    if options.columns:
        chosen = find(source, options.columns)
    else:
        unwanted = find(source, [*options.exclude, *filter(None, [options.label])])
        vectors = [name for name in lengths if lengths[name] > 1 and name not in unwanted]
        if not vectors:
            return source, None
        numbers = [name for name in measurements(source, options.as_is) if name not in unwanted]
        chosen = [*vectors, *numbers]
        if len(chosen) > 1 and not options.as_is:
            raise ValueError(
                f"Column {listed(chosen[:1])} holds vectors, but the file has other numbers too: "
                f"{listed(chosen[1:])}. Give {as_option('--columns', chosen[:1])} to analyse its "
                f"vectors, {as_option('--exclude', chosen[:1])} for the others, or --as-is for all."
            )
    spread = source.vectors.spread([name for name in chosen if name in lengths])
    groups = (entry_names(name, lengths[name]) if name in lengths else [name] for name in chosen)
    return spread, [name for group in groups for name in group]


def spread_for_model(
    source: Source, names: Sequence[str], count: int, as_is: bool
) -> tuple[Source, Sequence[str]]:
    """The table with the vectors that a model needs spread out, and the names to match it by.

    A model of `count` columns that has no `names` takes the column whose vectors are that long.
    """
    if not source.vectors:
        return source, names
    lengths = source.vectors.lengths
    if names:
        prefixes = {name.rpartition("[")[0] for name in names}
        return source.vectors.spread([name for name in lengths if name in prefixes]), names
    fitting = [name for name in lengths if lengths[name] == count]
    if not fitting:
        return source, names
    if len(fitting) > 1 or len(measurements(source, as_is)) == count:
        raise ValueError(
            f"The model has no names for its {count} columns, and the file could give them in more "
            f"than one way, such as by the vectors of {listed(fitting)}. Remove the other columns."
        )
    return source.vectors.spread(fitting), entry_names(fitting[0], count)
