"""Finding the table in what a DataLoader gives, which is often a list such as `[x, y]`.

Only x is fitted, and y is taken for labels. Where that may not be what the list means, dropping the
rest of it would give a wrong model, so it is refused.
"""

from typing import Any

import numpy as np

from .._backends import is_instance, to_host
from . import vectors


def is_table(x: Any) -> bool:
    """Whether `x` is an array of two axes or more, a frame, or a column of vectors."""
    if isinstance(x, float | int | list):  # the entries of nested lists, which may be many
        return False
    return len(getattr(x, "shape", ())) >= 2 or vectors.is_column(x)


def is_collated(x: Any) -> bool:
    """Whether `x` is a list that a DataLoader may have made, and not a row of numbers."""
    return isinstance(x, list | tuple) and (any(map(is_table, x)) or _starts_with_1d_tensor(x))


def table_in(batch: Any, sample_weight: Any = None) -> Any:
    """The x of a batch for which `is_collated` holds."""
    x, *others = batch
    if not is_table(x):
        if tables := [i for i, y in enumerate(batch) if is_table(y)]:
            raise ValueError(
                f"A batch must begin with its table, but this one has it at position {tables[0]}. "
                f"Pass that alone, as in lambda: (batch[{tables[0]}] for batch in loader)."
            )
        raise ValueError(
            "This batch is a list of 1-D tensors, which may be its rows or its columns. A "
            "DataLoader makes a tensor of each column if its samples are lists. Then pass "
            'torch.stack(batch, 1), or give a Hugging Face dataset with_format("torch"). If the '
            "tensors are rows, pass torch.stack(batch)."
        )
    for y in others:
        refuse_mask(x, y, sample_weight)
        if is_table(y) and _may_be_more_rows(x, y):
            raise ValueError(
                "This batch holds several tables of one width, so the others may be more rows or "
                "may be targets. Give each table as a batch of its own, or give the first alone."
            )
    return x


def refuse_mask(X: Any, y: Any, sample_weight: Any = None) -> None:
    """Refuse a `y` of zeros and ones for each token, unless a mask is given as the weights."""
    if y is None or sample_weight is not None:
        return
    if isinstance(X, list | tuple) and isinstance(y, list | tuple):  # batches, and a y for each
        for batch, its_y in zip(X, y, strict=False):
            refuse_mask(batch, its_y)
    samples = _samples(X)
    if len(samples) < 2 or not _has_shape(y, samples):
        return
    if np.isin(to_host(y), (0, 1)).all():
        raise ValueError(
            f"Beside data of shape {tuple(X.shape)} is an array of zeros and ones for its tokens. "
            "It would be ignored as labels, but it may be a padding mask. Pass a mask as "
            "sample_weight, or leave out the padding with h[mask.bool()]. If it holds labels, "
            "drop them, and pass the data alone."
        )


def _starts_with_1d_tensor(x: Any) -> bool:
    while isinstance(x, list | tuple) and x:
        x = x[0]
    return is_instance(x, "torch", "Tensor") and x.ndim == 1


def _samples(x: Any) -> tuple[int, ...]:
    """The shape of a table without its features."""
    return () if getattr(x, "is_nested", False) else tuple(getattr(x, "shape", ())[:-1])


def _may_be_more_rows(x: Any, y: Any) -> bool:
    """Whether the table `y` is as wide as `x`. A column of vectors does not show its width."""
    if vectors.is_column(x) or vectors.is_column(y):
        return True
    # A label for each token has one axis less than x, and its length may be d by chance.
    return y.shape[-1] == x.shape[-1] and tuple(y.shape) != _samples(x)


def _has_shape(y: Any, samples: tuple[int, ...]) -> bool:
    """Whether it has one value for each sample, perhaps along a last axis of length 1."""
    shape = np.array(y, object).shape if _is_nested_list(y) else tuple(getattr(y, "shape", ()))
    return shape in (samples, (*samples, 1))


def _is_nested_list(y: Any) -> bool:
    return isinstance(y, list | tuple) and all(isinstance(row, list | tuple) for row in y)
