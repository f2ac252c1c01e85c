"""A missing optional package skips just the tests that use it, by name.

A test file imports what it likes at its top. While the files are collected, an optional package
that is not installed gives an `Absent` in its place, which skips whichever test goes on to use it.
"""

import builtins
import inspect
import re
from importlib.util import find_spec
from unittest.mock import patch

import pytest

OPTIONAL = """anndata array_api_strict chardetng_py cloudpickle cupy cupyx dask distributed faiss
    fontTools h5py hypothesis jax matplotlib ml_dtypes narwhals onnx openpyxl pandas polars
    psutil pyarrow python_calamine safetensors scipy sklearn statsmodels torch tqdm transformers
    webencodings xarray xopen zarr"""
# How Python, and how xpca, say that a package is missing.
MISSING = re.compile(r"(?:No module named '|This needs )(\w+)")


def is_absent(package):
    return package in OPTIONAL.split() and find_spec(package) is None


class Absent:
    """Stands for a package and for all that is made from it."""

    collecting = False

    def __init__(self, package):
        self._package = package

    def _used(self, *args, **kwargs):
        if not Absent.collecting:
            pytest.skip(f"needs {self._package}")
        if args and inspect.isfunction(args[0]) and args[0].__name__.startswith("test_"):
            return self._in_place_of(args[0])
        return self

    __call__ = __getitem__ = __or__ = __ror__ = __array__ = _used

    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):  # pytest and `inspect` look for marks and wrappers
            raise AttributeError(name)
        return self._used()

    def _in_place_of(self, test):
        """A decorated test. Some of its arguments would have come from the decorator."""

        def skipped(request):
            self._used()

        return skipped


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    real_import = builtins.__import__

    def lenient_import(name, globals=None, locals=None, fromlist=(), level=0):
        package, importer = name.partition(".")[0], (globals or {}).get("__name__", "")
        if importer.startswith("tests.") and not level and is_absent(package):
            return Absent(package)
        return real_import(name, globals, locals, fromlist, level)

    leniently = patch.object(builtins, "__import__", lenient_import)
    with leniently, patch.object(Absent, "collecting", True):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The same goes for a package that a test, an example or xpca itself imports later."""
    return _skipped_if_absent((yield), item.path)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_if_absent((yield), collector.path)


def _skipped_if_absent(report, path):
    named = MISSING.findall(report.longreprtext + report.capstderr) if report.failed else []
    if package := next(filter(is_absent, named), None):
        report.outcome, report.longrepr = "skipped", (str(path), 1, f"needs {package}")
    return report
