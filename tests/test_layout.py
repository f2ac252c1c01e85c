"""Imports go down the layers, and the steps are the code that runs."""

import ast
import graphlib
from importlib.util import resolve_name

from xpca import PCA, steps

from .conftest import ROOT

LAYERS = ["_cli", "plot", "stats", "_function", "_estimators", "_solvers", "_data", "_backends"]


def imports():
    """Each module of the package, and those that it imports anywhere in its text."""
    paths = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in ROOT.glob("xpca/**/*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for name, path in paths.items():
        found = graph[name.removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                found |= {m if (m := f"{base}.{x.name}") in modules else base for x in node.names}
    return graph


def test_no_module_imports_itself_in_a_circle():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_no_layer_imports_one_above_it():
    assert {path.parent.name for path in ROOT.glob("xpca/*/__init__.py")} == set(LAYERS)

    def depth(module):
        folder = [*module.split("."), ""][1]
        return LAYERS.index(folder) if folder in LAYERS else None

    pairs = [
        (a, b) for a, found in imports().items() for b in found if None not in map(depth, (a, b))
    ]
    assert len(pairs) > 100
    assert [(a, b) for a, b in pairs if depth(a) > depth(b)] == []


def test_the_iris_fit_runs_all_five_steps(monkeypatch, iris):
    ran = []
    for name in steps.__all__:
        step = getattr(steps, name)
        monkeypatch.setattr(
            steps, name, lambda *a, step=step: ran.append(step.__name__) or step(*a)
        )
    PCA(1).fit(iris[:, 2:]).reconstruct(iris[:, 2:])
    assert ran == ["center", "covariance", "eigh", "project", "reconstruct"]
