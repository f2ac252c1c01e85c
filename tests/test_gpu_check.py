"""`gpu-check` keeps its diagnosis whatever a step or a test does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from .benchmarks import workloads
from .conftest import ROOT
from .gpu_check import __main__ as gpu_check
from .gpu_check.runner import SHORTEST_STEP, Report, Step, run_all

HANG_WITH_A_CHILD = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print("child", child.pid)
def stuck_here(): time.sleep(600)
stuck_here()
"""


def check(tmp_path, seconds=600, **programs):
    """The verdict, and the report. Each program is a share of the time, and its code."""
    steps = [Step(title, ["-c", code], share) for title, (share, code) in programs.items()]
    passed = run_all(steps, seconds, Report(tmp_path / "report.md"), dict(os.environ))
    return passed, (tmp_path / "report.md").read_text("utf-8")


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


@pytest.mark.parametrize(
    ("code", "diagnosis"),
    [
        ("import ctypes; ctypes.string_at(0)", "in string_at"),
        ("raise MemoryError('none is left')", "none is left"),
        ("import os; os.kill(os.getpid(), 9)", "FAILED: Killed"),
    ],
)
def test_a_crash_costs_only_its_own_step(tmp_path, code, diagnosis):
    passed, report = check(tmp_path, bad=(1, f"print('so far'); {code}"), good=(1, "print(6 * 7)"))
    assert not passed
    assert "so far" in report and diagnosis in report
    assert "42" in report and "- bad: FAILED" in report and "- good: passed" in report


@pytest.mark.skipif(sys.platform != "linux", reason="it looks in /proc")
def test_a_hang_keeps_its_traceback_and_leaves_no_process(tmp_path):
    passed, report = check(tmp_path, 600, hang=(4 / 600, HANG_WITH_A_CHILD), good=(1, "pass"))
    assert not passed
    assert "in stuck_here" in report and "stopped at its limit" in report
    assert "- good: passed" in report
    assert not is_running(report.split("child ")[1].split()[0])


def test_a_result_is_in_the_report_before_its_step_ends(tmp_path):
    path = str(tmp_path / "report.md")
    code = f"print(6 * 7)\nwhile '42' not in open({path!r}).read(): pass"
    assert check(tmp_path, 60, waiting=(1, code))[0]


def test_a_step_that_gets_no_time_fails_the_check_and_earlier_reports_stay(tmp_path):
    (tmp_path / "report.md").write_text("an earlier run")
    passed, report = check(tmp_path, SHORTEST_STEP, late=(1, "pass"))
    assert not passed
    assert report.startswith("an earlier run") and "no time was left" in report


def test_a_step_can_say_how_it_went(tmp_path):
    assert "- jax: skipped (" in check(tmp_path, jax=(1, "print('Outcome: skipped')"))[1]


def test_every_workload_is_checked():
    assert set(gpu_check.WORKLOADS.split()) == set(workloads.GPU)


def run_pytest(tmp_path, source, *options, hidden=()):
    """On a test file in a package that is named `tests`, as this one is."""
    (folder := tmp_path / "tests").mkdir()
    (folder / "__init__.py").write_text(f"__path__.append({str(ROOT / 'tests')!r})")
    (folder / "test_it.py").write_text(source)
    env = gpu_check.hiding(list(hidden), str(tmp_path), os.environ | gpu_check.VARIABLES)
    command = [sys.executable, "-m", "pytest", "-rA", "-W", "error", *options, "tests/test_it.py"]
    return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)


ON_THE_CARD = """
import time, warnings, pytest, xpca
pytestmark = pytest.mark.parametrize("place", ["cuda", "numpy"])
def test_slow(place): time.sleep(600)
def test_theirs(place): warnings.warn("a library has changed")
def test_ours(place): xpca._errors.warn("ours")
def test_expected(place):
    with pytest.warns(UserWarning): test_ours(place)
"""


def test_on_a_card_tests_have_a_limit_and_only_our_warnings_fail(tmp_path):
    options = "-p", "tests.gpu_check.plugin", "--places", "cuda", "--test-seconds", "3"
    output = run_pytest(tmp_path, ON_THE_CARD, *options).stdout
    assert "It took over 3 seconds" in output and "[numpy]" not in output
    for verdict in "FAILED slow", "PASSED theirs", "FAILED ours", "PASSED expected":
        assert verdict.replace(" ", " tests/test_it.py::test_") in output


def test_tests_that_were_left_out_do_not_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("XPCA_DEADLINE", "0")
    run = run_pytest(tmp_path, ON_THE_CARD, "-p", "tests.gpu_check.plugin", "--places", "cuda")
    assert run.returncode == 1 and "Outcome: 4 left out for lack of time" in run.stdout


OPTIONAL = """
import dask.array as da
from hypothesis import given, strategies
def test_plain(): pass
def test_dask(): da.ones(3)
def test_late(): import polars
@given(strategies.integers())
def test_decorated(n): pass
def test_misspelt(): import polras
"""


def test_a_missing_package_skips_just_the_tests_that_need_it(tmp_path):
    hidden = "dask", "hypothesis", "polars"
    output = run_pytest(tmp_path, OPTIONAL, "-p", "tests.optional", hidden=hidden).stdout
    assert all(f"needs {package}" in output for package in hidden)
    assert "1 failed, 1 passed, 3 skipped" in output
