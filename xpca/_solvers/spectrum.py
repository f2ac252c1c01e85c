"""Spectrum: what every route of the solver returns."""

from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of

SPARE = 8  # pairs that are found beyond the wanted ones, to set those apart from the rest


class Spectrum(NamedTuple):
    """Leading eigenpairs of `Z.T @ Z`, and how they stand with the contract."""

    values: Array  # (m,), descending, on the host
    vectors: Array  # (dimension, m), in double precision
    test: str  # that judged them
    error: float  # that it found, as a share of what is allowed; so they are accepted up to 1


def sorted_spectrum(values: Array, vectors: Array, test: str, error: float) -> Spectrum:
    """Of pairs that rounding may have left out of order."""
    if (values[1:] > values[:-1]).any():
        place, order = backend_of(vectors), np.argsort(-values, stable=True)
        values, vectors = values[order], place.xp.take(vectors, place.asarray(order), axis=1)
    return Spectrum(values, vectors, test, error)
