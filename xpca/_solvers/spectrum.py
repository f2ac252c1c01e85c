"""The eigenpairs that every route of the solver returns, with the result of their test."""

from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of

# So many pairs are found beyond the wanted ones, to measure the gap to the rest of the spectrum.
SPARE = 8


class Spectrum(NamedTuple):
    """Leading eigenpairs of `Z.T @ Z`, and how they stand with the contract."""

    values: Array  # (m,), descending, on the host
    vectors: Array  # (dimension, m), in double precision
    test: str  # the name of the test that judged them
    error: float  # as a share of what is allowed, so the pairs are accepted if it is at most 1


def sorted_spectrum(values: Array, vectors: Array, test: str, error: float) -> Spectrum:
    """The spectrum of pairs that rounding may have left out of order."""
    if (values[1:] > values[:-1]).any():
        place, order = backend_of(vectors), np.argsort(-values, stable=True)
        values, vectors = values[order], place.xp.take(vectors, place.asarray(order), axis=1)
    return Spectrum(values, vectors, test, error)
