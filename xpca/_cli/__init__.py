"""The `xpca` command. It is built on the public API alone, and docs/cli.md is its manual."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from .arguments import parse

EXTRA = ("pyarrow", "polars", "chardet", "tqdm", "matplotlib")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = parse(argv)
    if absent := [name for name in EXTRA if not find_spec(name)]:
        say(f'this needs {", ".join(absent)}. In the xpca checkout, run: pip install ".[cli]"')
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column name may not fit the locale

    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            from . import commands

            report = getattr(commands, options.command)(options)
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            say(f"warning: {message}")
        print(report, flush=True)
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
    print("xpca:", " ".join(message.splitlines()), file=sys.stderr)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) or type(error).__name__
