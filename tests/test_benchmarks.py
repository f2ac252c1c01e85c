"""The benchmark's verdicts, which decide whether a time counts."""

import numpy as np
import pytest

pytest.importorskip("torch")

from .benchmarks.report import chart
from .benchmarks.timing import first_run, judge


@pytest.mark.parametrize("spell", [str, np.dtype])
@pytest.mark.parametrize(
    ("dtype", "miss", "accurate"),
    [
        ("float32", 4e-5, True),
        ("float32", 6e-5, False),
        ("float64", 9e-9, True),
        ("float64", 2e-8, False),
    ],
)
def test_a_result_is_judged_by_the_contract_of_its_type(spell, dtype, miss, accurate):
    expected = np.array([3.0, 2.0])
    verdict = judge(expected * (1 + miss), expected, spell(dtype))
    assert verdict == (pytest.approx(miss), accurate)


def test_each_panel_of_the_chart_shows_the_tolerance_of_its_type():
    pytest.importorskip("matplotlib")
    values = np.array([3.0, 2.0])
    types = "float32", "float64"
    figure = chart({t: {"xpca": first_run(values.copy, values, "cpu", t)} for t in types})
    assert [ax.lines[-1].get_ydata()[0] for ax in figure.axes] == [5e-5, 1e-8]
