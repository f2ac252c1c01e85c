"""Checking that new data has the columns that a model was fitted on."""

from collections.abc import Iterable

from .._data.rows import Names

LISTED = 10  # names in a message


def check_columns(
    fitted_count: int, fitted_names: Names, owner: str, count: int, names: Names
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


def check_scores(k: int, count: int, names: Names) -> None:
    if count != k:
        raise ValueError(f"X has {count} columns, but the model has {k} components.")


def _name_differences(expected: tuple[str, ...], given: tuple[str, ...]) -> str:
    def listed(names: Iterable[str]) -> str:
        lines = [f"- {name}\n" for name in names]
        return "".join(lines[:LISTED]) + ("- ...\n" if lines[LISTED:] else "")

    unseen = sorted({*given} - {*expected})
    missing = sorted({*expected} - {*given})
    text = f"Feature names unseen at fit time:\n{listed(unseen)}" if unseen else ""
    if missing:
        text += f"Feature names seen at fit time, yet now missing:\n{listed(missing)}"
    pairs = zip(given, expected, strict=False)
    moved = listed(f"{got} is where {wanted} was" for got, wanted in pairs if got != wanted)
    return text or f"Feature names must be in the same order as they were in fit.\n{moved}"
