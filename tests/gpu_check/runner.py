"""Running each step in a process of its own, so that a crash or a hang costs only that step."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent.parent
SHORTEST_STEP = 3  # seconds; with less, Python would not have imported its libraries
LAST_WORDS = 2  # seconds that a late step gets to print its traceback
OUTCOME = "Outcome: "  # begins a line of a step's that belongs in the summary
POLL = 0.1  # seconds between looks at a step's output


class Step(NamedTuple):
    title: str
    arguments: list[str]  # of Python
    share: float  # the most of the whole time that it may take
    least: float = 0  # seconds that it may take in any case, if so many are left
    reserve: float = 0  # the share that it leaves for later steps
    needed: bool = True  # whether the check fails if no time is left for it
    variables: tuple = ()  # pairs that it has in its environment, in place of the check's own


class Report:
    """A Markdown file that is whole after every line, and a copy of it on the screen."""

    def __init__(self, path):
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, text):
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)
        with suppress(OSError):  # the terminal may have gone
            print(text, end="", flush=True)


def run_all(steps, seconds, report, env):
    """Whether every step that ran, or had to, passed."""
    deadline, verdicts = time.monotonic() + seconds - LAST_WORDS, []
    try:
        for step in steps:
            report.write(f"\n## {step.title}\n\n")
            verdicts.append(f"{step.title}: FAILED: interrupted")
            start = time.monotonic()
            left = deadline - start - step.reserve * seconds
            if (limit := min(max(step.share * seconds, step.least), left)) >= SHORTEST_STEP:
                verdict = run(step.arguments, limit, report, env | dict(step.variables))
            else:
                verdict = f"{'FAILED' if step.needed else 'left out'}: no time was left"
            verdicts[-1] = f"{step.title}: {verdict} ({time.monotonic() - start:.0f} s)"
            report.write(f"\n{verdicts[-1]}\n")
    finally:
        report.write("\n## Summary\n\n" + "".join(f"- {verdict}\n" for verdict in verdicts))
    return not any("FAILED" in verdict for verdict in verdicts)


def run(arguments, seconds, report, env):
    """The verdict. The step's output goes to the report while it runs."""
    env = env | {"XPCA_DEADLINE": str(time.time() + seconds), "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, "-u", "-X", "faulthandler", *arguments]
    # A file, since a pipe would stay open for as long as any descendant lived.
    with tempfile.NamedTemporaryFile() as sink, open(sink.name, errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink}
        process = subprocess.Popen(command, cwd=ROOT, env=env, start_new_session=True, **streams)
        report.write("```text\n")
        try:
            if late := not _follow(process, seconds, output, report):
                _signal_all(process, signal.SIGABRT)  # on which Python prints each thread's stack
                _follow(process, LAST_WORDS, output, report)
        finally:
            _signal_all(process, signal.SIGKILL)
            report.write(f"{output.read()}\n```\n")
        output.seek(0)
        notes = [line.removeprefix(OUTCOME).strip() for line in output if line.startswith(OUTCOME)]
    if late:
        return f"FAILED: stopped at its limit of {seconds:.0f} s"
    if process.returncode < 0:
        return f"FAILED: {signal.strsignal(-process.returncode)}"
    return "; ".join(["FAILED", *notes] if process.returncode else notes or ["passed"])


def _follow(process, seconds, output, report):
    """Whether the process ended in that time."""
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(POLL)
        report.write(output.read())
    return process.returncode is not None


def _signal_all(process, number):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
