"""What can be checked of CuPy with no device: its names, and its types."""

import ast
import math
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest

from ..conftest import ROOT

cupy = pytest.importorskip("cupy")

import array_api_compat.cupy  # noqa: E402
import cupyx.scipy.sparse  # noqa: E402
import ml_dtypes  # noqa: E402

from xpca._backends import cupy as backend_module  # noqa: E402
from xpca._data.sparse_formats import _CuPy  # noqa: E402

BACKEND = backend_module.backend_for(SimpleNamespace(device=None))
OTHER_LIBRARIES = {"torch", "jax", "_cli"}  # files and folders that use one library by name
ONLY_FOR_TORCH = {"bfloat16"}  # the type for tensor cores, which CuPy's back end does not offer
OF_INSTANCES = {"dtype.name", "dtype.name.startswith", "flags.c_contiguous"}  # not on the class


def names_under(root, *paths):
    """Each `name` in the files' expressions that end in `root.name`, other than the host's."""
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8"))))
    chains = (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute))
    ends = (f".{chain}".rpartition(f".{root}.") for chain in chains)
    return {
        name
        for owner, found, name in ends
        if found and not owner.endswith("HOST") and name.replace(".", "").isidentifier()
    }


def missing(names, owner):
    def exists(name):
        try:
            attrgetter(name)(owner)
        except AttributeError:
            return False
        return True

    return {name for name in names if not exists(name)}


def test_every_name_in_the_array_namespace_exists():
    paths = [
        path
        for path in (ROOT / "xpca").rglob("*.py")
        if not OTHER_LIBRARIES & {path.stem, path.parent.name}
    ]
    names = names_under("xp", *paths)
    assert {"linalg.eigh", "linalg.qr", "concat"} <= names
    assert missing(names, array_api_compat.cupy) == ONLY_FOR_TORCH


@pytest.mark.parametrize(
    ("root", "owner"),
    [
        ("cupy", cupy),
        ("cupyx", cupyx),
        ("x", cupy.ndarray),
        ("pool", cupy.cuda.MemoryPool),
        ("device", cupy.cuda.Device),
    ],
)
def test_every_name_in_the_back_end_exists(root, owner):
    names = {
        name
        for name in names_under(root, ROOT / "xpca/_backends/cupy.py")
        if name not in OF_INSTANCES
    }
    assert names
    assert not missing(names, owner)


def test_every_name_of_sparse_matrices_exists():
    module, matrix = cupyx.scipy.sparse, cupyx.scipy.sparse.csr_matrix
    assert _CuPy.module == module.__name__
    assert not missing({"issparse", "csc_matrix.toarray", "csc_matrix.tocsr"}, module)
    assert not missing({"tocsr", "tocoo", "toarray", "copy", "sum_duplicates", "T"}, matrix)
    assert matrix.has_canonical_format.fset


@pytest.mark.parametrize(
    ("dtype", "eps"),
    [
        (ml_dtypes.bfloat16, 2**-7),
        (cupy.float16, 2**-10),
        (cupy.float32, 2**-23),
        (cupy.float64, 2**-52),
        (cupy.uint8, 0),
        (cupy.bool_, 0),
        (cupy.complex64, math.nan),
    ],
)
def test_the_precision_of_each_type(dtype, eps):
    np.testing.assert_equal(BACKEND.eps(cupy.dtype(dtype)), eps)


def test_full_precision_is_switched_on_and_the_users_setting_restored():
    from cupy._core import _routines_linalg as linalg

    before = cupy._core.get_compute_type(cupy.float32)
    theirs = linalg.COMPUTE_TYPE_PEDANTIC  # choosing TF32 would need a device
    cupy._core.set_compute_type(cupy.float32, theirs)
    try:
        with backend_module._IEEE_PRODUCTS:
            assert cupy._core.get_compute_type(cupy.float32) == linalg.COMPUTE_TYPE_DEFAULT
        assert cupy._core.get_compute_type(cupy.float32) == theirs
    finally:
        cupy._core.set_compute_type(cupy.float32, before)
