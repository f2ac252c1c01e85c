"""Finding the table in what a DataLoader gives, which is often a list such as `[x, y]`.

Only x is fitted, and y is taken for labels. Where that may not be what the list means, dropping the
rest of it would give a wrong model, so it is refused.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from .._backends import is_instance, to_host
from . import vectors
from .arrays import COLLATED_COLUMNS, first_entry


def is_table(x: Any) -> bool:
    """Whether `x` is an array of two axes or more, a frame, or a column of vectors."""
    if isinstance(x, float | int | list):  # the entries of nested lists, which may be many
        return False
    return len(getattr(x, "shape", ())) >= 2 or vectors.is_column(x)


def is_collated(x: Any) -> bool:
    """Whether `x` is a list that a DataLoader may have made, and not a row of numbers."""
    if not isinstance(x, list | tuple):
        return False
    first = first_entry(x)
    return any(map(is_table, x)) or (is_instance(first, "torch", "Tensor") and first.ndim == 1)


def table_in(batch: Any, sample_weight: Any = None) -> Any:
    """The x of a batch for which `is_collated` holds."""
    x, *others = batch
    tables = [i for i, item in enumerate(batch) if is_table(item)]
    if not tables:
        raise ValueError(COLLATED_COLUMNS)
    # A table of one column, before a wider one, is an index or a label.
    place = next((i for i in tables if _width(batch[i]) != 1), tables[0])
    if place:
        raise ValueError(
            f"A batch must begin with its table, but this one has it at position {place}. "
            f"Pass that alone, as in lambda: (batch[{place}] for batch in loader)."
        )
    width, samples = _width(x), _samples(x)
    for y in others:
        refuse_mask(x, y, sample_weight)
        # A label for each token has one axis less than x, and its length may be d by chance.
        is_by_token = bool(samples) and tuple(getattr(y, "shape", ())) == samples
        if width and _width(y) == width and not is_by_token:
            raise ValueError(
                "This batch holds several tables of one width, so the others may be more rows or "
                "may be targets. Give each table as a batch of its own, or give the first alone."
            )
    return x


def refuse_mask(X: Any, y: Any, sample_weight: Any = None) -> None:
    """Refuse a `y` that may be a padding mask, unless a mask is given as the weights.

    `X` is (batch, tokens, d) data, or a list of such batches. A mask has a value for each token, in
    any shape. It may come in pieces, or among other arrays, as in the output of a tokenizer.
    """
    if y is None or sample_weight is not None:
        return
    batches = X if isinstance(X, list | tuple) else [X]
    if not all(math.prod(_samples(x)[1:]) > 1 for x in batches):  # each sample is a single row
        return
    tokens, arrays = sum(math.prod(_samples(x)) for x in batches), list(_arrays_in(y))
    # The mask may be all the arrays together, or any one of them.
    for pieces in arrays, *([array] for array in arrays):
        if pieces and sum(map(_size, pieces)) == tokens and all(map(_is_mask, pieces)):
            raise ValueError(
                "Beside the data is an array that has one of two values for each token. It would "
                "be ignored as labels, but it may be a padding mask. Pass the data alone, with the "
                "mask as sample_weight, or leave out the padding with h[mask.bool()]. For either, "
                "the mask has shape (batch, tokens). If it holds labels, drop them."
            )


def _samples(x: Any) -> tuple[int, ...]:
    """The shape of a table without its features."""
    return () if getattr(x, "is_nested", False) else tuple(getattr(x, "shape", ())[:-1])


def _width(x: Any) -> int | None:
    """The number of columns of a table in any form, or None if `x` is no table."""
    if _samples(x):
        return x.shape[-1]
    if vectors.is_column(x):
        lengths = set(vectors.lengths(x).tolist()) - {vectors.NO_VECTOR}
    elif isinstance(x, list | tuple) and all(map(_is_list_of_numbers, x)):
        lengths = set(map(len, x))
    else:
        return None
    return lengths.pop() if len(lengths) == 1 else None


def _is_list_of_numbers(x: Any) -> bool:
    return isinstance(x, list | tuple) and bool(x) and isinstance(x[0], float | int)


def _arrays_in(y: Any) -> Iterator[Any]:
    """The arrays and the lists of numbers in `y`, however it nests them."""
    if hasattr(y, "shape") or _is_list_of_numbers(y):
        yield y
    elif isinstance(y, list | tuple | Mapping):
        for item in y.values() if isinstance(y, Mapping) else y:
            yield from _arrays_in(item)


def _size(array: Any) -> int:
    return math.prod(array.shape) if hasattr(array, "shape") else len(array)


def _is_mask(array: Any) -> bool:
    """Whether it holds zeros and ones, or the zeros and huge negatives that attention adds."""
    values = to_host(array if hasattr(array, "shape") else _plain_numbers(array))
    if values.dtype.kind not in "biuf":
        return False
    return bool(((values == 0) | (values == 1) | (values <= -1e4)).all())


def _plain_numbers(items: Any) -> list[float]:
    return [item if isinstance(item, float | int) else math.nan for item in items]
