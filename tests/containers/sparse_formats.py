"""Making a sparse matrix in the library, and on the device, of a place."""

import warnings
from importlib import import_module

import scipy.sparse


def sparse_on(place, X, layout="csr"):
    if place.module == "cupy":
        make = getattr(import_module("cupyx.scipy.sparse"), f"{layout}_matrix")
        return make(scipy.sparse.coo_matrix(X))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls its compressed layouts beta
        return getattr(place(X), f"to_sparse_{layout}")()
