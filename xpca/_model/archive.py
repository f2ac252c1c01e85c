"""The file of a saved model, which docs/scaling.md describes: an .npz with a JSON header.

This module writes and reads the file, and the entries of a `Fitted` in it.
"""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from .._backends import HOST, Array
from .._data.moments import Options
from .._files import replacing
from .fitted import Fitted, Tail
from .ignored import nan_columns
from .validation import SHAPES, ensure, host_arrays, require_valid

File = str | os.PathLike[str] | BinaryIO
Header = dict[str, Any]
Arrays = dict[str, Array]

VERSION = 4
# The facts about a model that later versions added, with the value that an older file stands for.
LATER_FACTS: Header = {
    "rotated": False,
    "gap_noise": None,
    "every_axis": False,
    "unweighted": [],
    "residuals": None,
}


def write(path: File, header: Header, arrays: Arrays) -> None:
    header = {"format": "xpca", "version": VERSION} | header
    arrays = arrays | {"header": json.dumps(header, default=_encode)}
    if not isinstance(path, str | os.PathLike):
        _write_npz(path, arrays)
        return
    with replacing(path) as draft, open(draft, "wb") as file:
        _write_npz(file, arrays)


def read(path: File) -> tuple[Header, Arrays]:
    """The header and the arrays of a whole file, of a version that this release knows."""
    if not isinstance(path, str | os.PathLike):
        return _read_npz(path, path)
    with open(path, "rb") as file:
        return _read_npz(file, path)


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


def model_entries(model: Fitted) -> tuple[Header, Arrays]:
    """The header's `model`, and the arrays that go with it."""
    facts = {name: getattr(model, name) for name in ("rows", "weight", "solver", *LATER_FACTS)}
    for name in "t2_tail", "q_tail":
        tail = getattr(model, name)
        facts[name] = None if tail is None else tail._asdict()
    facts["had_weights"] = model.had_weights
    facts["options"] = model.options._asdict() | {"missing": model.missing}
    return facts, host_arrays(model)


def model_from(header: Header, arrays: Arrays, present_options: Options) -> Fitted:
    """The reverse of `model_entries`. `present_options` are those of the saved parameters."""
    facts = header["model"]
    if header["version"] < 3:
        facts = LATER_FACTS | facts
    rows, weight = counts(facts)
    gap_noise, residuals = facts["gap_noise"], facts["residuals"]
    ensure(gap_noise is None or 0 <= gap_noise < math.inf, "its gap_noise is invalid")
    if residuals is not None:
        sound = len(residuals) == 3 and all(0 <= x < math.inf for x in residuals)
        ensure(sound and (all(residuals) or not residuals[0]), "its residuals are invalid")

    if saved := facts.get("options"):
        weights = saved["feature_weight"] and tuple(map(float, saved["feature_weight"]))
        options = Options(bool(saved["center"]), bool(saved["standardize"]), weights)
        missing = str(saved["missing"])
    else:
        # An older file has only the parameters, which may have been set after the fit. Its arrays
        # overrule them where they can: only an uncentred fit has `column_means`, and only a centred
        # one has a `mean` that is not zero.
        center = "column_means" not in arrays and (present_options.center or arrays["mean"].any())
        options = present_options._replace(center=bool(center))
        missing = header["params"].get("missing", "error")

    model = Fitted(
        **{name: arrays[name] for name in SHAPES},
        column_means=arrays.get("column_means"),
        rows=rows,
        weight=weight,
        solver=str(facts["solver"]),
        like=HOST.empty,
        options=options,
        missing=missing,
        had_weights=bool(facts.get("had_weights")),
        rotated=bool(facts["rotated"]),
        empty=nan_columns(arrays["mean"]),
        unweighted=tuple(facts["unweighted"]),
        gap_noise=gap_noise,
        residuals=residuals and tuple(residuals),
        t2_tail=_tail_from(facts.get("t2_tail")),
        q_tail=_tail_from(facts.get("q_tail")),
        every_axis=bool(facts["every_axis"]),
    )
    require_valid(model)
    return model


def counts(section: Header) -> tuple[int, float]:
    """The rows and the total weight of a model or a stream."""
    rows, weight = section["rows"], section["weight"]
    valid = isinstance(rows, int) and rows >= 0 and 0 <= weight < math.inf
    ensure(valid, "its row count or total weight is invalid")
    return rows, float(weight)


def _tail_from(entry: Header | None) -> Tail | None:
    if entry is None:
        return None
    ranks, values = np.array(entry["ranks"], int), np.array(entry["values"], float)
    valid = ranks.ndim == 1 and ranks.shape == values.shape and ranks[:1].tolist() == [1]
    valid = valid and bool((np.diff(ranks) > 0).all() and (np.diff(values) <= 0).all())
    ensure(valid and 0 <= values[-1] <= values[0] < math.inf, "its control limits are invalid")
    return Tail(tuple(ranks.tolist()), tuple(values.tolist()))


def _write_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """`np.savez`, which before NumPy 2.2 leaves its archive open if a write fails."""
    with zipfile.ZipFile(file, "w") as members:
        for name, array in arrays.items():
            with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _read_npz(file: BinaryIO, path: File) -> tuple[Header, Arrays]:
    with blaming(path):
        whole = file if file.seekable() else io.BytesIO(file.read())
        if not zipfile.is_zipfile(whole):
            raise ValueError("it is not an .npz file, or it has been cut short")
        with zipfile.ZipFile(whole) as members:
            # NumPy stops at the end of an array as its header gives it, and so skips the checksum.
            if damaged := members.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        with np.lib.npyio.NpzFile(whole, allow_pickle=False) as found:
            header = _header_of(found)
            # The file may come from a machine of the other byte order.
            arrays = ((name, x) for name, x in found.items() if name != "header")
            return header, {
                name: x.astype(x.dtype.newbyteorder("="), "C", copy=False) for name, x in arrays
            }


def _header_of(arrays: Mapping[str, Array]) -> Header:
    header = json.loads(str(arrays["header"]), object_hook=_decode) if "header" in arrays else {}
    ensure(isinstance(header, dict) and header.get("format") == "xpca", "it is no xpca model")
    version = header["version"]
    ensure(isinstance(version, int) and version >= 1, f"its version, {version!r}, is invalid")
    ensure(
        version <= VERSION,
        f"it has format version {version}, newer than this xpca's {VERSION}. Upgrade xpca",
    )
    return header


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
