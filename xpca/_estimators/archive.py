"""The saved-model format, which docs/scaling.md describes: an .npz of arrays and a JSON header."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from .._backends import HOST, Array, to_host
from .._data.labels import Coordinates, Names, named
from .._data.moments import Moments
from .._files import replacing
from .._solvers.factor import Factor
from .fitted import Fitted
from .stream import Stream

File = str | os.PathLike[str] | BinaryIO

VERSION = 4
MODEL_SHAPES = {
    "components": "kd",
    "deviations": "k",
    "shares": "k",
    "null": "k",
    "noise": "",
    "mean": "d",
    "mean_low": "d",
    "scale": "d",
}
FACTS_ADDED_IN: dict[int, dict[str, Any]] = {  # each version, and what they are in an older file
    2: {"rotated": False, "gap_noise": None},
    3: {"every_axis": False, "unweighted": [], "residuals": None},
    4: {},
}
MODEL_FACTS = ("rows", "weight", "solver", *FACTS_ADDED_IN[2], *FACTS_ADDED_IN[3])
STREAM_SHAPES = {
    "shift": "d",
    "offset": "d",
    "unit": "d",
    "scatter": "dd",
    "error": "d",
    "input_eps": "d",
}
FACTOR_SHAPES = STREAM_SHAPES | {"scatter": "d", "root": "md"}
FLOATS = ("float32", "float64")


@dataclass(frozen=True)
class Contents:
    kind: str
    params: dict[str, Any]
    names: Names
    output: str | None
    fitted: Fitted | None
    stream: Stream | None


def write(path: File, contents: Contents) -> None:
    header: dict[str, Any] = {
        "format": "xpca",
        "version": VERSION,
        "class": contents.kind,
        "params": contents.params,
        "feature_names": named(contents.names),
        "coordinates": None if named(contents.names) else contents.names,
        "output": contents.output,
        "model": None,
        "stream": None,
    }
    arrays: dict[str, Array] = {}
    if fitted := contents.fitted:
        header["model"] = {name: getattr(fitted, name) for name in MODEL_FACTS}
        arrays |= {name: to_host(getattr(fitted, name)) for name in MODEL_SHAPES}
        if fitted.column_means is not None:
            arrays["column_means"] = to_host(fitted.column_means)
    if stream := contents.stream:
        moments = stream.moments.to(HOST)
        dtype = "float32" if stream.single else "float64"
        header["stream"] = {"rows": moments.rows, "weight": moments.weight, "dtype": dtype}
        ones = np.ones(stream.width)
        fields = vars(moments) | {"input_eps": stream.input_eps * ones}
        arrays |= {name: ones if fields[name] is None else fields[name] for name in STREAM_SHAPES}
        if isinstance(stream.summary, Factor):
            arrays["root"] = np.concat([to_host(piece) for piece in stream.summary.pieces])

    arrays["header"] = json.dumps(header, default=_encode)
    if not isinstance(path, str | os.PathLike):
        _write_npz(path, arrays)
        return
    with replacing(path) as draft, open(draft, "wb") as file:
        _write_npz(file, arrays)


def _write_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """`np.savez`, which before NumPy 2.2 leaves its archive open if a write fails."""
    with zipfile.ZipFile(file, "w") as members:
        for name, array in arrays.items():
            with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read(path: File) -> Contents:
    if not isinstance(path, str | os.PathLike):
        return _read_npz(path, path)
    with open(path, "rb") as file:
        return _read_npz(file, path)


def _read_npz(file: BinaryIO, path: File) -> Contents:
    with blaming(path):
        whole = file if file.seekable() else io.BytesIO(file.read())
        if not zipfile.is_zipfile(whole):
            raise ValueError("it is not an .npz file, or it has been cut short")
        with zipfile.ZipFile(whole) as members:
            # NumPy stops at the end of an array as its header gives it, and so skips the checksum.
            if damaged := members.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        with np.lib.npyio.NpzFile(whole, allow_pickle=False) as arrays:
            return _parse(arrays)


@contextmanager
def blaming(path: File) -> Iterator[None]:
    """Turn whatever a bad file causes into a ValueError that names it."""
    name = path if isinstance(path, str | os.PathLike) else getattr(path, "name", "the model")
    try:
        yield
    except KeyError as error:
        raise ValueError(f"Cannot load {name}: an entry is missing ({error.args[0]}).") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot load {name}: {str(error).rstrip('.')}.") from error
    except Exception as error:
        raise ValueError(f"Cannot load {name}: it is damaged ({error}).") from error


def _parse(arrays: Mapping[str, Array]) -> Contents:
    header = json.loads(str(arrays["header"]), object_hook=_decode) if "header" in arrays else None
    _require(isinstance(header, dict) and header.get("format") == "xpca", "it is no xpca model")
    assert header is not None
    version = header["version"]
    _require(isinstance(version, int) and version >= 1, f"its version, {version!r}, is invalid")
    _require(
        version <= VERSION,
        f"it has format version {version}, newer than this xpca's {VERSION}. Upgrade xpca",
    )

    header, arrays = _migrated(header, arrays)
    names = header["feature_names"] or header["coordinates"]
    _require(
        names is None or (isinstance(names, list) and all(isinstance(n, str) for n in names)),
        "its feature names are not a list of text",
    )
    sizes = {"d": len(names)} if names else {}
    fitted = stream = None
    if model := header["model"]:
        optional = {"column_means": "d"} if "column_means" in arrays else {}
        fields = _arrays(arrays, MODEL_SHAPES | optional, sizes)
        types = {str(value.dtype) for name, value in fields.items() if name != "null"}
        _require(len(types) == 1, "its arrays differ in type")
        _require(sizes["k"] <= sizes["d"] > 0, "it has an impossible number of components")
        _require((fields["scale"] > 0).all(), "a scale is not positive")
        _require((fields["deviations"] >= 0).all(), "a standard deviation is negative")
        rows, weight = _counts(model)
        _require(weight > 1, "its total weight is not above 1")
        fields |= {"solver": str(model["solver"]), "rotated": bool(model["rotated"])}
        fields["every_axis"] = bool(model["every_axis"])
        fields |= {"rows": rows, "weight": weight, "like": HOST.empty}
        fitted = _fitted(fields, model)
    if seen := header["stream"]:
        stream = _stream(seen, header["params"].get("max_rank"), arrays, sizes)
    names = (tuple if header["feature_names"] else Coordinates)(names) if names else None
    return Contents(header["class"], header["params"], names, header["output"], fitted, stream)


def _migrated(
    header: dict[str, Any], arrays: Mapping[str, Array]
) -> tuple[dict[str, Any], Mapping[str, Array]]:
    """A file of any version as one of the latest."""
    version = header["version"]
    for later in range(version + 1, VERSION + 1):
        header = header | {"model": header["model"] and header["model"] | FACTS_ADDED_IN[later]}
    if seen := header["stream"]:
        arrays = dict(arrays)
        if version < 2:  # which took the input to be as precise as the results
            eps = HOST.eps(np.float32 if seen["dtype"] == "float32" else np.float64)
            arrays["input_eps"] = np.full(arrays["shift"].shape, eps)
        if version < 4:  # whose error bounded a variance, which d entries of the matrix make up
            arrays["error"] = arrays["error"] / max(1, arrays["error"].size)
    return header | {"coordinates": None} if version < 3 else header, arrays


def _stream(
    seen: dict[str, Any], max_rank: Any, arrays: Mapping[str, Array], sizes: dict[str, int]
) -> Stream:
    _require(seen["dtype"] in FLOATS, f"its type, {seen['dtype']!r}, is invalid")
    factored = max_rank is not None or "root" in arrays
    found = _arrays(arrays, FACTOR_SHAPES if factored else STREAM_SHAPES, sizes)
    fields = {name: found[name].astype(float) for name in STREAM_SHAPES}
    _require((fields["unit"] > 0).all(), "a unit is not positive")
    eps, unit = fields.pop("input_eps"), fields.pop("unit")
    moments = Moments(*_counts(seen), **fields, unit=None if (unit == 1).all() else unit)
    eps = float(eps[0]) if (eps == eps[0]).all() else eps
    summary: Moments | Factor = moments
    if factored:
        least = min(max_rank or sizes["d"], sizes["d"], moments.rows)
        _require(sizes["m"] >= least, "root has too few rows")
        summary = Factor(moments, (found["root"],), found["root"].dtype, max_rank)
    return Stream(summary, seen["dtype"] == "float32", eps, HOST.empty)


def _fitted(fields: dict[str, Any], model: dict[str, Any]) -> Fitted:
    """A NaN mean marks a column that had no values."""
    empty, unweighted = np.isnan(fields["mean"]), tuple(model["unweighted"])
    gap_noise, residuals = model["gap_noise"], model["residuals"]
    if residuals is not None:
        sound = len(residuals) == 3 and all(0 <= x < math.inf for x in residuals)
        _require(sound and (all(residuals) or not residuals[0]), "its residuals are invalid")
        fields["residuals"] = tuple(residuals)
    _require(gap_noise is None or 0 <= gap_noise < math.inf, "its gap_noise is invalid")
    unused = not (empty.all() or fields["components"][:, empty].any())
    _require(unused, "mean holds NaN in a column that the model needs")
    known = all(type(j) is int and 0 <= j < len(empty) for j in unweighted)
    _require(known, "its unweighted columns are invalid")
    empty = tuple(empty.nonzero()[0].tolist())
    return Fitted(**fields, empty=empty, unweighted=unweighted, gap_noise=gap_noise)


def _arrays(
    arrays: Mapping[str, Array], shapes: dict[str, str], sizes: dict[str, int]
) -> dict[str, Array]:
    """The arrays that `shapes` names. `sizes` gathers k and d, which must agree throughout."""
    found = {name: arrays[name] for name in shapes}
    for name, array in found.items():
        axes = shapes[name]
        expected = tuple(sizes.setdefault(a, n) for a, n in zip(axes, array.shape, strict=False))
        fits = array.ndim == len(axes) and array.shape == expected
        _require(fits, f"the shape of {name}, {array.shape}, is inconsistent with the rest")
        types = ("bool",) if name == "null" else FLOATS
        _require(array.dtype.name in types, f"{name} has type {array.dtype}")
        valid = ~np.isinf(array) if name in ("mean", "column_means") else np.isfinite(array)
        _require(valid.all(), f"{name} holds NaN or infinity")
    return {
        name: array.astype(array.dtype.name, order="C", copy=False) for name, array in found.items()
    }


def _counts(section: dict[str, Any]) -> tuple[int, float]:
    rows, weight = section["rows"], section["weight"]
    valid = isinstance(rows, int) and rows >= 0 and 0 <= weight < math.inf
    _require(valid, "its row count or total weight is invalid")
    return rows, float(weight)


def _require(condition: Any, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def _encode(value: Any) -> Any:
    """Parameters that JSON lacks: NumPy's numbers, and generators by their state."""
    if isinstance(value, np.random.Generator):
        return {"Generator": value.bit_generator.state}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": value.get_state(legacy=False)}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise ValueError(f"Cannot save a parameter of type {type(value).__name__}.")


def _decode(entry: dict[str, Any]) -> Any:
    state = entry.get("Generator") or entry.get("RandomState")
    if not state:
        return entry
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    bits = kinds[state["bit_generator"]]()
    if "Generator" in entry:
        bits.state = state
        return np.random.Generator(bits)
    generator = np.random.RandomState(bits)
    generator.set_state(state)
    return generator
