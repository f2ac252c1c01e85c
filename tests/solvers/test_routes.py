"""The choice between solvers."""

from types import SimpleNamespace

import numpy as np
import pytest

from xpca import PCA
from xpca._costs import DOUBLE, GPU, HALF, SINGLE, Costs, sparse_costs
from xpca._solvers.problem import Problem
from xpca._solvers.routes import routes


def plan(problem, memory=24e9):
    device = SimpleNamespace(memory=lambda: memory)
    return [(route.solver, route.precision) for route in routes(problem, "auto", device)]


@pytest.mark.parametrize(
    ("problem", "first"),
    [
        (Problem(2_000_000, 32, 8), ("covariance_eigh", DOUBLE)),
        (Problem(12_288, 768, 768), ("covariance_eigh", DOUBLE)),
        (Problem(100_000, 768, 64), ("covariance_eigh", SINGLE)),
        (Problem(3000, 1500, 1500), ("covariance_eigh", DOUBLE)),
        (Problem(50, 100_000, 10), ("gram_eigh", SINGLE)),
        (Problem(8000, 6000, 20), ("krylov", SINGLE)),
        (Problem(20_000, 10_000, None), ("krylov", SINGLE)),
        (Problem(100_000, 3000, 10), ("krylov", SINGLE)),
        (Problem(1_000_000, 64, 8, costs=Costs(read=8)), ("covariance_eigh", DOUBLE)),
        (Problem(100_000, 3000, 10, costs=Costs(read=8)), ("covariance_eigh", SINGLE)),
        (Problem(10**6, 30_000, 50, costs=sparse_costs(0.001, 30_000, False)), ("krylov", SINGLE)),
        (Problem(10**5, 2000, 50, costs=sparse_costs(0.05, 2000, False, True)), ("krylov", SINGLE)),
        (Problem(50_000_000, 32, 8, machine=GPU), ("covariance_eigh", SINGLE)),
        (Problem(4_000_000, 1024, 64, machine=GPU), ("covariance_eigh", HALF)),
        (Problem(4000, 500_000, 20, machine=GPU), ("gram_eigh", HALF)),
    ],
)
def test_the_first_route(problem, first):
    assert plan(problem)[0] == first


def test_a_plan_leaves_out_what_cannot_run():
    assert "full" in dict(plan(Problem(90_000, 9000, 900)))
    assert {solver for solver, _ in plan(Problem(90_000, 9000, 900), 1e9)} == {"krylov"}
    on_gpu = plan(Problem(90_000, 30_000, 900, machine=GPU), 1e12)
    assert {solver for solver, _ in on_gpu} == {"krylov", "full"}


def test_progress_changes_no_number(solver, iris, capsys):
    quiet, shown = (PCA(2, svd_solver=solver, progress=on).fit(iris) for on in (False, True))
    assert capsys.readouterr().err
    assert np.array_equal(quiet.components_, shown.components_)
