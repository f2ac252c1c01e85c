"""The `xpca` command. docs/cli.md is its manual.

A run goes through these modules in turn. inputs.py opens the file as a `Source`, and columns.py
chooses the columns. loading.py checks every row on its way into a `Spool` on disk. model.py fits
the spool, and outputs.py and report.py write the results. commands.py ties those steps together.
"""

import io
import os
import signal
import sys
import threading
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec

from .arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = parse(argv)
    readers = ("pyarrow", "chardetng_py", "webencodings", "xopen", "python_calamine")
    absent = [name for name in (*readers, "tqdm", "matplotlib") if not find_spec(name)]
    if absent:
        say(f'this needs {", ".join(absent)}. In the xpca checkout, run: pip install ".[cli]"')
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column name may not fit the locale

    try:
        with warnings.catch_warnings(record=True) as caught, ExitStack() as stack:
            warnings.simplefilter("always", UserWarning)
            _unwind_on_signals(stack)
            from . import commands

            report = getattr(commands, options.command)(options, stack)
            report.warnings = list(dict.fromkeys(str(x.message) for x in caught))
            for message in report.warnings:
                say(f"warning: {message}")
            if options.json:  # A program that reads the JSON may never look at its notes.
                for repair in report.repairs:
                    say(repair)
            stream = sys.stderr if "-" in map(str, commands.targets(options)) else sys.stdout
            stream.writelines(report.json() if options.json else report.text())
            stream.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 141
    except Exception as error:
        say(_explain(error))
        return 1
    return 0


def say(message: str) -> None:
    """Print one line. A control character in it is spelled out, so that no terminal obeys it."""
    line = " ".join(message.splitlines())
    shown = (repr(char)[1:-1] if unicodedata.category(char) == "Cc" else char for char in line)
    print("xpca:", "".join(shown), file=sys.stderr)


def _unwind_on_signals(stack: ExitStack) -> None:
    """Make a request to stop raise, as Ctrl-C does, so that drafts and copies are removed."""
    if threading.current_thread() is threading.main_thread():
        for number in (s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")):
            if signal.getsignal(number) == signal.SIG_DFL:  # not if ignored, as under nohup
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, number, signal.SIG_DFL)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) or type(error).__name__
