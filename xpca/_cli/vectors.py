"""Columns that hold a vector in each row, as a Parquet file of embeddings does.

Such a column is analysed by spreading it out: `embedding` becomes `embedding[0]`, `embedding[1]`
and so on. That is done only when it is wanted, since it may be most of the file.
"""

import re
from argparse import Namespace
from collections.abc import Sequence

from .columns import as_option, find, listed, measurements
from .matching import positions_in
from .source import Source, entry_names


def spread_for_fit(source: Source, options: Namespace) -> tuple[Source, list[str] | None]:
    """The table with its wanted vectors spread out, and --columns with their entries in place."""
    if not source.vectors:
        return source, options.columns
    lengths = source.vectors.lengths
    if options.columns:
        named = find(source, [_whole_column(word, source) for word in options.columns])
        spread = source.vectors.spread([name for name in named if name in lengths])
        columns = []
        for name in find(spread, options.columns):
            columns += entry_names(name, lengths[name]) if name in lengths else [name]
        return spread, columns

    words = [*options.exclude, *filter(None, [options.label])]
    unwanted = find(source, [word for word in words if _whole_column(word, source) == word])
    vectors = [name for name in lengths if lengths[name] > 1 and name not in unwanted]
    if not vectors:
        return source, None
    numbers = [name for name in measurements(source, options.as_is) if name not in unwanted]
    others = [*vectors[1:], *numbers]
    if others and not options.as_is:
        raise ValueError(
            f"Column {listed(vectors[:1])} holds vectors, but the file has other numbers too: "
            f"{listed(others)}. Give {as_option('--columns', vectors[:1])} to analyse its vectors, "
            f"{as_option('--exclude', vectors[:1])} for the others, or --as-is for all."
        )
    return source.vectors.spread(vectors), None


def _whole_column(word: str, source: Source) -> str:
    """The column of an entry such as "embedding[3]", or else the word itself."""
    found = re.match(r"(.+?)\[\d+\]", word)
    is_entry = found and source.vectors and found[1] in source.vectors.lengths
    return found[1] if found and is_entry else word


def spread_for_model(
    source: Source, names: Sequence[str], count: int, as_is: bool
) -> tuple[Source, Sequence[str]]:
    """The table with the vectors that a model needs spread out, and the names to match it by.

    A model of `count` columns with no real `names` takes the column whose vectors are that long.
    """
    if not source.vectors:
        return source, names
    lengths = source.vectors.lengths
    if names and not positions_in(names):
        wanted = {_whole_column(name, source) for name in names if name not in source.positions}
        return source.vectors.spread([name for name in lengths if name in wanted]), names
    fitting = [name for name in lengths if lengths[name] == count]
    if not fitting:
        return source, names
    if len(fitting) > 1 or len(measurements(source, as_is)) == count:
        raise ValueError(
            f"The model has no names for its {count} columns, and the file could give them in more "
            f"than one way, such as by the vectors of {listed(fitting)}. Remove the other columns."
        )
    return source.vectors.spread(fitting), entry_names(fitting[0], count)
