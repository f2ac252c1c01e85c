"""Two marks that run only some combinations of a test's parameters, as all would repeat work.

An axis is `place`, `dtype`, a fixture with parameters, or the rows of one `parametrize`, which go
by its first name.

`pairwise` keeps enough combinations for every value to meet every value of each other axis. With
`pairwise(apart=("shape", "kind"))`, every shape and every kind runs, but they need not meet.

`shared_out` keeps every combination on NumPy. The other back ends divide the values among
themselves, so that each back end runs and each value runs on one of them. With
`shared_out("solver")`, each back end also meets every solver. With `shared_out(among=["strict"])`,
only that back end takes a share.

A real GPU runs every combination. If `XPCA_ONLY` is set, both marks are ignored.
"""

from collections import Counter
from itertools import combinations

import pytest

from . import backends


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """pytest calls this for each name in a file. A test function gives a list of its cases."""
    tests = yield
    if not isinstance(tests, list) or len(tests) < 2 or backends.listed("XPCA_ONLY"):
        return tests
    if mark := tests[0].get_closest_marker("pairwise"):
        return thinned(tests, lambda case: pairs(case, **mark.kwargs))
    if mark := tests[0].get_closest_marker("shared_out"):
        return thinned(tests, lambda case: shares(case, *mark.args, **mark.kwargs))
    return tests


def pairs(case, apart=()):
    """What a case covers under `pairwise`."""
    meeting = [(a, b) for a, b in combinations(case, 2) if {a, b} != set(apart)]
    return {*case.items(), *((a, case[a], b, case[b]) for a, b in meeting)}


def shares(case, *named_axes, among=backends.PLACES):
    """What a case covers under `shared_out`. No other case can stand in for one on NumPy."""
    if case["place"] == "numpy":
        return {tuple(case.items())}
    if case["place"] not in among:
        return set()
    return {*case.items(), *((case["place"], axis, case[axis]) for axis in named_axes)}


def thinned(tests, covered_by):
    """Keep the test that covers most of what is left, again and again, until nothing is left."""
    cases = {test: case_of(test) for test in tests if not is_on_a_real_gpu(test)}
    spare = {test: covered_by(case) for test, case in cases.items()}
    covered, uses = set(), Counter()

    def merit(test):
        """Among tests that cover as much, the one whose values have been used least is best."""
        return len(spare[test] - covered), -sum(uses[value] for value in cases[test].items())

    while spare and not spare[best := max(spare, key=merit)] <= covered:
        covered |= spare.pop(best)
        uses.update(cases[best].items())
    return [test for test in tests if test not in spare]


def case_of(test):
    """Its value on each axis. A value need not be hashable, so its identity stands for it."""
    case = {name: id(value) for name, value in test.callspec.params.items()}
    for mark in test.iter_markers("parametrize"):
        if not isinstance(names := mark.args[0], str):
            case[names[0]] = tuple(case.pop(name) for name in names)
    if "place" in case:
        case["place"] = test.callspec.params["place"].name
    return case


def is_on_a_real_gpu(test):
    place = test.callspec.params.get("place")
    return place is not None and place.is_real_gpu
