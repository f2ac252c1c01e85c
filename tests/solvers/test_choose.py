"""The order of the routes, as the table in docs/method.md gives it."""

import pytest

from xpca._solvers.choose import Problem, choose

H100 = {"gpu": True, "tensor_cores": True}
COVARIANCE, GRAM = "covariance_eigh", "gram_eigh"


def plan(problem, solver="auto"):
    return [(route.solver, route.precision) for route in choose(problem, solver)]


@pytest.mark.parametrize(
    ("problem", "first"),
    [
        (Problem(2_000_000, 32, 8), (COVARIANCE, "double")),
        (Problem(12_288, 768, 768), (COVARIANCE, "double")),
        (Problem(100_000, 768, 64), (COVARIANCE, "single")),
        (Problem(100_000, 768, 64, single=False), (COVARIANCE, "double")),
        (Problem(100_000, 768, 64, source="loader"), (COVARIANCE, "double")),
        (Problem(200, 100_000, 10), (GRAM, "single")),
        (Problem(8000, 6000, 20), ("krylov", "single")),
        (Problem(8000, 6000, 20, single=False), ("krylov", "double")),
        (Problem(20_000, 10_000, None), ("krylov", "single")),
        (Problem(100_000, 3000, 10), ("krylov", "single")),
        (Problem(100_000, 2000, 10, source="file"), (COVARIANCE, "single")),
        (Problem(1_000_000, 256, 8, source="file"), (COVARIANCE, "double")),
        (Problem(4000, 50_000, 32, source="loader"), ("krylov", "single")),
        (Problem(4000, 50_000, 4000, source="loader"), ("full", "double")),
        (Problem(10**6, 30_000, 50, density=0.001), ("krylov", "single")),
        (Problem(10**5, 2000, 50, source="file", density=0.05), ("krylov", "single")),
        (Problem(10_000, 256, 16, **H100), (COVARIANCE, "double")),
        (Problem(10_000, 256, 16, gpu=True, float64="slow"), (COVARIANCE, "single")),
        (Problem(50_000_000, 32, 8, **H100), (COVARIANCE, "single")),
        (Problem(4_000_000, 1024, 64, **H100), (COVARIANCE, "half")),
        (Problem(4000, 500_000, 20, **H100), (GRAM, "half")),
    ],
)
def test_the_first_route(problem, first):
    assert plan(problem)[0] == first


def test_the_precision_rises_and_qr_comes_last():
    products = [(COVARIANCE, precision) for precision in ("half", "single", "double")]
    assert plan(Problem(10**6, 1024, 64, **H100), COVARIANCE) == [*products, ("full", "double")]


def test_a_device_without_float64_goes_from_float32_to_qr():
    problem = Problem(100_000, 20, 20, gpu=True, float64="absent")
    assert plan(problem) == [(COVARIANCE, "single"), ("full", "double")]


def test_lanczos_may_take_about_as_many_operations_as_the_product():
    n, d = 100_000, 4000
    route = choose(Problem(n, d, 10))[0]
    assert 0.5 < route.most_steps * 2 * route.width * n * d / (n * d * d / 2) <= 1
