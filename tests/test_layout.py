"""Imports go down the layers, a name means one thing, and the steps are the code that runs."""

import ast
import graphlib
import inspect
import sys
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest

import xpca
from xpca import PCA, stats, steps

from .conftest import ROOT

# From the top. "" is the package itself, and the last layer has its loose modules.
LAYERS = [
    "__main__",
    "_cli",
    "",
    "plot",
    "stats",
    "_function",
    "_estimators",
    "_torch",
    "_gaps _streams",
    "_model",
    "_solvers",
    "_data",
    "_backends _errors _files _threads steps",
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split(" ")}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in ROOT.glob("xpca/**/*.py")
}
MODULES = {name.removesuffix(".__init__") for name in TREES}


def imports():
    """Each module of the package, with each that it imports anywhere in its text."""
    for name, tree in TREES.items():
        for node in ast.walk(tree):
            found = [x.name for x in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                found = [m if (m := f"{base}.{x.name}") in MODULES else base for x in node.names]
            yield from ((name.removesuffix(".__init__"), module) for module in found)


def test_no_module_imports_itself_in_a_circle():
    graph = graphlib.TopologicalSorter()
    for importer, imported in imports():
        graph.add(importer, imported)
    assert set(graph.static_order()) > {"xpca", "xpca.steps"}  # a circle raises


def test_no_layer_imports_one_above_it():
    depths = {module: DEPTHS[[*module.split("."), ""][1]] for module in MODULES}
    pairs = [(a, b) for a, b in imports() if b in MODULES]
    assert len(pairs) > 100
    assert [(a, b) for a, b in pairs if depths[a] > depths[b]] == []


def test_only_back_ends_and_the_torch_folder_import_an_array_library_besides_numpy():
    importers = {a for a, b in imports() if b.partition(".")[0] in ("torch", "jax", "cupy")}
    assert {a.rpartition(".")[0] for a in importers} == {"xpca._backends", "xpca._torch"}


def test_no_two_classes_share_a_name():
    classes = (x for tree in TREES.values() for x in tree.body if isinstance(x, ast.ClassDef))
    counts = Counter(x.name.lstrip("_") for x in classes)
    assert counts["Rows"] == 1 == max(counts.values())


def test_every_result_type_is_public():
    assert type(xpca.pca([[0, 0], [3, 4]])) is xpca.PCAResult
    public = [getattr(stats, name) for name in stats.__all__]
    results = {inspect.signature(f).return_annotation for f in filter(inspect.isfunction, public)}
    assert {x for x in results if issubclass(x, tuple)} == set(filter(inspect.isclass, public))


@pytest.mark.parametrize(
    ("shape", "k"),
    [((150, 4), 2), ((6000, 400), 20), ((6000, 400), None), ((3000, 2000), 5), ((90, 5000), 5)],
)
def test_a_default_fit_enters_few_files(shape, k, rng):
    X, files = (rng.standard_normal(shape) / np.arange(1, shape[1] + 1)).astype("float32"), set()
    PCA(k).fit(X)  # for the imports that it makes
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        PCA(k).fit(X)
    finally:
        sys.setprofile(None)
    assert 15 < sum(file.is_relative_to(ROOT / "xpca") for file in files) <= 25


def test_the_iris_fit_runs_all_five_steps(monkeypatch, iris):
    ran = []
    for name in steps.__all__:
        step = getattr(steps, name)
        monkeypatch.setattr(
            steps, name, lambda *a, step=step, **k: ran.append(step.__name__) or step(*a, **k)
        )
    PCA(1).fit(iris[:, 2:]).reconstruct(iris[:, 2:])
    assert list(dict.fromkeys(ran)) == ["center", "covariance", "eigh", "project", "reconstruct"]
