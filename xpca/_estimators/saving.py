"""All that is saved of an estimator, and how it is put into a file and taken out again."""

from typing import Any, NamedTuple

from .._data.labels import Coordinates, Names, named
from .._data.moments import Options
from .._gaps.filling import gap_means
from .._model import archive
from .._model.fitted import Fitted
from .._model.validation import ensure
from .._streams.entries import history_entries, history_from
from .._streams.history import History
from .parameters import read_feature_weight


class Contents(NamedTuple):
    kind: str  # the name of the class
    params: dict[str, Any]
    names: Names
    output: str | None  # as given to `set_output`
    fitted: Fitted | None  # None for a stream that has not been solved
    history: History


def write(path: archive.File, contents: Contents) -> None:
    _require_means(contents)
    names = contents.names
    header, arrays = history_entries(contents.history)
    header |= {
        "class": contents.kind,
        "params": contents.params,
        "feature_names": named(names),
        "coordinates": None if named(names) else names,
        "levels": names.names if isinstance(names, Coordinates) else [],
        "output": contents.output,
        "model": None,
    }
    if contents.fitted:
        header["model"], model_arrays = archive.model_entries(contents.fitted)
        arrays |= model_arrays
    archive.write(path, header, arrays)


def read(path: archive.File) -> Contents:
    header, arrays = archive.read(path)
    with archive.blaming(path):
        params, names, fitted = header["params"], _names(header), None
        if header["model"]:
            weights = read_feature_weight(params.get("feature_weight"))
            options = Options(params.get("center", True), params.get("standardize", False), weights)
            fitted = archive.model_from(header, arrays, options)
        history = history_from(header, arrays, params.get("max_rank"))

        widths = {part.stream.width for part in history.parts}
        if fitted:
            widths.add(fitted.components.shape[1])
        if names:
            widths.add(len(names))
        ensure(len(widths) <= 1, "its number of features is inconsistent")
        contents = Contents(header["class"], params, names, header["output"], fitted, history)
        _require_means(contents)
    return contents


def _require_means(contents: Contents) -> None:
    if contents.fitted and contents.params.get("missing") == "mean":
        gap_means(contents.fitted)  # which raises if the model lacks them


def _names(header: archive.Header) -> Names:
    names = header["feature_names"] or header.get("coordinates")
    if not names:
        return None
    valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
    ensure(valid, "its feature names are not a list of text")
    return tuple(names) if header["feature_names"] else Coordinates(names, header.get("levels", ()))
