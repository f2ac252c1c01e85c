"""How pytest runs on a card: only the GPU's tests, each with a time limit, and failures at once."""

import faulthandler
import inspect
import os
import signal
import sys
import time
import warnings
from collections import Counter

import pytest

from .runner import OUTCOME

TEST_SECONDS = 90  # CuPy compiles each kernel when it is first used, and a fit has dozens
WIND_DOWN = 0.15  # of the step's time, in which no test begins, so that the summary gets printed
FIRST = "tests/devices/"  # which the check fails without
LATE = "no time was left"

DEADLINE = float(os.environ.get("XPCA_DEADLINE", "inf"))
LAST_START = (1 - WIND_DOWN) * DEADLINE + WIND_DOWN * time.time()


def pytest_addoption(parser):
    parser.addoption("--places", help="run the tests that have one of these in their name")
    parser.addoption("--test-seconds", type=float, default=TEST_SECONDS)


def pytest_configure(config):
    config.option.pythonwarnings = ["default"]  # in place of the project's "error"
    config.pluginmanager.register(Verdicts(config))


def pytest_collection_modifyitems(config, items):
    """One from each file in turn, so that a run which is cut short has still seen them all."""
    names, seen, turns = config.option.places.split(","), Counter(), {}
    for item in items:
        if any(name in item.name.partition("[")[2] for name in names):
            seen[item.path] += 1
            turns[item] = not item.nodeid.startswith(FIRST), seen[item.path]
    items[:] = sorted(turns, key=turns.get)


@pytest.fixture(autouse=True)
def in_time(request):
    if time.time() > LAST_START:
        pytest.skip(LATE)
    seconds = request.config.option.test_seconds
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"It took over {seconds:g} seconds."))
    signal.setitimer(signal.ITIMER_REAL, seconds)
    # A call that never returns to Python hears no signal, and so its process has to go.
    faulthandler.dump_traceback_later(1.5 * seconds, exit=True, file=_real_stderr(request.config))
    yield
    faulthandler.cancel_dump_traceback_later()
    signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.fixture(autouse=True)
def only_our_warnings_are_errors(monkeypatch):
    """Other versions of other libraries warn of things that are no fault here."""

    def raise_if_ours(message, *args, show=warnings.showwarning, **kwargs):
        caller = inspect.currentframe().f_back
        while caller.f_globals["__name__"] in ("warnings", "_py_warnings"):
            caller = caller.f_back
        if caller.f_globals["__name__"] == "xpca._errors":
            raise message
        show(message, *args, **kwargs)

    warnings.simplefilter("always")
    monkeypatch.setattr(warnings, "showwarning", raise_if_ours)


class Verdicts:
    def __init__(self, config):
        self.config, self.counts, self.unfinished = config, Counter(), False

    def pytest_runtest_logreport(self, report):
        late = report.skipped and LATE in report.longreprtext
        self.unfinished |= late and report.nodeid.startswith(FIRST)
        if report.when == "call" or not report.passed:
            self.counts["left out for lack of time" if late else report.outcome] += 1
        if report.failed:  # pytest would keep it for the end, which a stopped step never reaches
            self.write(f"FAILED {report.nodeid}\n{report.longreprtext}")

    def pytest_sessionfinish(self, session):
        self.write(OUTCOME + ", ".join(f"{n} {outcome}" for outcome, n in self.counts.items()))
        if self.unfinished or not self.counts["passed"]:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def write(self, text):
        if not hasattr(self.config, "workerinput"):
            self.config.pluginmanager.get_plugin("terminalreporter").write_line(f"\n{text}")


def _real_stderr(config):
    from _pytest.faulthandler import fault_handler_stderr_fd_key

    return config.stash.get(fault_handler_stderr_fd_key, sys.__stderr__)
