"""The entries of a stream in a saved model's file, which docs/scaling.md describes."""

import hashlib
import math

import numpy as np

from .._backends import HOST, to_host
from .._data.moments import Moments
from .._model.archive import Arrays, Header, counts
from .._model.validation import check_arrays, ensure
from .._solvers.factor import Factor
from .history import History, Part
from .stream import Stream

MATRIX_SHAPES = {
    "shift": "d",
    "offset": "d",
    "unit": "d",
    "scatter": "dd",
    "error": "d",
    "input_eps": "d",
}
FACTOR_SHAPES = MATRIX_SHAPES | {"scatter": "d", "root": "md"}


def history_entries(history: History) -> tuple[Header, Arrays]:
    """The header's `stream` and `shared`, and the arrays that go with them. It must be flushed."""
    header: Header = {"stream": None, "shared": None}
    arrays: Arrays = {}
    if history.own:
        header["stream"], arrays = _part_entries(history.own)
    if history.shared:
        facts, shared = _part_entries(history.shared)
        header["shared"] = facts | {"age": history.age}
        arrays |= {f"shared_{name}": x for name, x in shared.items()}
    return header, arrays


def history_from(header: Header, arrays: Arrays, max_rank: int | None) -> History:
    """The reverse of `history_entries`, for a file of any version."""
    own = shared = None
    age = 0.0
    if facts := header["stream"]:
        own = _part_from(facts, _migrated(header, arrays), max_rank)
    if facts := header.get("shared"):
        prefixed = {x.removeprefix("shared_"): arrays[x] for x in arrays if x.startswith("shared_")}
        shared, age = _part_from(facts, prefixed, max_rank), facts["age"]
        ensure(0 <= age < math.inf, "its age is invalid")
    return History(shared, own, age)


def _part_entries(part: Part) -> tuple[Header, Arrays]:
    stream = part.stream
    moments, ones = stream.moments.to(HOST), np.ones(stream.width)
    fields = vars(moments) | {"input_eps": stream.input_eps * ones}
    arrays = {name: ones if fields[name] is None else fields[name] for name in MATRIX_SHAPES}
    if isinstance(stream.summary, Factor):
        arrays["root"] = np.concat([to_host(piece) for piece in stream.summary.pieces])
    facts = {
        "rows": moments.rows,
        "weight": moments.weight,
        "dtype": "float32" if stream.single else "float64",
        "batches": {reader: [run.start, run.stop] for reader, run in part.batches.items()},
    }
    return facts, arrays


def _migrated(header: Header, arrays: Arrays) -> Arrays:
    if header["version"] < 2:  # That version took the input to be as precise as the results.
        eps = HOST.eps(np.float32 if header["stream"]["dtype"] == "float32" else np.float64)
        arrays = arrays | {"input_eps": np.full(arrays["shift"].shape, eps)}
    if header["version"] < 4:  # Its error bounded a variance, which d entries of the matrix make.
        arrays = arrays | {"error": arrays["error"] / max(1, arrays["error"].size)}
    return arrays


def _part_from(facts: Header, arrays: Arrays, max_rank: int | None) -> Part:
    ensure(facts["dtype"] in ("float32", "float64"), f"its type, {facts['dtype']!r}, is invalid")
    factored = max_rank is not None or "root" in arrays
    sizes = check_arrays(arrays, FACTOR_SHAPES if factored else MATRIX_SHAPES)
    fields = {name: arrays[name].astype(float) for name in MATRIX_SHAPES}
    eps, unit = fields.pop("input_eps"), fields.pop("unit")
    ensure((unit > 0).all(), "a unit is not positive")
    moments = Moments(*counts(facts), **fields, unit=None if (unit == 1).all() else unit)
    summary: Moments | Factor = moments
    if factored:
        least = min(max_rank or sizes["d"], sizes["d"], moments.rows)
        ensure(sizes["m"] >= least, "root has too few rows")
        summary = Factor(moments, (arrays["root"],), arrays["root"].dtype, max_rank)
    eps = float(eps[0]) if (eps == eps[0]).all() else eps
    stream = Stream(summary, facts["dtype"] == "float32", eps, HOST.empty)

    if "batches" in facts:
        return Part(stream, {reader: range(*ends) for reader, ends in facts["batches"].items()})
    # An older file does not say who read its rows. Its sums stand for that, so that it counts once
    # if several ranks load it.
    digest = hashlib.sha256(moments.shift.tobytes() + moments.squares.tobytes())
    return Part(stream, {digest.hexdigest(): range(1)})
