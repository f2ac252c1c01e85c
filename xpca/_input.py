"""From the user's data to checked rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ._backends import HOST, Array, Backend, backend_of, is_stored, move, to_host
from ._interop import dask, frames
from ._interop.sparse import as_sparse
from ._rows import Flattened, Names, Rows


@dataclass(frozen=True)
class Input:
    """Rows to work on, and the form that results should take."""

    rows: Rows
    home: Backend  # where the user's array lives; `rows` may be a view from another library
    samples: tuple[int, ...]  # the shape without the feature axis


def read(X: Any, sample_weight: Any = None, *, natively: bool = False) -> Input:
    """Check the form of `X`. Its values are checked later, by the pass that reads them.

    `natively` keeps a tensor in its own library, so that gradients can flow.
    """
    names, lazy = None, dask.is_dask(X)
    if lazy:
        X = dask.with_known_chunks(X)
    elif not hasattr(X, "shape"):
        X = _from_nested(X)
    elif frames.is_frame(X):
        X, names = frames.to_array(X)
    shape = tuple(X.shape)
    _require_table(shape)

    if lazy:
        rows = dask.as_rows(X)
        home = rows.backend
    elif (sparse := as_sparse(X)) is not None:
        home = sparse.backend
        rows = Rows(sparse, home, home.working_dtype(sparse.dtype))
    else:
        home = backend_of(X)
        array, backend = home.open_natively(X) if natively else home.open(X)
        stored = backend is HOST and is_stored(array)
        if len(array.shape) > 2:
            array, stored = Flattened(array, backend), True
        rows = Rows(array, backend, backend.working_dtype(array.dtype), stored)

    _require_real(rows)
    single = rows.dtype == rows.backend.xp.float32 or home.wide == home.xp.float32
    if single or names or sample_weight is not None:
        with rows.backend.exact():
            weights = _read_weights(sample_weight, shape[:-1], rows.backend)
        dtype = rows.backend.xp.float32 if single else rows.dtype
        rows = replace(rows, dtype=dtype, names=names, weights=weights)
    return Input(rows, home, shape[:-1])


def is_batches(X: Any) -> bool:
    """Whether `X` is a stream of batches, rather than one array or a nested list of numbers."""
    if hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, str | bytes | dict):
        return False
    if isinstance(X, Sequence):
        return bool(X) and len(getattr(batch_data(X[0]), "shape", ())) >= 2
    return isinstance(X, Iterable)


def batch_data(batch: Any) -> Any:
    """The `x` of an `[x, y]` batch, or else the batch itself."""
    if isinstance(batch, list | tuple) and batch and len(getattr(batch[0], "shape", ())) >= 2:
        return batch[0]
    return batch


def check_columns(
    count: int, names: Names, fitted_count: int, fitted_names: Names, owner: str
) -> None:
    """Check that new data has the columns that the model `owner` was fitted on."""
    if names and fitted_names and names != fitted_names:
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + _name_differences(fitted_names, names)
        )
    if count != fitted_count:
        raise ValueError(
            f"X has {count} features, but {owner} is expecting {fitted_count} features as input."
        )


def _name_differences(expected: tuple[str, ...], given: tuple[str, ...]) -> str:
    def listed(names: Iterable[str]) -> str:
        lines = [f"- {name}\n" for name in names]
        return "".join(lines[:10]) + ("- ...\n" if lines[10:] else "")

    unseen, missing = sorted({*given} - {*expected}), sorted({*expected} - {*given})
    text = f"Feature names unseen at fit time:\n{listed(unseen)}" if unseen else ""
    if missing:
        text += f"Feature names seen at fit time, yet now missing:\n{listed(missing)}"
    pairs = zip(given, expected, strict=False)
    moved = listed(f"{got} is where {wanted} was" for got, wanted in pairs if got != wanted)
    return text or f"Feature names must be in the same order as they were in fit.\n{moved}"


def _from_nested(X: Any) -> Array:
    if is_batches(X):
        raise TypeError(
            f"Expected one array, but got a {type(X).__name__} of batches. Join them, or fit with "
            "xpca.IncrementalPCA().fit(batches) and transform one batch at a time."
        )
    if not (isinstance(X, Sequence) or hasattr(X, "__array__")):
        raise TypeError(f"Expected an array, but got a {type(X).__name__}.")
    masked = isinstance(X, Sequence) and any(hasattr(row, "mask") for row in X)
    return HOST.xp.ma.asarray(X) if masked else HOST.asarray(X)


def _require_table(shape: tuple[int, ...]) -> None:
    if len(shape) < 2:
        raise ValueError(
            f"Expected rows of features, but got a {len(shape)}-D array of shape {shape}. Reshape "
            "your data: X.reshape(-1, 1) if it is one feature, X.reshape(1, -1) if one sample."
        )
    if not shape[-1]:
        raise ValueError(f"Found 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def _require_real(rows: Rows) -> None:
    if rows.dtype is None:
        if "complex" in str(rows.array.dtype):
            raise ValueError(
                "Complex data not supported. Put the real and imaginary parts in separate columns."
            )
        raise ValueError(f"Expected numbers, but got type {rows.array.dtype}. Convert it first.")


def _read_weights(given: Any, samples: tuple[int, ...], backend: Backend) -> Array:
    if given is None:
        return None
    xp, n, source = backend.xp, math.prod(samples), backend_of(given)
    if source is HOST:
        given = HOST.xp.ma.filled(given, math.nan) if hasattr(given, "filled") else given
        given = HOST.asarray(given)
    if source.working_dtype(given.dtype) is None and given.dtype != object:
        raise ValueError(f"sample_weight must hold real numbers, not {given.dtype}.")
    if tuple(given.shape) not in (samples, (n,), ()):
        raise ValueError(
            f"sample_weight has shape {tuple(given.shape)}, but X's samples have shape {samples}."
        )
    weights = xp.broadcast_to(xp.reshape(move(given, backend, backend.wide), (-1,)), (n,))
    valid = (weights >= 0) & xp.isfinite(weights)
    if not xp.all(valid):
        row = int(to_host(valid).argmin())
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {float(weights[row])} "
            f"at row {row}."
        )
    return weights
